// Who wanted which group when, as the trackers and the user tell it.
#pragma once

#include "analyzer/align/alignment.hpp"
#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

// A host's memberships of one group, where the host is not known to be any point's.
struct Joiner {
  Gid address;
  Gid group;
  uint32_t domain = 0;  // of the clock that its times are on
  std::vector<Membership> memberships;
  bool tied = false;
};

class MembershipTable final : public Memberships {
 public:
  MembershipTable(Analysis& analysis, Alignment& alignment) : analysis_(analysis), alignment_(alignment) {}

  PlaceId qp_place(uint32_t recording, uint32_t pid, uint32_t qpn) override;
  void describe(PlaceId place, const std::string& process, std::optional<Interval> watched) override;
  void add(PlaceId place, const Gid& group, Membership membership, bool wire_too) override;
  void add_joiner(const Gid& group, const Membership& membership, PointId seen_at) override;
  void add_expectations();

  // By place, each in the order of time.
  std::map<PlaceId, std::vector<Membership>> members_of(const Stream& stream) const;
  std::vector<SilentGroup> silent_groups() const;
  std::vector<Joiner*> joiners_of(const Stream& stream);

 private:
  Analysis& analysis_;
  Alignment& alignment_;
  std::map<Gid, std::vector<std::pair<PlaceId, Membership>>> members_;
  std::map<Gid, std::map<std::pair<Gid, uint32_t>, Joiner>> joiners_;
};

// Whether a membership's source filter lets the stream through.
bool admits(const Membership& membership, const Stream& stream);
bool is_about(const Options::Expectation& expectation, const Stream& stream);

}  // namespace mcscope::analyzer

// Follows each host's IGMP and MLD reports.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/ip/neighbours.hpp"
#include "analyzer/domains/ip/state.hpp"
#include "wire/events/socket.hpp"
#include "wire/igmp.hpp"

namespace mcscope::analyzer::ip {

class Listeners {
 public:
  Listeners(const Analysis& analysis, Signalling& signalling);

  void observe(const Observation& seen);
  void note_table(const Observation& seen, const wire::GroupJoin& join);
  DomainFacts settle(const Neighbours& neighbours, Memberships& members);
  std::vector<Coverage> coverage() const;

  // The senders that a host wants of a group: all but `sources`, or only them.
  struct Filter {
    bool only = true;
    std::set<Gid> sources;

    bool wants_any() const { return !only || !sources.empty(); }
    bool operator==(const Filter&) const = default;
  };

 private:
  struct Listener {
    Filter filter;
    bool known = false;  // some report has told its state
    std::vector<Membership> memberships;
    PointId seen_at = 0;
    Time changed = kAlways;
    Filter before_change;
  };
  struct Report {
    PointId point;
    Gid group;
    Gid address;
    Seen seen;
    bool silences_others;  // the older versions' hosts do not repeat a report that they have heard
  };

  void note_query(const Observation& seen, const wire::GroupQuery& query);
  void note_record(const Observation& seen, const wire::GroupRecord& record);
  void note_change(const Observation& seen, const Gid& group, bool leave);
  std::optional<Evidence> never_joined(const Stream& stream, const Stream::Sighting& sighting, uint64_t most,
                                       const Neighbours& neighbours) const;
  std::vector<Group> other_groups(const std::map<Gid, std::set<Gid>>& members) const;

  const Analysis& analysis_;
  Signalling& signalling_;
  std::set<Gid> carried_;                                         // IP groups that have streams
  std::map<std::tuple<Gid, Gid, uint32_t>, Listener> listeners_;  // by group, host and clock domain
  std::map<PointId, Time> answers_due_;
  std::set<std::pair<PointId, Gid>> answering_;      // hosts that were seen to answer a query
  std::set<std::pair<PointId, Gid>> named_;          // by point and group: its host reported or left it
  std::set<std::pair<PointId, Gid>> joined_before_;  // the groups that its kernel had when its capture began
  std::set<PointId> bystanders_;
  std::vector<Report> reports_;
  std::vector<TimelineEvent> timeline_;
};

}  // namespace mcscope::analyzer::ip

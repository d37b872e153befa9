// Why a switch or router stopped forwarding a group to a member. Each cause must fit both ends of the
// silence: it begins when the cause takes effect, and lasts until the report or join that undoes it.
#pragma once

#include "analyzer/domains/ip/neighbours.hpp"
#include "analyzer/domains/ip/state.hpp"

namespace mcscope::analyzer::ip {

struct FeedGap {
  const Stream& stream;
  PointId point = 0;
  Time onset = 0;      // by then, the first message that did not come had been sent
  Interval between;    // the arrivals around it; open where there is none
  Duration quiet = 0;  // how long the sender may have said nothing
};

struct Cut {
  Code code;
  const Seen* report = nullptr;  // the last one, where it ran out
  const Leave* leave = nullptr;
  const PimSeen* prune = nullptr;
  std::span<const Seen> unanswered;
  const Seen* renewal = nullptr;  // what ended it
};

class Cuts {
 public:
  Cuts(const Analysis& analysis, const Signalling& signalling, const Neighbours& neighbours)
      : analysis_(analysis), signalling_(signalling), neighbours_(neighbours) {}

  std::optional<Cut> explain(const FeedGap& gap) const;
  // Adds the evidence and the fix to a finding that has its group and point, and returns the reason in words.
  std::string describe(const Cut& cut, const FeedGap& gap, Finding& finding) const;

 private:
  std::optional<Cut> by_leave(const FeedGap& gap) const;
  std::optional<Cut> by_expiry(const FeedGap& gap) const;
  std::optional<Cut> by_prune(const FeedGap& gap) const;
  bool is_neighbours(const Leave& leave, const FeedGap& gap) const;
  bool stops_forwarder(const PimSeen& prune, const std::vector<PimSeen>& all, const FeedGap& gap) const;

  const Analysis& analysis_;
  const Signalling& signalling_;
  const Neighbours& neighbours_;
};

}  // namespace mcscope::analyzer::ip

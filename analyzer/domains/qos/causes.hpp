// Blames loss on an adapter, a link or a pause storm, where counters and pauses account for it.
#pragma once

#include "analyzer/domains/qos/domain.hpp"
#include "analyzer/domains/qos/state/qos.hpp"

namespace mcscope::analyzer {

class LossCauses {
 public:
  // After Analysis::qos is set.
  void settle(const Analysis& analysis);
  Code explain(const Misdelivery& message) const;

 private:
  struct Windows {
    IntervalSet adapter;
    IntervalSet link;
    IntervalSet storm;
  };

  void settle_place(const Analysis& analysis, PlaceId place);

  std::map<std::pair<const Stream*, PlaceId>, Windows> windows_;
};

}  // namespace mcscope::analyzer

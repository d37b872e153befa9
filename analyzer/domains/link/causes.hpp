// Blames loss on an adapter or a link, where counters account for it.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/link/state/ways.hpp"

namespace mcscope::analyzer {

class CountedCauses {
 public:
  void settle(const Analysis& analysis);
  Code explain(const Misdelivery& message) const;

 private:
  struct Windows {
    IntervalSet adapter;
    IntervalSet link;
  };

  void settle_place(const Analysis& analysis, Ways& ways, PlaceId place);

  std::map<std::pair<const Stream*, PlaceId>, Windows> windows_;
};

}  // namespace mcscope::analyzer

// Blames loss on a pause storm that held up its class.
#pragma once

#include "analyzer/domains/qos/domain.hpp"
#include "analyzer/domains/qos/state/qos.hpp"

namespace mcscope::analyzer {

class StormCauses {
 public:
  void settle(const Analysis& analysis);
  Code explain(const Misdelivery& message) const;

 private:
  std::map<std::pair<const Stream*, PlaceId>, IntervalSet> storms_;
};

}  // namespace mcscope::analyzer

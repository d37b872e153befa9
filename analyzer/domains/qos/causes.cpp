#include "analyzer/domains/qos/causes.hpp"

#include "analyzer/core/readings.hpp"
#include "analyzer/domains/qos/kinds.hpp"
#include "analyzer/domains/qos/state/backpressure.hpp"

namespace mcscope::analyzer {

void StormCauses::settle(const Analysis& analysis) {
  for (const Backpressure& pressure : analysis.state<QosState>()->backpressure) {
    for (PlaceId place = 0; pressure.storm && place < analysis.places.size(); ++place) {
      for (StreamId id = 0; id < analysis.streams.size(); ++id) {
        if (holds_up(analysis, pressure, id, analysis.places[place].point))
          storms_[{&analysis.streams[id], place}].add(with_slack(pressure.when));
      }
    }
  }
}

Code StormCauses::explain(const Misdelivery& message) const {
  if (storms_.empty() || message.reached_port.value_or(false)) return {};
  const auto found = storms_.find({&message.stream, message.place});
  return found != storms_.end() && found->second.contains(message.time) ? kPauseStorm : Code{};
}

}  // namespace mcscope::analyzer

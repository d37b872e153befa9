#include "wire/events/recording.hpp"

#include "wire/events/anonymized.hpp"
#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> recording_event_types() {
  return event_types_of<CaptureStart, CaptureProgress, CaptureDrops, PortAddress, ClockStep, TapStatus,
                        CaptureFailure, Anonymized>();
}

}  // namespace mcscope::wire

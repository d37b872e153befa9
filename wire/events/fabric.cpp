#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> fabric_event_types() { return {}; }

}  // namespace mcscope::wire

#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> host_event_types() { return {}; }

}  // namespace mcscope::wire

#include "wire/events/qos.hpp"

#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> qos_event_types() { return event_types_of<DcbState, NetdevCounter, LinkSettings>(); }

}  // namespace mcscope::wire

#include "wire/events/digest.hpp"

#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> digest_event_types() { return event_types_of<DigestPart>(); }

}  // namespace mcscope::wire

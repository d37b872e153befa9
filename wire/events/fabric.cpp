#include "wire/events/fabric.hpp"

#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> fabric_event_types() {
  return event_types_of<MadTimeout, SnapshotListed, HiddenPartition, DeducedMember>();
}

}  // namespace mcscope::wire

#include "wire/events/types.hpp"

namespace mcscope::wire {

const std::vector<EventType>& event_types() {
  static const std::vector<EventType> all = [] {
    std::vector<EventType> types;
    for (const auto family :
         {recording_event_types, delivery_event_types, program_event_types, host_event_types,
          fabric_event_types, qos_event_types, socket_event_types, digest_event_types}) {
      for (const EventType& type : family()) types.push_back(type);
    }
    return types;
  }();
  return all;
}

}  // namespace mcscope::wire

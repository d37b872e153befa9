// The families of event records, each with its own header and range of type numbers.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

std::vector<EventType> recording_event_types();  // 1-19
std::vector<EventType> delivery_event_types();   // 20-29
std::vector<EventType> program_event_types();    // 30-59
std::vector<EventType> host_event_types();       // 60-89
std::vector<EventType> fabric_event_types();     // 90-109
std::vector<EventType> qos_event_types();        // 110-129
std::vector<EventType> socket_event_types();     // 130-149
std::vector<EventType> digest_event_types();     // 150-159

}  // namespace mcscope::wire

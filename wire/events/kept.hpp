// An agent's answer when `watch --save` asks for the packets around an incident.
#pragma once

#include "wire/event.hpp"
#include "wire/packet.hpp"

namespace mcscope::wire {

// The pieces of one request, end to end, are a capture file. Without any bytes, the agent no longer had that
// time.
struct KeptPackets {
  static constexpr uint16_t kType = 15;
  static constexpr std::string_view kName = "kept_packets";

  uint64_t request = 0;
  bool last = false;
  Buffer piece;

  void fields(FieldVisitor& visit) {
    visit(1, "request", request), visit(2, "last", last), visit(3, "piece", piece);
  }
};

inline bool holds_kept_packets(const Frame& frame) {
  const Packet packet = decode(frame);
  const auto event = Event::in(packet);
  return event && event->type() == KeptPackets::kType;
}

}  // namespace mcscope::wire

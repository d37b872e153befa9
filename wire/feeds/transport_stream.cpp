#include "wire/feeds/transport_stream.hpp"

#include <algorithm>

namespace mcscope::wire::feeds {
namespace {

uint16_t pid_of(const uint8_t* packet) { return be16(packet + 1) & 0x1fff; }

// Null packets and packets that are marked as damaged have no counter to go by.
bool has_counter(const uint8_t* packet) {
  return packet[0] == kTsSync && (packet[1] & 0x80) == 0 && pid_of(packet) != 0x1fff;
}

bool has_payload(const uint8_t* packet) { return (packet[3] & 0x10) != 0; }
bool may_jump(const uint8_t* packet) {
  return (packet[3] & 0x20) != 0 && packet[4] != 0 && packet[5] >= 0x80;
}

}  // namespace

std::optional<uint32_t> ContinuityCounters::skipped_by(const Datagram& datagram) {
  std::optional<uint32_t> skipped;
  for (size_t at = 0; at + kTsHeaderSize <= datagram.held.size(); at += kTsPacketSize) {
    const uint8_t* const packet = &datagram.held[at];
    if (!has_counter(packet) || (!has_payload(packet) && !may_jump(packet))) continue;
    const bool whole = at + kTsPacketSize <= datagram.held.size();
    const Pid now{pid_of(packet), static_cast<uint8_t>(packet[3] & 0xf),
                  whole ? load<uint32_t>(packet + kTsPacketSize - 4) : 0};
    const auto known = std::ranges::lower_bound(pids_, now.pid, {}, &Pid::pid);
    if (known == pids_.end() || known->pid != now.pid) {
      pids_.insert(known, now);
      continue;
    }
    // A packet may be sent twice; with other content, its counter has gone round instead.
    const bool repeat = known->counter == now.counter && known->tail == now.tail;
    if (!repeat && !may_jump(packet))
      skipped = skipped.value_or(0) + ((now.counter - known->counter - 1) & 0xf);
    *known = now;
  }
  return skipped;
}

bool ContinuityCounters::continues(const Datagram& datagram) const {
  for (size_t at = 0; at + kTsHeaderSize <= datagram.held.size(); at += kTsPacketSize) {
    const uint8_t* const packet = &datagram.held[at];
    if (!has_counter(packet) || !has_payload(packet)) continue;
    const auto known = std::ranges::lower_bound(pids_, pid_of(packet), {}, &Pid::pid);
    return known == pids_.end() || known->pid != pid_of(packet) || ((packet[3] - known->counter) & 0xf) == 1;
  }
  return true;
}

}  // namespace mcscope::wire::feeds

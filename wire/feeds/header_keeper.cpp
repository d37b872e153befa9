#include "wire/feeds/header_keeper.hpp"

#include <algorithm>

#include "wire/feeds/heaps.hpp"
#include "wire/feeds/recognition.hpp"

namespace mcscope::wire::feeds {

HeaderKeeper::Slot& HeaderKeeper::slot_of(const Packet& packet) {
  constexpr size_t kSetBits = 12;
  constexpr size_t kWays = 4;
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  if (slots_.empty()) slots_.resize(kWays << kSetBits);
  const uint64_t sender =
      uint64_t{packet.source_qpn} << 32 |
      (packet.kind == Kind::udp_multicast ? uint32_t{packet.source_port} << 16 | packet.destination_port : 0);
  const uint64_t stream = ((packet.destination.guid() * kOdd + packet.source.guid()) * kOdd + sender) * kOdd;
  Slot* const set = &slots_[(stream >> (64 - kSetBits)) * kWays];
  Slot* found = set;
  for (Slot* way = set; way != set + kWays && found->stream != stream; ++way) {
    if (way->stream == stream || way->used < found->used) found = way;
  }
  if (found->stream != stream) *found = {.stream = stream};
  found->used = ++packets_;
  return *found;
}

uint32_t HeaderKeeper::header_of(const Packet& packet) {
  constexpr uint8_t kMostTries = 16;
  Slot& slot = slot_of(packet);
  if (!slot.sure && slot.tries == kMostTries) return 0;
  const Datagram datagram = datagram_of(packet);
  if (!slot.sure) {
    ++slot.tries;
    const Protocol* const protocol = first_fit(datagram);
    // The counters of MPEG-TS are spread all over its payload.
    if (protocol == nullptr || protocol->counting == Counting::continuity) return 0;
    const Reading reading = protocol->read(datagram);
    slot.sure = !protocol->weak || (protocol == slot.protocol && reading.session == slot.session &&
                                    reading.number == slot.number + 1);
    slot.protocol = protocol;
    slot.number = reading.number;
    slot.session = reading.session;
    if (!slot.sure) return 0;
  }
  const Role role = slot.protocol->read(datagram).role;
  if (role == Role::foreign || role == Role::cut) return 0;
  if (slot.protocol->counting != Counting::heaps) return std::max(slot.protocol->header, slot.protocol->kept);
  const std::optional<HeapPart> part = heap_part(datagram);
  return part ? part->header : 0;
}

}  // namespace mcscope::wire::feeds

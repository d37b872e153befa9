#include "analyzer/digest/stored/repeats.hpp"

#include <bit>
#include <utility>

namespace mcscope::analyzer {

void RepeatMemory::make_room(uint64_t messages, uint64_t most) {
  const size_t size = std::min(std::bit_ceil(2 * messages), most);
  if (seen_.size() >= size) return;
  for (const Seen& old : std::exchange(seen_, std::vector<Seen>(size))) {
    if (old.used) seen_[old.number & (size - 1)] = old;
  }
}

bool RepeatMemory::keeps_content(LoggedPacket& packet, bool wanted, uint32_t bits) {
  // So many packets below the highest number are a new run.
  constexpr uint32_t kLongestReplay = 4096;
  Arrival& arrival = packet.first;
  if ((arrival.flags & ~(Arrival::kNewRun | Arrival::kRepair)) != 0) return true;
  const int64_t unwrapped = last_ + step_to(arrival, bits);
  const auto number = static_cast<uint32_t>(unwrapped);
  below_top_ = unwrapped <= top_ ? below_top_ + 1 : 0;
  if ((arrival.flags & Arrival::kNewRun) != 0 || below_top_ > kLongestReplay) top_ = unwrapped - 1;

  const uint32_t content = arrival.body + arrival.length;
  Seen& seen = seen_[number & (seen_.size() - 1)];
  if (seen.used && seen.number == number) {
    if (std::exchange(seen.content, content) != content) {
      seen.content_version = static_cast<uint8_t>((seen.content_version + 1) % Arrival::kUnknownVersion);
      seen.whole = wanted;
    }
    seen.ip_id_version += std::exchange(seen.ip_id, arrival.ip_id) != arrival.ip_id;
  } else if (unwrapped > top_) {
    seen = {number, content, arrival.ip_id, 0, 0, wanted, true};
  } else {
    // Unless a later number has taken its place, no packet began with this one: it is packed anew, or late.
    const bool forgotten = top_ - unwrapped >= std::ssize(seen_) ||
                           (seen.used && static_cast<int32_t>(seen.number - number) > 0);
    seen = {number,
            content,
            arrival.ip_id,
            forgotten ? Arrival::kUnknownVersion : uint8_t{1},
            0,
            wanted && !forgotten,
            true};
  }
  top_ = std::max(top_, last_ = unwrapped + packet.more);
  if (seen.whole) return true;
  arrival.held = Arrival::kElided;
  arrival.head = 0;
  arrival.body = seen.content_version;
  arrival.ip_id = seen.ip_id_version;
  return false;
}

}  // namespace mcscope::analyzer

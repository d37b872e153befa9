#include "wire/feeds/recognition.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

namespace mcscope::wire::feeds {

const Protocol* first_fit(const Datagram& datagram) {
  const auto found =
      std::ranges::find_if(protocols(), [&](const Protocol& each) { return each.fits(datagram); });
  return found == protocols().end() ? nullptr : &*found;
}

const Protocol* likely_protocol(std::span<const Opening> packets) {
  for (const Protocol& protocol : protocols()) {
    size_t fitting = 0;
    size_t judged = 0;
    for (const Opening& packet : packets) {
      if (protocol.read(packet.datagram()).role == Role::cut) continue;
      ++judged;
      fitting += protocol.fits(packet.datagram());
    }
    if (fitting != 0 && fitting * 8 >= judged * 7) return &protocol;
  }
  return nullptr;
}

bool CounterFinder::add(Bytes payload) {
  constexpr uint32_t kPastAWrap = 300;
  constexpr size_t kLeast = 4;
  if (payload.size() < (found_ ? size_ : kLeast)) return ++packets_ < kPastAWrap;
  if (!found_) size_ = std::min(size_, payload.size());
  // Copies would count against a counter.
  if (compared_ != 0 && std::equal(last_.begin(), last_.begin() + size_, payload.begin()))
    return ++packets_ < (found_ ? kPastAWrap : 2 * kOpeningPackets);
  if (compared_++ != 0 && !found_) {
    for (size_t at = 0; at < size_; ++at) {
      rises_[at] += static_cast<uint8_t>(payload[at] - last_[at]) == 1;
      changes_[at] += payload[at] != last_[at];
    }
  } else if (found_) {
    const size_t low = *found_;
    skips_ |= static_cast<uint8_t>(payload[low] - last_[low]) != 1;
    const auto carried = [&](size_t at) {
      return at < size_ && changes_[at] <= 1 && static_cast<uint8_t>(payload[at] - last_[at]) == 1;
    };
    if (payload[low] < last_[low] && carried(low + 1) != carried(low - 1)) little_endian_ = carried(low + 1);
  }
  std::copy_n(payload.begin(), size_, last_.begin());
  if (compared_ == kOpeningPackets && !(found_ = low_byte())) return false;
  return ++packets_ < kPastAWrap;
}

std::optional<size_t> CounterFinder::low_byte() const {
  if (found_) return found_;
  constexpr uint32_t kEnough = 6;
  const auto most =
      static_cast<size_t>(std::max_element(rises_.begin(), rises_.begin() + size_) - rises_.begin());
  if (most == size_ || rises_[most] < kEnough || rises_[most] * 2U < compared_) return std::nullopt;
  return most;
}

bool CounterFinder::skips() const {
  const auto low = low_byte();
  return low && (skips_ || rises_[*low] != changes_[*low]);
}

std::string CounterFinder::field() const {
  const auto low = low_byte();
  if (!low) return {};
  // The higher bytes stay the same, but for one carry; and in a young counter the highest are zero.
  struct Side {
    size_t width = 1;
    bool carried = false;
    size_t zeros = 0;
  };
  const auto side = [&](ptrdiff_t direction) {
    Side found;
    for (size_t at = *low + direction; found.width < 4 && at < size_ && changes_[at] <= 1; at += direction) {
      found.carried |= found.width == 1 && rises_[at] == 1;
      found.zeros += last_[at] == 0;
      ++found.width;
    }
    if (found.width == 3) found.width = 2;
    return found;
  };
  const Side up = side(1);
  const Side down = side(-1);
  const bool little =
      little_endian_.value_or(std::tuple(up.carried, up.width, *low % up.width == 0, up.zeros) >
                              std::tuple(down.carried, down.width, (*low + 1) % down.width == 0, down.zeros));
  if (little) return fmt::format("{}:{}:le", *low, up.width);
  return fmt::format("{}:{}", *low + 1 - down.width, down.width);
}

}  // namespace mcscope::wire::feeds

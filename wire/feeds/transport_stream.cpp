#include "wire/feeds/transport_stream.hpp"

#include <algorithm>
#include <utility>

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

// Sixteen lost datagrams make a pause of seventeen intervals, so this allows for uneven pacing.
constexpr int kLongPause = 8;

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

void SilentOutages::add(const Datagram& datagram, Time time, bool counted) {
  constexpr uint64_t kLearning = 16;
  const Pause pause{std::exchange(last_, time), time};
  const bool is_long = ++datagrams_ > kLearning && pause.to - pause.from > kLongPause * usual_pause_;
  if (counted) {
    counted_ = true;
    open_.reset();  // a PID that is seldom sent tells late
  } else if (is_long) {
    ++long_pauses_;
    if (!open_) open_ = pause;
  } else if (datagrams_ > 1) {
    usual_pause_ = std::max(usual_pause_, pause.to - pause.from);
  }
  for (size_t at = 0; at + kTsPacketSize <= datagram.held.size(); at += kTsPacketSize)
    follow_clock(&datagram.held[at]);
}

void SilentOutages::follow_clock(const uint8_t* packet) {
  constexpr uint8_t kHasPcr = 0x10;
  constexpr uint64_t kRange = uint64_t{1} << 33;
  if (!has_counter(packet) || (packet[3] & 0x20) == 0 || packet[4] < 7 || (packet[5] & kHasPcr) == 0 ||
      clock_pid_.value_or(pid_of(packet)) != pid_of(packet))
    return;
  const uint64_t before = std::exchange(clock_, be48(packet + 6) >> 15);
  const uint64_t tick = (clock_ - before) % kRange;
  const bool comparable = std::exchange(clock_pid_, pid_of(packet)) && !may_jump(packet);
  // A sender that stalls, or a queue, holds the clock's readings back with the rest.
  if (open_ && !first_ && comparable && usual_tick_ != 0 && tick > usual_tick_ + usual_tick_ / 4)
    first_ = open_;
  if (!open_ && !counted_ && comparable) usual_tick_ = std::max(usual_tick_, tick);
  open_.reset();
  counted_ = false;
}

std::optional<Pause> SilentOutages::suspected() const {
  // Else they are the pauses between a sender's bursts.
  constexpr uint64_t kMostOutages = 2;
  const std::optional<Pause> pause = clock_pid_                     ? first_
                                     : long_pauses_ <= kMostOutages ? open_
                                                                    : std::nullopt;
  return pause && usual_pause_ > 0 && pause->to - pause->from > kLongPause * usual_pause_ ? pause
                                                                                          : std::nullopt;
}

}  // namespace mcscope::wire::feeds

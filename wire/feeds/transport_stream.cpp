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
      pids_.insert(known, now)->first = now.counter;
      continue;
    }
    // A packet may be sent twice; with other content, its counter has gone round instead.
    const bool repeat = known->counter == now.counter && known->tail == now.tail;
    if (!repeat && !may_jump(packet))
      skipped = skipped.value_or(0) + ((now.counter - known->counter - 1) & 0xf);
    known->counter = now.counter;
    known->tail = now.tail;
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

uint32_t ContinuityCounters::skipped_until(const ContinuityCounters& later) const {
  uint32_t skipped = 0;
  for (const Pid& next : later.pids_) {
    const auto known = std::ranges::lower_bound(pids_, next.pid, {}, &Pid::pid);
    if (known != pids_.end() && known->pid == next.pid && known->counter != next.first)
      skipped += (next.first - known->counter - 1) & 0xf;
  }
  return skipped;
}

void SilentOutages::add(const Datagram& datagram, Time time, bool counted) {
  constexpr size_t kKept = 9;
  if (datagrams_++ == 0) span_ = {time, time};
  const Candidate pause{{std::exchange(span_.to, time), time}};
  if (counted) {
    // A PID that is seldom sent tells late.
    std::erase_if(longest_, [&](const Candidate& each) { return time - each.to < 100 * kMillisecond; });
  } else if (longest_.size() < kKept || pause.length() > longest_.back().length()) {
    longest_.insert(std::ranges::upper_bound(longest_, pause.length(), std::greater{}, &Candidate::length),
                    pause);
    if (longest_.size() > kKept) longest_.pop_back();
  }
  for (size_t at = 0; at + kTsPacketSize <= datagram.held.size(); at += kTsPacketSize)
    follow_clock(&datagram.held[at]);
}

void SilentOutages::follow_clock(const uint8_t* packet) {
  constexpr uint8_t kHasPcr = 0x10;
  constexpr uint64_t kRange = uint64_t{1} << 33;
  constexpr Duration kRate = 90'000;
  if (!has_counter(packet) || (packet[3] & 0x20) == 0 || packet[4] < 7 || (packet[5] & kHasPcr) == 0 ||
      clock_pid_.value_or(pid_of(packet)) != pid_of(packet))
    return;
  const uint64_t before = std::exchange(clock_, be48(packet + 6) >> 15);
  const bool comparable = std::exchange(clock_pid_, pid_of(packet)) && !may_jump(packet);
  const Duration tick = comparable ? static_cast<Duration>((clock_ - before) % kRange) * kSecond / kRate : 0;
  ticks_ += comparable;
  ticked_ = std::min(ticked_ + tick, kForever);
  for (Candidate& each : longest_) each.tick = each.tick.value_or(tick);
}

std::vector<Pause> SilentOutages::suspected() const {
  if (longest_.size() < 2) return {};
  // Sixteen lost datagrams make a pause of seventeen intervals, so this allows for uneven pacing.
  const Duration rest = span_.to - span_.from - longest_[0].length();
  const Duration least =
      std::max(8 * (rest / static_cast<Duration>(datagrams_)), 4 * longest_.back().length());
  const Duration usual_tick = ticked_ / static_cast<Duration>(std::max<uint64_t>(ticks_, 1));
  std::vector<Pause> pauses;
  Duration paused = -longest_[0].length();
  for (const Candidate& each : longest_) {
    if (least <= 0 || each.length() <= least) break;
    paused += each.length();
    // A sender that stalls, or a queue, holds the clock's readings back with the rest.
    if (!each.tick || *each.tick - usual_tick > each.length() / 2) pauses.push_back(each);
  }
  // Else they are the pauses between a sender's bursts.
  return paused < rest / 2 ? pauses : std::vector<Pause>();
}

}  // namespace mcscope::wire::feeds

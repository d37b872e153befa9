// What a stored digest keeps in place of the arrivals of a numbered stream between its faults.
#pragma once

#include "analyzer/digest/arrival.hpp"

namespace mcscope::analyzer {

// Messages that came in order, once each. Their numbers and totals are exact; their times, frames and lengths
// are spread evenly.
struct Range {
  static constexpr uint32_t kMostMessages = 1 << 20;

  Arrival first;
  uint32_t messages = 0;
  uint32_t packets = 0;
  uint32_t step = 1;       // from one number to the next
  uint32_t frames = 0;     // from the first packet's to the last one's
  uint32_t odd_bytes = 0;  // beyond `first.length` in each packet
  Duration duration = 0;
  // Its place in the log.
  uint64_t index = 0;
  uint64_t in_ranges_before = 0;

  uint64_t end() const { return index + messages; }
  // These count from its first message or packet.
  uint64_t packets_before(uint64_t message) const {
    return packets == messages ? message : (message * packets + messages - 1) / messages;
  }
  uint64_t bytes_before(uint64_t packet) const {
    return first.length * packet + (odd_bytes == 0 ? 0 : odd_bytes * packet / packets);
  }
  double spacing() const { return static_cast<double>(duration) / std::max(messages - 1, 1U); }
  Time time_of(uint64_t message) const {
    return first.time + std::min(static_cast<Duration>(spacing() * static_cast<double>(message)), duration);
  }

  Arrival at(uint64_t message) const {
    const uint64_t packet = packets_before(message + 1) - 1;
    Arrival arrival = first;
    arrival.time = time_of(message);
    arrival.set_frame(first.at().frame +
                      (frames + 1 == packets ? packet : frames * packet / std::max(packets - 1, 1U)));
    arrival.number += static_cast<uint32_t>(message) * step;
    arrival.flags = packets_before(message) > packet ? Arrival::kContinuation : 0;
    arrival.length = static_cast<uint16_t>(bytes_before(packet + 1) - bytes_before(packet));
    return arrival;
  }
};

// Sums over the arrivals whose PSNs lie in one block. Those of a block's parts, or of its halves, add up.
struct ContentCheck {
  Time time = 0;       // of the first
  uint32_t block = 0;  // the PSN without its last `shift` bits
  uint8_t shift = 0;
  uint8_t held = wire::Fingerprint::kBodyBytes;  // the least that is short of its payload
  uint32_t numbers = 0;
  uint32_t heads = 0;
  uint32_t bodies = 0;

  void add(const Arrival& arrival) {
    const auto hash = [&](uint64_t value) {
      return static_cast<uint32_t>(((value << 24 ^ arrival.number) + 1) * 0x9e3779b97f4a7c15 >> 24) *
             (arrival.number * 2 + 1);
    };
    numbers += hash(0);
    heads += hash(uint32_t{arrival.length} << 16 | arrival.head);
    bodies += hash(arrival.body);
    if (arrival.held < arrival.length) held = std::min(held, arrival.held);
  }
  void add(const ContentCheck& part) {
    numbers += part.numbers, heads += part.heads, bodies += part.bodies;
    held = std::min(held, part.held);
  }
};

// How much a log from a stored digest has given up.
struct Detail {
  Duration time_error = 0;
  bool elided = false;     // it lacks the content of most messages, so only their numbers identify them
  uint8_t coarseness = 0;  // as coarsen() takes it

  bool is_exact() const { return time_error == 0 && !elided && coarseness == 0; }
  // Whether its times are good enough for bursts and delays.
  bool shows_spacing() const { return time_error <= 10 * kMicrosecond; }
  Detail with(const Detail& other) const {
    return {std::max(time_error, other.time_error), elided || other.elided,
            std::max(coarseness, other.coarseness)};
  }
};

constexpr uint8_t kCoarsest = 4;

// Gives up bits of the payload's digest. Arrivals can be compared only if they are equally coarse.
inline Arrival coarsen(Arrival arrival, uint8_t coarseness) {
  if (coarseness == 0) return arrival;
  if ((arrival.flags & (Arrival::kSummed | Arrival::kHasWordBits)) != 0) {
    // A prime, so that both bytes of the sum count.
    constexpr uint32_t kByteSum = 251;
    const bool summed = (arrival.flags & Arrival::kSummed) != 0 && coarseness < kCoarsest;
    arrival.number = !summed ? 0 : coarseness == 1 ? arrival.sum() : arrival.sum() % kByteSum;
    arrival.flags &= static_cast<uint8_t>(~(Arrival::kHasWordBits | (summed ? 0 : Arrival::kSummed)));
  }
  // The head stands in for the lost bits, since the matcher looks messages up by the body alone.
  const uint32_t lost = coarseness == 1 ? 0 : coarseness == 2 ? 0xff : 0xffff;
  arrival.body = (arrival.body & ~lost) | (arrival.head & lost);
  return arrival;
}

}  // namespace mcscope::analyzer

// Tells a stream's protocol from its first packets, or finds a field in them that looks like a counter.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "wire/feeds/protocol.hpp"

namespace mcscope::wire::feeds {

// A copy of a packet's start.
struct Opening {
  Buffer held;
  uint32_t length = 0;
  uint16_t port = 0;
  Time time = 0;
  uint32_t content = 0;

  Datagram datagram() const { return {held, length, port}; }
};

// A stream is decided after this many packets.
constexpr size_t kOpeningPackets = 24;

// The first protocol that the packet fits, or null.
const Protocol* first_fit(const Datagram& datagram);

// The protocol that most of these fit, or null. Only a Tracker's verdict on the whole stream makes it
// certain.
const Protocol* likely_protocol(std::span<const Opening> packets);

// Looks for a byte that rises by one with each packet, and then for the byte into which it carries.
class CounterFinder {
 public:
  // False once more packets can tell nothing.
  bool add(Bytes payload);
  // As --sequence takes it; empty if there is none.
  std::string field() const;
  bool skips() const;

 private:
  static constexpr size_t kSearched = 64;

  std::optional<size_t> low_byte() const;

  std::array<uint8_t, kSearched> last_{};
  std::array<uint8_t, kSearched> rises_{};
  std::array<uint8_t, kSearched> changes_{};
  size_t size_ = kSearched;  // that all the packets have
  uint32_t packets_ = 0;
  uint32_t compared_ = 0;
  std::optional<size_t> found_;
  std::optional<bool> little_endian_;
  bool skips_ = false;
};

}  // namespace mcscope::wire::feeds

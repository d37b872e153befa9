// Where a feed keeps its sequence number. A protocol is a description of its packet header, and no decoder of
// its messages.
#pragma once

#include <string_view>

#include "wire/packet.hpp"

namespace mcscope::wire::feeds {

// A UDP or RDMA payload.
struct Datagram {
  Bytes held;           // as much as was captured
  uint32_t length = 0;  // as sent
  uint16_t port = 0;    // the group's, for UDP

  bool whole() const { return held.size() >= length; }
};

inline Datagram datagram_of(const Packet& packet) {
  return {packet.payload, packet.payload_length,
          packet.kind == Kind::udp_multicast ? packet.destination_port : uint16_t{0}};
}

struct Field {
  uint16_t offset = 0;
  uint8_t width = 0;  // bytes; 0 if the protocol has no such field
  bool little_endian = false;

  explicit operator bool() const { return width != 0; }
  uint32_t end() const { return uint32_t{offset} + width; }
  // The field must be there, and lie within `bytes`.
  uint64_t in(Bytes bytes) const {
    uint64_t word = 0;
    if (offset + sizeof word <= bytes.size()) [[likely]] {
      word = load<uint64_t>(&bytes[offset]);
    } else {
      for (uint32_t i = 0; i < width; ++i) word |= uint64_t{bytes[offset + i]} << 8 * i;
    }
    const uint32_t unused = 64 - 8U * width;
    return (little_endian ? word << unused : __builtin_bswap64(word)) >> unused;
  }
};

enum class Role : uint8_t {
  data,
  repair,       // data that is sent again
  reset,        // data with which the numbers start again
  heartbeat,    // its number is that of the next message
  end,          // a heartbeat that says that no more will come
  control,      // neither a message nor a number
  unsequenced,  // a message outside the sequence
  foreign,      // not of this protocol
  cut,          // the capture does not hold its header
};

struct Reading {
  Role role = Role::data;
  uint32_t count = 1;
  uint64_t number = 0;
  uint64_t session = 0;
  Time sent = 0;  // by the sender's clock; 0 if it does not say
};

// How numbers come from the readings.
enum class Counting : uint8_t {
  plain,
  rtp,         // the media timestamp tells how often the number wrapped
  continuity,  // MPEG-TS has a counter for each PID, and no number for the whole
  heaps,       // SPEAD numbers its heaps, and gives each packet's offset in its heap
};

struct Protocol {
  struct Clock {
    Field whole;
    Duration whole_unit = 1;
    Field fraction;
    Duration fraction_unit = 1;
  };
  // Messages that fill the packet from `start`: each is as long as its `size` field says, plus `extra`.
  struct Blocks {
    uint8_t start = 0;
    Field size;
    uint8_t extra = 0;
  };

  std::string_view name;  // in --sequence and in JSON
  std::string_view title;
  std::string_view unit = "message";  // what the numbers count
  uint32_t header = 0;                // the bytes that hold all its fields
  uint32_t kept = 0;                  // by a headers-only capture, where `refine` or `confirm` reads further
  Field number;
  Field count;  // without one, a packet takes one number; a count of 0 is a heartbeat
  Field session;
  Clock sent;
  Blocks blocks;
  Counting counting = Counting::plain;
  bool heartbeats = false;     // an idle sender is never silent
  bool starts_at_one = false;  // after a reset, and in a new session
  bool loops = false;          // a channel may start again as a matter of course
  bool many_ports = false;     // one session comes from several source ports
  // Other data has such a header by chance, so only its numbers' behaviour tells.
  bool weak = false;
  // For every packet: checks the header's constants, and corrects the reading.
  void (*refine)(const Datagram& datagram, Reading& reading) = nullptr;
  // Only while a stream is being recognised.
  bool (*confirm)(const Datagram& datagram) = nullptr;

  // Whether two captures give a packet the same number.
  bool shares_numbers() const { return counting == Counting::plain || counting == Counting::rtp; }
  uint32_t number_bits() const;

  [[gnu::always_inline]] Reading read(const Datagram& datagram) const {
    Reading reading;  // returned in place, since a copy would wait for the stores to its fields
    if (datagram.held.size() < header) [[unlikely]] {
      reading.role = datagram.length >= header ? Role::cut
                     : refine != nullptr       ? Role::foreign
                                               : Role::control;
      return reading;
    }
    if (number) reading.number = number.in(datagram.held);
    if (session) reading.session = session.in(datagram.held);
    if (count) {
      reading.count = static_cast<uint32_t>(count.in(datagram.held));
      if (reading.count == 0) reading.role = Role::heartbeat;
    }
    if (sent.whole) {
      uint64_t time = sent.whole.in(datagram.held) * sent.whole_unit;
      if (sent.fraction) time += sent.fraction.in(datagram.held) * sent.fraction_unit;
      reading.sent = time < kForever ? static_cast<Time>(time) : 0;
    }
    if (refine != nullptr) refine(datagram, reading);
    // Every message takes a byte at least.
    if (reading.count > datagram.length && reading.role <= Role::reset) reading.role = Role::foreign;
    return reading;
  }
  // Whether all that was captured of the packet is as the protocol has it.
  bool fits(const Datagram& datagram) const;
  // The packet's first message; empty if the protocol has no blocks or the capture cut it.
  Bytes first_message(const Datagram& datagram) const;
};

// Those whose headers say the most come first.
std::span<const Protocol> protocols();

// A protocol's name, or OFFSET:WIDTH[:le] with ",count=" and ",session=" fields of that form. Throws.
Protocol parse_protocol(std::string_view text);

}  // namespace mcscope::wire::feeds

// Decides which packets a capture keeps, and how much of each, and copies them into a chunk.
#pragma once

#include "capture/agent/chunk.hpp"
#include "capture/sources/source.hpp"
#include "wire/feeds/header_keeper.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture {

struct Selection {
  wire::GroupFilter groups;
  bool all = false;
  uint32_t snap_length = kMaxSnapLength;
  bool headers_only = false;
  uint32_t feed_header = 0;  // with headers_only: what is kept of a payload whose protocol is not recognised
};

// Lets a few packets of each unicast QP through: enough to see how it is marked, whatever its rate.
class UnicastSampler {
 public:
  static constexpr uint32_t kPerQp = 4;
  static constexpr Duration kQpPeriod = 10 * kSecond;
  static constexpr uint32_t kPerSecond = 1000;

  bool wants(const wire::Packet& packet, Time time);

 private:
  struct Allowance {
    Time since = 0;
    uint32_t used = 0;

    bool left(Time time, Duration period, uint32_t most);
  };
  struct Slot {
    uint64_t qp = 0;
    Allowance allowance;
  };

  std::vector<Slot> slots_ = std::vector<Slot>(4096);
  Allowance overall_;
};

// One for each receive queue.
class Selector {
 public:
  Selector(Selection selection, wire::LinkType link);

  // Stops early when the chunk is full, or has grown by `most` packets. Returns how many it has dealt with.
  size_t copy(std::span<const Received> burst, Chunk& chunk, uint64_t most);

 private:
  bool plainly_wanted(const Received& received);
  bool admits(uint64_t high, uint64_t low);
  uint8_t* copy_decoded(const Received& received, uint8_t* block);
  std::optional<uint32_t> size_to_keep(const wire::Packet& packet, const Received& received);

  Selection selection_;
  wire::LinkType link_;
  bool has_shortcut_;
  bool any_group_;
  std::pair<uint64_t, uint64_t> last_admitted_;
  UnicastSampler sampler_;
  wire::feeds::HeaderKeeper feed_headers_;
};

// What the file's interface holds when the source gives `link`.
wire::LinkType stored_link(wire::LinkType link);

}  // namespace mcscope::capture

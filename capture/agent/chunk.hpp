// Packets are copied once, as finished pcapng blocks, into chunks that the writer hands to the kernel whole.
#pragma once

#include <bit>
#include <vector>

#include "wire/pcapng.hpp"

namespace mcscope::capture {

constexpr uint32_t kMaxSnapLength = 262144;

struct Chunk {
  uint8_t* begin = nullptr;
  uint8_t* end = nullptr;
  uint8_t* limit = nullptr;  // it is full once `end` is here; one more block always fits before that
  uint64_t packets = 0;
  Time latest = 0;  // no packet in it is later
};

// The memory of all chunks. It has no lock of its own.
class ChunkPool {
 public:
  ChunkPool(size_t count, size_t size);
  ChunkPool(const ChunkPool&) = delete;
  ~ChunkPool();

  bool empty() const { return free_.empty(); }
  bool mostly_free() const { return free_.size() * 2 > count_; }
  Chunk take();
  void give_back(const Chunk& chunk) { free_.push_back(chunk.begin); }

 private:
  size_t count_;
  size_t size_;
  size_t stride_;
  void* memory_;
  std::vector<uint8_t*> free_;  // a stack, so that the chunk still in the cache is used next
};

// A packet block of interface 0 is built in place: begin_block(), then the frame's bytes, then end_block().
constexpr size_t kBlockHeaderSize = 28;

inline Time stamp_of(Bytes block) { return static_cast<Time>(std::rotl(load<uint64_t>(&block[12]), 32)); }
inline void set_stamp(uint8_t* block, Time time) {
  store(block + 12, std::rotl(static_cast<uint64_t>(time), 32));
}

// Returns where the frame goes.
inline uint8_t* begin_block(uint8_t* block, Time time, uint32_t held, uint32_t wire_length) {
  store(block + kBlockHeaderSize + (held & ~3U), uint32_t{0});  // the padding
  store(block, wire::pcapng::kPacketBlock);
  store(block + 8, uint32_t{0});
  set_stamp(block, time);
  store(block + 20, held);
  store(block + 24, wire_length);
  return block + kBlockHeaderSize;
}

// For the short frames that make the highest rates, a call of memcpy costs more than the copy. `size` is at
// least 64.
inline void copy_frame(uint8_t* to, const uint8_t* from, uint32_t size) {
  constexpr uint32_t kLine = 64;
  if (size > 4 * kLine) {
    std::memcpy(to, from, size);
    return;
  }
  // The chunk left the nearest caches long ago, so its next lines are asked for early.
  for (uint32_t line = 0; line < 3; ++line) __builtin_prefetch(to + (16 + line) * kLine, 1);
  std::memcpy(to, from, kLine);
  if (size > 2 * kLine) std::memcpy(to + kLine, from + kLine, kLine);
  if (size > 3 * kLine) std::memcpy(to + 2 * kLine, from + 2 * kLine, kLine);
  std::memcpy(to + size - kLine, from + size - kLine, kLine);
}

// Returns the block's end.
inline uint8_t* end_block(uint8_t* block, uint32_t held, wire::Direction direction,
                          const wire::PayloadSummary* summary = nullptr) {
  uint8_t* const options = block + kBlockHeaderSize + ((held + 3) & ~3U);
  uint8_t* at = options;
  if (direction != wire::Direction::unknown) {
    store(at,
          wire::pcapng::option::kPacketFlags | 4U << 16 | uint64_t{static_cast<uint8_t>(direction)} << 32);
    at += 8;
  }
  if (summary != nullptr) {
    store(at, wire::pcapng::option::kPacketSummary | 8U << 16);
    put_be32(at + 4, summary->fingerprint.body);
    put_be16(at + 8, summary->fingerprint.head);
    at[10] = summary->fingerprint.held;
    at[11] = static_cast<uint8_t>(summary->icrc);
    at += 12;
  }
  if (at != options) {
    store(at, uint32_t{0});
    at += 4;
  }
  const auto size = static_cast<uint32_t>(at + 4 - block);
  store(block + 4, size);
  store(at, size);
  return at + 4;
}

}  // namespace mcscope::capture

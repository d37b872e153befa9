// The shared memory between tapped programs and the launcher. Each thread that records owns a channel: a ring
// with one writer and one reader, so writing takes no lock and a killed writer leaves nothing half done.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>

#include "base/prefetch.hpp"
#include "capture/os/clock.hpp"
#include "wire/frame.hpp"

namespace mcscope::ring {

// Holds the path by which programs open the memory.
constexpr const char* kVariable = "MCSCOPE_RUN_RING";
constexpr uint64_t kMagic = 0x6d63'7269'6e67'0002;
constexpr size_t kChannels = 1024;

enum class ChannelState : uint32_t { free, claimed, active };

struct Channel {
  // Robust and held by the writer for good, so the kernel reports a thread's end, an exec or a kill.
  pthread_mutex_t owner;
  std::atomic<ChannelState> state;
  uint32_t pid;
  alignas(kCacheLine) std::atomic<uint64_t> written;  // bytes ever
  std::atomic<uint64_t> lost;                         // entries that found no room
  alignas(kCacheLine) std::atomic<uint64_t> read;
};

struct Header {
  uint64_t magic;
  uint64_t channel_bytes;  // a power of two
  bool cycle_stamps;       // stamps are the CPU's cycle counter, not CLOCK_MONOTONIC
  // The launcher's heartbeat, by which a polling loop knows without a clock when to report again.
  alignas(kCacheLine) std::atomic<uint32_t> beat;
  alignas(kCacheLine) std::atomic<uint64_t> unchanneled;  // entries of threads that got no channel
  std::atomic<uint32_t> channels_used;                    // none at or above this index ever was
  std::array<Channel, kChannels> channels;
};

// The channels' bytes follow, at a multiple of any page size.
constexpr size_t kHeaderBytes = (sizeof(Header) + 0xffff) & ~size_t{0xffff};

inline uint64_t monotonic_stamp() { return static_cast<uint64_t>(capture::read_clock(CLOCK_MONOTONIC)); }

inline uint64_t stamp([[maybe_unused]] bool cycles) {
#ifdef __x86_64__
  if (cycles) return __builtin_ia32_rdtsc();
#endif
  return monotonic_stamp();
}

enum class Kind : uint16_t { skip, event, mad, message, frame, failure, post, drained };

// Begins every entry. `event` is followed by a record's whole frame.
struct Entry {
  static constexpr size_t kAlignment = 16;
  static constexpr size_t padded(size_t size) { return (size + kAlignment - 1) & ~(kAlignment - 1); }

  uint32_t size;  // with this header and what follows, before padding
  Kind kind;
  uint8_t flags;
  uint8_t sl;
  uint64_t stamp;
};

namespace flag {
constexpr uint8_t kSent = 1;
constexpr uint8_t kRefused = 2;  // the post failed
constexpr uint8_t kHasGrh = 4;
constexpr uint8_t kHasSl = 8;
constexpr uint8_t kUnreadable = 16;  // the headers are in memory that the tap must not read
}  // namespace flag

// Followed by the MAD.
struct Mad : Entry {
  static constexpr Kind kKind = Kind::mad;

  wire::Direction direction;
  uint16_t pkey, slid, dlid;
  uint32_t source_qpn, destination_qpn;
};

// A send or a receive completion of a UD QP.
struct Message : Entry {
  static constexpr Kind kKind = Kind::message;

  struct Send {
    uint64_t handle;
    uint32_t qkey;
  };

  uint32_t qpn;
  uint32_t length;  // of the payload
  wire::Fingerprint fingerprint;
  uint32_t completed;  // the receive queue's total, with this one
  uint32_t source_qpn;
  union {
    std::array<uint8_t, 40> grh;
    Send send;
  };
};

// The same for a raw-packet QP, followed by the frame's first bytes.
struct RawFrame : Entry {
  static constexpr Kind kKind = Kind::frame;
  static constexpr size_t kMostBytes = 96 + wire::Fingerprint::kBodyBytes;

  uint32_t qpn;
  uint32_t length;
  uint32_t completed;
};

struct Failure : Entry {
  static constexpr Kind kKind = Kind::failure;

  uint32_t qpn;
  uint32_t status;
  uint32_t completed;
  uint32_t buffer_size;
};

struct Post : Entry {
  static constexpr Kind kKind = Kind::post;

  uint32_t queue;
  uint32_t posted;             // the queue's total
  uint32_t smallest, largest;  // of all its buffers so far
};

// A poll left the CQ empty.
struct Drained : Entry {
  static constexpr Kind kKind = Kind::drained;

  uint32_t cq;
};

}  // namespace mcscope::ring

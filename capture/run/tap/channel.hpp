// The calling thread's way into the ring.
#pragma once

#include <cerrno>

#include "capture/run/ring.hpp"
#include "capture/run/tap/tap.hpp"
#include "wire/event.hpp"

namespace mcscope::tap {

// Null unless the process runs under the launcher.
extern ring::Header* shared;

inline uint64_t now() { return ring::stamp(shared->cycle_stamps); }
uint32_t process_id();

class ChannelWriter {
 public:
  // Room for an entry and `extra` bytes after it; null, and counted as lost, if there is none. The launcher
  // sees it after publish(). Traffic leaves room for records, without which the rest could not be read.
  template <class Entry>
  Entry* add(uint64_t stamp, size_t extra = 0) {
    return static_cast<Entry*>(add(Entry::kKind, stamp, sizeof(Entry) + extra, kKeptForRecords));
  }

  ring::Entry* add(ring::Kind kind, uint64_t stamp, size_t size, size_t keep_free) {
    const size_t padded = ring::Entry::padded(size);
    if (position_ + padded > limit_ && !make_room(padded, keep_free)) [[unlikely]]
      return nullptr;
    auto* entry = reinterpret_cast<ring::Entry*>(bytes_ + (position_ & mask_));
    const uint8_t* ahead = bytes_ + ((position_ + kPrefetchAhead) & mask_);
    __builtin_prefetch(ahead, 1);
    if (padded > kCacheLine) __builtin_prefetch(ahead + kCacheLine, 1);
    *entry = {.size = static_cast<uint32_t>(size), .kind = kind, .stamp = stamp};
    position_ += padded;
    return entry;
  }

  void publish() {
    if (channel_ != nullptr) channel_->written.store(position_, std::memory_order_release);
  }

  // Takes back what has not been published.
  void retract() {
    if (channel_ != nullptr) position_ = channel_->written.load(std::memory_order_relaxed);
    limit_ = 0;
  }

  // Takes the page faults of the first lap now, away from the traffic.
  void prepare();

 private:
  static constexpr size_t kKeptForRecords = 32 << 10;
  static constexpr size_t kPrefetchAhead = 2048;

  bool make_room(size_t size, size_t keep_free);
  bool claim();

  ring::Channel* channel_ = nullptr;
  uint8_t* bytes_ = nullptr;
  uint64_t mask_ = 0;
  uint64_t position_ = 0;
  uint64_t limit_ = 0;       // up to here there is room without wrapping
  uint32_t refused_at_ = 0;  // the heartbeat of the last failed claim
  bool prepared_ = false;
};

extern constinit thread_local ChannelWriter channel __attribute__((tls_model("initial-exec")));

void record_frame(Bytes frame);

// Fills in the pid.
template <class Record>
void record(Record event) {
  event.pid = process_id();
  record_frame(wire::event_frame(std::move(event)));
}

// Keeps the errno of the call that a hook passed on.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = value; }

  const int value = errno;
};

}  // namespace mcscope::tap

// The launcher's end of the ring: it makes the memory, and merges the channels by time.
#pragma once

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "capture/run/ring.hpp"

namespace mcscope::capture {

class RingSink {
 public:
  virtual ~RingSink() = default;
  // `entry` begins with a ring::Entry. The program can write there, so nothing in it is trusted.
  virtual void take(uint32_t pid, Time time, Bytes entry) = 0;
  virtual void lost(Time from, Time until, const std::string& reason) = 0;
  virtual void clock_stepped() = 0;
};

class RingReader {
 public:
  // `channel_bytes` is a power of two. Throws Error.
  explicit RingReader(size_t channel_bytes);
  RingReader(const RingReader&) = delete;
  RingReader& operator=(const RingReader&) = delete;
  ~RingReader();

  // The value for ring::kVariable.
  std::string path() const;

  // Hands over what was stamped until now, and returns how many entries that was.
  uint64_t drain(RingSink& sink);
  // When the last drain() began.
  Time drained_until() const { return latest_.wall; }

 private:
  struct Reading {
    uint64_t stamp = 0;
    uint64_t monotonic = 0;
    Time wall = 0;
  };
  struct Cursor {
    ring::Channel* channel = nullptr;
    const uint8_t* bytes = nullptr;
    uint64_t position = 0;
    uint64_t end = 0;
    uint64_t lost = 0;
    Time whole_until = 0;  // nothing was lost before
    bool orphaned = false;
    ring::Entry next{};
  };

  Reading read_clocks() const;
  void follow_clocks(RingSink& sink);
  Time time_of(uint64_t stamp) const;
  bool peek(Cursor& cursor, RingSink& sink) const;
  uint64_t merge(std::vector<Cursor*>& ready, RingSink& sink);
  void settle(Cursor& cursor, RingSink& sink) const;

  size_t channel_bytes_;
  bool cycle_stamps_;
  Descriptor memory_;
  ring::Header* header_ = nullptr;
  std::vector<Cursor> cursors_;
  Reading first_, latest_;
  Time previous_drain_ = 0;
  double nanoseconds_per_stamp_ = 1;
  uint64_t unchanneled_ = 0;
};

}  // namespace mcscope::capture

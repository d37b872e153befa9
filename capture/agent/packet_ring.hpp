// The newest part of a recording, in memory, from which any window makes a capture file of its own.
#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "wire/frame.hpp"

namespace mcscope::capture {

// Its times are on the clock with which the recording began.
class PacketRing {
 public:
  explicit PacketRing(uint64_t size) : size_(size) {}

  // What a CaptureFile writes at once: either packets, or anything else.
  void add(Bytes blocks);
  // Any thread may call it. The file has the host's state, and the packets from a little before `first` until
  // a little after `last`; past `most` bytes of them, those nearest to `first`. Empty if that time is gone.
  Buffer file_around(Time first, Time last, uint64_t most) const;

 private:
  struct Packets {
    std::shared_ptr<const Buffer> blocks;
    Duration steps = 0;  // by which the clock had been set
    Time latest = 0;
  };
  struct Record {
    uint32_t interface = 0;
    Time time = 0;
    Time reaches_back_to = 0;
    wire::Direction direction = wire::Direction::unknown;
    Buffer bytes;
  };

  void add_record(Bytes block);
  void forget();
  // Those before `time` that say how things stand then, and all later ones.
  std::vector<Record> records_from(Time time) const;

  const uint64_t size_;
  mutable std::mutex mutex_;
  Buffer head_;
  std::vector<wire::LinkType> links_;  // by interface
  Record start_;
  std::deque<Packets> packets_;
  uint64_t held_ = 0;
  std::vector<Record> records_;
  size_t records_left_ = 0;  // when they were last thinned
  Duration steps_ = 0;
  Time whole_from_ = 0;
  Time whole_until_ = 0;
};

}  // namespace mcscope::capture

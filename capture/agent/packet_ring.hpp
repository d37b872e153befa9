// The newest part of a recording, in memory, from which any window makes a capture file of its own.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "wire/frame.hpp"
#include "wire/gid.hpp"

namespace mcscope::capture {

// What a file is to show.
struct Excerpt {
  Time first = 0;
  Time last = 0;
  Time focus = 0;  // past `most` bytes of packets, those nearest to it are taken
  uint64_t most = 0;
  std::vector<Gid> groups;
};

// Its times are on the clock with which the recording began.
class PacketRing {
 public:
  explicit PacketRing(uint64_t size) : size_(size) {}

  // What a CaptureFile writes at once: either packets, or anything else.
  void add(Bytes blocks);
  // Any thread may call it. The file has the host's state, and all packets of one stretch of time. That
  // reaches a little past the excerpt on each side, and on until each group has enough packets there for its
  // feed to be recognised. Empty if that time is gone.
  Buffer file_around(const Excerpt& excerpt) const;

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

  // When the excerpt's groups had their packets next to it, on each side.
  std::pair<Time, Time> neighbours_of(const Excerpt& excerpt) const;
  void add_record(Bytes block);
  void forget();
  // Those before `time` that say how things stand then, and all later ones.
  std::vector<Record> records_from(Time time) const;

  const uint64_t size_;
  mutable std::mutex mutex_;
  mutable std::condition_variable progressed_;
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

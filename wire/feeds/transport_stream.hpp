// The continuity counters of MPEG-TS, which count each PID's packets modulo 16.
#pragma once

#include <optional>

#include "wire/feeds/protocol.hpp"

namespace mcscope::wire::feeds {

constexpr uint32_t kTsPacketSize = 188;
constexpr uint32_t kTsHeaderSize = 6;  // with the adaptation field's length and flags
constexpr uint8_t kTsSync = 0x47;

class ContinuityCounters {
 public:
  // How many TS packets the datagram's counters skip. Nothing if it has no packet that is counted.
  std::optional<uint32_t> skipped_by(const Datagram& datagram);
  // Whether its first counter follows the one before, as that of a copy does not.
  bool continues(const Datagram& datagram) const;
  // How many TS packets lie between its end and the start of another file's.
  uint32_t skipped_until(const ContinuityCounters& later) const;

  // For a stored digest, which holds no payload.
  template <class Coder>
  friend void code(Coder& coder, ContinuityCounters& counters) {
    coder.list(counters.pids_, [&](Pid& pid) { coder(pid.pid, pid.counter, pid.first); });
  }

 private:
  struct Pid {
    uint16_t pid;
    uint8_t counter;
    uint32_t tail;      // of its last packet
    uint8_t first = 0;  // the counter of its first
  };

  std::vector<Pid> pids_;  // sorted
};

struct Pause {
  Time from = 0;
  Time to = 0;
};

// An outage that takes a multiple of 16 packets from each PID leaves the counters whole. It shows as a pause
// that is far longer than the stream's others, and during which the program's clock went on.
class SilentOutages {
 public:
  // `counted` if the datagram's counters skip.
  void add(const Datagram& datagram, Time time, bool counted);
  // By the capture's clock.
  std::vector<Pause> suspected() const;

 private:
  struct Candidate : Pause {
    std::optional<Duration> tick;  // from the PCR before it to the one after it
    Duration length() const { return to - from; }
  };

  void follow_clock(const uint8_t* packet);

  uint64_t datagrams_ = 0;
  Pause span_;
  std::vector<Candidate> longest_;  // the longest first
  std::optional<uint16_t> clock_pid_;
  uint64_t clock_ = 0;
  uint64_t ticks_ = 0;
  Duration ticked_ = 0;
};

}  // namespace mcscope::wire::feeds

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

 private:
  struct Pid {
    uint16_t pid;
    uint8_t counter;
    uint32_t tail;  // of its last packet
  };

  std::vector<Pid> pids_;  // sorted
};

}  // namespace mcscope::wire::feeds

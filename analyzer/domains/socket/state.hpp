// What hosts' kernels dropped of UDP multicast, after the wire or before it.
#pragma once

#include <optional>

#include "analyzer/core/ledger.hpp"

namespace mcscope::analyzer {

// A rise of a kernel counter between two readings.
struct KernelDrops {
  Interval when;
  uint64_t count = 0;
  FrameRef at;
};

inline uint64_t total_of(const std::vector<KernelDrops>& drops, const Interval& during = {}) {
  uint64_t sum = 0;
  for (const KernelDrops& rise : drops) sum += rise.when.overlaps(during) ? rise.count : 0;
  return sum;
}

// A UDP socket that dropped datagrams while it was watched.
struct DroppingSocket {
  PointId point = 0;
  uint64_t inode = 0;
  uint32_t pid = 0;  // 0 if its owner is not known
  std::string process;
  std::optional<Gid> group;  // absent if it is bound to any address
  uint16_t port = 0;
  std::vector<KernelDrops> drops;
  uint64_t dropped_before = 0;  // the recording began
  uint32_t most_queued = 0;     // bytes
  uint64_t corrupt = 0;         // of its drops, those with a bad checksum
  bool overflow = false;

  bool hears(const Stream& stream) const {
    return stream.group_port == port && (!group || *group == stream.group);
  }
};

// A netdev that dropped packets which it was given to send.
struct DroppingNetdev {
  PointId point = 0;
  std::string name;
  bool ipoib = false;
  std::vector<KernelDrops> drops;
};

struct SocketState {
  std::vector<DroppingSocket> sockets;
  std::vector<DroppingNetdev> netdevs;
};

}  // namespace mcscope::analyzer

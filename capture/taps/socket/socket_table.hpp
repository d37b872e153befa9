#pragma once

#include <set>

#include "capture/taps/socket/listing.hpp"
#include "capture/taps/socket/tables.hpp"
#include "wire/group_filter.hpp"

namespace mcscope::capture {

// Records the UDP sockets as they come and go, with their owners and their drops.
class SocketTable {
 public:
  struct Reading {
    Time now = 0;
    Duration age = 0;       // since the last listing; 0 at the first
    Duration drop_age = 0;  // since the host's counters last showed that no socket had dropped more
    bool overflow = false;
    bool whole = false;
  };

  SocketTable(wire::GroupFilter groups, Recorder& recorder);
  void update(std::vector<SocketReading> sockets, const Reading& reading);

 private:
  using Sockets = AgedTable<uint64_t, wire::UdpSocket>;

  void record_drops(const wire::UdpSocket& socket, const SocketReading& counts, const Reading& reading);

  wire::GroupFilter groups_;
  Recorder& recorder_;
  Sockets sockets_;
  std::set<uint64_t> unnamed_;
  std::map<uint64_t, uint32_t> drops_;  // by inode
};

}  // namespace mcscope::capture

// What the kernel drops at UDP sockets and on the way out of a netdev. docs/events/socket.md describes each
// record.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

constexpr std::string_view kSocketTap = "sockets";  // in TapStatus

// A reading of a UDP socket that can receive multicast and has dropped datagrams: each such socket when a
// file begins, then whenever it has dropped more.
struct SocketDrops {
  static constexpr uint16_t kType = 130;
  static constexpr std::string_view kName = "socket_drops";

  uint64_t inode = 0;
  uint32_t pid = 0;  // 0 if its owner could not be found
  std::string process;
  std::optional<Gid> group;  // absent for a socket bound to any address, which gets every group on its port
  uint16_t port = 0;
  uint64_t total = 0;  // since the socket was made
  uint64_t rise = 0;   // since the reading `age` earlier; 0 for what was dropped before the recording
  Duration age = 0;
  uint32_t queued = 0;    // bytes of its buffer in use
  bool overflow = false;  // the host also counted datagrams for which there was no room

  void fields(FieldVisitor& visit) {
    visit(1, "inode", inode), visit(2, "pid", pid), visit(3, "process", process), visit(4, "group", group);
    visit(5, "port", port), visit(6, "total", total), visit(7, "rise", rise), visit(8, "age", age);
    visit(9, "queued", queued), visit(10, "overflow", overflow);
  }
};

// The netdev's tx_dropped rose since the reading `age` earlier. A capture on it shows those packets as sent.
struct TransmitDrops {
  static constexpr uint16_t kType = 131;
  static constexpr std::string_view kName = "transmit_drops";

  std::string netdev;
  bool ipoib = false;
  uint64_t rise = 0;
  Duration age = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "netdev", netdev), visit(2, "ipoib", ipoib), visit(3, "rise", rise), visit(4, "age", age);
  }
};

}  // namespace mcscope::wire

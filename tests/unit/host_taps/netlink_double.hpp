// RDMA netlink about the QPs of a device with two ports, with the rules of the kernel's nldev.c.
#pragma once

#include <map>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace mcscope::capture {

// While it lives, the newest socket of NETLINK_RDMA leads to it.
class NetlinkDouble {
 public:
  static constexpr uint8_t kRc = 2, kUd = 4, kRawPacket = 8;
  struct Qp {
    uint8_t type = kUd;
    uint32_t port = 1;
    uint8_t state = 3;
    int query_error = 0;
    uint32_t program = 0;  // it has one context, PD and CQ, all with this number
    bool of_driver = false;
    unsigned queries = 0;
  };

  NetlinkDouble();
  NetlinkDouble(const NetlinkDouble&) = delete;
  ~NetlinkDouble();

  int connect();
  void answer(Bytes request);

  std::map<uint32_t, Qp> qps;
  unsigned dumps = 0;

 private:
  int describe(uint32_t qpn, uint32_t port, Buffer& into);
  void dump(uint32_t port);
  void dump_programs(uint16_t table);
  void reply(uint16_t type, Bytes body);
  void end(uint16_t type, int error);

  Descriptor socket_;
  uint32_t sequence_ = 0;
};

}  // namespace mcscope::capture

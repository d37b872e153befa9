#pragma once

#include <rdma/rdma_cma.h>

#include "capture/sources/verbs/port.hpp"

namespace mcscope::capture::verbs {

// A group as a UD QP must know it.
struct GroupAddress {
  Gid mgid;
  uint16_t mlid = 0;  // 0 on Ethernet, and where it is not known
  uint32_t qkey = RDMA_UDP_QKEY;
  ibv_ah_attr route{};  // for sending; only a join gives it
};

bool is_ipoib_group(const Gid& mgid);

// The port's full membership of one group, through rdma_cm: an SA join on InfiniBand, IGMP on RoCEv2. The
// kernel counts it together with the applications' joins, and ends it with this object or this process.
class Membership {
 public:
  // `netdev`'s address chooses the VLAN or partition. Waits for the answer; throws Error.
  Membership(const Port& port, const std::string& netdev, const Gid& group);

  const GroupAddress& address() const { return address_; }
  // Throws Error if the membership has been lost.
  void check_events();

 private:
  bool take_event(Duration patience);

  Gid group_;
  Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
  Handle<rdma_cm_id, rdma_destroy_id> id_;
  GroupAddress address_;
};

// A QP's attachment to a group, which must end before the QP does.
class Attachment {
 public:
  Attachment(const Port& port, ibv_qp* qp, const GroupAddress& group);
  Attachment(const Attachment&) = delete;
  ~Attachment() { ibv_detach_mcast(qp_, &mgid_, mlid_); }

 private:
  ibv_qp* qp_;
  ibv_gid mgid_;
  uint16_t mlid_;
};

}  // namespace mcscope::capture::verbs

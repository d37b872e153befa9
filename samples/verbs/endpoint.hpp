// One UD QP with its queues, buffers and counts.
#pragma once

#include "samples/verbs/port.hpp"

namespace mcscope::sample {

struct Counts {
  uint64_t sent = 0;      // sends that completed without error
  uint64_t received = 0;  // receives that did
  uint64_t errors = 0;    // completions with an error, flushes aside
  uint64_t attached = 0;
  uint64_t attach_failed = 0;
  int attach_errno = 0;
};

class Endpoint {
 public:
  Endpoint(const Port& port, const Options& options);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  // Sends message `sequence` to each group.
  void send(uint64_t sequence);
  // Returns whether there were completions.
  bool poll();

  bool sending() const { return in_flight_ > 0; }
  uint32_t qpn() const { return qp_->qp_num; }
  const Counts& counts() const { return counts_; }

 private:
  void create_queues();
  void move_to(ibv_qp_state state, int mask);
  void attach();
  void post_receive(uint64_t slot);
  void post_send(ibv_ah* route, uint8_t* payload);
  void complete(uint64_t id, ibv_wc_status status);

  const Port& port_;
  const Options& options_;
  unsigned buffers_;
  Buffer memory_;  // the receive buffers, then the send buffers
  Handle<ibv_mr, ibv_dereg_mr> region_;
  Handle<ibv_cq, ibv_destroy_cq> cq_;
  ibv_cq_ex* extended_cq_ = nullptr;
  int extended_burst_ = 1;
  std::vector<Handle<ibv_ah, ibv_destroy_ah>> routes_;
  Handle<ibv_qp, ibv_destroy_qp> qp_;
  std::vector<Group> attached_;
  uint64_t posted_ = 0;
  unsigned in_flight_ = 0;
  Counts counts_;
};

}  // namespace mcscope::sample

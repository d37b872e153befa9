// The self-test's sender and listener, on one RDMA port.
#include "capture/os/clock.hpp"
#include "capture/sources/verbs/diagnostics.hpp"
#include "capture/sources/verbs/membership.hpp"
#include "capture/sources/verbs/receiver.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture::verbs {
namespace {

class Sender {
 public:
  Sender(const Port& port, const RingShape& shape, ibv_ah_attr route)
      : qkey_(shape.qkey),
        domain_(made(ibv_alloc_pd(port.context.get()), "allocate a protection domain")),
        memory_(port, domain_.get(), sizeof(TestMessage)),
        cq_(made(ibv_create_cq(port.context.get(), 2, nullptr, nullptr, 0), "create a CQ")),
        qp_(receiving_qp(port, domain_.get(), cq_.get(), shape, 1)) {
    route.grh.hop_limit = 1;
    route_.reset(made(ibv_create_ah(domain_.get(), &route), "create an address handle"));
    ibv_qp_attr ready{};
    ready.qp_state = IBV_QPS_RTS;
    check(ibv_modify_qp(qp_.get(), &ready, IBV_QP_STATE | IBV_QP_SQ_PSN), "make a QP ready to send");
  }

  void send(const TestMessage& message) {
    store(memory_.data(), message);
    ibv_sge buffer{reinterpret_cast<uintptr_t>(memory_.data()), sizeof message, memory_.key()};
    ibv_send_wr request{
        .sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    request.wr.ud = {route_.get(), wire::kMulticastQpn, qkey_};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp_.get(), &request, &refused), "send");
    ibv_wc done{.status = IBV_WC_RESP_TIMEOUT_ERR};
    const Duration deadline = steady_clock() + 3 * kSecond;
    while (ibv_poll_cq(cq_.get(), 1, &done) == 0 && steady_clock() < deadline) sched_yield();
    if (done.status != IBV_WC_SUCCESS)
      throw Error(std::string("a send failed: ") + ibv_wc_status_str(done.status));
  }

 private:
  uint32_t qkey_;
  ProtectionDomain domain_;
  PinnedMemory memory_;
  CompletionQueue cq_;
  QueuePair qp_;
  AddressHandle route_;
};

class RdmaFeed final : public TestFeed {
 public:
  RdmaFeed(const Port& own, const std::string& netdev, const Gid& address)
      : membership_(own, netdev, address),
        shape_{.type = IBV_QPT_UD,
               .bytes = 2 << 20,
               .longest = wire::kGrhSize + 4096,
               .qkey = membership_.address().qkey,
               .pkey_index = index_of_partition(own, pkey_of(membership_.address().mgid).value_or(0xffff))},
        receiver_(Receiver::open(own, shape_, {.stamps = false})),
        attachment_(own, receiver_->qp(), membership_.address()),
        sender_(own, shape_, membership_.address().route) {
    port = {netdev, own.device, own.number};
    group = membership_.address().mgid;
    mlid = membership_.address().mlid;
    qkey = shape_.qkey;
    listener = receiver_->qp()->qp_num;
  }

  void send(const TestMessage& message) override { sender_.send(message); }

  std::vector<Bytes> receive(Duration patience) override {
    std::vector<Bytes> payloads;
    for (const Received& copy : receiver_->receive(patience)) {
      if (copy.held >= wire::kGrhSize)
        payloads.push_back(Bytes(copy.bytes, copy.held).subspan(wire::kGrhSize));
    }
    return payloads;
  }

 private:
  Membership membership_;
  RingShape shape_;
  std::unique_ptr<Receiver> receiver_;
  Attachment attachment_;
  Sender sender_;
};

}  // namespace

std::unique_ptr<TestFeed> open_feed(const Port& port, const SourceOptions& options) {
  if (port.state.state != IBV_PORT_ACTIVE) throw Error(port.name() + " is not active");
  return std::make_unique<RdmaFeed>(port, names_one_netdev(options.netdev) ? options.netdev : port.netdev,
                                    options.groups.addresses.at(0));
}

}  // namespace mcscope::capture::verbs

// A sender and a listener on one port, first alone and then beside a capture.
#include <chrono>
#include <random>

#include "capture/sources/verbs/diagnostics.hpp"
#include "capture/sources/verbs/membership.hpp"
#include "capture/sources/verbs/receiver.hpp"
#include "capture/sources/verbs/sources.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture::verbs {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kMessages = 1000;
constexpr uint32_t kWindow = 20;  // sent before the copies are awaited
constexpr size_t kRingBytes = 2 << 20;
constexpr std::chrono::seconds kPatience{3};

struct Message {
  uint64_t round = 0;  // random, so that other traffic to the group is not counted
  uint64_t number = 0;
};

class Tally {
 public:
  explicit Tally(uint64_t round) : round_(round) {}

  void add(Bytes payload) {
    if (payload.size() != sizeof(Message)) return;
    const auto message = load<Message>(payload.data());
    if (message.round != round_ || message.number >= kMessages) return;
    ++(std::exchange(seen_[message.number], true) ? repeats_ : distinct_);
  }
  uint32_t distinct() const { return distinct_; }
  uint32_t repeats() const { return repeats_; }

 private:
  uint64_t round_;
  std::array<bool, kMessages> seen_{};
  uint32_t distinct_ = 0, repeats_ = 0;
};

class Sender {
 public:
  Sender(const Port& port, const RingShape& shape, ibv_ah_attr route)
      : qkey_(shape.qkey),
        domain_(made(ibv_alloc_pd(port.context.get()), "allocate a protection domain")),
        memory_(port, domain_.get(), sizeof(Message)),
        cq_(made(ibv_create_cq(port.context.get(), 2, nullptr, nullptr, 0), "create a CQ")),
        qp_(receiving_qp(port, domain_.get(), cq_.get(), shape, 1)) {
    route.grh.hop_limit = 1;
    route_.reset(made(ibv_create_ah(domain_.get(), &route), "create an address handle"));
    ibv_qp_attr ready{};
    ready.qp_state = IBV_QPS_RTS;
    check(ibv_modify_qp(qp_.get(), &ready, IBV_QP_STATE | IBV_QP_SQ_PSN), "make a QP ready to send");
  }

  void send(const Message& message) {
    store(memory_.data(), message);
    ibv_sge buffer{reinterpret_cast<uintptr_t>(memory_.data()), sizeof message, memory_.key()};
    ibv_send_wr request{
        .sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    request.wr.ud = {route_.get(), wire::kMulticastQpn, qkey_};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp_.get(), &request, &refused), "send");
    ibv_wc done{.status = IBV_WC_RESP_TIMEOUT_ERR};
    const Clock::time_point deadline = Clock::now() + kPatience;
    while (ibv_poll_cq(cq_.get(), 1, &done) == 0 && Clock::now() < deadline) sched_yield();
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

struct Round {
  uint64_t id = std::random_device{}();
  Tally heard{id};
  Tally captured{id};

  // `capture` may be null.
  Round(Sender& sender, Receiver& listener, Source* capture) {
    const wire::LinkType link = capture != nullptr ? capture->info().link : wire::LinkType::ethernet;
    const auto gather = [&](uint32_t sent) {
      for (const Received& copy : listener.receive(heard.distinct() < sent ? kMillisecond : 0)) {
        if (copy.held >= wire::kGrhSize) heard.add(Bytes(copy.bytes, copy.held).subspan(wire::kGrhSize));
      }
      if (capture == nullptr || captured.distinct() >= sent) return heard.distinct() >= sent;
      for (const Received& copy : capture->receive(0)) {
        captured.add(wire::decode({{copy.bytes, copy.held}, copy.wire_length, link}).payload);
      }
      return false;
    };
    bool complete = true;
    for (uint32_t sent = 1; sent <= kMessages; ++sent) {
      sender.send({id, sent - 1});
      if (sent % kWindow != 0) continue;
      // Once something is lost, waiting for all of it is in vain; the rest still gets its time at the end.
      const bool patient = complete || sent == kMessages;
      const Clock::time_point deadline = Clock::now() + (patient ? kPatience : std::chrono::milliseconds(10));
      while (!(complete = gather(sent)) && Clock::now() < deadline) continue;
    }
  }
};

std::unique_ptr<Source> open_capture(const Port& port, SourceOptions options, const GroupAddress& group,
                                     SelfTest& result) {
  try {
    result.backend = "verbs";
    return open_sniffer(port, options);
  } catch (const Error& error) {
    result.sniffer_refusal = error.what();
  }
  result.backend = "mirror";
  options.groups = {{group.mgid}, {group.mlid}};
  options.qkey = group.qkey;
  options.buffer_size = kRingBytes;
  return open_mirror(port, options);
}

}  // namespace

SelfTest self_test(const Port& port, const SourceOptions& options) {
  if (port.state.state != IBV_PORT_ACTIVE) throw Error(port.name() + " is not active");
  const Membership membership(port, options.netdev.empty() ? port.netdev : options.netdev,
                              options.groups.addresses.at(0));
  const GroupAddress& group = membership.address();
  const RingShape shape{.type = IBV_QPT_UD,
                        .bytes = kRingBytes,
                        .longest = wire::kGrhSize + 4096,
                        .qkey = group.qkey,
                        .pkey_index = index_of_partition(port, pkey_of(group.mgid).value_or(0xffff))};
  const std::unique_ptr<Receiver> listener = Receiver::open(port, shape, {.stamps = false});
  const Attachment attachment(port, listener->qp(), group);
  Sender sender(port, shape, group.route);

  SelfTest result{.port = port.name(), .mgid = group.mgid, .sent = kMessages};
  result.heard_alone = Round(sender, *listener, nullptr).heard.distinct();
  const Round beside(sender, *listener, open_capture(port, options, group, result).get());
  result.heard = beside.heard.distinct();
  result.heard_again = beside.heard.repeats();
  result.captured = beside.captured.distinct();
  return result;
}

}  // namespace mcscope::capture::verbs

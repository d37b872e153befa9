#include "capture/sources/verbs/receiver.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include <cstdio>

#include "base/text.hpp"
#include "capture/os/privileges.hpp"

namespace mcscope::capture::verbs {
namespace {

constexpr size_t kDefaultRingBytes = 64 << 20;
// After a packet the next is awaited by polling for this long, so that a stream costs no interrupts.
constexpr Duration kSpin = 50 * kMicrosecond;

void stop_blocking(int descriptor) { fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK); }

std::string failure_of(ibv_wc_status status) {
  if (status == IBV_WC_LOC_LEN_ERR) return "a packet was longer than the port's MTU at the start";
  return fmt::format("the receive queue failed: {}", ibv_wc_status_str(status));
}

}  // namespace

std::unique_ptr<Receiver> Receiver::open(const Port& port, RingShape shape, Features wanted) {
  // The queues themselves are locked too.
  if (shape.bytes == 0) shape.bytes = std::min(kDefaultRingBytes, lockable_bytes().value_or(SIZE_MAX) / 2);
  wanted.stamps = wanted.stamps && AdapterClock::open(port);
  wanted.striding = wanted.striding && shape.type == IBV_QPT_RAW_PACKET && StridingRing::offered(port);
  // Some refusals show only late: mlx5 accepts a stamping CQ, then refuses the queue that uses it.
  for (const auto& [stamps, striding] : {std::pair{true, true}, {true, false}, {false, true}}) {
    if ((stamps && !wanted.stamps) || (striding && !wanted.striding)) continue;
    try {
      return std::make_unique<Receiver>(port, shape, Features{stamps, striding, wanted.origins});
    } catch (const Error&) {
      continue;
    }
  }
  return std::make_unique<Receiver>(port, shape, Features{false, false, wanted.origins});
}

Receiver::Receiver(Port port, const RingShape& shape, Features features)
    : port_(std::move(port)),
      features_(features),
      clock_(features.stamps ? AdapterClock::open(port_) : std::nullopt),
      domain_(made(ibv_alloc_pd(port_.context.get()), "allocate a protection domain")),
      channel_(made(ibv_create_comp_channel(port_.context.get()), "create a completion channel")),
      status_{.link_up = port_.state.state == IBV_PORT_ACTIVE},
      out_of_buffer_(read_out_of_buffer()) {
  stop_blocking(channel_->fd);
  stop_blocking(port_.context->async_fd);
  if (features.striding) {
    create_cq(StridingRing::completions(port_, shape));
    ring_ = std::make_unique<StridingRing>(port_, domain_.get(), cq_.get(), shape);
  } else {
    create_cq(SlotRing::completions(port_, shape));
    ring_ = std::make_unique<SlotRing>(port_, domain_.get(), cq_.get(), shape);
  }
}

void Receiver::create_cq(uint32_t depth) {
  ibv_context* context = port_.context.get();
  if (!clock_) {
    cq_.reset(
        made(ibv_create_cq(context, static_cast<int>(depth), nullptr, channel_.get(), 0), "create a CQ"));
    return;
  }
  ibv_cq_init_attr_ex wanted{.cqe = depth,
                             .channel = channel_.get(),
                             .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
                             .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                             .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
  if (features_.origins) wanted.wc_flags |= IBV_WC_EX_WITH_SRC_QP | IBV_WC_EX_WITH_IMM;
  if (features_.origins && !port_.ethernet()) wanted.wc_flags |= IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL;
  stamped_cq_ = made(ibv_create_cq_ex(context, &wanted), "create a stamping CQ");
  cq_.reset(ibv_cq_ex_to_cq(stamped_cq_));
}

ibv_qp* Receiver::qp() const {
  return std::visit([](const auto& ring) { return ring->qp(); }, ring_);
}

void Receiver::describe(SourceInfo& info) const {
  info.clock = clock_ ? "adapter" : "system";
  const uint64_t capacity = std::visit([](const auto& ring) { return ring->capacity(); }, ring_);
  info.notes.push_back(fmt::format("{} for {}, stamped by the {}",
                                   features_.striding ? "a striding receive queue" : "a receive queue",
                                   counted(capacity, features_.striding ? "small packet" : "packet"),
                                   clock_ ? "adapter" : "system clock"));
}

std::span<Received> Receiver::receive(Duration patience) {
  size_t count = poll();
  if (count == 0 && patience > 0) count = wait(patience);
  flowing_ = count > 0;
  return {burst_.data(), count};
}

size_t Receiver::poll() {
  // Packets that came before a failure have been handed over by now.
  if (!failure_.empty()) throw Error(port_.name() + ": " + failure_);
  return std::visit([this](auto& ring) { return poll_into(*ring); }, ring_);
}

// The ring can have run out only if a whole ring's worth was taken without the CQ being seen empty.
template <class Ring>
size_t Receiver::poll_into(Ring& ring) {
  ring.repost();
  const uint64_t taken_before = ring.taken();
  size_t count = 0;
  const Time began = wall_clock();
  const bool emptied = stamped_cq_ != nullptr ? poll_stamped(ring, count) : poll_classic(ring, count);
  if (ring.taken() - backlog_.taken_then >= ring.capacity() && !backlog_.full_since) {
    backlog_.full_since = backlog_.empty_at;
  }
  if (emptied) {
    backlog_.empty_at = began;
    backlog_.taken_then = taken_before;
  }
  return count;
}

// These two return whether they emptied the CQ.
template <class Ring>
bool Receiver::poll_stamped(Ring& ring, size_t& count) {
  ibv_cq_ex* const cq = stamped_cq_;
  const AdapterClock clock = clock_.value_or(AdapterClock{});
  ibv_poll_cq_attr nothing{};
  int result = ibv_start_poll(cq, &nothing);
  if (result == 0) {
    size_t taken = 0;
    do {
      if (cq->status != IBV_WC_SUCCESS) [[unlikely]] {
        failure_ = failure_of(cq->status);
        break;
      }
      Received& packet = burst_[taken];
      if (!ring.take(ibv_wc_read_byte_len(cq), packet)) continue;
      __builtin_prefetch(packet.bytes);
      packet.time = clock.time_of(ibv_wc_read_completion_ts(cq));
      if (features_.origins) {
        origins_[taken] = {ibv_wc_read_src_qp(cq), ibv_wc_read_wc_flags(cq), ibv_wc_read_imm_data(cq)};
        if (!port_.ethernet()) {
          origins_[taken].lid = static_cast<uint16_t>(ibv_wc_read_slid(cq));
          origins_[taken].sl = ibv_wc_read_sl(cq);
        }
      }
      ++taken;
    } while (taken < kBurst && (result = ibv_next_poll(cq)) == 0);
    ibv_end_poll(cq);
    count = taken;
  }
  if (result != 0 && result != ENOENT) failure_ = "its CQ cannot be polled";
  return result == ENOENT;
}

template <class Ring>
bool Receiver::poll_classic(Ring& ring, size_t& count) {
  std::array<ibv_wc, kBurst> completions;
  const int polled = ibv_poll_cq(cq_.get(), kBurst, completions.data());
  if (polled < 0) failure_ = "its CQ cannot be polled";
  const Time now = wall_clock();
  for (int i = 0; i < polled; ++i) {
    const ibv_wc& done = completions[i];
    if (done.status != IBV_WC_SUCCESS) [[unlikely]] {
      failure_ = failure_of(done.status);
      break;
    }
    Received& packet = burst_[count];
    if (!ring.take(done.byte_len, packet)) continue;
    __builtin_prefetch(packet.bytes);
    packet.time = now;
    origins_[count++] = {done.src_qp, done.wc_flags, done.imm_data, done.slid, done.sl};
  }
  return polled < static_cast<int>(kBurst);
}

size_t Receiver::wait(Duration patience) {
  const Time began = backlog_.empty_at;
  while (flowing_ && std::abs(backlog_.empty_at - began) < kSpin) {
    if (const size_t count = poll()) return count;
  }
  if (!std::exchange(armed_, true)) {
    check(ibv_req_notify_cq(cq_.get(), 0), "arm the CQ");
    if (const size_t count = poll()) return count;  // it came before the arming
  }
  pollfd channel{.fd = channel_->fd, .events = POLLIN};
  ibv_cq* notified = nullptr;
  void* unused = nullptr;
  if (::poll(&channel, 1, static_cast<int>(patience / kMillisecond)) > 0 &&
      ibv_get_cq_event(channel_.get(), &notified, &unused) == 0) {
    ibv_ack_cq_events(notified, 1);
    armed_ = false;
  }
  return poll();
}

SourceStatus Receiver::status(Recorder& recorder) {
  if (clock_) clock_->follow();
  read_events();
  count_drops(recorder);
  return status_;
}

void Receiver::read_events() {
  ibv_async_event event{};
  while (ibv_get_async_event(port_.context.get(), &event) == 0) {
    switch (event.event_type) {
      case IBV_EVENT_PORT_ACTIVE:
      case IBV_EVENT_PORT_ERR:
        if (event.element.port_num == port_.number)
          status_.link_up = event.event_type == IBV_EVENT_PORT_ACTIVE;
        break;
      case IBV_EVENT_DEVICE_FATAL: failure_ = "the device has failed or was removed"; break;
      case IBV_EVENT_CQ_ERR:
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_WQ_FATAL: failure_ = ibv_event_type_str(event.event_type); break;
      default: break;
    }
    ibv_ack_async_event(&event);
  }
}

std::optional<uint64_t> Receiver::read_out_of_buffer() const {
  return parse_number(port_.attribute("hw_counters/out_of_buffer"));
}

// out_of_buffer is shared by the port's QPs, so its rise is ours only if our ring may have run out. That is
// known once the backlog of the time of the reading has been worked off.
void Receiver::count_drops(Recorder& recorder) {
  const Time now = wall_clock();
  const std::optional<Time> full_since = std::exchange(backlog_.full_since, std::nullopt);
  if (!full_since && backlog_.empty_at > counter_read_at_) unclaimed_drops_ = 0;
  // A reading is a firmware command, which holds up this thread.
  if (!full_since && std::abs(now - counter_read_at_) < 200 * kMillisecond) return;

  const std::optional<uint64_t> before = std::exchange(out_of_buffer_, read_out_of_buffer());
  counter_read_at_ = now;
  const bool counted = before && out_of_buffer_;
  if (counted) unclaimed_drops_ += static_cast<uint32_t>(*out_of_buffer_ - *before);
  if (!full_since) return;
  if (!counted) {
    if (!std::exchange(warned_of_overflow_, true)) {
      std::fputs(
          "\rWarning: the receive queue was full; the file says when, but this adapter counts no drops\n",
          stderr);
    }
    recorder.record(now,
                    wire::CaptureDrops{.age = now - *full_since, .reason = "the receive queue was full"});
  } else if (unclaimed_drops_ > 0) {
    status_.dropped += std::exchange(unclaimed_drops_, 0);
    status_.dropped_since = *full_since;
  }
}

}  // namespace mcscope::capture::verbs

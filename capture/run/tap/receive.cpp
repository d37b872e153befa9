// The fast path of receiving: buffers posted, and completions through the classic and the extended CQ.
#include <algorithm>

#include "capture/run/tap/objects.hpp"
#include "wire/fingerprint.hpp"

namespace mcscope::tap {
namespace {

constexpr uint32_t kGrhSize = sizeof(ibv_grh);
constexpr uint32_t kMessageStart = kGrhSize + wire::Fingerprint::kBodyBytes;
constexpr uint32_t kPrefetchedSlots = 4;
constexpr uint32_t kWellFilled = 64;
constexpr size_t kMostSlots = 1 << 18;

__attribute__((noinline)) void grow(Queue& queue) {
  std::vector<Queue::Slot> larger(queue.slots.size() * 2);
  for (uint32_t index = queue.completed; index != queue.posted; ++index)
    larger[index & (larger.size() - 1)] = queue.slot(index);
  queue.slots.swap(larger);
  queue.slot_mask = static_cast<uint32_t>(queue.slots.size() - 1);
}

void remember(Queue& queue, const ibv_recv_wr& request) {
  if (queue.posted - queue.completed == queue.slots.size()) [[unlikely]] {
    // Completions that wait in the CQ no longer count against the queue's depth. Beyond any CQ's size, they
    // must be going where we do not see them.
    if (queue.slots.size() >= kMostSlots) return queue.direct.store(true);
    grow(queue);
  }
  Queue::Slot& slot = queue.slot(queue.posted++);
  slot.id = request.wr_id;
  slot.size = slot.count = 0;
  for (int index = 0; index < request.num_sge; ++index) {
    const ibv_sge& part = request.sg_list[index];
    slot.size += part.length;
    if (slot.count < slot.parts.size()) slot.parts[slot.count++] = part;
  }
  queue.smallest = std::min(queue.smallest, slot.size);
  queue.largest = std::max(queue.largest, slot.size);
  if (slot.count != 0 && slot.parts[0].lkey != queue.examined_key && queue.recorded) [[unlikely]]
    readable_region(queue.provider.number, queue.examined_key = slot.parts[0].lkey);
}

uint32_t count_until(const ibv_recv_wr* request, const ibv_recv_wr* end) {
  uint32_t count = 0;
  for (; request != end && request != nullptr; request = request->next) ++count;
  return count;
}

// When their queue looks full, mlx4 and mlx5 take the CQ's lock, and a thread inside ibv_start_poll holds
// that while it waits for ours. So ours is given up for the call, and the buffers are remembered before it.
template <class Post>
__attribute__((noinline)) int post_to_full(Queue& queue, const ibv_recv_wr* requests, ibv_recv_wr** refused,
                                           const Post& post) {
  const uint32_t before = queue.posted;
  for (const ibv_recv_wr* request = requests; request != nullptr; request = request->next)
    remember(queue, *request);
  queue.unsettled = true;
  queue.lock.unlock();
  const int result = post();
  queue.lock.lock();
  queue.unsettled = false;
  if (result != 0) queue.posted = before + (refused != nullptr ? count_until(requests, *refused) : 0);
  if (static_cast<int32_t>(queue.posted - queue.completed) < 0) queue.completed = queue.posted;
  if (queue.posted != before && queue.recorded) {
    add_posts(queue, now());
    channel.publish();
  }
  return result;
}

template <class Handle>
using PostCall = int (*)(Handle*, ibv_recv_wr*, ibv_recv_wr**);

template <class Handle>
__attribute__((noinline)) int post_any(Handle* handle, ibv_recv_wr* requests, ibv_recv_wr** refused,
                                       Queue& queue, PostCall<Handle> call) {
  const auto post = [=] { return call(handle, requests, refused); };
  while (queue.unsettled) [[unlikely]] {
      queue.lock.unlock();
      sched_yield();
      queue.lock.lock();
    }
  const uint32_t held = queue.posted - queue.completed;
  if (held + count_until(requests, nullptr) > queue.depth) [[unlikely]]
    return post_to_full(queue, requests, refused, post);
  const int result = post();
  const ibv_recv_wr* end = result == 0 ? nullptr : refused != nullptr ? *refused : requests;
  for (const ibv_recv_wr* request = requests; request != end && request != nullptr; request = request->next)
    remember(queue, *request);
  // Reading the clock is the largest cost here. Buffers that go back into a well-filled queue are reported
  // with the next completion instead, which bounds their time closely enough.
  const bool refills = held >= kWellFilled && queue.posted - queue.completed <= queue.most_held;
  if (refills || requests == end || !queue.recorded.load(std::memory_order_relaxed)) return result;
  add_posts(queue, now());
  channel.publish();
  return result;
}

// One buffer like those before goes back into a well-filled queue, so there is nothing to learn or report.
bool is_plain_refill(const Queue& queue, const ibv_recv_wr* request) {
  if (request == nullptr || request->next != nullptr || request->num_sge != 1 || queue.unsettled)
    return false;
  const uint32_t held = queue.posted - queue.completed;
  const ibv_sge& part = *request->sg_list;
  return held >= kWellFilled && held < queue.most_held && held < queue.depth &&
         part.length >= queue.smallest && part.length <= queue.largest && part.lkey == queue.examined_key;
}

// The lock spans the provider's call, so that our order is the queue's when several threads post.
template <class Handle>
int post_buffers(Handle* handle, ibv_recv_wr* requests, ibv_recv_wr** refused, Queue& queue,
                 PostCall<Handle> call) {
  if (queue.direct.load(std::memory_order_relaxed)) return call(handle, requests, refused);
  const std::lock_guard guard(queue.lock);
  if (!is_plain_refill(queue, requests)) [[unlikely]]
    return post_any(handle, requests, refused, queue, call);
  Queue::Slot& slot = queue.slot(queue.posted);
  const ibv_sge& part = *requests->sg_list;
  __builtin_prefetch(&queue.slot(queue.posted + kPrefetchedSlots), 1);
  slot.id = requests->wr_id;
  slot.count = 1;
  // Field by field, as the program has just written them: a wider load would have to wait for those stores.
  slot.parts[0].addr = part.addr;
  slot.size = slot.parts[0].length = part.length;
  slot.parts[0].lkey = queue.examined_key;
  const int result = call(handle, requests, refused);
  if (result == 0) ++queue.posted;
  return result;
}

__attribute__((flatten)) int post_recv(ibv_qp* qp, ibv_recv_wr* requests, ibv_recv_wr** refused) {
  Queue* queue = queues.find(qp);
  if (queue == nullptr) return contexts.find(qp->context)->post_recv(qp, requests, refused);
  return post_buffers(qp, requests, refused, *queue, queue->provider.post_recv);
}

__attribute__((flatten)) int post_srq_recv(ibv_srq* srq, ibv_recv_wr* requests, ibv_recv_wr** refused) {
  Queue* queue = queues.find(srq);
  if (queue == nullptr) return contexts.find(srq->context)->post_srq_recv(srq, requests, refused);
  return post_buffers(srq, requests, refused, *queue, queue->provider.post_srq_recv);
}

// The oldest buffer with this ID, valid while the lock is held. It is the oldest of all, unless threads or
// CQs share the queue.
const Queue::Slot* take_buffer(Queue& queue, uint64_t id) {
  if (queue.direct.load(std::memory_order_relaxed)) return nullptr;
  uint32_t index = queue.completed;
  while (index != queue.posted && queue.slot(index).id != id) ++index;
  if (index == queue.posted) return nullptr;
  for (; index != queue.completed; --index) std::swap(queue.slot(index), queue.slot(index - 1));
  return &queue.slot(queue.completed++);
}

__attribute__((noinline)) void put_short_fingerprint(ring::Message& entry, Bytes payload) {
  entry.fingerprint = wire::fingerprint_of(payload);
}

// `start` holds the GRH and as much of the payload as a fingerprint covers. Hashing that here is cheaper than
// copying it for the launcher to hash.
void add_message(const Qp& qp, const ibv_wc& completion, Bytes start, uint64_t stamp, bool has_sl) {
  auto* entry = channel.add<ring::Message>(stamp);
  if (entry == nullptr) return;
  entry->flags = ring::flag::kHasGrh | (has_sl ? ring::flag::kHasSl : 0);
  entry->sl = completion.sl;
  entry->qpn = qp.qpn;
  entry->completed = qp.queue->completed;
  entry->length = completion.byte_len - kGrhSize;
  entry->source_qpn = completion.src_qp;
  std::memcpy(entry->grh.data(), start.data(), kGrhSize);
  if (start.size() != kMessageStart) return put_short_fingerprint(*entry, start.subspan(kGrhSize));
  // With a constant length, the hashes need no branches. A copy of the whole would go through the stack.
  const auto [body, head, held] =
      wire::fingerprint_of({start.data() + kGrhSize, wire::Fingerprint::kBodyBytes});
  entry->fingerprint.body = body;
  entry->fingerprint.head = head;
  entry->fingerprint.held = held;
}

bool has_grh(const ibv_wc& completion) {
  return (completion.wc_flags & IBV_WC_GRH) != 0 && completion.byte_len >= kGrhSize;
}

void add_datagram(const Qp& qp, const ibv_wc& completion, const Buffers& buffers, uint64_t stamp,
                  bool has_sl) {
  std::array<uint8_t, kMessageStart> scratch;
  const size_t wanted = std::min(kMessageStart, completion.byte_len);
  const Bytes start = has_grh(completion) ? buffers.read(0, std::span(scratch).first(wanted)) : Bytes();
  if (start.size() >= kGrhSize) {
    qp.queue->region = readable_region(buffers.context, buffers.parts[0].lkey);
    return add_message(qp, completion, start, stamp, has_sl);
  }
  auto* entry = channel.add<ring::Message>(stamp);
  if (entry == nullptr) return;
  entry->flags = has_grh(completion) ? ring::flag::kUnreadable : 0;
  entry->qpn = qp.qpn;
  entry->completed = qp.queue->completed;
}

__attribute__((noinline)) void add_frame(const Qp& qp, const ibv_wc& completion, const Buffers& buffers,
                                         uint64_t stamp) {
  std::array<uint8_t, ring::RawFrame::kMostBytes> scratch;
  const Bytes start =
      buffers.read(0, std::span(scratch).first(std::min<size_t>(scratch.size(), completion.byte_len)));
  auto* entry = channel.add<ring::RawFrame>(stamp, start.size());
  if (entry == nullptr) return;
  entry->flags = start.empty() ? ring::flag::kUnreadable : 0;
  entry->qpn = qp.qpn;
  entry->length = completion.byte_len;
  entry->completed = qp.queue->completed;
  std::copy(start.begin(), start.end(), reinterpret_cast<uint8_t*>(entry + 1));
}

// A failed completion has no opcode: it is a receive if its CQ or its ID says so.
void add_failure(const Cq& cq, const Qp& qp, const ibv_wc& completion, uint64_t stamp) {
  const Queue::Slot* slot = &cq == qp.receive_cq ? take_buffer(*qp.queue, completion.wr_id) : nullptr;
  auto* entry = qp.recorded ? channel.add<ring::Failure>(stamp) : nullptr;
  if (entry == nullptr) return;
  entry->flags = slot == nullptr && &cq == qp.send_cq ? ring::flag::kSent : 0;
  entry->qpn = qp.qpn;
  entry->status = completion.status;
  entry->completed = qp.queue->completed;
  entry->buffer_size = slot != nullptr ? slot->size : 0;
}

bool is_successful_send(const ibv_wc& completion) {
  return completion.status == IBV_WC_SUCCESS && (completion.opcode & IBV_WC_RECV) == 0;
}

__attribute__((noinline)) void add_any(const Cq& cq, const Qp& qp, const ibv_wc& completion, uint64_t stamp,
                                       bool has_sl) {
  if (completion.status != IBV_WC_SUCCESS) return add_failure(cq, qp, completion, stamp);
  if (is_successful_send(completion)) return;
  const Queue::Slot* slot = take_buffer(*qp.queue, completion.wr_id);
  if (!qp.recorded) return;
  Buffers buffers{.context = qp.queue->provider.number};
  if (slot != nullptr) buffers.parts = std::span(slot->parts).first(slot->count);
  qp.raw_packet ? add_frame(qp, completion, buffers, stamp)
                : add_datagram(qp, completion, buffers, stamp, has_sl);
}

// Nearly every message fills the oldest buffer, begins in one piece, and lies in the region of the one
// before.
void add_completion(const Cq& cq, const Qp& qp, Queue& queue, const ibv_wc& completion, uint64_t stamp,
                    bool has_sl) {
  const Queue::Slot& oldest = queue.slot(queue.completed);
  const ibv_sge& part = oldest.parts[0];
  const uint32_t wanted = std::min(kMessageStart, completion.byte_len);
  // [[unlikely]] would not reach each of the terms, and GCC would then compile the usual case for size.
  if (__builtin_expect(completion.status != IBV_WC_SUCCESS || (completion.opcode & IBV_WC_RECV) == 0 ||
                           (completion.wc_flags & IBV_WC_GRH) == 0 || wanted < kGrhSize || !qp.recorded ||
                           qp.raw_packet || queue.direct.load(std::memory_order_relaxed) ||
                           queue.completed == queue.posted || oldest.id != completion.wr_id ||
                           oldest.count == 0 || part.length < wanted || !queue.region.is_current() ||
                           !queue.region.holds(part),
                       0))
    return add_any(cq, qp, completion, stamp, has_sl);
  // The buffers' order is known, and the adapter has put their bytes in no cache of this core. A prefetch
  // neither faults nor touches a device's memory, so any address will do.
  const uint8_t* coming = queue.region.bytes_of(queue.slot(++queue.completed + kPrefetchedSlots).parts[0]);
  for (size_t at = 0; at < kMessageStart; at += kCacheLine) __builtin_prefetch(coming + at);
  __builtin_prefetch(&queue.slot(queue.completed + 2 * kPrefetchedSlots));
  add_message(qp, completion, {queue.region.bytes_of(part), wanted}, stamp, has_sl);
}

// Handles the completions from the first on that belong to one QP, under one lock, and returns their number.
size_t add_completions(Cq& cq, std::span<const ibv_wc> completions, uint64_t stamp, bool has_sl) {
  const uint32_t qpn = completions[0].qp_num;
  Qp* const* found = qps_by_completion.find(completion_key(cq, qpn));
  if (found == nullptr || (*found)->qpn != qpn) return 1;
  const Qp& qp = **found;
  Queue& queue = *qp.queue;
  const std::lock_guard guard(queue.lock);
  if (queue.reported != queue.posted && qp.recorded && !queue.unsettled) add_posts(queue, stamp);
  size_t handled = 0;
  do {
    add_completion(cq, qp, queue, completions[handled], stamp, has_sl);
  } while (++handled < completions.size() && completions[handled].qp_num == qpn);
  cq.reported.store(0, std::memory_order_relaxed);
  return handled;
}

// A loop that finds nothing says so once for each heartbeat of the launcher. `stamp` is 0 if none was taken.
void add_drained(Cq& cq, uint64_t stamp) {
  const uint32_t beat = shared->beat.load(std::memory_order_relaxed);
  if (cq.reported.load(std::memory_order_relaxed) == beat) return;
  cq.reported.store(beat, std::memory_order_relaxed);
  if (auto* entry = channel.add<ring::Drained>(stamp != 0 ? stamp : now())) {
    entry->cq = cq.number;
    channel.publish();
  }
}

__attribute__((flatten)) int poll_cq(ibv_cq* handle, int most, ibv_wc* completions) {
  Cq* cq = cqs.find(handle);
  if (cq == nullptr) return contexts.find(handle->context)->poll_cq(handle, most, completions);
  const int count = cq->poll(handle, most, completions);
  if (count < 0 || !cq->watched.load(std::memory_order_relaxed)) return count;
  uint64_t stamp = 0;
  for (std::span<const ibv_wc> rest(completions, count); !rest.empty();) {
    if (is_successful_send(rest[0])) {
      rest = rest.subspan(1);
      continue;
    }
    if (stamp == 0) stamp = now();
    rest = rest.subspan(add_completions(*cq, rest, stamp, true));
  }
  if (stamp != 0) channel.publish();
  if (count < most) add_drained(*cq, stamp);
  return count;
}

__attribute__((flatten)) int after_poll(ibv_cq_ex* handle, Cq& cq, int result) {
  if (!cq.watched.load(std::memory_order_relaxed)) return result;
  if (result == ENOENT) add_drained(cq, 0);
  if (result != 0) return result;
  ibv_wc completion{.wr_id = handle->wr_id, .status = handle->status};
  if (completion.status == IBV_WC_SUCCESS) {
    completion.opcode = ibv_wc_read_opcode(handle);
    if (is_successful_send(completion)) return 0;
    completion.byte_len = ibv_wc_read_byte_len(handle);
    completion.src_qp = ibv_wc_read_src_qp(handle);
    completion.wc_flags = ibv_wc_read_wc_flags(handle);
    if (cq.has_sl) completion.sl = ibv_wc_read_sl(handle);
  }
  completion.qp_num = ibv_wc_read_qp_num(handle);
  add_completions(cq, {&completion, 1}, now(), cq.has_sl);
  channel.publish();
  return 0;
}

int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
  Cq& cq = *cqs.find(handle);
  return after_poll(handle, cq, cq.start_poll(handle, attributes));
}

int next_poll(ibv_cq_ex* handle) {
  Cq& cq = *cqs.find(handle);
  return after_poll(handle, cq, cq.next_poll(handle));
}

}  // namespace

void add_posts(Queue& queue, uint64_t stamp) {
  auto* entry = channel.add<ring::Post>(stamp);
  if (entry == nullptr) return;
  entry->queue = queue.number;
  entry->posted = queue.reported = queue.posted;
  entry->smallest = queue.smallest;
  entry->largest = queue.largest;
  queue.most_held = std::max(queue.most_held, queue.posted - queue.completed);
}

void divert_receiving(ibv_context& context, Context& original) {
  divert(context.ops.poll_cq, original.poll_cq, poll_cq);
  divert(context.ops.post_recv, original.post_recv, post_recv);
  divert(context.ops.post_srq_recv, original.post_srq_recv, post_srq_recv);
}

bool is_diverted(const ibv_context& context) { return context.ops.poll_cq == poll_cq; }

void divert_polling(ibv_cq_ex& cq, Cq& original) {
  divert(cq.start_poll, original.start_poll, start_poll);
  divert(cq.next_poll, original.next_poll, next_poll);
}

}  // namespace mcscope::tap

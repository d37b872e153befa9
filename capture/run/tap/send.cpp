// The fast path of sending, through ibv_post_send and the ibv_wr_* functions. Payloads are read before the
// provider gets them: once it has, another thread may see the completion and use the buffer again.
#include <algorithm>

#include "capture/run/tap/objects.hpp"
#include "wire/fingerprint.hpp"
#include "wire/packet.hpp"

namespace mcscope::tap {
namespace {

size_t wanted_bytes(const Qp& qp) {
  return qp.raw_packet ? ring::RawFrame::kMostBytes : wire::Fingerprint::kBodyBytes;
}

bool is_of_interest(const Qp& qp, const StagedSend& send) {
  return qp.raw_packet || (send.remote_qpn & wire::kMulticastQpn) == wire::kMulticastQpn;
}

Bytes read_start(const Qp& qp, const Buffers& buffers, StagedSend& send) {
  send.length = buffers.size();
  return buffers.read(0, std::span(send.start).first(std::min<size_t>(wanted_bytes(qp), send.length)));
}

void add_send(const Qp& qp, const StagedSend& send, Bytes start, uint64_t stamp, bool refused) {
  const uint8_t flags = ring::flag::kSent | (refused ? ring::flag::kRefused : 0);
  if (qp.raw_packet) {
    auto* entry = channel.add<ring::RawFrame>(stamp, start.size());
    if (entry == nullptr) return;
    entry->flags = flags;
    entry->qpn = qp.qpn;
    entry->length = send.length;
    std::copy(start.begin(), start.end(), reinterpret_cast<uint8_t*>(entry + 1));
  } else if (auto* entry = channel.add<ring::Message>(stamp)) {
    entry->flags = flags;
    entry->qpn = qp.qpn;
    entry->length = send.length;
    entry->fingerprint = wire::fingerprint_of(start);
    entry->send = {.handle = reinterpret_cast<uintptr_t>(send.address), .qkey = send.qkey};
  }
}

// Up to `refused`, which is the last that the provider looked at.
void add_sends(const Qp& qp, const ibv_send_wr* requests, const ibv_send_wr* refused, uint64_t stamp) {
  for (const ibv_send_wr* request = requests; request != nullptr; request = request->next) {
    StagedSend send;
    send.address = request->wr.ud.ah;
    send.remote_qpn = request->wr.ud.remote_qpn;
    send.qkey = request->wr.ud.remote_qkey;
    if ((request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM) &&
        is_of_interest(qp, send)) {
      const Buffers buffers{.context = qp.context->number,
                            .parts = {request->sg_list, static_cast<size_t>(std::max(0, request->num_sge))},
                            .is_inline = (request->send_flags & IBV_SEND_INLINE) != 0};
      const Bytes start = read_start(qp, buffers, send);
      add_send(qp, send, start, stamp, request == refused);
    }
    if (request == refused) return;
  }
}

int post_send(ibv_qp* handle, ibv_send_wr* requests, ibv_send_wr** refused) {
  const Qp* qp = qps.find(handle);
  if (qp == nullptr || !qp->recorded)
    return contexts.find(handle->context)->post_send(handle, requests, refused);
  const uint64_t stamp = now();
  add_sends(*qp, requests, nullptr, stamp);
  const int result = qp->context->post_send(handle, requests, refused);
  if (result != 0) [[unlikely]] {
    channel.retract();
    add_sends(*qp, requests, refused != nullptr && *refused != nullptr ? *refused : requests, stamp);
  }
  channel.publish();
  return result;
}

// Between ibv_wr_start and its end the QP is one thread's.
Qp& qp_of(ibv_qp_ex* handle) { return *qps.find(handle); }

void stage_payload(Qp& qp, std::span<const ibv_sge> parts, bool is_inline) {
  if (qp.staged.empty()) return;
  StagedSend& send = qp.staged.back();
  const Bytes start = read_start(qp, {qp.context->number, parts, is_inline}, send);
  if (!start.empty()) std::memmove(send.start.data(), start.data(), start.size());
  send.held = static_cast<uint32_t>(start.size());
}

ibv_sge part_of(void* start, size_t length) {
  return {.addr = reinterpret_cast<uintptr_t>(start), .length = static_cast<uint32_t>(length)};
}

void wr_start(ibv_qp_ex* handle) {
  Qp& qp = qp_of(handle);
  qp.provider.wr_start(handle);
  qp.staged.clear();
}

void wr_send(ibv_qp_ex* handle) {
  Qp& qp = qp_of(handle);
  qp.staged.emplace_back();
  qp.provider.wr_send(handle);
}

void wr_send_imm(ibv_qp_ex* handle, __be32 immediate) {
  Qp& qp = qp_of(handle);
  qp.staged.emplace_back();
  qp.provider.wr_send_imm(handle, immediate);
}

// The adapter cuts these into packets that we do not see; they hold TCP.
void wr_send_tso(ibv_qp_ex* handle, void* header, uint16_t header_size, uint16_t segment_size) {
  Qp& qp = qp_of(handle);
  qp.staged.emplace_back();
  qp.provider.wr_send_tso(handle, header, header_size, segment_size);
}

void wr_set_ud_addr(ibv_qp_ex* handle, ibv_ah* address, uint32_t remote_qpn, uint32_t qkey) {
  Qp& qp = qp_of(handle);
  if (!qp.staged.empty()) {
    StagedSend& send = qp.staged.back();
    send.address = address;
    send.remote_qpn = remote_qpn;
    send.qkey = qkey;
  }
  qp.provider.wr_set_ud_addr(handle, address, remote_qpn, qkey);
}

void wr_set_sge(ibv_qp_ex* handle, uint32_t key, uint64_t address, uint32_t length) {
  Qp& qp = qp_of(handle);
  const ibv_sge part{.addr = address, .length = length, .lkey = key};
  stage_payload(qp, {&part, 1}, false);
  qp.provider.wr_set_sge(handle, key, address, length);
}

void wr_set_sge_list(ibv_qp_ex* handle, size_t count, const ibv_sge* parts) {
  Qp& qp = qp_of(handle);
  stage_payload(qp, {parts, count}, false);
  qp.provider.wr_set_sge_list(handle, count, parts);
}

void wr_set_inline_data(ibv_qp_ex* handle, void* start, size_t length) {
  Qp& qp = qp_of(handle);
  const ibv_sge part = part_of(start, length);
  stage_payload(qp, {&part, 1}, true);
  qp.provider.wr_set_inline_data(handle, start, length);
}

void wr_set_inline_data_list(ibv_qp_ex* handle, size_t count, const ibv_data_buf* pieces) {
  Qp& qp = qp_of(handle);
  if (!qp.staged.empty()) {
    StagedSend& send = qp.staged.back();
    for (const ibv_data_buf& piece : std::span(pieces, count)) {
      const size_t size = std::min(piece.length, wanted_bytes(qp) - send.held);
      std::copy_n(static_cast<const uint8_t*>(piece.addr), size, send.start.begin() + send.held);
      send.held += static_cast<uint32_t>(size);
      send.length += static_cast<uint32_t>(piece.length);
    }
  }
  qp.provider.wr_set_inline_data_list(handle, count, pieces);
}

int wr_complete(ibv_qp_ex* handle) {
  Qp& qp = qp_of(handle);
  const uint64_t stamp = now();
  for (const StagedSend& send : qp.staged)
    if (is_of_interest(qp, send)) add_send(qp, send, {send.start.data(), send.held}, stamp, false);
  // The provider's call gives the QP back to other threads.
  const auto shorter = [](const StagedSend& one, const StagedSend& other) {
    return one.length < other.length;
  };
  const auto found = std::max_element(qp.staged.begin(), qp.staged.end(), shorter);
  const StagedSend longest = found != qp.staged.end() ? *found : StagedSend{};
  const int result = qp.provider.wr_complete(handle);
  if (result != 0) [[unlikely]] {
    channel.retract();
    if (is_of_interest(qp, longest)) add_send(qp, longest, {}, stamp, true);
  }
  channel.publish();
  return result;
}

}  // namespace

void divert_sending(ibv_context& context, Context& original) {
  divert(context.ops.post_send, original.post_send, post_send);
}

void divert_work_requests(ibv_qp_ex& qp, ibv_qp_ex& original) {
  divert(qp.wr_start, original.wr_start, wr_start);
  divert(qp.wr_send, original.wr_send, wr_send);
  divert(qp.wr_send_imm, original.wr_send_imm, wr_send_imm);
  divert(qp.wr_send_tso, original.wr_send_tso, wr_send_tso);
  divert(qp.wr_set_ud_addr, original.wr_set_ud_addr, wr_set_ud_addr);
  divert(qp.wr_set_sge, original.wr_set_sge, wr_set_sge);
  divert(qp.wr_set_sge_list, original.wr_set_sge_list, wr_set_sge_list);
  divert(qp.wr_set_inline_data, original.wr_set_inline_data, wr_set_inline_data);
  divert(qp.wr_set_inline_data_list, original.wr_set_inline_data_list, wr_set_inline_data_list);
  divert(qp.wr_complete, original.wr_complete, wr_complete);
}

}  // namespace mcscope::tap

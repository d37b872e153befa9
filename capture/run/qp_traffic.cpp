#include "capture/run/qp_traffic.hpp"

#include "capture/sources/received_grh.hpp"
#include "wire/fingerprint.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kCompletionSpacing = 8;
// In a work request, this bit asks for the QP's own Q_Key.
constexpr uint32_t kControlledQkey = 0x8000'0000;

wire::BatchEntry entry_of(Time time, uint32_t length, const wire::Fingerprint& fingerprint) {
  return {.age = time,
          .length = static_cast<uint16_t>(std::min<uint32_t>(length, UINT16_MAX)),
          .fingerprint = fingerprint};
}

}  // namespace

void QpTraffic::modify(const wire::QpModify& change) {
  qkey_ = change.qkey.value_or(qkey_);
  mtu_ = change.mtu.value_or(mtu_);
  ethernet_ = change.ethernet.value_or(ethernet_);
}

Time QpTraffic::in_order(Time time) {
  const bool clock_was_set_back = time < last_completion_ - kMillisecond;
  return last_completion_ = clock_was_set_back ? time : std::max(time, last_completion_ + kCompletionSpacing);
}

void QpTraffic::received(Time time, const ring::Message& message) {
  if ((message.flags & ring::flag::kUnreadable) != 0)
    return hide(time, wire::QpHidden::Reason::device_memory);
  if ((message.flags & ring::flag::kHasGrh) == 0) return;
  const ReceivedGrh grh(message.grh, ethernet_);
  if (!grh.destination.is_multicast()) return;
  const Stream stream{.mgid = grh.destination, .source = grh.source, .source_qpn = message.source_qpn};
  Marks marks{.traffic_class = grh.traffic_class};
  // On Ethernet, drivers put different things in a completion's SL.
  if (!ethernet_ && (message.flags & ring::flag::kHasSl) != 0) marks.sl = message.sl;
  add(stream, marks, entry_of(time, message.length, message.fingerprint));
}

void QpTraffic::sent(Time time, const ring::Message& message, const wire::AddressHandle& address) {
  if (mtu_ != 0 && message.length > mtu_) {
    wire::OversizeSends& sends = oversize_[address.mgid];
    sends = {pid_, qpn_, address.mgid, sends.count + 1, std::max(sends.longest, message.length), mtu_};
  }
  if ((message.flags & ring::flag::kRefused) != 0) return;
  add({.sent = true, .mgid = address.mgid, .source = address.source, .source_qpn = qpn_},
      {.sl = address.sl,
       .traffic_class = address.traffic_class,
       .dlid = ethernet_ ? std::nullopt : std::optional(address.dlid),
       .qkey = (message.send.qkey & kControlledQkey) != 0 ? qkey_ : message.send.qkey},
      entry_of(time, message.length, message.fingerprint));
}

void QpTraffic::frame(Time time, const ring::RawFrame& frame, Bytes start) {
  const bool sent = (frame.flags & ring::flag::kSent) != 0;
  if ((frame.flags & ring::flag::kRefused) != 0) return;
  if (!sent && (frame.flags & ring::flag::kUnreadable) != 0)
    return hide(time, wire::QpHidden::Reason::device_memory);
  const wire::Packet packet = wire::decode({.bytes = start, .wire_length = frame.length});
  const bool udp = packet.kind == wire::Kind::udp_multicast;
  if ((!udp && packet.kind != wire::Kind::rdma_multicast) || packet.fragment_offset != 0) return;
  Stream stream{
      .sent = sent, .mgid = packet.destination, .source = packet.source, .source_qpn = packet.source_qpn};
  wire::BatchEntry entry = entry_of(time, packet.payload_length, wire::fingerprint_of(packet.payload));
  if (udp) {
    stream.source_port = packet.source_port;
    stream.group_port = packet.destination_port;
    entry.ip_id = static_cast<uint16_t>(packet.ip_id);
  }
  add(stream, {.traffic_class = packet.traffic_class}, entry);
}

void QpTraffic::failed(Time time, const ring::Failure& failure) {
  const bool sent = (failure.flags & ring::flag::kSent) != 0;
  for (wire::FailedCompletions& known : failures_) {
    if (known.sent == sent && known.status == failure.status) return void(++known.count);
  }
  failures_.push_back(
      {pid_, qpn_, sent, failure.status, 1, time, sent ? std::nullopt : std::optional(failure.buffer_size)});
}

void QpTraffic::hide(Time time, wire::QpHidden::Reason reason) {
  if (!std::exchange(hidden_, true)) recorder_.record(time, wire::QpHidden{pid_, qpn_, reason});
}

void QpTraffic::add(const Stream& stream, const Marks& marks, const wire::BatchEntry& entry) {
  if (recent_ == nullptr || recent_->first != stream) recent_ = &*batches_.try_emplace(stream).first;
  Batch& batch = recent_->second;
  if (batch.marks != marks || batch.entries.size() == wire::MessageBatch::kMaxEntries) {
    write(*recent_, entry.age);
    batch.marks = marks;
  }
  batch.entries.push_back(entry);
  ++messages_;
}

void QpTraffic::write(Batches::value_type& batch, Time now) {
  const Stream& stream = batch.first;
  auto& [marks, entries] = batch.second;
  if (entries.empty()) return;
  wire::MessageBatch record{.sent = stream.sent,
                            .pid = pid_,
                            .qpn = qpn_,
                            .mgid = stream.mgid,
                            .source = stream.source,
                            .source_qpn = stream.source_qpn,
                            .source_port = stream.source_port,
                            .group_port = stream.group_port,
                            .sl = marks.sl,
                            .traffic_class = marks.traffic_class,
                            .dlid = marks.dlid,
                            .qkey = marks.qkey};
  now = std::max(now, entries.back().age);
  record.entries.reserve(entries.size() * wire::BatchEntry::kSize);
  for (wire::BatchEntry entry : entries) {
    entry.age = std::max<Duration>(0, now - entry.age);
    record.add(entry);
  }
  recorder_.record(now, std::move(record));
  entries.clear();
}

void QpTraffic::write(Time now) {
  recent_ = nullptr;
  std::erase_if(batches_, [](const auto& batch) { return batch.second.entries.empty(); });
  for (auto& batch : batches_) write(batch, now);
  for (wire::FailedCompletions& failures : failures_) {
    failures.age = std::max<Duration>(0, now - failures.age);
    recorder_.record(now, failures);
  }
  failures_.clear();
  for (const auto& [mgid, sends] : oversize_) recorder_.record(now, sends);
  oversize_.clear();
}

}  // namespace mcscope::capture

#include "analyzer/frames/first_look.hpp"

#include "wire/fingerprint.hpp"
#include "wire/igmp.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

constexpr uint32_t kRemembered = 1024;  // packets of each stream
// A sender that starts over repeats its numbers and payloads too, but not this soon.
constexpr Duration kSurelyACopy = 10 * kMillisecond;

uint64_t vantage_of(uint32_t interface, const wire::Packet& packet) {
  return uint64_t{interface + packet.ifindex} << 32 | uint64_t{packet.vlan} << 8 |
         static_cast<uint8_t>(packet.direction);
}

}  // namespace

const FirstLook::Source& FirstLook::source_of(uint32_t interface, const wire::InterfaceInfo& info) {
  const auto [source, added] = sources_.try_emplace(interface);
  if (added) {
    const bool ours = info.description.starts_with(wire::pcapng::kRecordingPrefix);
    const auto next = static_cast<PointId>(points_by_recording_.size());
    source->second = {
        points_by_recording_.try_emplace(ours ? info.description : info.name, next).first->second,
        info.name.ends_with(wire::pcapng::kTappedSuffix)};
  }
  return source->second;
}

void FirstLook::add(uint64_t number, uint32_t interface, const wire::InterfaceInfo& info,
                    const wire::Frame& frame, const wire::Packet& packet) {
  const Source source = source_of(interface, info);
  switch (packet.kind) {
    case wire::Kind::rdma_multicast:
    case wire::Kind::udp_multicast: return add_data(number, interface, source.point, frame, packet);
    case wire::Kind::igmp:
    case wire::Kind::mld: return add_reports(number, source.point, packet);
    case wire::Kind::mad:
    case wire::Kind::event: break;
    default: return;
  }
  const auto event = packet.kind == wire::Kind::event ? wire::Event::parse(packet.payload) : std::nullopt;
  if (const auto start = event ? event->as<wire::CaptureStart>() : std::nullopt)
    vantages_[source.point] = start->vantage;
  const Observation seen{frame.time,    source.point, {0, number}, packet, event ? &*event : nullptr,
                         source.tapped, source.point};
  const auto transaction = subnet_.observe(seen);
  if (packet.kind == wire::Kind::mad) add_sa(seen, transaction);
}

void FirstLook::add_data(uint64_t number, uint32_t interface, PointId point, const wire::Frame& frame,
                         const wire::Packet& packet) {
  // A mirror QP's PSNs are made up.
  if (const auto own = vantages_.find(point); own != vantages_.end() && own->second == wire::Vantage::mirror)
    return;
  const bool udp = packet.kind == wire::Kind::udp_multicast;
  // Without an IP ID, equal datagrams may well be separate sends.
  if (udp && (packet.ip_id == 0 || packet.is_fragment())) return;
  const uint32_t sender =
      udp ? uint32_t{packet.source_port} << 16 | packet.destination_port : packet.source_qpn;
  Lane& lane = lanes_[{point, packet.destination, packet.source, sender}];
  const wire::Fingerprint fingerprint =
      frame.summary ? frame.summary->fingerprint : wire::fingerprint_of(packet.payload);
  const Arrival arrival{.time = frame.time,
                        .frame_low = static_cast<uint32_t>(number),
                        .frame_high = static_cast<uint8_t>(number >> 32),
                        .number = udp ? packet.ip_id : packet.psn,
                        .body = fingerprint.body,
                        .head = fingerprint.head,
                        .held = fingerprint.held,
                        .length = static_cast<uint16_t>(packet.payload_length),
                        .ip_id = static_cast<uint16_t>(packet.ip_id)};
  const uint64_t vantage = vantage_of(interface, packet);
  Recent& earlier = lane.recent[arrival.number % kRemembered];
  const Duration age = arrival.time - earlier.arrival.time;
  const bool repeats = earlier.arrival.at().frame != 0 && earlier.arrival.number == arrival.number &&
                       same_content(earlier.arrival, arrival);
  const bool same_datagram = arrival.ip_id != 0 && arrival.ip_id == earlier.arrival.ip_id && age < kSecond;
  const bool mid_stream = !udp && arrival.number != lane.first &&
                          number_step(arrival.number, lane.top, wire::kPsnBits) < 8 && !lane.replaying;
  if (repeats && (age < kSurelyACopy || same_datagram || mid_stream)) {
    steps_[number] = {
        .kind = vantage == earlier.vantage ? Step::Kind::duplicate : Step::Kind::capture_duplicate,
        .other = earlier.arrival.at().frame};
    return;
  }
  earlier = {arrival, vantage};
  if (udp) return;
  const int64_t advance = number_step(lane.top, arrival.number, wire::kPsnBits);
  if (lane.top_frame == 0) lane.first = arrival.number;
  if (repeats) lane.replaying = true;
  if (lane.top_frame != 0 && advance <= 0) return;
  if (lane.top_frame != 0 && advance > 1)
    steps_[number] = {Step::Kind::gap, static_cast<uint32_t>(advance - 1), lane.top_frame};
  lane.top = arrival.number;
  lane.top_frame = number;
  lane.replaying = false;
}

void FirstLook::add_reports(uint64_t number, PointId point, const wire::Packet& packet) {
  using Type = wire::GroupRecord::Type;
  for (const wire::GroupRecord& record : wire::parse_group_message(packet).records) {
    if (record.type == Type::block) continue;
    const bool leave =
        (record.type == Type::to_include || record.type == Type::is_include) && record.sources.empty();
    auto& seen = joins_[{point, record.group}];
    if (seen.empty() || seen.back().leave != leave) seen.push_back({number, leave});
  }
}

void FirstLook::add_sa(const Observation& seen, std::optional<TransactionId> transaction) {
  namespace mad = wire::mad;
  const wire::Packet& packet = seen.packet;
  const auto header = mad::Header::parse(packet.payload);
  const auto message = mad::SaMessage::parse(packet.payload);
  if (!header || header->management_class != mad::kSaClass || !message) return;
  const bool acknowledges = message->segmented && message->rmpp_type > mad::SaMessage::kRmppData;
  const bool asks = !header->is_response() && !acknowledges;
  Exchange*& open = latest_[{seen.point, header->is_response() ? packet.dlid : packet.slid, header->attribute,
                             header->low_transaction()}];
  const bool another =
      open != nullptr && asks && (transaction ? open->transaction != transaction : open->reply != 0);
  if (open == nullptr || another) open = &exchanges_.emplace_back();
  exchange_of_frame_[seen.at.frame] = open;
  if (transaction) open->transaction = transaction;
  if (asks && open->request == 0) {
    open->request = seen.at.frame;
    open->asked = seen.time;
  }
  if (asks || acknowledges) return;

  const bool first_reply = open->reply == 0;
  if (first_reply) open->reply = seen.at.frame;
  if (header->method == mad::method::kGetTableResponse && header->status == 0) {
    if (!open->table) open->table = std::make_unique<mad::Reassembly>();
    if (!open->table->complete()) open->last_segment = seen.at.frame;
    open->record_stride = std::max(open->record_stride, message->record_stride);
    open->table->add(*message);
  }
  if (!transaction) return;
  const Transaction& known = fabric().transactions[*transaction];
  if (header->status == 0) {
    const bool receives = (known.request.join_state & mad::join_state::kReceives) != 0;
    if (first_reply && receives)
      joins_[{seen.point, known.join.mgid}].push_back(
          {open->request != 0 ? open->request : open->reply, known.join.leave});
  } else if (!open->refusal && known.sm_status.value_or(0) != 0) {
    open->refusal = std::make_unique<Refusal>(judge_refusal(fabric(), *transaction));
  }
}

const FirstLook::Step* FirstLook::step(uint64_t frame) const {
  const auto found = steps_.find(frame);
  return found == steps_.end() ? nullptr : &found->second;
}

const FirstLook::Exchange* FirstLook::exchange(uint64_t frame) const {
  const auto found = exchange_of_frame_.find(frame);
  return found == exchange_of_frame_.end() ? nullptr : found->second;
}

std::optional<uint64_t> FirstLook::join_before(uint64_t frame, uint32_t interface, const Gid& group) const {
  const auto source = sources_.find(interface);
  const auto seen = source == sources_.end() ? joins_.end() : joins_.find({source->second.point, group});
  if (seen == joins_.end()) return std::nullopt;
  const auto after = std::ranges::upper_bound(seen->second, frame, {}, &JoinSeen::frame);
  return after == seen->second.begin() || (after - 1)->leave ? std::nullopt
                                                             : std::optional((after - 1)->frame);
}

}  // namespace mcscope::analyzer

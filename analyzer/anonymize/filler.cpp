#include "analyzer/anonymize/filler.hpp"

#include "analyzer/core/feed.hpp"
#include "analyzer/ledger/ledger.hpp"
#include "wire/fingerprint.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

constexpr uint32_t kUdpHeader = 8;

const wire::feeds::Protocol* protocol_of(const Analysis& analysis, const Stream& stream) {
  if (!stream.feed) return nullptr;
  const SequenceRule* rule =
      rule_for(analysis.options.sequences, stream.group, stream.mgid, stream.mlid(), stream.group_port);
  if (rule != nullptr) return rule->protocol.get();
  const auto known =
      std::ranges::find(wire::feeds::protocols(), stream.feed->protocol, &wire::feeds::Protocol::name);
  return known != wire::feeds::protocols().end() ? &*known : nullptr;
}

// What a UDP checksum covers apart from the payload.
struct UdpCover {
  UdpCover(const Gid& source, const Gid& group, const wire::Packet& packet, uint32_t length)
      : pseudo_header(internet_sum(source.bytes) + internet_sum(group.bytes) + 17 + length + kUdpHeader),
        all(pseudo_header + packet.source_port + packet.destination_port + length + kUdpHeader) {}

  // The payload's sum from the checksum, or the checksum from the payload's sum.
  uint16_t complement(uint32_t other) const { return checksum_for(uint64_t{all} + other); }
  uint32_t sum_by(uint32_t checksum) const { return complement(checksum) % kSumModulus; }
  // With offload, the field holds the pseudo-header's sum until the adapter finishes it.
  uint32_t unfinished_sum() const { return sum_by(pseudo_header); }

  uint32_t pseudo_header;
  uint32_t all;
};

// In the head, which the fingerprint stands for, so that no comparison of bytes sees it.
void set_sum(Blank payload, uint32_t sum, std::optional<size_t> counter) {
  size_t words = std::min(payload.size(), wire::Fingerprint::kHeadBytes) / 2;
  if (words != 0 && counter && *counter / 2 == words - 1) --words;
  if (words == 0) return;
  put_be16(&payload[2 * (words - 1)],
           static_cast<uint16_t>((sum + kSumModulus - internet_sum(payload)) % kSumModulus));
}

}  // namespace

Filler::Filler(const Analysis& analysis, Aliases& aliases) : aliases_(aliases) {
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    const StreamLogs& logs = analysis.logs->streams[id].logs;
    const wire::feeds::Protocol* protocol = protocol_of(analysis, stream);
    // Its repairs, heartbeats and requests come from other ports and hosts.
    if (protocol != nullptr && protocol->many_ports)
      treatments_[{stream.group, {}, stream.group_port.value_or(0)}].feed.emplace(*protocol);
    Treatment& treatment = treatments_[{stream.group, stream.source, logs.key.sender}];
    if (protocol != nullptr) treatment.feed.emplace(*protocol);
    if (stream.counter) {
      const wire::feeds::Field field = wire::feeds::parse_protocol(stream.counter->field).number;
      treatment.counter = field.little_endian ? field.offset : field.end() - 1;
    }
    for (const PlaceLog& place : logs.places) {
      treatment.some_cut |= place.log.least_cut < wire::Fingerprint::kBodyBytes;
      ArrivalReader arrivals(place.log);
      for (uint64_t index = 0; logs.split && index < place.log.size(); ++index) {
        const Arrival arrival = arrivals[index];
        const bool summed = (arrival.flags & Arrival::kSummed) != 0 && !arrival.is_inner_segment();
        const bool joined = (index > 0 && arrivals[index - 1].at() == arrival.at()) ||
                            (index + 1 < place.log.size() && arrivals[index + 1].at() == arrival.at());
        if (joined && analysis.places[place.place].kind == PlaceKind::wire)
          segments_[arrival.at()].push_back(
              {arrival.length, summed ? std::optional(arrival.sum()) : std::nullopt});
      }
    }
  }
}

Filler::Treatment* Filler::treatment_of(const wire::Packet& packet) {
  const auto of = [&](const Gid& source, uint32_t sender) -> Treatment* {
    const auto found = treatments_.find({packet.destination, source, sender});
    return found != treatments_.end() ? &found->second : nullptr;
  };
  if (packet.kind != wire::Kind::udp_multicast) return of(packet.source, packet.source_qpn);
  if (packet.fragment_offset != 0) return nullptr;
  const uint32_t port = packet.destination_port;
  if (Treatment* own = of(packet.source, uint32_t{packet.source_port} << 16 | port)) return own;
  Treatment* of_any_port = of(packet.source, port);
  return of_any_port != nullptr ? of_any_port : of({}, port);
}

// Each word past the head depends on all the bytes up to its end, so a cut copy has the same as a whole one.
void Filler::mark_words(Bytes payload, Blank out) const {
  constexpr size_t kHead = wire::Fingerprint::kHeadBytes, kCompared = kHead + 16 * 4;
  if (payload.size() < kHead) return;
  uint64_t hash = aliases_.secret().hash(payload.first(kHead));
  for (size_t at = kHead; at + 4 <= std::min(payload.size(), kCompared); at += 4) {
    hash = aliases_.secret().hash(hash, be32(&payload[at]));
    store(&out[at], static_cast<uint32_t>(hash));
  }
}

// The sum that makes a checksum look unfinished keeps that meaning, and no other takes it on.
uint32_t Filler::rekeyed_sum(const wire::Packet& packet, uint32_t length, uint32_t sum) {
  const uint32_t before = UdpCover(packet.source, packet.destination, packet, length).unfinished_sum();
  const uint32_t after =
      UdpCover(aliases_.address(packet.source), aliases_.address(packet.destination), packet, length)
          .unfinished_sum();
  const auto permuted = [&](uint32_t value) {
    return static_cast<uint32_t>(
        aliases_.secret().permute_around(Secret::Use::sum, value % kSumModulus, 16, length,
                                         [](uint64_t other) { return other == kSumModulus; }));
  };
  if (sum == before) return after;
  const uint32_t alias = permuted(sum);
  return alias == after ? permuted(before) : alias;
}

// A joined datagram's sum has to be that of its segments' sums.
uint32_t Filler::rekeyed_sum(const wire::Packet& packet, FrameRef at, uint32_t sum) {
  if (segments_.empty()) return rekeyed_sum(packet, packet.payload_length, sum);
  const std::tuple content{packet.payload_length, sum, wire::fingerprint_of(packet.payload).head};
  const auto joined = segments_.find(at);
  if (joined == segments_.end()) {
    const auto known = joined_sums_.find(content);
    return known != joined_sums_.end() ? known->second : rekeyed_sum(packet, packet.payload_length, sum);
  }
  uint64_t total = 0;
  size_t offset = 0;
  for (const Segment& segment : joined->second) {
    const bool held = offset + segment.length <= packet.payload.size();
    if (!held && !segment.sum) return rekeyed_sum(packet, packet.payload_length, sum);
    const uint32_t own = held ? internet_sum(packet.payload.subspan(offset, segment.length)) : *segment.sum;
    total += uint64_t{rekeyed_sum(packet, segment.length, own)} << (offset % 2 * 8);
    offset += segment.length;
  }
  return joined_sums_[content] = static_cast<uint32_t>(total % kSumModulus);
}

uint16_t Filler::fill(const wire::Packet& packet, FrameRef at, Blank out) {
  Treatment none;
  Treatment* const known = treatment_of(packet);
  Treatment& treatment = known != nullptr ? *known : none;
  const bool udp = packet.kind == wire::Kind::udp_multicast && packet.fragment_offset == 0;
  const bool whole = packet.payload.size() == packet.payload_length;
  const uint32_t sum = udp && whole ? internet_sum(packet.payload) : 0;
  if (treatment.feed) {
    treatment.feed->copy(wire::feeds::datagram_of(packet), out, aliases_);
  } else {
    if (udp && treatment.some_cut) mark_words(packet.payload, out);
    if (treatment.counter && *treatment.counter < out.size()) {
      const uint64_t shift = aliases_.secret().permute(Secret::Use::counter, 0, 8, packet.destination.ipv4());
      out[*treatment.counter] = static_cast<uint8_t>(packet.payload[*treatment.counter] + shift);
    }
    if (udp && whole) set_sum(out, rekeyed_sum(packet, at, sum), treatment.counter);
  }
  if (!udp || packet.udp_checksum == 0) return 0;

  const UdpCover before(packet.source, packet.destination, packet, packet.payload_length);
  const UdpCover after(aliases_.address(packet.source), aliases_.address(packet.destination), packet,
                       packet.payload_length);
  const uint32_t claimed = before.sum_by(packet.udp_checksum);
  if (whole && claimed == sum) return after.complement(internet_sum(out));
  if (claimed == before.unfinished_sum()) return after.complement(after.unfinished_sum());
  if (whole) return after.complement(internet_sum(out) + 1);
  // What a feed's filler would add up to cannot be told from a part of it.
  return treatment.feed ? 0 : after.complement(rekeyed_sum(packet, at, claimed));
}

}  // namespace mcscope::analyzer::anonymize

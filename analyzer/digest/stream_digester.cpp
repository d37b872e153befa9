#include "analyzer/digest/stream_digester.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/digest/feed_digest.hpp"
#include "base/error.hpp"
#include "base/prefetch.hpp"
#include "wire/chatter.hpp"
#include "wire/fingerprint.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Packet;

// Field by field: a key that is built first would be loaded too soon after its parts were stored.
bool is_of(const Packet& packet, const StreamKey& key) {
  const StreamKey own = stream_of(packet);
  return own.sender == key.sender && own.kind == key.kind && packet.source == key.source &&
         (own.kind == StreamKey::Kind::unicast || packet.destination == key.group);
}

Arrival arrival_of(Time time, FrameRef at, const wire::Fingerprint& fingerprint, uint32_t length) {
  return {.time = time,
          .frame_low = static_cast<uint32_t>(at.frame),
          .frame_high = static_cast<uint8_t>(at.frame >> 32),
          .input = static_cast<uint16_t>(at.input),
          .body = fingerprint.body,
          .head = fingerprint.head,
          .held = std::min<uint8_t>(fingerprint.held, wire::Fingerprint::kBodyBytes),
          .length = static_cast<uint16_t>(length)};
}

// A mirror QP learns only these from its completions; the rest of its frames is made up.
Marking mirrored(const Marking& marking) {
  return {.transport = marking.transport,
          .traffic_class = marking.traffic_class,
          .sl = marking.sl,
          .slid = marking.slid,
          .qkey = marking.qkey};
}

}  // namespace

void check_stream_count(size_t streams) {
  if (streams < kMaxStreams) return;
  throw Error(fmt::format("more than the limit of {} streams; cut the capture down with a filter first",
                          kMaxStreams));
}

bool is_left_out(const Options& options, const StreamKey& key, const Gid& mgid, uint16_t mlid) {
  if (key.kind != StreamKey::Kind::udp || !wire::is_chatter(key.group) || options.keeps_chatter) return false;
  const bool named = options.groups.names(key.group, mlid) || (!mgid.empty() && options.groups.names(mgid));
  return !named && std::ranges::none_of(options.expectations, [&](const auto& expectation) {
    return expectation.group.names(key.group, mlid);
  });
}

StreamDigest* StreamDigester::new_stream(const StreamKey& key, PlaceKind kind, const Gid& mgid,
                                         uint16_t mlid) {
  check_stream_count(entries_.size() + program_streams_.size() - 1);
  if (is_left_out(options_, key, mgid, mlid)) return nullptr;
  return &digest_.streams.emplace_back(StreamDigest{.stream = key, .kind = kind, .log = ArrivalLog(spool_)});
}

// With thousands of streams, each step from the packet to its entry misses the cache.
void StreamDigester::prefetch(std::span<const DecodedFrame> frames) {
  if (entries_.size() <= kStayInCache) return;
  for (const DecodedFrame& frame : frames) entry_indexes_.prefetch(frame.stream_hash);
  for (const DecodedFrame& frame : frames) {
    const auto found = entry_indexes_.find(frame.stream_hash);
    if (found != entry_indexes_.end())
      prefetch_whole(*(recent_[frame.stream_hash % recent_.size()] = &entries_[found->second]));
  }
}

StreamDigester::Entry& StreamDigester::entry_of(const DecodedFrame& decoded) {
  Entry*& recent = recent_[decoded.stream_hash % recent_.size()];
  if (recent == nullptr || !is_of(decoded.packet, recent->key)) recent = &find_entry(decoded);
  return *recent;
}

[[gnu::noinline]] StreamDigester::Entry& StreamDigester::find_entry(const DecodedFrame& decoded) {
  for (uint64_t hash = decoded.stream_hash;; ++hash) {
    const auto found = entry_indexes_.find(hash);
    if (found == entry_indexes_.end()) return new_entry(hash, decoded.packet);
    if (Entry& entry = entries_[found->second]; is_of(decoded.packet, entry.key)) return entry;
  }
}

StreamDigester::Entry& StreamDigester::new_entry(uint64_t hash, const Packet& packet) {
  const StreamKey key = stream_of(packet);
  entry_indexes_.emplace(hash, entries_.size());
  if (entries_.size() == entries_.capacity()) recent_ = {};
  Entry& entry = entries_.emplace_back(Entry{key});

  const bool mirror = digest_.vantage() == wire::Vantage::mirror;
  entry.stream_digest =
      new_stream(key, mirror ? PlaceKind::mirror : PlaceKind::wire, packet.ipoib_mgid, packet.dlid);
  if (entry.stream_digest == nullptr) return entry;
  entry.stream_digest->ipoib_mgid = packet.ipoib_mgid;
  digest_.ipoib_device |= packet.ipoib && packet.dlid == 0;  // cooked headers, too, show such a device
  entry.stream_digest->ipoib_source_gid = packet.ipoib_source_gid;
  ArrivalLog& log = entry.stream_digest->log;
  if (key.kind != StreamKey::Kind::udp && !mirror) {
    log.number_bits = wire::kPsnBits;
    log.first_number = packet.psn;
  }
  const std::shared_ptr<FeedDigest> feed = feed_digest_for(packet, options_, entries_.size(), log);
  entry.stream_digest->feed = feed;
  entry.feed = feed.get();
  return entry;
}

void StreamDigester::add_fragment(const Packet& packet, const wire::Frame& frame, Time time, FrameRef at,
                                  uint32_t interface) {
  // A datagram arrives with its last missing fragment.
  if (const auto* whole = digest_.fragments.add(packet, frame, time, at, interface)) {
    add_whole(
        {whole->packet, summary_of(whole->packet, whole->summary), stream_of(whole->packet).stable_hash()},
        time, whole->at, interface);
  }
}

[[gnu::flatten]] void StreamDigester::add_whole(const DecodedFrame& decoded, Time time, FrameRef at,
                                                uint32_t interface) {
  const Packet& packet = decoded.packet;
  const bool udp = packet.kind == wire::Kind::udp_multicast;
  Entry& entry = entry_of(decoded);
  if (entry.stream_digest == nullptr) return;
  ArrivalLog& log = entry.stream_digest->log;
  const bool mirror = digest_.vantage() == wire::Vantage::mirror;

  const PackedMarking packed = {
      packet.source_mac | uint64_t{packet.vlan} << 48, uint64_t{packet.qkey} << 32 | interface,
      uint64_t{packet.slid} << 48 | uint64_t{packet.dlid} << 32 | uint64_t{packet.pkey} << 16 |
          uint64_t{packet.sl} << 8 | packet.vl,
      uint64_t{packet.hop_limit} << 32 | uint64_t{packet.tags} << 24 | uint64_t{packet.pcp} << 16 |
          uint64_t{packet.traffic_class} << 8 | static_cast<uint8_t>(packet.direction)};
  const PackedMarking& last = entry.last_marking;
  if (((packed[0] ^ last[0]) | (packed[1] ^ last[1]) | (packed[2] ^ last[2]) | (packed[3] ^ last[3])) != 0) {
    Marking marking = marking_of(packet);
    marking.interface = interface;
    entry.last_marking = packed;
    entry.last_marking_index = log.marking_index(mirror ? mirrored(marking) : marking, time, at);
  }

  Arrival arrival = arrival_of(time, at, decoded.summary.fingerprint, packet.payload_length);
  arrival.marking = entry.last_marking_index;
  arrival.ip_id = static_cast<uint16_t>(packet.ip_id);
  arrival.number = udp || mirror ? 0 : packet.psn;
  wire::Icrc icrc = wire::Icrc::unchecked;
  if (!mirror && packet.direction != wire::Direction::out) {
    icrc = decoded.summary.icrc;
    // In our own recordings, the kernel tells of wrong UDP checksums. A stream that has had no right one was
    // offloaded or rewritten.
    if (udp && icrc == wire::Icrc::unchecked && !digest_.start) {
      icrc = decoded.udp_checksum ? *decoded.udp_checksum : check_udp_checksum(packet);
      if (icrc == wire::Icrc::bad && !entry.had_good_icrc) icrc = wire::Icrc::unchecked;
    }
    entry.had_good_icrc |= icrc == wire::Icrc::good;
    if (icrc == wire::Icrc::bad) arrival.flags = Arrival::kBadIcrc;
  }
  if (udp && (entry.feed == nullptr || log.number_bits == 0)) entry.checker.add_checks(arrival, packet);
  digest_.data_samples.offer(sample_id(decoded.stream_hash, udp || mirror, arrival), arrival);

  if (entry.feed == nullptr && may_stage_ && entries_.size() > kStayInCache) {
    if (!entry.staged_as) entry.staged_as = staging_.enrol(log);
    return staging_.add(*entry.staged_as, arrival, icrc == wire::Icrc::good);
  }
  log.good_icrcs += icrc == wire::Icrc::good;
  if (entry.feed == nullptr) {
    log.add(arrival);
  } else if (!entry.feed->add(log, arrival, wire::feeds::datagram_of(packet), spool_)) {
    entry.feed = nullptr;
  }
}

void StreamDigester::add(const wire::MessageBatch& batch, Time time, FrameRef at) {
  const Marking marking{.direction = batch.sent ? wire::Direction::out : wire::Direction::in,
                        .traffic_class = batch.traffic_class,
                        .sl = batch.sl,
                        .dlid = batch.dlid,
                        .qkey = batch.qkey};
  StreamKey key{batch.mgid, batch.source, batch.source_qpn};
  if (batch.source_port) {
    key.kind = StreamKey::Kind::udp;
    key.sender = uint32_t{*batch.source_port} << 16 | batch.group_port.value_or(0);
  }
  StreamDigest* stream_digest = nullptr;
  uint8_t marking_index = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const wire::BatchEntry entry = batch.entry(i);
    if (i == 0) {
      const auto [found, is_new] = program_streams_.try_emplace({key, batch.sent, batch.pid, batch.qpn});
      if (is_new)
        found->second =
            new_stream(key, batch.sent ? PlaceKind::sending : PlaceKind::qp, {}, batch.dlid.value_or(0));
      stream_digest = found->second;
      if (stream_digest == nullptr) return;
      stream_digest->pid = batch.pid;
      stream_digest->qpn = batch.qpn;
      marking_index = stream_digest->log.marking_index(marking, time - entry.age, at);
    }
    Arrival arrival = arrival_of(time - entry.age, at, entry.fingerprint, entry.length);
    arrival.marking = marking_index;
    arrival.ip_id = entry.ip_id;
    stream_digest->log.add(arrival);
  }
}

}  // namespace mcscope::analyzer

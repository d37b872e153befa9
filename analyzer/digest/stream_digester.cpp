#include "analyzer/digest/stream_digester.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/digest/feed_digest.hpp"
#include "base/error.hpp"
#include "wire/chatter.hpp"
#include "wire/fingerprint.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Packet;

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

StreamEntry* StreamDigester::new_entry(const StreamKey& key, const Packet& packet) {
  const bool mirror = digest_.vantage() == wire::Vantage::mirror;
  StreamDigest* const stream =
      new_stream(key, mirror ? PlaceKind::mirror : PlaceKind::wire, packet.ipoib_mgid, packet.dlid);
  if (stream == nullptr) return nullptr;
  stream->ipoib_mgid = packet.ipoib_mgid;
  stream->ipoib_source_gid = packet.ipoib_source_gid;
  digest_.ipoib_device |= packet.ipoib && packet.dlid == 0;  // cooked headers, too, show such a device
  const bool udp = key.kind == StreamKey::Kind::udp;
  if (!udp && !mirror) {
    stream->log.number_bits = wire::kPsnBits;
    stream->log.first_number = packet.psn;
  }
  const std::shared_ptr<FeedDigest> feed = feed_digest_for(packet, options_, entries_.size(), stream->log);
  stream->feed = feed;
  return std::pmr::polymorphic_allocator<>(&entries_memory_)
      .new_object<StreamEntry>(
          StreamEntry{.digest = stream, .feed = feed.get(), .hash = key.stable_hash(), .udp = udp});
}

LogTarget StreamDigester::target_of(const Packet& packet, Time time, FrameRef at, uint32_t interface) {
  const auto [found, is_new] = entries_.try_emplace(stream_of(packet));
  if (is_new) found->second = new_entry(found->first, packet);
  StreamEntry* const entry = found->second;
  if (entry == nullptr) return {};
  Marking marking = marking_of(packet);
  marking.interface = interface;
  if (digest_.vantage() == wire::Vantage::mirror) marking = mirrored(marking);
  return {entry, entry->digest->log.marking_index(marking, time, at),
          packet.direction == wire::Direction::out};
}

void StreamDigester::add_fragment(const Packet& packet, const wire::Frame& frame, Time time, FrameRef at,
                                  uint32_t interface) {
  if (const auto* whole = digest_.fragments.add(packet, frame, time, at, interface)) {
    add(target_of(whole->packet, time, whole->at, interface), message_of(whole->packet, whole->summary), time,
        whole->at);
  }
}

void StreamDigester::add(const LogTarget& target, const DecodedMessage& message, Time time, FrameRef at) {
  if (target.entry == nullptr) return;
  StreamEntry& entry = *target.entry;
  ArrivalLog& log = entry.digest->log;
  const bool udp = entry.udp;
  const bool mirror = digest_.vantage() == wire::Vantage::mirror;
  const bool staged = entry.feed == nullptr && may_stage_ && entries_.size() > kStayInCache;

  Arrival of_feed;
  void* const room = entry.feed != nullptr ? &of_feed : staged ? staging_.reserve() : log.reserve();
  Arrival& arrival =
      *new (room) Arrival(arrival_of(time, at, message.summary.fingerprint, message.datagram.length));
  arrival.marking = target.marking;
  arrival.ip_id = message.ip_id;
  arrival.number = udp || mirror ? 0 : message.psn;
  wire::Icrc icrc = wire::Icrc::unchecked;
  if (!mirror && !target.outgoing) {
    icrc = message.summary.icrc;
    // In our own recordings, the kernel tells of wrong UDP checksums. A stream that has had no right one was
    // offloaded or rewritten.
    if (udp && icrc == wire::Icrc::unchecked && !digest_.start) {
      icrc = message.checked ? *message.checked : check_udp_checksum(message);
      if (icrc == wire::Icrc::bad && !entry.had_good_icrc) icrc = wire::Icrc::unchecked;
    }
    entry.had_good_icrc |= icrc == wire::Icrc::good;
    if (icrc == wire::Icrc::bad) arrival.flags = Arrival::kBadIcrc;
  }
  if (udp && (entry.feed == nullptr || log.number_bits == 0)) entry.checker.add_checks(arrival, message);
  digest_.data_samples.offer(sample_id(entry.hash, udp || mirror, arrival), arrival);

  if (staged) {
    if (!entry.staged_as) entry.staged_as = staging_.enrol(log);
    return staging_.commit(*entry.staged_as, icrc == wire::Icrc::good);
  }
  log.good_icrcs += icrc == wire::Icrc::good;
  if (entry.feed == nullptr) {
    log.commit(arrival);
  } else if (!entry.feed->add(log, arrival, message.datagram, spool_)) {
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

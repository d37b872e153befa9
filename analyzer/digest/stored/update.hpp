// What a stored digest says of a recording, besides its arrivals. Each update adds to the ones before it.
#pragma once

#include "analyzer/digest/control_log.hpp"
#include "analyzer/digest/digest.hpp"
#include "analyzer/digest/feed_summary.hpp"
#include "analyzer/digest/file_digester.hpp"
#include "analyzer/digest/stored/batch.hpp"
#include "wire/frame.hpp"

namespace mcscope::analyzer {

// An update is a row of these, each followed by its value.
enum class DigestItem : uint8_t { origin = 1, stream = 2, arrivals = 3, feed = 4, control = 5, state = 6 };

// Where the recording came from, which names its point.
struct DigestOrigin {
  std::string path;  // below the folder that all the file's origins share; empty if it was no file
  std::string given_name;
  std::string interface_name;
  std::string label;
  uint32_t capture = 0;     // the recordings of one capture have the same
  uint32_t recordings = 0;  // in the file, if it was written in one go
};

// Streams are numbered in the order in which these come.
struct StreamDefinition {
  StreamKey key;
  PlaceKind kind = PlaceKind::wire;
  uint32_t pid = 0;
  uint32_t qpn = 0;
  Gid ipoib_mgid;
  Gid ipoib_source_gid;
};

// Comes before a batch.
struct LogHeading {
  uint32_t stream = 0;
  bool afresh = false;  // it replaces all earlier arrivals, which its feed's numbers had not been read for
  std::vector<MarkingUse> new_markings;
  uint32_t number_bits = 0;
  std::optional<uint64_t> first_number;
  uint64_t good_icrcs = 0;
};

struct StoredFeedState {
  uint32_t stream = 0;
  bool given = false;
  bool undecided = false;
  std::optional<PossibleCounter> counter;
  // Of an undecided stream, these tell what its likely protocol would make of it.
  std::optional<FeedSummary> summary;
  bool has_samples = false;  // else the summary's samples and delays are the earlier ones
  uint64_t first_number = 0;
  ArrivalBatch renumbered;
};

// Comes last: all up to its times is in the updates so far.
struct RecordingState {
  Interval frames;
  Interval vouched;
  bool closed = false;
  bool carries_rdma = false;
  bool ipoib_device = false;
  bool records_lost = false;
  bool only_tapped = false;
  std::optional<uint64_t> drops;
  // The new ones.
  std::vector<BlindInterval> blind;
  std::vector<BlindInterval> unreadable;
  std::vector<PartialDatagram> partial;
  std::optional<std::vector<std::pair<Mac, std::vector<Gid>>>> outgoing;  // if it has changed
  FileDigester::Restored capture;
  bool last = false;
};

// The fields that a RecordingState shares with a Digest, in the order in which they are stored.
template <class Recording>
auto status_of(Recording& of) {
  return std::tie(of.frames, of.vouched, of.closed, of.carries_rdma, of.ipoib_device, of.records_lost,
                  of.only_tapped, of.drops);
}

// Each is for Encoder and Decoder.
template <class Coder>
void code(Coder& coder, DigestOrigin& origin) {
  coder(origin.path, origin.given_name, origin.interface_name, origin.label, origin.capture,
        origin.recordings);
}

template <class Coder>
void code(Coder& coder, StreamDefinition& stream) {
  StreamKey& key = stream.key;
  coder(key.group, key.source, key.sender, key.kind, stream.kind, stream.pid, stream.qpn);
  for (Gid* gid : {&stream.ipoib_mgid, &stream.ipoib_source_gid}) {
    std::optional<Gid> known = gid->empty() ? std::nullopt : std::optional(*gid);
    coder(known);
    *gid = known.value_or(Gid{});
  }
  coder.require(key.kind <= StreamKey::Kind::unicast && stream.kind <= PlaceKind::sending);
}

template <class Coder>
void code(Coder& coder, MarkingUse& use) {
  Marking& marking = use.marking;
  coder(marking.transport, marking.direction, marking.ethernet, marking.interface, marking.source_mac);
  coder(marking.vlan, marking.pcp, marking.traffic_class, marking.hop_limit, marking.sl, marking.vl);
  coder(marking.slid, marking.dlid, marking.pkey, marking.qkey, use.first);
  coder.time(use.when.from);
  use.when.to = use.when.from;
  coder.require(marking.transport <= wire::Transport::roce_v2 && marking.direction <= wire::Direction::out &&
                marking.pcp.value_or(0) < 8 && marking.vl.value_or(0) < 16);
}

template <class Coder>
void code(Coder& coder, LogHeading& heading) {
  coder(heading.stream, heading.afresh, heading.new_markings, heading.number_bits, heading.first_number,
        heading.good_icrcs);
  coder.require(heading.number_bits == 0 || (heading.number_bits >= 8 && heading.number_bits < 64));
}

template <class Coder>
void code(Coder& coder, PossibleCounter& counter) {
  coder(counter.field, counter.skips);
}

// A protocol is stored by its name, and the user's own by the places of its fields.
template <class Coder>
void code_protocol(Coder& coder, wire::feeds::Protocol& protocol) {
  std::string name(protocol.name);
  coder(name);
  const auto known = std::ranges::find(wire::feeds::protocols(), name, &wire::feeds::Protocol::name);
  if (known != wire::feeds::protocols().end()) {
    protocol = *known;
    return;
  }
  coder.require(name == "custom");
  if (protocol.name.empty()) protocol = wire::feeds::parse_protocol("0:1");
  for (wire::feeds::Field* field : {&protocol.number, &protocol.count, &protocol.session})
    coder(field->offset, field->width, field->little_endian);
  coder(protocol.header);
}

template <class Coder>
void code(Coder& coder, FeedSummary& feed) {
  code_protocol(coder, feed.protocol);
  wire::feeds::Tally& tally = feed.tally;
  coder(tally.packets, tally.data, tally.repairs, tally.announcements, tally.unsequenced, tally.foreign,
        tally.cut);
  coder(tally.merged, tally.new_runs, tally.skipped, tally.most_in_packet, tally.first_session,
        tally.session);
  coder(tally.ended, feed.counts_up, feed.convincing, feed.first_gap, feed.counters, feed.delays);
  coder.list(feed.heap_gaps,
             [&](wire::feeds::HeapGap& gap) { coder(gap.first, gap.last, gap.heaps.first, gap.heaps.last); });
  coder.list(feed.suspected_outages,
             [&](wire::feeds::Pause& pause) { coder.time(pause.from), coder.time(pause.to); });
  coder.list(feed.samples, [&](Feed::Sample& sample) {
    coder(sample.number, sample.content, sample.message);
    coder.time(sample.time);
  });
}

template <class Coder>
void code(Coder& coder, StoredFeedState& feed) {
  coder(feed.stream, feed.given, feed.undecided, feed.counter, feed.summary, feed.has_samples);
  if (feed.undecided && feed.summary) coder(feed.first_number, feed.renumbered);
}

template <class Coder>
void code(Coder& coder, BlindInterval& blind) {
  coder(blind.when, blind.count, blind.reason, blind.at);
}

template <class Coder>
void code(Coder& coder, PartialDatagram& datagram) {
  coder(datagram.source, datagram.group, datagram.when, datagram.at, datagram.count);
  coder(datagram.has_first, datagram.has_middle, datagram.has_last);
}

template <class Coder>
void code(Coder& coder, RecordingState& state) {
  std::apply(coder, status_of(state));
  coder(state.blind, state.unreadable, state.partial, state.outgoing);
  FileDigester::Restored& file = state.capture;
  coder(file.packets, file.malformed, file.cut_short, file.flattened, file.card_ports, file.problems);
  coder(state.last);
}

// A control frame, whose `held` bytes follow.
template <class Coder>
void code(Coder& coder, ControlHeader& header) {
  coder.time(header.time);
  coder(header.frame, header.held, header.wire_length, header.link, header.direction, header.tapped);
  coder.require(header.direction <= wire::Direction::out && header.time > kAlways && header.time < kForever);
}

}  // namespace mcscope::analyzer

#include "analyzer/digest/stored/recording_writer.hpp"

#include <bit>

#include "analyzer/digest/feed_digest.hpp"
#include "wire/mad/mad.hpp"
#include "wire/mad_keys.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kUpdateSize = 256 << 10;

// As where overlapping cuts were joined, whose frames can be told from duplicates only by their exact stamps.
bool repeats_a_stretch(const ArrivalLog& log) {
  ArrivalReader arrivals(log);
  for (uint64_t index = 1; index < log.size() && log.stamps_stalled != 0; ++index) {
    const Time before = arrivals.at(index - 1).time;
    const Time time = arrivals.at(index).time;
    if (time >= before - kMillisecond) continue;
    // A clock that was set back gives other stamps.
    for (uint64_t earlier = index; earlier-- > 0 && arrivals.at(earlier).time >= time;) {
      if (arrivals.at(earlier).time == time && same_content(arrivals[earlier], arrivals[index])) return true;
    }
  }
  return false;
}

// Leaves the headers, and what mcscope reads.
void remove_payload(Buffer& bytes, const wire::Packet& packet) {
  using wire::Kind;
  constexpr uint8_t kCmClass = 7;
  constexpr uint8_t kWithImmediate = 0x65;
  if (packet.payload.data() == nullptr) return;
  const auto start = static_cast<size_t>(packet.payload.data() - bytes.data());
  const auto blank_from = [&](size_t at) {
    std::ranges::fill(std::span(bytes).subspan(std::min(at, bytes.size())), 0);
  };
  if (packet.kind == Kind::mad) {
    const bool connects = packet.payload.size() > 1 && packet.payload[1] == kCmClass;
    wire::blank_keys(bytes, packet);
    if (connects) blank_from(start + wire::mad::kHeaderSize);  // for its private data
  } else if (packet.kind == Kind::rdma_unicast) {
    bytes.resize(start);
    if (packet.opcode == kWithImmediate) blank_from(start - 4);
  } else if (packet.kind == Kind::other) {
    if (packet.destination_port == 0) blank_from(start);
  } else {
    blank_from(start + packet.payload.size());
  }
}

}  // namespace

bool is_known_by_number(const StreamDigest& stream) {
  const std::shared_ptr<const FeedSummary> feed = stream.feed ? stream.feed->summary() : nullptr;
  if (!feed) return stream.log.number_bits != 0;
  return feed->protocol.shares_numbers() && feed->tally.cut + feed->tally.merged == 0 &&
         (stream.feed->given() ? feed->counts_up : feed->convincing);
}

RecordingWriter::RecordingWriter(DigestOrigin origin, uint32_t interface, const Keeping& keeping, Buffer& out)
    : origin_(std::move(origin)), interface_(interface), keeping_(keeping), out_(out) {}

template <class T>
void RecordingWriter::add(DigestItem item, T value) {
  if (update_.out.size() >= kUpdateSize) end_update();
  update_(item, value);
}

void RecordingWriter::end_update() {
  updates_->append(update_.out, now_);
  update_.out.clear();
  if (out_.size() >= kUpdateSize) (*drain_)();
}

void RecordingWriter::write(const FileDigester& file, Digest& digest, bool last,
                            const std::function<void()>& drain) {
  drain_ = &drain;
  update_ = Encoder(now_ = std::max<Time>(digest.frames.to, 0));
  if (!updates_) {
    const wire::CaptureStart start = digest.start.value_or(wire::CaptureStart{});
    updates_.emplace(out_, interface_, origin_.path + start.host + start.point + std::to_string(now_));
    origin_.interface_name = digest.interface_name;
    origin_.label = digest.label;
    add(DigestItem::origin, origin_);
  }
  uint64_t packets = 0;
  for (const StreamDigest& stream : digest.streams) packets += stream.log.packets();
  const bool whole = packets <= kStoredWhole || keeping_.all;
  for (uint32_t index = 0; index < digest.streams.size(); ++index)
    write_stream(index, digest.streams[index], whole, last);
  write_control(digest);
  write_state(file, digest, last);
  end_update();
}

void RecordingWriter::write_stream(uint32_t index, StreamDigest& stream, bool whole, bool last) {
  ArrivalLog& log = stream.log;
  if (index == streams_.size()) {
    streams_.push_back({StreamReducer(stream, last ? log.size() : 0)});
    add(DigestItem::stream, StreamDefinition{stream.stream, stream.kind, stream.pid, stream.qpn,
                                             stream.ipoib_mgid, stream.ipoib_source_gid});
  }
  Stream& sent = streams_[index];
  const bool deciding = stream.feed && stream.feed->is_deciding();
  const bool news = deciding ? log.size() != sent.undecided : log.size() != 0;
  if (news) {
    using Keep = StreamReducer::Keep;
    const bool by_content = keeping_.every_message || keeping_.by_content.contains(stream.stream);
    Keep keep = !by_content && is_known_by_number(stream) ? Keep::ranges : Keep::identity;
    if (whole || deciding || (origin_.recordings != 0 && repeats_a_stretch(log))) keep = Keep::all;
    LogHeading heading{
        .stream = index,
        .afresh = sent.undecided != 0,
        .new_markings = {log.markings.begin() + static_cast<ptrdiff_t>(sent.markings), log.markings.end()},
        .number_bits = log.number_bits,
        .good_icrcs = log.good_icrcs};
    if (std::exchange(sent.first_number, log.first_number) != log.first_number || heading.afresh)
      heading.first_number = log.first_number;
    sent.markings = log.markings.size();
    for (uint64_t next = 0; next < log.size();) {
      add(DigestItem::arrivals, heading);
      next = sent.reducer.write(log, next, keep, update_);
      heading = {.stream = index, .number_bits = log.number_bits, .good_icrcs = log.good_icrcs};
    }
    sent.undecided = deciding ? log.size() : 0;
    ++sent.updates;
    if (last) sent.reducer.forget();
  }
  // The samples are the bulk of a feed's state, and change slowly.
  constexpr uint64_t kBetweenSamples = 128;
  if (stream.feed && (news || last) && (sent.has_feed || !stream.feed->found_nothing()))
    write_feed(index, stream, whole,
               last || std::has_single_bit(sent.updates) || sent.updates % kBetweenSamples == 0);
  if (!deciding) log.hand_off();
}

void RecordingWriter::write_feed(uint32_t index, const StreamDigest& stream, bool whole, bool with_samples) {
  constexpr size_t kMostSamples = 32;
  const FeedRecognition& recognition = *stream.feed;
  StoredFeedState state{index, recognition.given(), recognition.is_undecided(), recognition.counter()};
  std::shared_ptr<const FeedSummary> summary = recognition.summary();
  if (const auto* likely = state.undecided ? recognition.likely_protocol() : nullptr) {
    ArrivalLog log = stream.log;
    summary = recognition.renumber(*likely, log, log.chunks().spool());
    state.first_number = log.first_number;
    read_packets(log, 0, state.renumbered.packets);
  }
  if (summary) {
    FeedSummary& feed = state.summary.emplace(*summary);
    state.has_samples = with_samples || state.undecided;
    if (!state.has_samples) {
      feed.samples.clear();
      feed.delays = {};
    } else if (!whole) {
      const size_t room = std::clamp<size_t>(feed.tally.packets / 256, 8, kMostSamples);
      thin_samples(feed.samples, feed.protocol, room);
      feed.delays.thin_to(4 * room);
    }
  }
  streams_[index].has_feed = state.undecided || state.counter || summary;
  add(DigestItem::feed, std::move(state));
}

void RecordingWriter::write_control(Digest& digest) {
  Encoder frames(now_);
  for (ControlReader reader(digest.control); reader.next();) {
    ControlHeader header = reader.header();
    wire::Frame frame = reader.frame();
    Buffer bytes(frame.bytes.begin(), frame.bytes.end());
    frame.bytes = bytes;
    remove_payload(bytes, wire::decode(frame));
    bytes.resize(std::min(bytes.size(), wire::kMaxEventFrame));
    header.held = static_cast<uint32_t>(bytes.size());
    frames(header);
    frames.bytes(bytes);
    if (frames.out.size() >= kUpdateSize) add(DigestItem::control, std::exchange(frames.out, {}));
  }
  if (!frames.out.empty()) add(DigestItem::control, std::move(frames.out));
  digest.control = ChunkLog(digest.control.spool());
}

void RecordingWriter::write_state(const FileDigester& file, Digest& digest, bool last) {
  // The rest of a datagram comes within this time, if at all.
  constexpr Duration kSlowestFragment = 250 * kMillisecond;
  const Input capture = file.summary();
  RecordingState state{.blind = std::exchange(digest.blind, {}),
                       .unreadable = std::exchange(digest.unreadable, {}),
                       .partial = digest.fragments.partial(digest.frames),
                       .capture = {capture.packets, capture.malformed, capture.cut_short, capture.flattened,
                                   file.has_card_ports(), file.problems()},
                       .last = last};
  status_of(state) = status_of(digest);
  const Interval news{partial_until_ + 1, last ? kForever : now_ - kSlowestFragment};
  std::erase_if(state.partial, [&](const PartialDatagram& one) { return !news.contains(one.when.to); });
  partial_until_ = std::max(partial_until_, news.to);
  size_t outgoing = 0;
  for (const auto& [mac, addresses] : digest.outgoing) outgoing += addresses.size();
  if (std::exchange(outgoing_, outgoing) != outgoing)
    state.outgoing.emplace(digest.outgoing.begin(), digest.outgoing.end());
  add(DigestItem::state, std::move(state));
}

}  // namespace mcscope::analyzer

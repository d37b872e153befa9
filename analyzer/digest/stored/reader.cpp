#include "analyzer/digest/stored/reader.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "analyzer/digest/feed_digest.hpp"
#include "analyzer/digest/stored/update.hpp"
#include "analyzer/digest/stream_digester.hpp"
#include "analyzer/input/opening.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/fingerprint.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

class StoredFeed final : public FeedRecognition {
 public:
  explicit StoredFeed(StoredFeedState state) : state_(std::move(state)) {
    if (state_.summary) summary_ = std::make_shared<FeedSummary>(*std::exchange(state_.summary, {}));
  }

  bool given() const override { return state_.given; }
  std::shared_ptr<const FeedSummary> summary() const override {
    return state_.undecided ? nullptr : summary_;
  }
  std::optional<PossibleCounter> counter() const override { return state_.counter; }
  const wire::feeds::Protocol* likely_protocol() const override {
    return summary_ ? &summary_->protocol : nullptr;
  }
  bool is_undecided() const override { return state_.undecided; }
  std::shared_ptr<const FeedSummary> renumber(const wire::feeds::Protocol& protocol, ArrivalLog& log,
                                              Spool& spool) const override {
    if (!summary_ || summary_->protocol.name != protocol.name) return nullptr;
    log = log_like(log, spool);
    log.number_bits = protocol.number_bits();
    log.first_number = state_.first_number;
    state_.renumbered.add_to(log);
    return summary_;
  }

 private:
  StoredFeedState state_;
  std::shared_ptr<const FeedSummary> summary_;
};

}  // namespace

class StoredDigests::Recording {
 public:
  explicit Recording(StoredDigests& owner) : owner_(owner) {}

  // Later updates build on the earlier ones, so nothing after a lost part can be used.
  void add(const wire::DigestPart& part, const wire::ReadFrame& frame, Time time,
           const wire::InterfaceInfo& interface) {
    constexpr size_t kLongestUpdate = 64 << 20;
    if (broken_at != 0) return;
    if (part.serial != serial_++ || update_.size() > kLongestUpdate ||
        part.checksum != static_cast<uint32_t>(XXH3_64bits(part.data.data(), part.data.size()))) {
      broken_at = frame.number;
      return;
    }
    append(update_, part.data);
    if (part.more) return;
    const Buffer update = std::exchange(update_, {});
    for (Decoder coder(update, time, owner_.id_); !coder.at_end();) {
      const auto item = coder.get<DigestItem>();
      coder.require((item == DigestItem::origin) == (digest_ == nullptr));
      switch (item) {
        case DigestItem::origin: begin(coder.get<DigestOrigin>(), frame.interface, interface); break;
        case DigestItem::stream: define(coder.get<StreamDefinition>()); break;
        case DigestItem::arrivals: add_arrivals(coder); break;
        case DigestItem::feed: set_feed(coder); break;
        case DigestItem::control: add_control(coder.get<Buffer>(), time); break;
        case DigestItem::state: set_state(coder.get<RecordingState>()); break;
        default: coder.require(false);
      }
    }
  }

  DigestOrigin origin;
  FileDigester* capture = nullptr;
  FileDigester::Restored totals;
  bool ended = false;
  uint64_t broken_at = 0;

 private:
  struct Stream {
    StreamDefinition definition;
    StreamDigest* digest = nullptr;  // from its first arrivals on, unless it is left out
    bool judged = false;
  };

  void begin(DigestOrigin stored, uint32_t index, const wire::InterfaceInfo& interface) {
    origin = std::move(stored);
    const Recording* before = owner_.recordings_.size() > 1 ? owner_.recordings_.end()[-2].get() : nullptr;
    const bool merged = interface.description.starts_with(wire::pcapng::kRecordingPrefix);
    if (!merged && before != nullptr && before->capture != nullptr && origin.recordings > 1 &&
        before->origin.capture == origin.capture && before->origin.path == origin.path) {
      capture = before->capture;
    } else {
      InputFile file = owner_.file_;
      if (!origin.path.empty())
        file.path = std::filesystem::path(file.path).parent_path() / printable(origin.path);
      // `merge` names the points in the descriptions.
      if (merged) {
        origin.given_name = interface.description.substr(0, interface.description.rfind(", recording "))
                                .substr(wire::pcapng::kRecordingPrefix.size());
      }
      if (file.given_name.empty()) file.given_name = printable(origin.given_name);
      capture =
          owner_.captures_
              .emplace_back(std::make_unique<FileDigester>(owner_.id_, file, owner_.options_, owner_.spool_))
              .get();
    }
    digest_ = &capture->restore_recording(index);
    digest_->interface_name = origin.interface_name;
    digest_->label = origin.label;
  }

  void define(const StreamDefinition& definition) {
    check_stream_count(streams_.size());
    streams_.push_back({definition});
  }

  void add_arrivals(Decoder& coder) {
    auto heading = coder.get<LogHeading>();
    auto batch = coder.get<ArrivalBatch>();
    coder.require(heading.stream < streams_.size());
    Stream& stream = streams_[heading.stream];
    const auto& [key, kind, pid, qpn, mgid, source_gid] = stream.definition;
    if (!std::exchange(stream.judged, true)) {
      coder.require(!heading.new_markings.empty());
      if (is_left_out(owner_.options_, key, mgid, heading.new_markings[0].marking.dlid.value_or(0))) return;
      stream.digest = &digest_->streams.emplace_back(
          StreamDigest{key, kind, pid, qpn, ArrivalLog(owner_.spool_), 0, mgid, source_gid});
    }
    if (stream.digest == nullptr) return;
    ArrivalLog& log = stream.digest->log;
    const Time counted =
        stream.digest->kept != 0 ? ArrivalReader(log).at(stream.digest->kept - 1).time : kAlways;
    if (heading.afresh) log = log_like(log, owner_.spool_);
    std::ranges::copy(heading.new_markings, std::back_inserter(log.markings));
    coder.require(log.markings.size() <= ArrivalLog::kMaxMarkings &&
                  (log.size() == 0 || log.number_bits == heading.number_bits) &&
                  (heading.number_bits != 0 || !batch.detail().elided));
    log.number_bits = heading.number_bits;
    log.first_number = heading.first_number.value_or(log.first_number);
    log.good_icrcs = heading.good_icrcs;
    adopt(coder, batch, log);
    batch.add_to(log);
    if (heading.afresh) {
      ArrivalReader arrivals(log);
      uint64_t& kept = stream.digest->kept = 0;
      while (kept < log.size() && arrivals.at(kept).time <= counted) ++kept;
    }
    if (kind > PlaceKind::mirror) return;
    // The packets that were stored whole at the start must not crowd out the anchors.
    if (batch.detail().elided && digest_->data_samples.samples().size() > 1024)
      digest_->data_samples.thin_to_one_in(64);
    const bool by_content = key.kind == StreamKey::Kind::udp || kind == PlaceKind::mirror;
    const uint64_t hash = key.stable_hash();
    for (const auto& [arrival, more] : batch.packets) {
      if (!arrival.is_elided() && !arrival.continues_packet())
        digest_->data_samples.offer(log.detail.elided ? anchor_id(hash, log.number_bits, arrival)
                                                      : sample_id(hash, by_content, arrival),
                                    arrival);
    }
  }

  void adopt(const Decoder& coder, ArrivalBatch& batch, const ArrivalLog& log) const {
    for (auto& [arrival, more] : batch.packets) {
      coder.require(arrival.marking < log.markings.size());
      arrival.input = static_cast<uint16_t>(owner_.id_);
    }
  }

  void set_feed(Decoder& coder) {
    auto state = coder.get<StoredFeedState>();
    coder.require(state.stream < streams_.size());
    StreamDigest* const stream = streams_[state.stream].digest;
    if (stream == nullptr) return;
    adopt(coder, state.renumbered, stream->log);
    coder.require(state.undecided || !state.summary ||
                  state.summary->protocol.number_bits() == stream->log.number_bits);
    coder.require(!state.summary || state.summary->protocol.number_bits() >= 8);
    const std::shared_ptr<const FeedSummary> before = stream->feed ? stream->feed->summary() : nullptr;
    if (state.summary && !state.has_samples && before) {
      state.summary->samples = before->samples;
      state.summary->delays = before->delays;
    }
    stream->feed = std::make_shared<StoredFeed>(std::move(state));
  }

  // The payloads are gone, so the numbers cannot be read in another way.
  void check_sequence_rule(const StreamDigest& stream) const {
    const StreamKey& key = stream.stream;
    if (stream.kind > PlaceKind::mirror || key.kind == StreamKey::Kind::unicast) return;
    const bool udp = key.kind == StreamKey::Kind::udp;
    const SequenceRule* const rule =
        rule_for(owner_.options_.sequences, key.group, stream.ipoib_mgid,
                 stream.log.markings[0].marking.dlid.value_or(0),
                 udp ? std::optional(static_cast<uint16_t>(key.sender)) : std::nullopt);
    if (rule == nullptr) return;
    const std::shared_ptr<const FeedSummary> feed = stream.feed ? stream.feed->summary() : nullptr;
    if (rule->protocol ? feed && reads_alike(feed->protocol, *rule->protocol)
                       : !feed && !(stream.feed && stream.feed->is_undecided()))
      return;
    throw Error(
        fmt::format("the numbers of {} were read when this digest was made, and not as --sequence says; "
                    "make it again with that option",
                    key.group.short_text()));
  }

  void add_control(const Buffer& frames, Time time) {
    Buffer bytes;
    for (Decoder coder(frames, time); !coder.at_end();) {
      const auto header = coder.get<ControlHeader>();
      coder.require(header.held <= wire::kMaxEventFrame);
      bytes.resize(header.held);
      coder.bytes(bytes);
      log_control(digest_->control, header, bytes.data());
      const wire::Packet packet =
          wire::decode({bytes, header.wire_length, header.link, header.direction, header.time});
      digest_->sample_control(packet, header.time);
      if (packet.kind != wire::Kind::event) continue;
      const auto event = wire::Event::parse(packet.payload);
      coder.require(event.has_value());
      if (auto start = event->as<wire::CaptureStart>()) digest_->start = std::move(start);
      if (const auto address = event->as<wire::PortAddress>()) digest_->addresses.push_back(*address);
    }
  }

  void set_state(RecordingState state) {
    Digest& digest = *digest_;
    status_of(digest) = status_of(state);
    for (auto [stored, list] :
         {std::pair(&state.blind, &digest.blind), std::pair(&state.unreadable, &digest.unreadable)}) {
      for (BlindInterval& blind : *stored) blind.reason = printable(blind.reason), list->push_back(blind);
    }
    for (const PartialDatagram& datagram : state.partial) digest.fragments.restore(datagram);
    if (state.outgoing) digest.outgoing = {state.outgoing->begin(), state.outgoing->end()};
    totals = std::move(state.capture);
    for (std::string& problem : totals.problems) problem = printable(problem);
    capture->restore(totals);
    ended = state.last;
    for (; checked_ < digest.streams.size(); ++checked_) check_sequence_rule(digest.streams[checked_]);
  }

  StoredDigests& owner_;
  Digest* digest_ = nullptr;
  uint64_t serial_ = 0;
  Buffer update_;
  std::vector<Stream> streams_;
  size_t checked_ = 0;
};

StoredDigests::StoredDigests(InputId id, const InputFile& file, const Options& options, Spool& spool)
    : id_(id), file_(file), options_(options), spool_(spool) {}

StoredDigests::~StoredDigests() = default;

void StoredDigests::add(const wire::DigestPart& part, const wire::ReadFrame& frame, Time time,
                        const wire::InterfaceInfo& interface) {
  if (part.version != kDigestVersion) {
    throw Error(fmt::format("it is a digest of version {}, and this mcscope reads version {}; upgrade it",
                            part.version, kDigestVersion));
  }
  Recording*& recording = by_id_[part.recording];
  if (recording == nullptr || part.serial == 0) {
    if (recordings_.size() == kMaxInputs)
      throw Error(fmt::format("more than the limit of {} recordings in one digest", kMaxInputs));
    recording = recordings_.emplace_back(std::make_unique<Recording>(*this)).get();
  }
  recording->add(part, frame, time, interface);
}

void StoredDigests::note_end(bool following) {
  std::map<uint32_t, size_t> of_size;  // several files may have been joined
  for (const auto& recording : recordings_) ++of_size[recording->origin.recordings];
  for (const auto& recording : recordings_) {
    const bool unfinished = recording->broken_at != 0 || (!recording->ended && !following);
    const std::string where =
        recording->broken_at != 0
            ? fmt::format("the digest is damaged, or lacks a part, at frame {}", recording->broken_at)
            : "the digest was not closed: it was killed, cut or is still being written";
    // Such a file has its streams one after the other, so a part of it is no stretch of time.
    const bool lacks_some = !following && recording->origin.recordings != 0 &&
                            of_size[recording->origin.recordings] % recording->origin.recordings != 0;
    if (lacks_some || (unfinished && (recording->capture == nullptr || recording->origin.recordings != 0)))
      throw Error(fmt::format("{}: {}; copy or make it again", printable(file_.path), where));
    if (!unfinished) continue;
    FileDigester::Restored totals = recording->totals;
    totals.cut_short = true;
    totals.problems.push_back(where + "; analysed up to there");
    recording->capture->restore(totals);
  }
}

}  // namespace mcscope::analyzer

#include "analyzer/live/forgetting.hpp"

#include <algorithm>

#include "analyzer/digest/control_log.hpp"
#include "analyzer/digest/feed_digest.hpp"
#include "wire/events/socket.hpp"
#include "wire/state_frames.hpp"

namespace mcscope::analyzer {
namespace {

// Counters that are older explain no message any more.
constexpr Duration kLongestExplained = 120 * kSecond;
// Several rounds of IGMP queries and PIM joins, whose rhythm is evidence.
constexpr Duration kSignallingKept = 600 * kSecond;
constexpr size_t kMostSignalling = 1024;
constexpr size_t kMostOutages = 64;
// To pass over numbers in order again costs a pass much less than to copy those that stay.
constexpr Duration kOrderlyKept = 3 * kSecond;
// Then a stream is forgotten, if another has taken its place.
constexpr Duration kLongestIdle = 3600 * kSecond;

// Each pass tells its protocol anew, from all of its few packets.
bool is_being_recognised(const StreamDigest& stream) { return stream.feed && stream.feed->is_undecided(); }

void thin(ClockSampler& sampler, Time before) {
  constexpr size_t kFewest = 32;
  constexpr size_t kMost = 256;
  if (sampler.samples().size() <= kFewest) return;
  std::vector<ClockSampler::Sample> samples = sampler.samples();
  const auto recent =
      std::ranges::find_if(samples, [&](const auto& one) { return one.arrival.time >= before; });
  samples.erase(samples.begin(), std::min(recent, samples.end() - kFewest));
  // All points choose alike, as the sampler does.
  for (uint64_t bit = 1; samples.size() > kMost && bit != 0; bit <<= 1)
    std::erase_if(samples, [&](const auto& one) { return (one.id & bit) != 0; });
  sampler = {};
  for (const auto& [id, arrival] : samples) sampler.offer(id, arrival);
}

void forget_blind(std::vector<BlindInterval>& blind, const Clock& clock, Time watermark, Time silent_since) {
  std::erase_if(blind, [&](const BlindInterval& one) { return clock.to_common(one.when.to) < silent_since; });
  for (BlindInterval& one : blind) {
    if (clock.to_common(one.when.to) < watermark) one.count.reset();
  }
  if (blind.size() <= kMostOutages) return;
  const auto rest = blind.end() - kMostOutages + 1;
  for (auto one = blind.begin(); one != rest; ++one) blind[0].when = blind[0].when.with(one->when);
  blind.erase(blind.begin() + 1, rest);
}

struct LoggedFrame {
  ControlHeader header;
  Buffer bytes;
  bool kept = false;

  wire::Frame frame() const {
    return {bytes, header.wire_length, header.link, header.direction, header.time};
  }
};

// Each look at a link that is down gave a record; the last of an outage takes over the earlier ones.
class OutageFolder {
 public:
  void add(LoggedFrame& logged, wire::CaptureDrops drops) {
    Time from = logged.header.time - std::clamp<Duration>(drops.age, 0, kForever / 4);
    if (!outages_.empty() && from - outages_.back().first->header.time <= 10 * kMillisecond) {
      from = std::min(from, outages_.back().second);
      outages_.back().first->kept = false;
      outages_.pop_back();
    }
    drops.age = logged.header.time - from;
    logged.bytes = wire::event_frame(std::move(drops));
    logged.header.held = logged.header.wire_length = static_cast<uint32_t>(logged.bytes.size());
    logged.kept = true;
    outages_.emplace_back(&logged, from);
    if (outages_.size() > kMostOutages) outages_[outages_.size() - 1 - kMostOutages].first->kept = false;
  }

 private:
  std::vector<std::pair<LoggedFrame*, Time>> outages_;
};

void forget_control(ChunkLog& log, const Clock& clock, Time watermark, Time silent_since) {
  std::vector<LoggedFrame> all;
  for (ControlReader reader(log); reader.next();)
    all.push_back({reader.header(), Buffer(reader.frame().bytes.begin(), reader.frame().bytes.end())});

  const Time needed = std::max(silent_since, watermark - kLongestExplained);
  OutageFolder outages;
  std::vector<LoggedFrame*> old;
  std::vector<LoggedFrame*> signalling;
  for (LoggedFrame& logged : all) {
    const Time time = clock.to_common(logged.header.time);
    const wire::Packet packet = wire::decode(logged.frame());
    const auto event = wire::Event::in(packet);
    const auto drops = event ? event->as<wire::CaptureDrops>() : std::nullopt;
    if (drops && drops->reason == wire::CaptureDrops::kLinkDown) {
      if (time >= silent_since) outages.add(logged, *drops);
      continue;
    }
    logged.kept = event && counts_host_drops(*event) ? time > watermark : time >= needed;
    if (logged.kept) continue;
    old.push_back(&logged);
    if (time >= watermark - kSignallingKept && !event && packet.kind != wire::Kind::pause &&
        packet.kind != wire::Kind::cnp)
      signalling.push_back(&logged);
  }
  for (LoggedFrame* logged : std::span(signalling).last(std::min(signalling.size(), kMostSignalling)))
    logged->kept = true;
  std::erase_if(old, [](const LoggedFrame* logged) { return logged->kept; });
  std::vector<wire::Frame> frames;
  frames.reserve(old.size());
  for (const LoggedFrame* logged : old) frames.push_back(logged->frame());
  const std::vector<bool> chosen = wire::choose_state_frames(frames);
  for (size_t index = 0; index < old.size(); ++index) old[index]->kept = chosen[index];

  log = ChunkLog(log.spool());
  for (const LoggedFrame& logged : all) {
    if (logged.kept) log_control(log, logged.header, logged.bytes.data());
  }
}

}  // namespace

bool counts_host_drops(const wire::Event& event) {
  if (const auto socket = event.as<wire::SocketDrops>()) return socket->rise != 0;
  // XDP comes before the capture, so its drops are causes in the ledger.
  const auto flow = event.as<wire::FlowDrops>();
  return flow && flow->reason != "XDP" && flow->function.find("xdp") == std::string::npos;
}

void thin_clock_samples(Digest& digest) {
  thin(digest.data_samples, digest.frames.to - 8 * kSecond);
  thin(digest.control_samples, digest.frames.to - kSignallingKept);
}

void forget_arrivals(const std::vector<std::pair<Digest*, const Clock*>>& digests,
                     const FinalResults& final) {
  struct Known {
    bool orderly = true;
    Time last = kAlways;
  };
  std::map<StreamKey, Known> streams;
  std::map<std::pair<Gid, uint16_t>, Time> feeds;
  const auto feed_of = [](const StreamKey& key) {
    return std::pair(key.group, static_cast<uint16_t>(key.kind == StreamKey::Kind::udp ? key.sender : 0));
  };
  for (const auto& [digest, clock] : digests) {
    for (const StreamDigest& stream : digest->streams) {
      if (stream.log.size() == 0) continue;
      Known& known = streams[stream.stream];
      known.orderly = known.orderly && stream.log.number_bits != 0 && stream.log.numbers_back == 0;
      known.last = std::max(known.last, clock->to_common(stream.log.when.to));
      Time& last = feeds[feed_of(stream.stream)];
      last = std::max(last, known.last);
    }
  }
  for (const auto& [digest, clock] : digests) {
    for (StreamDigest& stream : digest->streams) {
      if (stream.log.size() == 0) continue;
      const Known& known = streams[stream.stream];
      if (known.last < std::min(final.watermark() - kLongestIdle, feeds[feed_of(stream.stream)])) {
        stream.log.forget_before(stream.log.size());
      } else if (!is_being_recognised(stream) && (!known.orderly || clock->to_common(stream.log.when.from) <
                                                                        final.watermark() - kOrderlyKept)) {
        // Numbers in order need nothing before them to be matched.
        final.forget(stream, *clock, known.orderly ? 50 * kMillisecond : 2 * kSecond, known.last);
      }
    }
  }
}

void forget_records(Digest& digest, const Clock& clock, Time watermark, Time silent_since) {
  for (const StreamDigest& stream : digest.streams) {
    if (is_being_recognised(stream) && stream.log.size() != 0)
      silent_since = std::min(silent_since, clock.to_common(stream.log.when.from));
  }
  // A message is due a little around its time.
  silent_since -= 10 * kMillisecond + clock.uncertainty;
  forget_blind(digest.blind, clock, watermark, silent_since);
  forget_blind(digest.unreadable, clock, watermark, silent_since);
  forget_control(digest.control, clock, watermark, silent_since);
  std::set<std::tuple<std::optional<Gid>, std::optional<Mac>, std::optional<uint16_t>>> known;
  std::erase_if(digest.addresses, [&](const wire::PortAddress& one) {
    return !known.emplace(one.address, one.mac, one.lid).second;
  });
}

std::vector<Time> silences_since(const Analysis& analysis, Time watermark) {
  std::vector<Time> since(analysis.points.size(), watermark);
  for (const Row& row : analysis.rows) {
    const Stream& stream = analysis.streams[row.stream];
    Time& earliest = since[analysis.places[row.place].point];
    if (!stream.runs.empty()) earliest = std::min(earliest, stream.runs.back().when.to);
    if (row.spans.empty()) continue;
    const Span& last = row.spans.back();
    if (last.first_message + last.messages == stream.sent &&
        (last.outcome == Outcome::missing || last.outcome == Outcome::unknown))
      earliest = std::min(earliest, last.between.from == kAlways ? last.when.from : last.between.from);
  }
  return since;
}

}  // namespace mcscope::analyzer

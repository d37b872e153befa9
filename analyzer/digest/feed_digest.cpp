#include "analyzer/digest/feed_digest.hpp"

#include <utility>

#include "wire/fingerprint.hpp"

namespace mcscope::analyzer {

using wire::feeds::Datagram;
using wire::feeds::Protocol;

namespace {

// A short number comes round too often to tell packets apart.
uint32_t sample_key(const Protocol& protocol, uint64_t number, uint32_t content) {
  return protocol.number.width < 4 ? content : static_cast<uint32_t>(number * 0x9e3779b97f4a7c15 >> 32);
}

void keep_samples(std::vector<Feed::Sample>& samples, const Protocol& protocol, uint32_t mask) {
  std::erase_if(samples, [&](const Feed::Sample& kept) {
    return (sample_key(protocol, kept.number, kept.content) & mask) != 0;
  });
}

}  // namespace

std::shared_ptr<FeedDigest> feed_digest_for(const wire::Packet& packet, const Options& options,
                                            size_t streams, ArrivalLog& log) {
  constexpr size_t kMostSearched = 256;
  if (packet.kind == wire::Kind::rdma_unicast) return nullptr;
  const bool udp = packet.kind == wire::Kind::udp_multicast;
  const SequenceRule* const rule =
      rule_for(options.sequences, packet.destination, packet.ipoib_mgid, packet.dlid,
               udp ? std::optional(packet.destination_port) : std::nullopt);
  if (rule == nullptr) return std::make_shared<FeedDigest>(streams <= kMostSearched);
  return rule->protocol ? std::make_shared<FeedDigest>(*rule->protocol, log) : nullptr;
}

ArrivalLog log_like(const ArrivalLog& log, Spool& spool) {
  ArrivalLog fresh = log.emptied(spool);
  fresh.number_bits = 0;
  fresh.first_number = 0;
  return fresh;
}

void thin_samples(std::vector<Feed::Sample>& samples, const Protocol& protocol, size_t most) {
  for (uint32_t mask = 1; samples.size() > most && mask != UINT32_MAX; mask = mask << 1 | 1)
    keep_samples(samples, protocol, mask);
  samples.resize(std::min(samples.size(), most));
}

bool reads_alike(const Protocol& a, const Protocol& b) {
  const auto place = [](const wire::feeds::Field& field) {
    return std::tuple(field.offset, field.width, field.little_endian);
  };
  return a.name == b.name && place(a.number) == place(b.number) && place(a.count) == place(b.count);
}

// Sessions are only compared, and their names are the user's own.
std::shared_ptr<const FeedSummary> NumberedFeed::summary() const {
  const auto all = std::make_shared<FeedSummary>(
      FeedSummary{tracker.protocol(), tracker.tally(), tracker.counts_up(), tracker.convincing(), first_gap,
                  tracker.heap_gaps(), tracker.suspected_outages(), tracker.counters(), delays, samples});
  for (uint64_t* session : {&all->tally.first_session, &all->tally.session})
    *session = static_cast<uint32_t>(mix(*session, 0));
  return all;
}

[[gnu::flatten]] void NumberedFeed::add(ArrivalLog& log, Arrival arrival, const Datagram& datagram) {
  arrival.flags &= Arrival::kBadIcrc;
  if (arrival.flags != 0 && log.good_icrcs != 0) [[unlikely]] {
    // Its number may be the damaged part, so the sequence learns nothing from it.
    const wire::feeds::Reading reading = tracker.protocol().read(datagram);
    if (reading.role != wire::feeds::Role::data || !tracker.protocol().shares_numbers())
      arrival.flags |= Arrival::kOutside | Arrival::kAnnouncement;
    arrival.number = static_cast<uint32_t>(reading.number);
    return add_unusual(log, arrival, {.count = 0});
  }
  const wire::feeds::Step step = tracker.follow(datagram, arrival.time, arrival.body);
  arrival.number = static_cast<uint32_t>(step.number);
  if (step.kind == wire::feeds::Step::Kind::messages) {
    if (step.sent != 0) delays.add(arrival.time, arrival.time - step.sent);
    if ((sample_key(tracker.protocol(), step.number, arrival.body) & sample_mask_) == 0)
      sample(arrival, step.number, datagram);
    if (step.skipped == 0 && !step.new_run && numbered_) [[likely]] {
      log.add(arrival);
      if (step.count > 1) log.add_continuations(arrival, step.count - 1);
      return;
    }
  }
  add_unusual(log, arrival, step);
}

[[gnu::noinline]] void NumberedFeed::add_unusual(ArrivalLog& log, Arrival arrival,
                                                 const wire::feeds::Step& step) {
  using Kind = wire::feeds::Step::Kind;
  if (step.kind == Kind::repair) arrival.flags |= Arrival::kRepair;
  if (step.kind == Kind::announcement || step.kind == Kind::control) arrival.flags |= Arrival::kAnnouncement;
  if (step.kind == Kind::outside || step.kind == Kind::control) arrival.flags |= Arrival::kOutside;
  const bool has_number =
      step.kind == Kind::announcement || (step.count != 0 && (arrival.flags & Arrival::kOutside) == 0);
  if (has_number && !std::exchange(numbered_, true)) log.first_number = step.number;
  if (step.skipped != 0 && first_gap.frame == 0) first_gap = arrival.at();

  // What is known to have been sent, although no packet says so, is logged as if one had.
  Arrival inferred = arrival;
  inferred.flags = Arrival::kAnnouncement | Arrival::kContinuation;
  if (step.from_one) {
    inferred.flags |= Arrival::kNewRun;
    inferred.number = 0;
    log.add(inferred);
  } else if (step.new_run) {
    arrival.flags |= Arrival::kNewRun;
  } else if (log.number_bits < 32) {
    // Steps of a quarter of the range carry the count across the wraps of an outage.
    const uint64_t stride = uint64_t{1} << (log.number_bits - 2);
    const Time since = log.when.to;
    for (uint64_t done = stride; done < step.skipped; done += stride) {
      const double share = static_cast<double>(done) / static_cast<double>(step.skipped);
      inferred.time = since + static_cast<Duration>(share * static_cast<double>(arrival.time - since));
      inferred.number = static_cast<uint32_t>(step.number - step.skipped - 1 + done);
      log.add(inferred);
    }
  }
  log.add(arrival);
  if (step.count > 1 && (arrival.flags & Arrival::kOutside) == 0)
    log.add_continuations(arrival, step.count - 1);
}

[[gnu::noinline]] void NumberedFeed::sample(const Arrival& arrival, uint64_t number,
                                            const Datagram& datagram) {
  constexpr size_t kMostSamples = 256;
  const Bytes message = tracker.protocol().first_message(datagram);
  samples.push_back(
      {number, arrival.body, message.empty() ? 0 : wire::fingerprint_of(message).body, arrival.time});
  if (samples.size() < kMostSamples) return;
  sample_mask_ = sample_mask_ << 1 | 1;
  keep_samples(samples, tracker.protocol(), sample_mask_);
  if (samples.size() == kMostSamples) samples.resize(kMostSamples / 2);  // one number over and over
}

FeedDigest::FeedDigest(bool finds_counters) : finding_(finds_counters) {
  if (finds_counters) finder_ = std::make_unique<wire::feeds::CounterFinder>();
}

FeedDigest::FeedDigest(const Protocol& protocol, ArrivalLog& log)
    : numbered_(std::make_unique<NumberedFeed>(protocol)), given_(true) {
  log.number_bits = protocol.number_bits();
}

bool FeedDigest::add_undecided(ArrivalLog& log, const Arrival& arrival, const Datagram& datagram,
                               Spool& spool) {
  constexpr uint8_t kMostUnfitting = 8;
  log.add(arrival);
  if (finding_) finding_ = finder_->add(datagram.held);
  if (!deciding_) return finding_;
  if (openings_.empty()) {
    if (wire::feeds::first_fit(datagram) == nullptr) {
      deciding_ = ++unfitting_ < kMostUnfitting;
      return deciding_ || finding_;
    }
    // A headers-only capture keeps a feed's header only once it has recognised the feed itself.
    const bool were_cut = !datagram.whole();
    openings_.assign(unfitting_, {.length = were_cut ? datagram.length : 0});
  }
  openings_.push_back({Buffer(datagram.held.begin(), datagram.held.end()), datagram.length, datagram.port,
                       arrival.time, arrival.body});
  if (openings_.size() == wire::feeds::kOpeningPackets) decide(log, spool);
  return deciding_ || finding_ || numbered_;
}

void FeedDigest::decide(ArrivalLog& log, Spool& spool) {
  if (const Protocol* protocol = likely_protocol()) {
    ArrivalLog tried = log;
    std::unique_ptr<NumberedFeed> feed = replay(*protocol, tried, spool);
    const wire::feeds::Tracker& tracker = feed->tracker;
    // The verdict comes at the end, and a log can lose its numbers again; but it would not get its PSNs back.
    const bool promising = tracker.counts_up() && (!protocol->weak || tracker.tally().in_order >= 4);
    if (log.number_bits != 0 ? tracker.convincing() : promising) {
      log = std::move(tried);
      numbered_ = std::move(feed);
    }
  }
  deciding_ = false;
  openings_ = std::vector<wire::feeds::Opening>();
}

std::unique_ptr<NumberedFeed> FeedDigest::replay(const Protocol& protocol, ArrivalLog& log,
                                                 Spool& spool) const {
  auto feed = std::make_unique<NumberedFeed>(protocol);
  for (const wire::feeds::Opening& packet : openings_) feed->tracker.preview(packet.datagram());
  ArrivalLog fresh = log_like(log, spool);
  fresh.number_bits = protocol.number_bits();
  ArrivalReader arrivals(log);
  // The log may have lost its oldest part already.
  const uint64_t count = std::min<uint64_t>(log.size(), openings_.size());
  for (uint64_t left = count; left > 0; --left)
    feed->add(fresh, arrivals[log.size() - left], openings_[openings_.size() - left].datagram());
  log = std::move(fresh);
  return feed;
}

std::optional<PossibleCounter> FeedDigest::counter() const {
  std::string field = finder_ ? finder_->field() : "";
  if (field.empty()) return std::nullopt;
  return PossibleCounter{std::move(field), finder_->skips()};
}

}  // namespace mcscope::analyzer

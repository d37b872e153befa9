#include "analyzer/align/feeds.hpp"

#include <absl/container/flat_hash_set.h>
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "analyzer/align/points.hpp"
#include "analyzer/digest/feed_digest.hpp"

namespace mcscope::analyzer {

struct FeedNumbering::Member {
  StreamPart* part;
  const StreamDigest* original;
  std::shared_ptr<const FeedSummary> feed;  // null if its log does not hold a feed's numbers
  bool replayed = false;
  StreamDigest* copy = nullptr;

  const StreamKey& key() const { return part->stream_digest->stream; }
  const ArrivalLog& log() const { return part->stream_digest->log; }
  const wire::feeds::Tally& tally() const { return feed->tally; }
  bool is_numbered() const { return feed != nullptr; }
  // Its numbers are all that it has.
  bool is_elided() const { return log().detail.elided; }
  bool given() const { return original->feed && original->feed->given(); }
  bool undecided() const { return original->feed && original->feed->is_undecided(); }
};

namespace {

// The packets for which `keeps` holds, as any stream's log has them.
template <class Keeps>
ArrivalLog without_numbers(const ArrivalLog& log, Spool& spool, Keeps keeps) {
  ArrivalLog plain = log_like(log, spool);
  ArrivalReader arrivals(log);
  for (uint64_t index = 0; (index = arrivals.past_ranges(index)) < log.size(); ++index) {
    Arrival arrival = arrivals[index];
    if (arrival.continues_packet() || !keeps(arrival)) continue;
    if (log.number_bits != 0) {
      arrival.flags &= Arrival::kBadIcrc;
      arrival.number = 0;
    }
    plain.add(arrival);
  }
  return plain;
}

bool is_unsequenced(const Arrival& arrival) {
  return (arrival.flags & (Arrival::kOutside | Arrival::kAnnouncement)) == Arrival::kOutside;
}

// A session that began between two files of a ring is news to neither.
ArrivalLog as_new_run(const ArrivalLog& log, Spool& spool) {
  ArrivalLog marked = log_like(log, spool);
  marked.number_bits = log.number_bits;
  marked.first_number = log.first_number;
  ArrivalReader arrivals(log);
  bool begun = false;
  uint64_t index = 0;
  while (!begun && index < log.size()) {
    Arrival arrival = arrivals[index++];
    begun = (arrival.flags & (Arrival::kOutside | Arrival::kRepair)) == 0;
    if (begun) arrival.flags |= Arrival::kNewRun;
    marked.add(arrival);
  }
  while (index < log.size()) index = marked.add_from(arrivals, index);
  return marked;
}

// Each file's counters were followed alone, so what they skip between two was lost if the capture went on.
void note_seam(const FeedSummary& earlier, Time end, const FeedSummary& later, const ArrivalLog& log,
               const Place& place, Feed::AtPlace& at) {
  if (log.size() == 0 || log.when.from < end) return;
  if (!place.watched.covers({end, log.when.from}) && log.when.from - end > kQuickestStart) return;
  const uint32_t skipped = earlier.counters.skipped_until(later.counters);
  at.skipped += skipped;
  if (skipped != 0 && at.first_gap.frame == 0) at.first_gap = ArrivalReader(log).at(0).at();
}

Feed feed_of(const wire::feeds::Protocol& protocol, bool given) {
  return {.protocol = protocol.name,
          .title = protocol.title,
          .unit = protocol.unit,
          .has_numbers = protocol.shares_numbers(),
          .given = given,
          .has_heartbeats = protocol.heartbeats,
          .has_count = static_cast<bool>(protocol.count),
          .has_session = static_cast<bool>(protocol.session),
          .starts_at_one = protocol.starts_at_one,
          .loops = protocol.loops};
}

}  // namespace

StreamDigest& FeedNumbering::own(Member& member) {
  if (member.copy == nullptr)
    member.part->stream_digest = member.copy = &rewritten_.emplace_back(*member.original);
  return *member.copy;
}

void FeedNumbering::replay(Member& member, const wire::feeds::Protocol& protocol) {
  ArrivalLog& log = own(member).log = member.original->log;
  member.feed = member.original->feed->renumber(protocol, log, *spool_);
  member.replayed = true;
}

void FeedNumbering::settle(std::vector<StreamPart>& parts, const std::vector<Place>& places, Spool& spool) {
  places_ = &places;
  spool_ = &spool;
  std::vector<Member> members;
  members.reserve(parts.size());
  for (StreamPart& part : parts) {
    Member& member = members.emplace_back(Member{&part, part.stream_digest});
    const FeedRecognition* const digest = part.stream_digest->feed.get();
    if (digest == nullptr) continue;
    member.feed = digest->summary();
    if (const auto* protocol = digest->is_undecided() ? digest->likely_protocol() : nullptr)
      replay(member, *protocol);
    if (auto counter = digest->counter()) settled_[member.key()].counter = std::move(counter);
  }
  if (std::ranges::none_of(members, &Member::is_numbered)) return;
  join_ports(members);
  std::ranges::stable_sort(members, [](const Member& a, const Member& b) {
    return std::tie(a.key(), a.part->place, a.log().when.from) <
           std::tie(b.key(), b.part->place, b.log().when.from);
  });
  std::vector<StreamPart> more;
  for (auto first = members.begin(); first != members.end();) {
    const auto end =
        std::find_if(first, members.end(), [&](const Member& each) { return each.key() != first->key(); });
    settle_stream({first, end}, more);
    first = end;
  }
  parts.insert(parts.end(), more.begin(), more.end());
  std::erase_if(parts, [](const StreamPart& part) { return part.stream_digest->log.size() == 0; });
}

// PGM in UDP sends its data from one port, and its repairs and heartbeats from others.
void FeedNumbering::join_ports(std::vector<Member>& members) {
  const auto session_of = [](const Member& member) {
    const StreamKey& key = member.key();
    return std::tuple(key.group, key.source, static_cast<uint16_t>(key.sender), member.tally().first_session);
  };
  std::vector<Member*> joining;
  std::map<std::tuple<Gid, Gid, uint16_t, uint64_t>, std::pair<uint64_t, uint32_t>> busiest;
  const auto has_many_ports = [](const Member& member) {
    return member.feed != nullptr && member.feed->protocol.many_ports;
  };
  // One datagram of any other group may look like such a request by chance.
  std::set<Gid> groups;
  for (const Member& member : members) {
    if (has_many_ports(member) && (member.given() || member.feed->convincing))
      groups.insert(member.key().group);
  }
  for (Member& member : members) {
    if (!has_many_ports(member) || !groups.contains(member.key().group)) continue;
    const wire::feeds::Tally& tally = member.tally();
    if (tally.data + tally.announcements + tally.foreign + tally.cut == 0) {
      // A receiver's requests for repair are no stream.
      own(member).log = log_like(member.log(), *spool_);
      member.feed = nullptr;
    } else if (member.key().kind == StreamKey::Kind::udp && member.feed->convincing) {
      auto& most = busiest[session_of(member)];
      most = std::max(most, {tally.data - tally.repairs, member.key().sender});
      joining.push_back(&member);
    }
  }
  std::map<StreamKey, uint32_t> senders;
  for (const Member* member : joining) senders[member->key()] = busiest[session_of(*member)].second;
  for (Member& member : members) {
    const auto found = senders.find(member.key());
    if (found != senders.end() && found->second != member.key().sender)
      own(member).stream.sender = found->second;
  }
}

void FeedNumbering::settle_stream(std::span<Member> members, std::vector<StreamPart>& more) {
  if (std::ranges::none_of(members, &Member::is_numbered)) return;
  const auto unnumber = [&](Member& member) {
    if (member.feed == nullptr || member.is_elided()) return;
    // Where only the kept packets were numbered, the log with its PSNs is still there.
    own(member).log = member.replayed
                          ? member.original->log
                          : without_numbers(member.log(), *spool_, [](const Arrival&) { return true; });
    member.feed = nullptr;
  };
  const auto witness = std::ranges::find_if(members, [](const Member& member) {
    if (member.feed == nullptr) return false;
    return member.is_elided() ||
           (member.given() ? member.feed->counts_up && member.tally().data + member.tally().announcements != 0
                           : member.feed->convincing);
  });
  Settled& settled = settled_[members[0].key()];
  if (witness == members.end()) {
    for (Member& member : members) {
      if (member.feed == nullptr) continue;
      if (member.given() && member.tally().cut != 0) {
        settled.misfit = "was not captured";
      } else if (member.given() && member.tally().data + member.tally().foreign != 0) {
        settled.misfit = "does not count up";
      }
      unnumber(member);
    }
    return;
  }

  const wire::feeds::Protocol protocol = witness->feed->protocol;
  Feed& feed = settled.feed.emplace(feed_of(protocol, witness->given()));
  settled.counter.reset();
  const bool alone = members.front().part->place == members.back().part->place;
  bool has_data = false;
  // Whether every capture that has numbers has them for all its packets, and the same as the others.
  bool comparable = protocol.shares_numbers() || members.size() == 1;
  DelaySampler delays;
  uint64_t runs = 0;
  uint64_t repairs = 0;
  uint64_t heartbeats = 0;
  const bool any_elided = std::ranges::any_of(members, &Member::is_elided);
  const Member* before = nullptr;
  for (Member& member : members) {
    if (member.feed != nullptr && !reads_alike(member.feed->protocol, protocol)) unnumber(member);
    if (member.feed == nullptr && member.undecided()) replay(member, protocol);
    if (member.feed == nullptr) continue;
    const wire::feeds::Tally& tally = member.tally();
    // Beside an elided log, the others cannot all go back to their content.
    const bool hides_numbers = any_elided && tally.cut + tally.merged != 0;
    if (!member.is_elided() && (tally.cut == tally.packets || hides_numbers ||
                                (tally.packets >= wire::feeds::kOpeningPackets && !member.feed->counts_up))) {
      unnumber(member);
      continue;
    }
    has_data |= tally.data != 0;
    comparable &= alone || tally.cut + tally.merged == 0;
    if (feed.places.empty() || feed.places.back().place != member.part->place) {
      feed.places.push_back({member.part->place});
      delays = {};
      runs = repairs = heartbeats = 0;
    } else if (before->log().when.to <= member.log().when.from &&
               before->tally().session != tally.first_session) {
      own(member).log = as_new_run(member.log(), *spool_);
      ++runs;
    }
    Feed::AtPlace& at = feed.places.back();
    if (before != nullptr && before->part->place == member.part->place)
      note_seam(*before->feed, before->log().when.to, *member.feed, member.log(), (*places_)[at.place], at);
    // Parts that overlap may both show a gap.
    const bool overlaps =
        member.log().when.from <= at.last_packet && before != nullptr && before->part->place == at.place;
    before = &member;
    if (member.log().when.to >= at.last_packet) at.ended = tally.ended;
    at.last_packet = std::max(at.last_packet, member.log().when.to);
    const uint64_t skipped = protocol.many_ports ? 0 : tally.skipped;
    at.skipped = overlaps ? std::max<uint64_t>(at.skipped, skipped) : at.skipped + skipped;
    at.most_in_packet = std::max(at.most_in_packet, tally.most_in_packet);
    if (at.first_gap.frame == 0) at.first_gap = member.feed->first_gap;
    // Each file makes up its own numbers.
    if (members.size() == 1) at.heap_gaps = member.feed->heap_gaps;
    std::ranges::copy(member.feed->suspected_outages, std::back_inserter(at.suspected_outages));
    delays.merge(member.feed->delays);
    at.delay = delays.percentiles();
    if (protocol.shares_numbers() && !protocol.many_ports)
      at.samples.insert(at.samples.end(), member.feed->samples.begin(), member.feed->samples.end());
    feed.repairs = std::max(feed.repairs, repairs += tally.repairs);
    feed.heartbeats = std::max(feed.heartbeats, heartbeats += tally.announcements);
    feed.longest_silence = std::max(feed.longest_silence, member.log().longest_silence);
    for (const uint64_t session : {tally.first_session, tally.session}) {
      if (std::ranges::count(feed.sessions, session) == 0) feed.sessions.push_back(session);
    }
    feed.announced_runs = std::max(feed.announced_runs, runs += tally.new_runs);
  }
  // A place of which one file has numbers and another has none would lose them when the two are joined.
  for (size_t next = 1; next < members.size(); ++next) {
    comparable &= members[next].part->place != members[next - 1].part->place ||
                  (members[next].feed == nullptr) == (members[next - 1].feed == nullptr);
  }
  // With so little of each payload, only the order and the IP IDs of whole packets can tie a capture to
  // others.
  for (const Member& member : members)
    comparable &= member.feed != nullptr || member.log().least_cut >= wire::Fingerprint::kHeadBytes;
  // Of an idle feed, only the heartbeats can show that a receiver gets nothing.
  settled.numbered =
      any_elided || (comparable && (has_data || alone) && std::ranges::any_of(members, &Member::is_numbered));
  if (settled.numbered) return keep_numbers(members, more);
  std::ranges::for_each(members, unnumber);
}

// Packets without a number must not pass for messages where they are matched by content.
void FeedNumbering::keep_numbers(std::span<Member> members, std::vector<StreamPart>& more) {
  if (members.front().part->place == members.back().part->place) return;
  if (std::ranges::all_of(members, &Member::is_numbered)) {
    for (Member& member : members) {
      if (member.tally().unsequenced + member.tally().foreign == 0) continue;
      StreamDigest& rest = rewritten_.emplace_back(*member.part->stream_digest);
      rest.stream.unsequenced = true;
      rest.log = without_numbers(member.log(), *spool_, is_unsequenced);
      rest.log.detail.elided = false;
      more.push_back({&rest, member.part->place});
    }
    return;
  }
  absl::flat_hash_set<uint64_t> unnumbered;
  uint32_t shortest = UINT32_MAX;
  const auto identity = [](const Arrival& arrival) {
    return mix(arrival.length,
               arrival.length < wire::Fingerprint::kBodyBytes || arrival.held == wire::Fingerprint::kBodyBytes
                   ? arrival.body
                   : arrival.head);
  };
  for (const Member& member : members) {
    if (member.feed == nullptr) continue;
    const wire::feeds::Protocol& protocol = member.feed->protocol;
    shortest = std::min(shortest, protocol.header + (protocol.count ? 1 : 0));
    ArrivalReader arrivals(member.log());
    for (uint64_t index = 0; (index = arrivals.past_ranges(index)) < member.log().size() &&
                             member.tally().data < member.tally().packets;
         ++index) {
      const Arrival& arrival = arrivals.at(index);
      if (!arrival.continues_packet() && (arrival.flags & (Arrival::kAnnouncement | Arrival::kOutside)) != 0)
        unnumbered.insert(identity(arrival));
    }
  }
  for (Member& member : members) {
    if (member.feed != nullptr) continue;
    own(member).log = without_numbers(member.log(), *spool_, [&](const Arrival& arrival) {
      return arrival.length >= shortest && !unnumbered.contains(identity(arrival));
    });
  }
}

bool FeedNumbering::describe(const StreamKey& key, Stream& stream, Analysis& analysis) const {
  const auto found = settled_.find(key);
  if (found == settled_.end()) return false;
  const Settled& settled = found->second;
  if (settled.counter) stream.counter = std::make_shared<PossibleCounter>(*settled.counter);
  if (!settled.misfit.empty()) {
    analysis.warnings.push_back(
        fmt::format("{} to {}: the --sequence field {}; its messages are matched by content",
                    sender_text(stream), group_text(stream), settled.misfit));
  }
  if (!settled.feed) return false;
  const auto feed = std::make_shared<Feed>(*settled.feed);
  for (Feed::AtPlace& at : feed->places) {
    const Clock& clock = analysis.point_of(at.place).clock;
    at.last_packet = clock.to_common(at.last_packet);
    for (Feed::Sample& sample : at.samples) sample.time = clock.to_common(sample.time);
    for (size_t i = 0; at.delay && i < at.delay->course.size(); ++i)
      at.delay->course[i].first = clock.to_common(at.delay->course[i].first);
    feed->ended |= at.ended;
    feed->last_packet = std::max(feed->last_packet, at.last_packet);
  }
  stream.feed = feed;
  return settled.numbered;
}

}  // namespace mcscope::analyzer

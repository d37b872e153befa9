#include "analyzer/domains/ip/fragments.hpp"

#include <fmt/core.h>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/kinds.hpp"
#include "analyzer/core/tally.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::ip {
namespace {

// Fewer that lack the same fragments may be chance.
constexpr uint64_t kPattern = 4;

const char* lacking(const PartialDatagram& datagram) {
  if (datagram.has_first) return datagram.has_last ? "a fragment in its middle" : "its last fragment";
  return "its first fragment";
}

// The gap in a stream's numbers that a message lies in.
struct NumberHole {
  uint64_t size = 0;
  uint64_t position = 0;  // of the message
};

std::optional<NumberHole> hole_around(const Analysis& analysis, const Misdelivery& message) {
  const std::span<const Row> rows =
      rows_of(analysis, static_cast<StreamId>(&message.stream - analysis.streams.data()));
  const std::vector<Span>& spans = std::ranges::find(rows, message.place, &Row::place)->spans;
  const auto next = std::ranges::upper_bound(spans, message.index, {}, &Span::first_message);
  if (next == spans.begin()) return std::nullopt;
  const Span& span = next[-1];
  NumberHole hole{span.messages, message.index - span.first_message};
  // A watch counts a long gap over several passes, and its messages are spread evenly over its time.
  if (message.between.from != kAlways && message.between.from < analysis.watermark &&
      span.when.to > span.when.from) {
    const Duration step = (span.when.to - span.when.from) / static_cast<Duration>(span.messages - 1) + 1;
    const auto earlier = static_cast<uint64_t>(
        std::max<Duration>(std::min(analysis.watermark, span.when.from) - message.between.from, 0) / step);
    hole = {hole.size + earlier, hole.position + earlier};
  }
  return hole;
}

// The most messages that a datagram of a feed may have held, if the whole ones had up to `seen`.
uint64_t most_in_datagram(const Stream& stream, uint64_t seen, bool large_never_come) {
  constexpr uint64_t kLargestDatagram = 65'535;
  constexpr uint32_t kLargestUnfragmented = 1472;
  if (stream.feed == nullptr || !stream.feed->has_count) return seen;
  if (stream.longest > kLargestUnfragmented && !large_never_come) return 2 * seen - 1;
  return seen * (kLargestDatagram / std::max<uint32_t>(stream.longest, 1) + 1);
}

}  // namespace

Fragments::Fragments(const Analysis& analysis, const Neighbours& neighbours) : analysis_(analysis) {
  for (PlaceId place = 0; place < analysis.points.size(); ++place) {
    for (const PartialDatagram& datagram : analysis.places[place].partial) {
      const wire::GroupFilter& named = analysis.options.groups;
      // What a host sends is whole, whatever its capture kept of it.
      if (!named.admits(datagram.group) || (is_link_local(datagram.group) && named.empty()) ||
          analysis.points[place].owns(datagram.source))
        continue;
      Damage& damage = damage_[{place, datagram.group, datagram.source}];
      damage.datagrams.push_back(&datagram);
      damage.only_first &= !datagram.has_middle && !datagram.has_last;
      damage.only_last &= !datagram.has_middle && !datagram.has_first;
    }
  }
  if (damage_.empty()) return;
  std::set<std::tuple<PlaceId, Gid, Gid>> arriving;
  for (const Stream& stream : analysis.streams) {
    for (const Stream::Sighting& seen : stream.sightings) {
      const auto found = damage_.find({seen.place, stream.group, stream.source});
      if (found != damage_.end() && seen.packets > found->second.datagrams.size())
        arriving.insert(found->first);
    }
  }
  for (auto& [key, damage] : damage_) {
    std::ranges::stable_sort(damage.datagrams, {},
                             [](const PartialDatagram* each) { return each->when.from; });
    const PlaceId place = std::get<0>(key);
    // A capture filter on the UDP port passes only first fragments, and nothing but UDP.
    damage.filtered = damage.only_first && analysis.points[place].backend.empty() &&
                      !neighbours.shows_other_traffic(place) && !arriving.contains(key) &&
                      damage.datagrams.size() >= kPattern;
  }
}

Code Fragments::cause_of_missing(const Misdelivery& message) const {
  const PointId point = analysis_.places[message.place].point;
  const auto found = damage_.find({point, message.stream.group, message.stream.source});
  if (found == damage_.end()) return {};
  const Duration margin =
      std::max(pace_of(message.stream, point) / 2, analysis_.points[point].clock.uncertainty);
  const auto& datagrams = found->second.datagrams;
  // Of messages that only a gap in the numbers shows, the time is a guess.
  const Interval due =
      message.unseen ? message.between : Interval{message.time - margin, message.time + margin};
  const auto after = std::ranges::upper_bound(datagrams, due.to, {},
                                              [](const PartialDatagram* each) { return each->when.from; });
  if (after == datagrams.begin()) return {};
  const Interval& came = after[-1]->when;
  if (came.to < due.from || came.to < message.between.from - margin) return {};
  if (found->second.filtered) return Reason::membership_unknown;
  if (!message.unseen) return kFragmentLoss;
  const auto first = std::ranges::lower_bound(datagrams.begin(), after - 1, due.from, {},
                                              [](const PartialDatagram* each) { return each->when.from; });
  return accounts_for(found->second, {first, after}, message) ? Code(kFragmentLoss) : Code();
}

// An outage may begin or end within a datagram, and of those between, nothing comes at all.
bool Fragments::accounts_for(const Damage& damage, std::span<const PartialDatagram* const> inside,
                             const Misdelivery& message) const {
  // The ledger judges a wider gap in parts, each of which would all go to the partial datagram.
  constexpr uint64_t kWidestSplit = 1024;
  const std::optional<NumberHole> hole = hole_around(analysis_, message);
  if (!hole) return true;
  // Only a sender's last entry stands for several.
  const uint64_t partial = inside.size() - 1 + inside.back()->count;
  const Feed::AtPlace* const at = message.stream.feed ? message.stream.feed->at(message.place) : nullptr;
  const uint64_t each = at != nullptr ? std::max(at->most_in_packet, 1U) : 1;
  const bool pattern = damage.datagrams.size() >= kPattern && (damage.only_first || damage.only_last);
  if (hole->size <= partial * most_in_datagram(message.stream, each, pattern)) return true;
  if (hole->size > kWidestSplit * partial * each) return false;
  const Time middle = message.between.from / 2 + message.between.to / 2;
  const auto early = static_cast<uint64_t>(
      std::ranges::upper_bound(inside, middle, {},
                               [](const PartialDatagram* one) { return one->when.from; }) -
      inside.begin());
  return hole->position < early * each || hole->size - hole->position <= (partial - early) * each;
}

// Where the ledger has not counted them: in one capture alone, or where no datagram was ever whole.
uint64_t Fragments::count_alone(PlaceId place, const Damage& damage) const {
  IntervalSet excused;
  for (const BlindInterval& blind : analysis_.places[place].blind)
    excused.add({blind.when.from - kMillisecond, blind.when.to + kMillisecond});
  const PartialDatagram& first = *damage.datagrams.front();
  for (StreamId id = 0; id < analysis_.streams.size(); ++id) {
    if (analysis_.streams[id].group != first.group || analysis_.streams[id].source != first.source) continue;
    for (const Row& row : rows_of(analysis_, id)) {
      if (row.place != place) continue;
      for (const Span& span : row.spans) {
        if (span.outcome == Outcome::not_member)
          excused.add({span.when.from - kMillisecond, span.when.to + kMillisecond});
      }
    }
  }
  uint64_t count = 0;
  for (const PartialDatagram* datagram : damage.datagrams) {
    if (!excused.overlaps(datagram->when) && analysis_.window.overlaps(datagram->when))
      count += datagram->count;
  }
  return count;
}

void Fragments::diagnose(Conclusions& out) const {
  if (damage_.empty()) return;
  std::map<std::pair<PlaceId, Gid>, Finding> findings;
  std::set<std::pair<PlaceId, Gid>> in_ledger;
  for (const Tally& lost : tally(analysis_, Outcome::missing, kFragmentLoss)) {
    if (analysis_.places[lost.place].kind != PlaceKind::wire) continue;
    const std::pair key{lost.place, analysis_.streams[lost.rows[0]->stream].group};
    findings[key] = finding_from(analysis_, lost, kFragmentLoss, Confidence::likely);
    in_ledger.insert(key);
  }
  for (const auto& [key, damage] : damage_) {
    const auto& [place, group, source] = key;
    const std::string name = analysis_.place_name(place);
    if (damage.filtered) {
      out.open_questions.push_back(
          {fmt::format("{}'s capture has only the first fragment of {} to {}: its filter or the network "
                       "drops the others",
                       name, counted(damage.datagrams.size(), "datagram"), group_text(group)),
           fmt::format("capture by address and not by port, as in tcpdump 'dst host {}'",
                       group.short_text())});
      continue;
    }
    const PartialDatagram& first = *damage.datagrams.front();
    const uint64_t alone = in_ledger.contains({place, group}) ? 0 : count_alone(place, damage);
    if (alone == 0 && !in_ledger.contains({place, group})) continue;
    Finding& finding =
        findings.try_emplace({place, group}, Finding{.code = kFragmentLoss, .mgid = group, .point = place})
            .first->second;
    finding.count += alone;
    if (alone != 0)
      finding.when = finding.when.value_or(first.when).with(first.when).with(damage.datagrams.back()->when);
    if (analysis_.places[place].counts_drops) finding.confidence = Confidence::proven;
    if (finding.evidence.size() < 8)
      finding.evidence.push_back(
          {first.at, fmt::format("this datagram from {} lacks {}", source.short_text(), lacking(first))});
    finding.summary =
        fmt::format("{} to {} reached {} without all {} fragments", counted(finding.count, "datagram"),
                    group_text(group), name, finding.count == 1 ? "its" : "their");
    finding.fix = fmt::format(
        "check the switch ports on the way to {} for discards, or send datagrams that fit the MTU", name);
    if (damage.datagrams.size() < kPattern) continue;
    if (damage.only_last) {
      finding.summary += ": only the short last one arrives, so a link has a smaller MTU than the sender";
      finding.fix =
          fmt::format("give {} and every link on the way to {} the same MTU", source.short_text(), name);
    } else if (damage.only_first) {
      finding.summary += ": only the first one arrives";
      finding.fix = fmt::format(
          "look on the way to {} for a rule that admits the feed by its UDP port, which later fragments lack",
          name);
    }
  }
  for (auto& [key, finding] : findings) out.findings.push_back(std::move(finding));
}

}  // namespace mcscope::analyzer::ip

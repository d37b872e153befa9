#include "analyzer/domains/ip/fragments.hpp"

#include <fmt/core.h>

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
  return found->second.filtered ? Code(Reason::membership_unknown) : Code(kFragmentLoss);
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

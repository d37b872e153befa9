#include "analyzer/ledger/ties.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "wire/text.hpp"

namespace mcscope::analyzer {
namespace {

// How long a switch may take to start forwarding after a join, and to stop after a leave.
constexpr Duration kJoinLatency = kSecond;
constexpr Duration kLeaveLatency = 5 * kSecond;

// Consecutive messages that a wire lacks, for no known reason of membership.
struct Silence {
  Interval absent;   // when they were sent
  Interval between;  // the arrivals around them; open where there is none
  uint64_t messages = 0;
  bool watched = false;

  bool is_hole() const { return between.from != kAlways && between.to != kForever; }
  // Ordinary loss is shorter than this, and may fall beside a stranger's join by chance.
  bool is_long() const { return messages >= 8 && absent.to - absent.from >= kSecond; }
};

std::vector<Silence> silences_of(const Stream& stream, const Row& row) {
  const auto sighting = std::find_if(stream.sightings.begin(), stream.sightings.end(),
                                     [&](const auto& s) { return s.place == row.place; });
  std::vector<Silence> silences;
  uint64_t next = UINT64_MAX;
  for (const Span& span : row.spans) {
    const bool open = span.outcome == Outcome::unknown ? span.cause != reason::kUnaligned
                                                       : span.outcome == Outcome::missing;
    if (!open || sighting == stream.sightings.end()) continue;
    if (span.first_message != next) silences.push_back({span.when, span.between});
    next = span.first_message + span.messages;
    Silence& silence = silences.back();
    silence.absent.to = span.when.to;
    silence.between.to = span.between.to;
    silence.messages += span.messages;
    silence.watched |= span.cause != reason::kCaptureOff;
  }
  return silences;
}

struct Match {
  Joiner* joiner;
  const Membership* membership;
  Duration delay;
};

// The joins at which the silence ends, or the leaves at which it begins, the nearest first.
std::vector<Match> matches(const Silence& silence, const std::vector<Joiner*>& joiners, bool joins,
                           const Clock& clock) {
  const Duration margin = 2 * clock.uncertainty + 100 * kMicrosecond;
  std::vector<Match> found;
  for (Joiner* joiner : joiners) {
    for (const Membership& membership : joiner->memberships) {
      const Time time = joins ? membership.when.from : membership.when.to;
      const Interval fits =
          joins ? Interval{std::max(silence.absent.to - kJoinLatency, silence.absent.from - margin),
                           silence.between.to + margin}
                : Interval{silence.between.from - kLeaveLatency, silence.absent.from + margin};
      if (joiner->domain != clock.domain || !(joins ? membership.joined : membership.left) ||
          !fits.contains(time))
        continue;
      found.push_back(
          {joiner, &membership, std::abs((joins ? silence.between.to : silence.absent.from) - time)});
    }
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const Match& a, const Match& b) { return a.delay < b.delay; });
  return found;
}

struct Claim {
  PlaceId place;
  Silence silence;
  Match match;
  bool by_join;
  bool sure;  // nobody else's join or leave fits as well
};

void add_claims(const Silence& silence, PlaceId place, const std::vector<Joiner*>& joiners,
                const Clock& clock, std::vector<Claim>& claims) {
  std::vector<Match> joins;
  std::vector<Match> leaves;
  if (silence.between.to != kForever) joins = matches(silence, joiners, true, clock);
  if (silence.between.from != kAlways && silence.watched) leaves = matches(silence, joiners, false, clock);
  if (silence.is_hole()) {
    const auto alone = [](const std::vector<Match>& others) {
      return [&others](const Match& match) {
        return std::none_of(others.begin(), others.end(),
                            [&](const Match& other) { return other.joiner == match.joiner; });
      };
    };
    const bool paired = !std::all_of(joins.begin(), joins.end(), alone(leaves));
    if (!paired && !silence.is_long()) return;
    if (paired) {
      std::erase_if(joins, alone(leaves));
      std::erase_if(leaves, alone(joins));
    }
  }
  for (const bool by_join : {true, false}) {
    const std::vector<Match>& list = by_join ? joins : leaves;
    if (list.empty()) continue;
    const bool rivalled = std::any_of(list.begin(), list.end(), [&](const Match& other) {
      const Time time = by_join ? other.membership->when.from : other.membership->when.to;
      // A join that absent messages still follow is the worse fit. Leaves take effect too loosely to be told
      // apart.
      return other.joiner != list[0].joiner &&
             (!by_join || time > silence.absent.to || list[0].membership->when.from <= silence.absent.to);
    });
    claims.push_back({place, silence, list[0], by_join, !rivalled && silence.watched});
  }
}

// Explains this silence and says nothing of any other time.
void excuse(const Claim& claim, Interests& interests) {
  const Silence& silence = claim.silence;
  Membership membership = *claim.match.membership;
  const Gid& group = claim.match.joiner->group;
  if (claim.by_join) {
    membership.when.to = std::max(silence.between.to, membership.when.from);
    membership.left = false;
    if (silence.is_hole())
      interests.add(claim.place, group, {.when = {silence.between.from, silence.between.from}, .left = true},
                    false);
  } else {
    membership.when.from = membership.when.to = std::min(membership.when.to, silence.between.from);
    membership.joined = false;
    if (silence.is_hole())
      interests.add(claim.place, group, {.when = {silence.between.to, silence.between.to}}, false);
  }
  interests.add(claim.place, group, membership, false);
}

}  // namespace

std::set<StreamId> tie_by_traffic(const Analysis& analysis, const std::vector<std::vector<Row>>& rows,
                                  Interests& interests) {
  std::map<Gid, std::vector<Claim>> claims_by_group;
  for (StreamId id = 0; id < rows.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    const std::vector<Joiner*> joiners = interests.joiners_of(stream);
    for (const Row& row : rows[id]) {
      const Point& point = analysis.point_of(row.place);
      const bool has_own_join = std::any_of(row.memberships.begin(), row.memberships.end(),
                                            [](const Membership& m) { return m.address.has_value(); });
      if (joiners.empty() || analysis.places[row.place].kind != PlaceKind::wire || has_own_join ||
          stream.sender_point == row.place)
        continue;
      for (const Silence& silence : silences_of(stream, row))
        add_claims(silence, row.place, joiners, point.clock, claims_by_group[stream.group]);
    }
  }

  std::set<Gid> changed;
  for (auto& [group, claims] : claims_by_group) {
    std::map<const Joiner*, std::set<PlaceId>> places_of;
    std::map<PlaceId, std::set<const Joiner*>> joiners_at;
    for (const Claim& claim : claims) {
      if (!claim.sure) continue;
      places_of[claim.match.joiner].insert(claim.place);
      joiners_at[claim.place].insert(claim.match.joiner);
    }
    std::set<PlaceId> owned;
    for (const Claim& claim : claims) {
      Joiner& joiner = *claim.match.joiner;
      if (!claim.sure || places_of[&joiner].size() > 1 || joiners_at[claim.place].size() > 1 ||
          !owned.insert(claim.place).second)
        continue;
      for (const Membership& membership : joiner.memberships)
        interests.add(claim.place, joiner.group, membership, false);
    }
    for (const Claim& claim : claims) {
      const bool covered =
          owned.contains(claim.place) && joiners_at[claim.place].contains(claim.match.joiner);
      if (!covered && !(owned.contains(claim.place) && claim.silence.is_hole())) excuse(claim, interests);
      claim.match.joiner->tied = true;
      changed.insert(group);
    }
  }
  std::set<StreamId> streams;
  for (StreamId id = 0; id < rows.size(); ++id) {
    if (changed.contains(analysis.streams[id].group)) streams.insert(id);
  }
  return streams;
}

void ask_about_untied(Analysis& analysis, const std::vector<std::vector<Row>>& rows, Interests& interests) {
  struct Seen {
    std::set<PointId> served;  // got some of it, or are known to want it
    std::set<Gid> joiners;
  };
  std::map<Gid, Seen> groups;
  for (StreamId id = 0; id < rows.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    Seen& seen = groups[stream.mgid];
    for (const Row& row : rows[id]) seen.served.insert(analysis.places[row.place].point);
    for (const Joiner* joiner : interests.joiners_of(stream)) {
      const auto overlaps = [&](const Membership& membership) {
        return membership.when.overlaps(stream.when);
      };
      const bool comparable = joiner->domain == analysis.point_of(stream.sightings[0].place).clock.domain;
      if (!joiner->tied &&
          (!comparable || std::any_of(joiner->memberships.begin(), joiner->memberships.end(), overlaps)))
        seen.joiners.insert(joiner->address);
    }
  }
  for (const auto& [mgid, seen] : groups) {
    std::vector<std::string> silent;
    for (PointId id = 0; id < analysis.points.size() && !seen.joiners.empty(); ++id) {
      const Point& point = analysis.points[id];
      const bool could_be_one =
          point.addresses.empty() && point.macs.empty() && !analysis.places[id].watched.empty();
      if (could_be_one && !seen.served.contains(id)) silent.push_back(point.name);
    }
    if (silent.empty()) continue;
    std::vector<std::string> joiners;
    for (const Gid& address : seen.joiners) joiners.push_back(address.short_text());
    analysis.open_questions.push_back(
        {fmt::format(
             "{} got nothing of {}, and {} joined it without being tied to a point: that may be total loss",
             listed(silent), group_text(mgid), listed(joiners)),
         fmt::format("say whose each capture is, as in --address {}={}", silent[0], joiners.back())});
  }
}

}  // namespace mcscope::analyzer

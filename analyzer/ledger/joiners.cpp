#include "analyzer/ledger/joiners.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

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
};

std::vector<Silence> silences_of(const Stream& stream, const Row& row) {
  if (stream.sighting_at(row.place) == nullptr) return {};
  std::vector<Silence> silences;
  uint64_t next = UINT64_MAX;
  for (const Span& span : row.spans) {
    const bool open =
        span.outcome == Outcome::unknown ? span.cause != Reason::unaligned : span.outcome == Outcome::missing;
    if (!open) continue;
    if (span.first_message != next) silences.push_back({span.when, span.between});
    next = span.first_message + span.messages;
    Silence& silence = silences.back();
    silence.absent.to = span.when.to;
    silence.between.to = span.between.to;
    silence.messages += span.messages;
    silence.watched |= span.cause != Reason::capture_off;
  }
  return silences;
}

// A join at which a point's silence ends, or a leave at which it begins.
struct Claim {
  PlaceId place;
  Silence silence;
  Joiner* joiner;
  const Membership* membership;
  bool by_join;
  Duration delay;
  bool weak = false;
};

std::vector<Claim> claims_on(const Silence& silence, PlaceId place, const std::vector<Joiner*>& joiners,
                             const Clock& clock) {
  const Duration margin = 2 * clock.uncertainty + 100 * kMicrosecond;
  const Interval joins{std::max(silence.absent.to - kJoinLatency, silence.absent.from - margin),
                       silence.between.to + margin};
  const Interval leaves{silence.between.from - kLeaveLatency, silence.absent.from + margin};
  std::vector<Claim> claims;
  for (Joiner* joiner : joiners) {
    if (joiner->domain != clock.domain) continue;
    for (const Membership& membership : joiner->memberships) {
      if (silence.between.to != kForever && membership.joined && joins.contains(membership.when.from)) {
        claims.push_back(
            {place, silence, joiner, &membership, true, std::abs(silence.between.to - membership.when.from)});
      }
      if (silence.between.from != kAlways && silence.watched && membership.left &&
          leaves.contains(membership.when.to)) {
        claims.push_back(
            {place, silence, joiner, &membership, false, std::abs(silence.absent.from - membership.when.to)});
      }
    }
  }
  return claims;
}

// Ordinary loss may fall beside a stranger's join or leave by chance. So a hole needs one host's leave and
// its next join; or it is flooding that was pruned until a first join, at a point that no earlier member can
// account for.
void keep_plausible_for_hole(std::vector<Claim>& claims, const std::vector<Joiner*>& joiners,
                             size_t other_points) {
  constexpr uint64_t kLeastPruned = 8;
  const Silence silence = claims[0].silence;
  const auto earlier_members =
      static_cast<size_t>(std::count_if(joiners.begin(), joiners.end(), [&](const Joiner* joiner) {
        return std::any_of(joiner->memberships.begin(), joiner->memberships.end(),
                           [&](const Membership& m) { return m.when.contains(silence.between.from); });
      }));
  // One of the other points may be the sender's.
  const bool may_be_pruned =
      silence.messages >= kLeastPruned && earlier_members < std::max<size_t>(other_points, 1);
  std::vector<Claim> kept;
  for (Claim claim : claims) {
    claim.weak = std::none_of(claims.begin(), claims.end(), [&](const Claim& other) {
      return other.joiner == claim.joiner && other.by_join != claim.by_join &&
             other.membership == claim.membership + (claim.by_join ? -1 : 1);
    });
    const bool first_join = claim.by_join && claim.membership == claim.joiner->memberships.data();
    if (!claim.weak ||
        (may_be_pruned && first_join && claim.membership->when.from > silence.absent.to - 100 * kMillisecond))
      kept.push_back(claim);
  }
  claims = std::move(kept);
}

// Explains this silence and says nothing of any other time.
void excuse(const Claim& claim, MembershipTable& members) {
  const Silence& silence = claim.silence;
  Membership membership = *claim.membership;
  const Gid& group = claim.joiner->group;
  if (claim.by_join) {
    membership.when.to = std::max(silence.between.to, membership.when.from);
    membership.left = false;
    if (silence.is_hole())
      members.add(claim.place, group, {.when = {silence.between.from, silence.between.from}, .left = true},
                  false);
  } else {
    membership.when.from = membership.when.to = std::min(membership.when.to, silence.between.from);
    membership.joined = false;
    if (silence.is_hole())
      members.add(claim.place, group, {.when = {silence.between.to, silence.between.to}}, false);
  }
  members.add(claim.place, group, membership, false);
}

// Whether another host's join or leave fits this silence as well. A join that absent messages still follow is
// the worse fit; leaves take effect too loosely to be told apart.
bool rivals(const Claim& other, const Claim& claim) {
  if (other.place != claim.place || other.joiner == claim.joiner || other.by_join != claim.by_join ||
      !other.silence.absent.overlaps(claim.silence.absent))
    return false;
  return !claim.by_join || other.membership->when.from > claim.silence.absent.to ||
         claim.membership->when.from <= claim.silence.absent.to;
}

// A host is at one point, and a point has one host: the best fits are served first.
bool settle_claims(std::vector<Claim>& claims, MembershipTable& members) {
  std::stable_sort(claims.begin(), claims.end(), [](const Claim& a, const Claim& b) {
    return std::tie(a.weak, a.delay) < std::tie(b.weak, b.delay);
  });
  std::map<const Joiner*, PlaceId> place_of;
  std::set<PlaceId> owned;
  std::vector<const Claim*> excused;
  for (const Claim& claim : claims) {
    const auto taken = place_of.find(claim.joiner);
    const bool settled = std::any_of(excused.begin(), excused.end(), [&](const Claim* other) {
      return other->place == claim.place && other->by_join == claim.by_join &&
             other->silence.absent.from == claim.silence.absent.from;
    });
    if (owned.contains(claim.place) || settled) continue;
    const bool rivalled =
        std::any_of(claims.begin(), claims.end(), [&](const Claim& other) { return rivals(other, claim); });
    // Hosts that come and go together may have been swapped, so each still explains the others' silences.
    if (taken != place_of.end() && taken->second != claim.place) {
      const bool is_a_guess = !owned.contains(taken->second) && rivalled;
      const bool a_free_rival = std::any_of(claims.begin(), claims.end(), [&](const Claim& other) {
        return rivals(other, claim) && !place_of.contains(other.joiner);
      });
      if (!is_a_guess || a_free_rival) continue;
    }
    place_of.emplace(claim.joiner, claim.place);
    claim.joiner->tied = true;
    if (rivalled || !claim.silence.watched || taken != place_of.end()) {
      excuse(claim, members);
      excused.push_back(&claim);
      continue;
    }
    owned.insert(claim.place);
    for (const Membership& membership : claim.joiner->memberships)
      members.add(claim.place, claim.joiner->group, membership, false);
  }
  return !place_of.empty();
}

}  // namespace

std::set<StreamId> tie_by_traffic(const Analysis& analysis, const std::vector<std::vector<Row>>& rows,
                                  MembershipTable& members) {
  // Past this, a group's joins are too many to tell anything by coincidence.
  constexpr size_t kMostClaims = 5000;
  std::map<Gid, std::vector<Claim>> claims_by_group;
  for (StreamId id = 0; id < rows.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    const std::vector<Joiner*> joiners = members.joiners_of(stream);
    for (const Row& row : rows[id]) {
      const bool has_own_join = std::any_of(row.memberships.begin(), row.memberships.end(),
                                            [](const Membership& m) { return m.address.has_value(); });
      if (joiners.empty() || analysis.places[row.place].kind != PlaceKind::wire || has_own_join ||
          stream.sender_point == row.place)
        continue;
      for (const Silence& silence : silences_of(stream, row)) {
        std::vector<Claim> claims =
            claims_on(silence, row.place, joiners, analysis.point_of(row.place).clock);
        if (!claims.empty() && silence.is_hole())
          keep_plausible_for_hole(claims, joiners, stream.sightings.size() - 1);
        std::vector<Claim>& all = claims_by_group[stream.group];
        if (all.size() < kMostClaims) all.insert(all.end(), claims.begin(), claims.end());
      }
    }
  }
  std::set<Gid> changed;
  for (auto& [group, claims] : claims_by_group) {
    if (settle_claims(claims, members)) changed.insert(group);
  }
  std::set<StreamId> streams;
  for (StreamId id = 0; id < rows.size(); ++id) {
    if (changed.contains(analysis.streams[id].group)) streams.insert(id);
  }
  return streams;
}

std::vector<OpenQuestion> ask_about_untied(const Analysis& analysis,
                                           const std::vector<std::vector<Row>>& rows,
                                           MembershipTable& members) {
  std::vector<OpenQuestion> questions;
  std::set<Gid> asked;
  for (StreamId id = 0; id < rows.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    std::vector<std::string> joiners;
    for (const Joiner* joiner : members.joiners_of(stream)) {
      const auto overlaps = [&](const Membership& membership) {
        return membership.when.overlaps(stream.when);
      };
      const bool comparable = joiner->domain == analysis.point_of(stream.sightings[0].place).clock.domain;
      const std::string address = joiner->address.short_text();
      const bool was_member =
          !comparable || std::any_of(joiner->memberships.begin(), joiner->memberships.end(), overlaps);
      if (!joiner->tied && was_member && (joiners.empty() || joiners.back() != address))
        joiners.push_back(address);
    }
    if (joiners.empty() || asked.contains(stream.mgid)) continue;

    std::vector<bool> served(analysis.points.size());
    for (const Row& row : rows[id]) served[analysis.places[row.place].point] = true;
    std::vector<std::string> silent;
    for (PointId index = 0; index < analysis.points.size(); ++index) {
      const Point& point = analysis.points[index];
      // Another tool's file may be empty just because nothing came.
      const bool is_a_wire = point.backend.empty() || !analysis.places[index].watched.empty();
      if (is_a_wire && !served[index] && point.addresses.empty() && point.macs.empty())
        silent.push_back(point.name);
    }
    if (silent.empty()) continue;
    asked.insert(stream.mgid);
    questions.push_back(
        {fmt::format("{} got nothing of {} from {}, and {} joined that group without being tied to a point: "
                     "that may be total loss",
                     listed(silent), group_text(stream), stream.source.short_text(), listed(joiners)),
         fmt::format("say whose each capture is, as in --address {}=ADDRESS", silent[0])});
  }
  return questions;
}

}  // namespace mcscope::analyzer

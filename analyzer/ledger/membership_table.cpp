#include "analyzer/ledger/membership_table.hpp"

#include <algorithm>
#include <set>

#include "analyzer/align/naming.hpp"
#include "analyzer/core/feed.hpp"
#include "analyzer/core/pauses.hpp"

namespace mcscope::analyzer {
namespace {

// The names under which a stream's group may have been joined. An IP join brings the IPoIB group with it, but
// not rdma_cm's group for the same address.
std::set<Gid> names_of(const Stream& stream) {
  std::set<Gid> names = {stream.mgid, stream.group};
  const auto ip = ip_group_of(stream.mgid);
  if (ip && (!pkey_of(stream.mgid) || !stream.qpn)) names.insert(*ip);
  return names;
}

// Whether it ended before --from or began after --to, by more than its own pace explains.
bool misses_window(const Analysis& analysis, const Stream& stream) {
  if (stream.when.overlaps(analysis.window) ||
      (stream.feed && stream.feed->ended && stream.when.to < analysis.window.from))
    return false;
  const Duration silence = stream.when.to < analysis.window.from
                               ? std::min(analysis.window.to, analysis.when.to) - stream.when.to
                               : stream.when.from - std::max(analysis.window.from, analysis.when.from);
  const Duration pace =
      (stream.when.to - stream.when.from) / static_cast<Duration>(std::max<uint64_t>(packets_of(stream), 1));
  return silence >= kLeastSilence && silence / 10 >= pace;
}

}  // namespace

bool is_about(const Options::Expectation& expectation, const Stream& stream) {
  return expectation.group.names(stream.group) || expectation.group.names(stream.mgid, stream.mlid());
}

bool admits(const Membership& membership, const Stream& stream) {
  const bool listed = std::find(membership.sources.begin(), membership.sources.end(), stream.source) !=
                      membership.sources.end();
  return listed == membership.only_sources;
}

PlaceId MembershipTable::qp_place(uint32_t recording, uint32_t pid, uint32_t qpn) {
  return alignment_.program_place(PlaceKind::qp, recording, pid, qpn);
}

void MembershipTable::describe(PlaceId id, const std::string& process, std::optional<Interval> watched) {
  Place& place = analysis_.places[id];
  place.process = process;
  if (!watched) return;
  place.watched = {};
  place.watched.add(*watched);
}

void MembershipTable::add(PlaceId place, const Gid& group, Membership membership, bool wire_too) {
  const PlaceId wire = analysis_.places[place].point;
  if (wire != place && wire_too) {
    // Other QPs may have wanted it before and after.
    Membership of_the_port = membership;
    of_the_port.joined = of_the_port.left = false;
    members_[group].emplace_back(wire, std::move(of_the_port));
  }
  members_[group].emplace_back(place, std::move(membership));
}

void MembershipTable::add_joiner(const Gid& group, const Membership& membership, PointId seen_at) {
  const Gid address = membership.address.value_or(Gid{});
  const uint32_t domain = analysis_.points[seen_at].clock.domain;
  if (const auto owner = analysis_.owner_of(address)) {
    if (analysis_.points[*owner].clock.domain == domain) return add(*owner, group, membership, false);
    // Its times mean nothing there; it only shows that the point has an interest.
    return add(*owner, group,
               {.when = {kAlways, kAlways}, .address = address, .evidence = membership.evidence}, false);
  }
  Joiner& joiner =
      joiners_[group].try_emplace({address, domain}, Joiner{address, group, domain}).first->second;
  joiner.memberships.push_back(membership);
}

void MembershipTable::add_expectations() {
  for (const Options::Expectation& expectation : analysis_.options.expectations) {
    std::set<Gid> groups;
    for (const Stream& stream : analysis_.streams) {
      if (is_about(expectation, stream)) groups.insert(stream.group);
    }
    if (groups.empty()) groups.insert(expectation.group.addresses.begin(), expectation.group.addresses.end());
    for (const std::string& name : expectation.points) {
      const PointId point = point_named(analysis_, name, "--expect");
      // An empty file does not say when it was on. Who names it says that it was meant to see the traffic.
      if (Point& empty = analysis_.points[point];
          empty.backend.empty() && analysis_.places[point].watched.empty() && !analysis_.streams.empty()) {
        analysis_.places[point].watched.add({analysis_.when.from - kSecond, analysis_.when.to + kSecond});
        empty.clock.domain = analysis_.point_of(analysis_.streams[0].sightings[0].place).clock.domain;
      }
      for (const Gid& group : groups) add(point, group, {.expected = true}, false);
    }
  }
}

std::map<PlaceId, std::vector<Membership>> MembershipTable::members_of(const Stream& stream) const {
  std::map<PlaceId, std::vector<Membership>> members;
  for (const Gid& name : names_of(stream)) {
    const auto found = members_.find(name);
    if (found == members_.end()) continue;
    for (const auto& [place, membership] : found->second) {
      if (admits(membership, stream)) members[place].push_back(membership);
    }
  }
  for (auto& [place, list] : members) {
    std::stable_sort(list.begin(), list.end(),
                     [](const Membership& a, const Membership& b) { return a.when.from < b.when.from; });
  }
  return members;
}

std::vector<SilentGroup> MembershipTable::silent_groups() const {
  std::set<Gid> carried;
  std::set<Gid> may_rest;  // carried at other times, by a sender that may be silent
  for (const Stream& stream : analysis_.streams) {
    const auto names = {stream.group, stream.mgid, ip_group_of(stream.mgid).value_or(Gid{})};
    if (!misses_window(analysis_, stream)) carried.insert(names);
    if (!stream.feed || !stream.feed->has_heartbeats) may_rest.insert(names);
  }
  std::vector<SilentGroup> found;
  for (const auto& [group, members] : members_) {
    if (carried.contains(group) || !analysis_.options.groups.admits(group)) continue;
    for (const auto& [place, membership] : members) {
      if (membership.expected || !may_rest.contains(group)) found.push_back({place, group, membership});
    }
  }
  return found;
}

std::vector<Joiner*> MembershipTable::joiners_of(const Stream& stream) {
  std::vector<Joiner*> joiners;
  for (const Gid& name : names_of(stream)) {
    const auto found = joiners_.find(name);
    if (found == joiners_.end()) continue;
    for (auto& [key, joiner] : found->second) {
      const auto admitted = [&](const Membership& membership) { return admits(membership, stream); };
      const bool is_the_sender = joiner.address == stream.source || joiner.address == stream.source_port_gid;
      if (!is_the_sender && std::any_of(joiner.memberships.begin(), joiner.memberships.end(), admitted))
        joiners.push_back(&joiner);
    }
  }
  return joiners;
}

}  // namespace mcscope::analyzer

#include "analyzer/domains/ip/listeners.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace mcscope::analyzer::ip {
namespace {

using Type = wire::GroupRecord::Type;
using Filter = Listeners::Filter;

Filter after(Filter filter, const wire::GroupRecord& record) {
  if (record.type != Type::allow && record.type != Type::block) {
    return {record.type == Type::is_include || record.type == Type::to_include,
            {record.sources.begin(), record.sources.end()}};
  }
  for (const Gid& source : record.sources) {
    if ((record.type == Type::allow) == filter.only) {
      filter.sources.insert(source);
    } else {
      filter.sources.erase(source);
    }
  }
  return filter;
}

}  // namespace

Listeners::Listeners(const Analysis& analysis, Signalling& signalling)
    : analysis_(analysis), signalling_(signalling) {
  for (const Stream& stream : analysis.streams) {
    if (const auto group = ip_group_of(stream.group)) carried_.insert(*group);
  }
}

void Listeners::observe(const Observation& seen) {
  const wire::GroupMessage message = wire::parse_group_message(seen.packet);
  if (message.query) return note_query(seen, *message.query);
  // A snooping switch reports from no address, on behalf of others.
  if (is_unspecified(seen.packet.source)) return;
  for (const wire::GroupRecord& record : message.records) {
    if (record.group.is_multicast()) note_record(seen, record);
  }
}

void Listeners::note_table(const Observation& seen, const wire::GroupJoin& join) {
  if (join.inode != 0 || printable(join.netdev) != analysis_.points[seen.point].port) return;
  if (!join.present) {
    joined_before_.erase({seen.point, join.group});
  } else if (join.age == 0) {
    joined_before_.emplace(seen.point, join.group);
  }
}

void Listeners::note_query(const Observation& seen, const wire::GroupQuery& query) {
  answers_due_[seen.point] =
      std::max(answers_due_[seen.point], seen.time + query.max_response + 100 * kMillisecond);
  if (!query.group.empty()) return;
  Querier& querier = signalling_.queriers[{seen.point, seen.packet.kind == wire::Kind::igmp}];
  // The older versions do not state their interval; a querier's first few come sooner than the rest.
  const Duration since_last = querier.queries.empty() ? 0 : seen.time - querier.queries.back().time;
  const Duration measured = querier.queries.size() == 1 ? since_last : std::max(querier.interval, since_last);
  querier.interval = query.interval.value_or(measured > 100 * kMillisecond ? measured : querier.interval);
  querier.max_response = query.max_response;
  if (!is_unspecified(seen.packet.source)) querier.addresses.insert(seen.packet.source);
  querier.queries.push_back({seen.time, seen.at});
}

void Listeners::note_record(const Observation& seen, const wire::GroupRecord& record) {
  const Gid& address = seen.packet.source;
  const Clock& clock = analysis_.points[seen.point].clock;
  Listener& listener = listeners_[{record.group, address, clock.domain}];
  const Filter filter = after(listener.filter, record);
  if (filter.wants_any() && carried_.contains(record.group))
    reports_.push_back(
        {seen.point, record.group, address, {seen.time, seen.at}, record.type == Type::old_report});
  const bool blocks = record.type == Type::block && !record.sources.empty();
  if ((blocks || (record.type == Type::to_include && record.sources.empty())) &&
      carried_.contains(record.group))
    signalling_.leaves[record.group].push_back({{seen.time, seen.at}, seen.point, address, record.sources});
  if (seen.time <= answers_due_[seen.point]) answering_.emplace(seen.point, address);
  // Another point's copy of the report before the last change may be stamped just after it.
  const bool echo = seen.point != listener.seen_at && filter == listener.before_change &&
                    seen.time - listener.changed <= 2 * clock.uncertainty;
  // A host repeats the report of a join a little later, perhaps after its capture has begun.
  const auto owner = analysis_.owner_of(address);
  const bool current_state = record.type == Type::is_include || record.type == Type::is_exclude ||
                             (owner && joined_before_.contains({*owner, record.group}));
  // The answer to a query may overtake the report of the join.
  if (!current_state && record.type != Type::old_report && filter == listener.filter &&
      listener.memberships.size() == 1 && listener.memberships[0].when == Interval{kAlways, kForever} &&
      seen.time - listener.changed < kSecond) {
    listener.memberships[0].when.from = listener.changed;
    listener.memberships[0].joined = true;
  }
  if (listener.known && (filter == listener.filter || echo)) return;

  const bool maybe_an_answer = record.type == Type::old_report && seen.time <= answers_due_[seen.point];
  const char* protocol = protocol_for(record.group);
  const std::string who = address.short_text();
  if (!listener.known && !filter.wants_any()) {
    // It leaves what it joined before the capture began.
    listener.memberships.push_back(
        {.address = address,
         .evidence = {seen.at, fmt::format("{} leaves, so it was a member ({})", who, protocol)},
         .sources = record.sources,
         .only_sources = record.type == Type::block});
  }
  if (!listener.memberships.empty() && listener.memberships.back().when.to == kForever) {
    listener.memberships.back().when.to = seen.time;
    listener.memberships.back().left = true;
  }
  if (filter.wants_any()) {
    const bool news = listener.known || (!current_state && !maybe_an_answer);
    // So soon after the capture's start, this may be such a repeat although no table says so.
    const Duration between_repeats = record.type == Type::old_report ? 10 * kSecond : kSecond;
    const bool maybe_a_repeat = !listener.known && !analysis_.places[seen.point].watched.covers(
                                                       {seen.time - between_repeats, seen.time});
    listener.memberships.push_back(
        {.when = {news || maybe_an_answer ? seen.time : kAlways, kForever},
         .joined = news,
         .doubt = maybe_a_repeat ? between_repeats : 0,
         .address = address,
         .evidence = {seen.at, fmt::format("{} {} {} ({})", who, news ? "joins" : "is a member of",
                                           record.group.short_text(), protocol)},
         .sources = {filter.sources.begin(), filter.sources.end()},
         .only_sources = filter.only});
  }
  if (!listener.known || filter.wants_any() != listener.filter.wants_any())
    note_change(seen, record.group, !filter.wants_any());
  listener.before_change = std::exchange(listener.filter, filter);
  listener.changed = seen.time;
  listener.seen_at = seen.point;
  listener.known = true;
}

// Every host is in some groups that nobody asked about.
void Listeners::note_change(const Observation& seen, const Gid& group, bool leave) {
  const wire::GroupFilter& named = analysis_.options.groups;
  if (!analysis_.options.timeline || !named.admits(group) ||
      (is_link_local(group) && !carried_.contains(group) && named.empty()))
    return;
  timeline_.push_back({seen.time, leave ? "leave" : "join",
                       fmt::format("{} {} {} ({})", seen.packet.source.short_text(),
                                   leave ? "leaves" : "joins", group.short_text(), protocol_for(group)),
                       group, analysis_.owner_of(seen.packet.source), seen.at,
                       leave ? TimelineEvent::Effect::left : TimelineEvent::Effect::joined});
}

DomainFacts Listeners::settle(const Neighbours& neighbours, Memberships& members) {
  std::map<Gid, std::set<Gid>> hosts;
  for (const auto& [key, listener] : listeners_) {
    const auto& [group, address, domain] = key;
    for (const Membership& membership : listener.memberships)
      members.add_joiner(group, membership, listener.seen_at);
    if (!carried_.contains(group)) continue;
    if (listener.filter.wants_any()) hosts[group].insert(address);
    if (const auto owner = analysis_.owner_of(address)) named_.emplace(*owner, group);
  }
  for (const Report& report : std::exchange(reports_, {})) {
    const Point& point = analysis_.points[report.point];
    signalling_.reporters[{report.point, report.group}].insert(report.address);
    if (report.silences_others || !knows_reporter(point, report.group) || point.owns(report.address))
      signalling_.reports[{report.point, report.group}].push_back(report.seen);
  }
  for (const Stream& stream : analysis_.streams) {
    // A verbs program may attach without any report.
    if (signalling_.queriers.empty() || stream.qpn || !is_switched_as_ip(stream) ||
        is_link_local(stream.group))
      continue;
    const uint64_t most = std::ranges::max_element(stream.sightings, {}, &Stream::Sighting::packets)->packets;
    for (const Stream::Sighting& sighting : stream.sightings) {
      const auto evidence = never_joined(stream, sighting, most, neighbours);
      if (!evidence) continue;
      bystanders_.insert(sighting.place);
      members.add(sighting.place, stream.group,
                  {.when = {kAlways, kAlways},
                   .left = true,
                   .evidence = *evidence,
                   .sources = {stream.source},
                   .only_sources = true},
                  false);
    }
  }
  return {.groups = other_groups(hosts), .timeline = std::move(timeline_)};
}

// A member answers every general query. So a host that lets one pass is only being flooded with the group.
std::optional<Evidence> Listeners::never_joined(const Stream& stream, const Stream::Sighting& sighting,
                                                uint64_t most, const Neighbours& neighbours) const {
  const Place& place = analysis_.places[sighting.place];
  const Point& point = analysis_.points[place.point];
  if (place.kind != PlaceKind::wire || stream.sender_point == place.point ||
      named_.contains({place.point, stream.group}) || !neighbours.shows_own_frames(analysis_, place.point))
    return std::nullopt;
  const Querier& querier = signalling_.querier_of(place.point, stream.group);
  const auto passed = std::ranges::find_if(querier.queries, [&](const Seen& query) {
    return place.recorded_fully({query.time, query.time + querier.max_response});
  });
  if (passed == querier.queries.end()) return std::nullopt;

  // It may yet be a member if it answers nothing at all, if another host's report silences it, or if a guest
  // of its own reports the group. Then only one that gets mere glimpses of the stream is taken to be none.
  const bool answers = std::ranges::any_of(point.addresses, [&](const Gid& address) {
    return address.is_ipv4() == stream.group.is_ipv4() && answering_.contains({place.point, address});
  });
  const bool spoken_for =
      signalling_.reports.contains({place.point, stream.group}) ||
      std::ranges::any_of(entry_or_empty(signalling_.reporters, {place.point, stream.group}),
                          [&](const Gid& host) { return !analysis_.owner_of(host); });
  if (spoken_for && !knows_reporter(point, stream.group)) return std::nullopt;
  if ((!answers || spoken_for) && sighting.packets * 2 > most) return std::nullopt;
  return Evidence{passed->at, fmt::format("{} does not report {} in answer to this query", point.name,
                                          stream.group.short_text())};
}

// The groups that no subnet manager described.
std::vector<Group> Listeners::other_groups(const std::map<Gid, std::set<Gid>>& members) const {
  std::vector<Group> groups;
  std::set<Gid> described;
  for (const Group& group : analysis_.groups) described.insert(group.mgid);
  for (const Stream& stream : analysis_.streams) {
    if (!described.insert(stream.mgid).second) continue;
    Group group{stream.mgid};
    for (const Stream::Sighting& sighting : stream.sightings) {
      const Marking& marking = sighting.markings.back().marking;
      group = {stream.mgid, marking.dlid ? marking.dlid : group.mlid,
               marking.pkey ? marking.pkey : group.pkey, marking.qkey ? marking.qkey : group.qkey,
               marking.sl ? marking.sl : group.sl};
    }
    if (group.mlid < 0xc000) group.mlid.reset();
    if (const auto found = members.find(ip_group_of(stream.group).value_or(Gid{}));
        found != members.end() && !pkey_of(stream.mgid)) {
      for (const Gid& address : found->second) group.members.push_back({address});
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

std::vector<Coverage> Listeners::coverage() const {
  std::set<PointId> reported = bystanders_;
  std::set<PointId> unknown;
  for (const Row& row : analysis_.rows) {
    const Stream& stream = analysis_.streams[row.stream];
    const PointId point = analysis_.places[row.place].point;
    if (row.place != point || stream.sender_point == point || !is_switched_as_ip(stream)) continue;
    const std::set<Gid>& reporters = entry_or_empty(signalling_.reporters, {point, stream.group});
    const bool seen = named_.contains({point, stream.group}) ||
                      std::ranges::any_of(row.memberships, [&](const Membership& membership) {
                        return membership.address && reporters.contains(*membership.address);
                      });
    (seen ? reported : unknown).insert(point);
  }
  std::erase_if(unknown, [&](PointId point) { return reported.contains(point); });
  // On IPoIB it is the join with the SA that counts.
  for (const Coverage& known : analysis_.coverage) {
    if (known.stage != Coverage::Stage::join || !known.checked) continue;
    for (const PointId point : known.points) unknown.erase(point);
  }
  std::vector<Coverage> all;
  if (!reported.empty())
    all.push_back({Coverage::Stage::join,
                   true,
                   {reported.begin(), reported.end()},
                   "their IGMP or MLD reports, against the traffic"});
  if (!unknown.empty()) {
    all.push_back(
        {Coverage::Stage::join,
         false,
         {unknown.begin(), unknown.end()},
         "no IGMP or MLD report is known to be theirs; capture with mcscope there, from before the join or "
         "through one query"});
  }
  return all;
}

}  // namespace mcscope::analyzer::ip

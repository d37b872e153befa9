// IGMP and MLD: who joined which IP group, and whether anyone was asking.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/domains/ip/domain.hpp"
#include "analyzer/domains/ip/kinds.hpp"
#include "analyzer/domains/ip/state.hpp"
#include "wire/igmp.hpp"

namespace mcscope::analyzer {
namespace {

using Type = wire::GroupRecord::Type;

// The senders that a host wants of a group: all but `sources`, or only them.
struct Filter {
  bool only = true;
  std::set<Gid> sources;

  bool wants_any() const { return !only || !sources.empty(); }
  bool operator==(const Filter&) const = default;
};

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

struct Listener {
  Filter filter;
  bool known = false;  // some report has told its state
  std::vector<Membership> memberships;
  PointId seen_at = 0;
  Time changed = kAlways;
  Filter before_change;
};

class IpDomain final : public Domain {
 public:
  explicit IpDomain(const Analysis& analysis) : analysis_(analysis), state_(std::make_shared<IpState>()) {
    for (const Stream& stream : analysis.streams) {
      if (const auto group = ip_group_of(stream.group)) carried_.insert(*group);
    }
  }

  void observe(const Observation& seen) override {
    const wire::Packet& packet = seen.packet;
    if (packet.kind != wire::Kind::igmp && packet.kind != wire::Kind::mld) return;
    const wire::GroupMessage message = wire::parse_group_message(packet);
    if (message.query) return note_query(seen, *message.query);
    // A snooping switch reports from no address, on behalf of others.
    if (packet.source.empty() || packet.source == Gid::from_ipv4(0)) return;
    if (packet.source_mac != 0) senders_[packet.source_mac].insert(packet.source);
    for (const wire::GroupRecord& record : message.records) {
      if (record.group.is_multicast()) note_record(seen, record);
    }
  }

  // A host's MAC ties its IPv4 and IPv6 addresses together.
  std::vector<AddressClaim> identify() const override {
    std::vector<AddressClaim> claims;
    for (const auto& [mac, addresses] : senders_) {
      auto owner = analysis_.owner_of(mac);
      for (const Gid& address : addresses) owner = owner ? owner : analysis_.owner_of(address);
      for (const Gid& address : addresses) {
        if (owner) claims.push_back({*owner, address});
      }
    }
    return claims;
  }

  DomainFacts settle(Memberships& members) override {
    std::map<Gid, std::set<Gid>> hosts;
    for (const auto& [key, listener] : listeners_) {
      const auto& [group, address, domain] = key;
      for (const Membership& membership : listener.memberships)
        members.add_joiner(group, membership, listener.seen_at);
      if (carried_.contains(group) && listener.filter.wants_any()) hosts[group].insert(address);
    }

    for (const Report& report : reports_) {
      const Point& point = analysis_.points[report.point];
      if (point.addresses.empty() || point.owns(report.address))
        state_->reports[{report.point, report.group}].push_back(report.seen);
    }
    reports_ = {};
    return {
        .state = &std::as_const(*state_), .groups = other_groups(hosts), .timeline = std::move(timeline_)};
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    const Place& place = analysis_.places[message.place];
    if (message.reached_port == true || !message.on_any_wire || message.stream.mgid != message.stream.group ||
        pkey_of(message.stream.mgid))
      return {};
    const IpState::Seen* report = state_->expired_report(place.point, message.stream.group, message.time);
    if (report == nullptr) return {};
    // Expiry lasts until the next report; a hole that closes by itself is ordinary loss.
    const std::vector<IpState::Seen>& reports = state_->reports.at({place.point, message.stream.group});
    const bool renewed = report != &reports.back() && report[1].time <= message.between.to + kMillisecond;
    const bool was_flowing =
        message.between.from >=
            report->time + state_->querier_of(place.point, message.stream.group).interval ||
        message.between.from < message.stream.when.from;
    return (message.between.to == kForever || renewed) && was_flowing ? kQuerierAbsent : Code{};
  }

  Conclusions diagnose() const override {
    Conclusions out;
    diagnose_expired_memberships(analysis_, out);
    return out;
  }

 private:
  struct Report {
    PointId point;
    Gid group;
    Gid address;
    IpState::Seen seen;
  };

  void note_query(const Observation& seen, const wire::GroupQuery& query) {
    answers_due_[seen.point] =
        std::max(answers_due_[seen.point], seen.time + query.max_response + 100 * kMillisecond);
    if (!query.group.empty()) return;
    IpState::Querier& querier = state_->queriers[{seen.point, seen.packet.kind == wire::Kind::igmp}];
    // The older versions do not state their interval; a querier's first few come sooner than the rest.
    const Duration since_last = querier.queries.empty() ? 0 : seen.time - querier.queries.back().time;
    const Duration measured =
        querier.queries.size() == 1 ? since_last : std::max(querier.interval, since_last);
    querier.interval = query.interval.value_or(measured > 100 * kMillisecond ? measured : querier.interval);
    querier.max_response = query.max_response;
    querier.queries.push_back({seen.time, seen.at});
  }

  void note_record(const Observation& seen, const wire::GroupRecord& record) {
    const Gid& address = seen.packet.source;
    const Clock& clock = analysis_.points[seen.point].clock;
    Listener& listener = listeners_[{record.group, address, clock.domain}];
    const Filter filter = after(listener.filter, record);
    if (filter.wants_any() && carried_.contains(record.group))
      reports_.push_back({seen.point, record.group, address, {seen.time, seen.at}});
    // Another point's copy of the report before the last change may be stamped just after it.
    const bool echo = seen.point != listener.seen_at && filter == listener.before_change &&
                      seen.time - listener.changed <= 2 * clock.uncertainty;
    if (listener.known && (filter == listener.filter || echo)) return;

    const bool current_state = record.type == Type::is_include || record.type == Type::is_exclude;
    const bool maybe_an_answer = record.type == Type::old_report && seen.time <= answers_due_[seen.point];
    const char* protocol = seen.packet.kind == wire::Kind::igmp ? "IGMP" : "MLD";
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
      listener.memberships.push_back(
          {.when = {news || maybe_an_answer ? seen.time : kAlways, kForever},
           .joined = news,
           .address = address,
           .evidence = {seen.at, fmt::format("{} {} {} ({})", who, news ? "joins" : "is a member of",
                                             record.group.short_text(), protocol)},
           .sources = {filter.sources.begin(), filter.sources.end()},
           .only_sources = filter.only});
    }
    if (!listener.known || filter.wants_any() != listener.filter.wants_any())
      note_change(seen, record.group, !filter.wants_any(), protocol);
    listener.before_change = std::exchange(listener.filter, filter);
    listener.changed = seen.time;
    listener.seen_at = seen.point;
    listener.known = true;
  }

  // Every host is in some groups that nobody asked about.
  void note_change(const Observation& seen, const Gid& group, bool leave, const char* protocol) {
    const bool link_local = group.is_ipv4() ? group.ipv4() >> 8 == 0xe00000 : (group.bytes[1] & 0xf) <= 2;
    const wire::GroupFilter& named = analysis_.options.groups;
    if (!analysis_.options.timeline || !named.admits(group) ||
        (link_local && !carried_.contains(group) && named.empty()))
      return;
    timeline_.push_back({seen.time, leave ? "leave" : "join",
                         fmt::format("{} {} {} ({})", seen.packet.source.short_text(),
                                     leave ? "leaves" : "joins", group.short_text(), protocol),
                         group, analysis_.owner_of(seen.packet.source), seen.at,
                         leave ? TimelineEvent::Effect::left : TimelineEvent::Effect::joined});
  }

  // The groups that no subnet manager described.
  std::vector<Group> other_groups(const std::map<Gid, std::set<Gid>>& members) const {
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

  const Analysis& analysis_;
  std::shared_ptr<IpState> state_;
  std::set<Gid> carried_;                                         // IP groups that have streams
  std::map<std::tuple<Gid, Gid, uint32_t>, Listener> listeners_;  // by group, host and clock domain
  std::map<Mac, std::set<Gid>> senders_;
  std::map<PointId, Time> answers_due_;
  std::vector<Report> reports_;
  std::vector<TimelineEvent> timeline_;
};

}  // namespace

const DomainType kIpDomain{make_domain<IpDomain>, kIpKinds};

}  // namespace mcscope::analyzer

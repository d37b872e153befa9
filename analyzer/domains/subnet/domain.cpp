// Lends the InfiniBand subnet's state to the analysis and the ledger.
#include "analyzer/domains/subnet/domain.hpp"
#include "analyzer/domains/subnet/causes.hpp"
#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "analyzer/domains/subnet/state/each_group.hpp"
#include "analyzer/domains/subnet/state/member_history.hpp"
#include "analyzer/domains/subnet/state/subnet.hpp"
#include "analyzer/domains/subnet/state/timeline.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace component = wire::mad::component;

Group group_at_end(const FabricGroup& tracked) {
  Group group{.mgid = tracked.mgid};
  for (const GroupLife& life : tracked.lives) {
    if (life.has(component::kMlid)) group.mlid = life.record.mlid;
    if (life.has(component::kPkey)) group.pkey = life.record.pkey;
    if (life.has(component::kQkey)) group.qkey = life.record.qkey;
    if (life.has(component::kSl)) group.sl = life.record.sl;
  }
  for (const MemberPeriod* period : tracked.members_at(kForever))
    group.members.push_back({period->gid, period->join_state});
  std::ranges::sort(group.members, {}, &Group::Member::gid);
  return group;
}

class SubnetDomain final : public Domain {
 public:
  explicit SubnetDomain(const Analysis& analysis)
      : analysis_(analysis),
        subnet_([this](PointId point, const Interval& when) { return watched(point, when); }) {}

  void read(const TextInput& text) override {
    if (fabric_text_format(text).empty()) return;
    FabricFacts facts = read_fabric_text(text);
    std::ranges::move(facts.warnings, std::back_inserter(facts_.warnings));
    subnet_.read(std::move(facts), text.input);
    has_text_ = true;
  }

  void observe(const Observation& seen) override { subnet_.observe(seen); }

  std::vector<AddressClaim> identify() const override {
    std::vector<AddressClaim> claims;
    const SubnetState& fabric = subnet_.state();
    for (const auto& [id, seen] : fabric.points) {
      if (seen.requester && !seen.at_sm) claims.push_back({id, *seen.requester});
    }
    for (PointId id = 0; id < analysis_.points.size(); ++id) {
      for (const uint16_t lid : analysis_.points[id].lids) {
        if (const auto gid = fabric.gid_of_lid(lid)) claims.push_back({id, *gid});
      }
    }
    return claims;
  }

  DomainFacts settle(Memberships& members) override {
    const SubnetState& fabric = subnet_.state();
    subnet_.name_points(analysis_.points);
    subnet_.finish();
    if (!has_text_ && fabric.points.empty() && fabric.attachments.empty() && fabric.unserved.empty())
      return {};
    if (const auto at = fabric.overlong_table) {
      facts_.warnings.push_back(fmt::format(
          "{}: frame {}: an SA table is longer than the limit of {} MiB; the rest of it is left out",
          printable(analysis_.inputs[at->input].path), at->frame, wire::mad::Reassembly::kMaxBytes >> 20));
    }
    facts_.fabric = subnet_.share();
    facts_.state = &fabric;
    publish(fabric);
    add_memberships(fabric, members);
    return std::move(facts_);
  }

  void prepare_causes() override {
    if (analysis_.fabric) causes_.emplace(analysis_, subnet_.state());
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    return causes_ ? causes_->missing(message) : Code{};
  }
  Code cause_of_duplicate(const Misdelivery& message) const override {
    return causes_ ? causes_->duplicate(message) : Code{};
  }

  Conclusions diagnose() const override {
    return causes_ ? diagnose_fabric(analysis_, *causes_) : Conclusions{};
  }

  std::vector<Table> tables() const override { return fabric_tables(analysis_); }
  void add_json(JsonWriter& report) const override { add_fabric_json(analysis_, report); }

  std::vector<Journey::Step> steps(const Stream& stream, const MessageRecord& message) const override {
    return route_steps(analysis_, stream, message.time);
  }

 private:
  // A tap's MADs come without a wire that is watched.
  bool watched(PointId point, const Interval& when) const {
    const Place& wire = analysis_.places[point];
    return (wire.watched.empty() || wire.watched.contains(when.to)) && !wire.was_blind(when);
  }

  void publish(const SubnetState& fabric) {
    std::vector<bool> chosen;
    size_t joins = 0;
    chosen.reserve(fabric.groups.size());
    for (const FabricGroup& group : fabric.groups)
      chosen.push_back(is_chosen(group, analysis_.options.groups));
    facts_.groups = from_each_group<Group>(fabric, [&](GroupId id, std::vector<Group>& groups) {
      if (chosen[id] && !fabric.groups[id].lives.empty()) groups.push_back(group_at_end(fabric.groups[id]));
    });
    facts_.joins.reserve(facts_.joins.size() + fabric.transactions.size());
    for (const Transaction& transaction : fabric.transactions) {
      if (!chosen[transaction.group]) continue;
      facts_.joins.push_back(transaction.join);
      joins += !transaction.join.leave && transaction.join.result != Join::Result::pending ? 1 : 0;
    }
    if (joins > 0) facts_.checked.push_back(counted(joins, "join"));
    size_t logged = 0;
    for (size_t line = 0; line < fabric.log.size(); ++line) {
      const auto refusal = judge_logged(fabric, line);
      logged += refusal && refusal->cause != "no-such-group" ? 1 : 0;
    }
    if (logged > 0) facts_.checked.push_back(counted(logged, "logged refusal"));
    if (const size_t routes = routes_followed(fabric, chosen); routes > 0) {
      facts_.checked.push_back(counted(routes, "group's route", "groups' routes"));
    }
    if (analysis_.options.timeline) add_timeline(fabric, chosen, facts_.timeline);
  }

  static size_t routes_followed(const SubnetState& fabric, const std::vector<bool>& chosen) {
    absl::flat_hash_set<GroupId> followed;
    for (const CheckedRoute& route : fabric.routes) {
      if (chosen[route.group] && route.check.followed) followed.insert(route.group);
    }
    return followed.size();
  }

  void add_memberships(const SubnetState& fabric, Memberships& members) const {
    absl::flat_hash_set<Gid> done;
    absl::flat_hash_set<std::pair<Gid, PointId>> involved;
    for (const Stream& stream : analysis_.streams) {
      const FabricGroup* group = group_of(fabric, stream);
      if (group == nullptr || !done.insert(stream.mgid).second) continue;
      for (const MemberHistory& history :
           member_histories(fabric, fabric.group_by_mgid.at(group->mgid), Histories::all)) {
        const auto owner = analysis_.owner_of(history.gid);
        if (owner) involved.insert({stream.mgid, *owner});
        for (const Membership& membership : history.wanted) {
          const auto& seen_at = analysis_.inputs[membership.evidence.at.input].points;
          if (owner) {
            members.add(*owner, stream.mgid, membership);
          } else {
            members.add_joiner(stream.mgid, membership, seen_at.empty() ? 0 : seen_at.front());
          }
        }
      }
    }
    add_outsiders(fabric, involved, members);
  }

  // Whether the SM's capture shows everyone who was a member while the stream ran.
  bool members_known(const SubnetState& fabric, const Stream& stream) const {
    const FabricGroup* group = group_of(fabric, stream);
    if (group == nullptr || group->lives.empty() ||
        !std::ranges::all_of(group->lives, &GroupLife::all_members_known))
      return false;
    const uint32_t domain = analysis_.point_of(stream.sightings[0].place).clock.domain;
    return std::ranges::any_of(fabric.points, [&](const auto& entry) {
      const auto& [id, point] = entry;
      const bool lasts =
          point.when.to >= stream.when.to || analysis_.places[id].watched.contains(stream.when.to);
      return point.at_sm && analysis_.points[id].clock.domain == domain &&
             point.when.from <= stream.when.from && lasts && watched(id, {point.when.from, stream.when.to});
    });
  }

  // Stray packets, as through a reused MLID, reach ports that never asked for the group. Saying so gives a
  // port a row for each stream that it applies to, so it is said only of senders whose every stream came
  // there.
  void add_outsiders(const SubnetState& fabric, const absl::flat_hash_set<std::pair<Gid, PointId>>& involved,
                     Memberships& members) const {
    std::map<std::pair<Gid, Gid>, size_t> sent;               // streams, by group and sender
    std::map<std::tuple<Gid, Gid, PointId>, size_t> strayed;  // those of them that came to an outsider
    for (const Stream& stream : analysis_.streams) {
      ++sent[{stream.mgid, stream.source}];
      if (!members_known(fabric, stream)) continue;
      for (const Stream::Sighting& sighting : stream.sightings) {
        const PointId point = analysis_.places[sighting.place].point;
        if (sighting.place == point && stream.sender_point != point &&
            !involved.contains({stream.mgid, point}))
          ++strayed[{stream.mgid, stream.source, point}];
      }
    }
    for (const auto& [key, streams] : strayed) {
      const auto& [mgid, source, point] = key;
      // A point whose port is unknown may be any member.
      const auto& addresses = analysis_.points[point].addresses;
      const auto port =
          std::ranges::find_if(addresses, [&](const Gid& gid) { return fabric.port_of(gid).has_value(); });
      if (port == addresses.end() || streams != sent.at({mgid, source})) continue;
      members.add(point, mgid,
                  {.when = {kAlways, kAlways},
                   .left = true,
                   .address = *port,
                   .sources = {source},
                   .only_sources = true});
    }
  }

  const Analysis& analysis_;
  Subnet subnet_;
  DomainFacts facts_;
  bool has_text_ = false;
  std::optional<FabricCauses> causes_;
};

}  // namespace

const DomainType kSubnetDomain{make_domain<SubnetDomain>, kSubnetKinds, fabric_text_format};

}  // namespace mcscope::analyzer

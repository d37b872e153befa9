// Lends the InfiniBand subnet's state to the analysis and the ledger.
#include "analyzer/track/fabric/causes.hpp"
#include "analyzer/track/fabric/stories.hpp"
#include "analyzer/track/fabric/subnet.hpp"
#include "analyzer/track/fabric/timeline.hpp"
#include "analyzer/track/trackers.hpp"
#include "wire/text.hpp"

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
  for (const MemberSpell* spell : tracked.members_at(kForever))
    group.members.push_back({spell->gid, spell->join_state});
  std::ranges::sort(group.members, {}, &Group::Member::gid);
  return group;
}

class FabricTracker final : public Tracker {
 public:
  explicit FabricTracker(Analysis& analysis)
      : analysis_(analysis),
        subnet_([this](PointId point, const Interval& when) { return watched(point, when); }) {}

  void read(const TextInput& text) override {
    if (fabric_text_format(text).empty()) return;
    FabricFacts facts = read_fabric_text(text);
    std::ranges::move(facts.warnings, std::back_inserter(analysis_.warnings));
    subnet_.read(std::move(facts), text.input);
    has_text_ = true;
  }

  void observe(const Observation& seen) override { subnet_.observe(seen); }

  void identify() override {
    const FabricState& fabric = subnet_.state();
    for (const auto& [id, seen] : fabric.points) {
      if (seen.requester && !seen.at_sm) claim(id, *seen.requester);
    }
    for (PointId id = 0; id < analysis_.points.size(); ++id) {
      for (const uint16_t lid : analysis_.points[id].lids) {
        if (const auto gid = fabric.gid_of_lid(lid)) claim(id, *gid);
      }
    }
  }

  void settle(Wants& wants) override {
    const FabricState& fabric = subnet_.state();
    if (!has_text_ && fabric.points.empty() && fabric.attachments.empty()) return;
    subnet_.finish();
    if (const auto at = fabric.overlong_table) {
      analysis_.warnings.push_back(fmt::format(
          "{}: frame {}: an SA table is longer than the limit of {} MiB; the rest of it is left out",
          printable(analysis_.inputs[at->input].path), at->frame, wire::mad::Reassembly::kMaxBytes >> 20));
    }
    analysis_.fabric = subnet_.share();
    publish(fabric);
    add_wants(fabric, wants);
    causes_.emplace(analysis_, fabric);
  }

  Code explain_missing(const Fate& fate) const override { return causes_ ? causes_->missing(fate) : Code{}; }
  Code explain_duplicate(const Fate& fate) const override {
    return causes_ ? causes_->duplicate(fate) : Code{};
  }

 private:
  // A tap's MADs come without a wire that is watched.
  bool watched(PointId point, const Interval& when) const {
    const Place& wire = analysis_.places[point];
    const auto hides = [&](const BlindInterval& blind) { return blind.when.overlaps(when); };
    return (wire.watched.empty() || wire.watched.contains(when.to)) &&
           std::ranges::none_of(wire.blind, hides);
  }

  // What the user or the recording says comes first.
  void claim(PointId id, const Gid& gid) {
    if (!analysis_.owner_of(gid)) analysis_.points[id].addresses.push_back(gid);
  }

  void publish(const FabricState& fabric) {
    std::vector<bool> chosen;
    size_t joins = 0;
    for (const FabricGroup& group : fabric.groups) {
      chosen.push_back(is_chosen(group, analysis_.options.groups));
      if (chosen.back() && !group.lives.empty()) analysis_.groups.push_back(group_at_end(group));
    }
    analysis_.joins.reserve(analysis_.joins.size() + fabric.transactions.size());
    for (const Transaction& transaction : fabric.transactions) {
      if (!chosen[transaction.group]) continue;
      analysis_.joins.push_back(transaction.join);
      joins += !transaction.join.leave && transaction.join.result != Join::Result::pending ? 1 : 0;
    }
    if (joins > 0) analysis_.checked.push_back(counted(joins, "join"));
    size_t logged = 0;
    for (size_t line = 0; line < fabric.log.size(); ++line) {
      const auto refusal = judge_logged(fabric, line);
      logged += refusal && refusal->cause != "no-such-group" ? 1 : 0;
    }
    if (logged > 0) analysis_.checked.push_back(counted(logged, "logged refusal"));
    if (const size_t routes = routes_followed(fabric, chosen); routes > 0) {
      analysis_.checked.push_back(counted(routes, "group's route", "groups' routes"));
    }
    if (analysis_.options.timeline) add_moments(fabric, chosen, analysis_.timeline);
  }

  static size_t routes_followed(const FabricState& fabric, const std::vector<bool>& chosen) {
    size_t count = 0;
    for (const auto& [group, route] : fabric.routes) count += chosen[group] && route.followed ? 1 : 0;
    return count;
  }

  void add_wants(const FabricState& fabric, Wants& wants) const {
    absl::flat_hash_set<Gid> done;
    absl::flat_hash_set<std::pair<Gid, PointId>> involved;
    for (const Stream& stream : analysis_.streams) {
      const FabricGroup* group = group_of(fabric, stream);
      if (group == nullptr || !done.insert(stream.mgid).second) continue;
      for (const Story& story : stories_of(fabric, fabric.group_by_mgid.at(group->mgid), Stories::all)) {
        const auto owner = analysis_.owner_of(story.gid);
        if (owner) involved.insert({stream.mgid, *owner});
        for (const Membership& membership : story.wanted) {
          const auto& seen_at = analysis_.inputs[membership.evidence.at.input].points;
          if (owner) {
            wants.add(*owner, stream.mgid, membership);
          } else {
            wants.add_joiner(stream.mgid, membership, seen_at.empty() ? 0 : seen_at.front());
          }
        }
      }
    }
    add_outsiders(fabric, involved, wants);
  }

  // Whether the SM's capture shows everyone who was a member while the stream ran.
  bool members_known(const FabricState& fabric, const Stream& stream) const {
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
  void add_outsiders(const FabricState& fabric, const absl::flat_hash_set<std::pair<Gid, PointId>>& involved,
                     Wants& wants) const {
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
      wants.add(point, mgid,
                {.when = {kAlways, kAlways},
                 .left = true,
                 .address = *port,
                 .sources = {source},
                 .only_sources = true});
    }
  }

  Analysis& analysis_;
  Subnet subnet_;
  bool has_text_ = false;
  std::optional<FabricCauses> causes_;
};

}  // namespace

std::unique_ptr<Tracker> make_fabric_tracker(Analysis& analysis) {
  return std::make_unique<FabricTracker>(analysis);
}

}  // namespace mcscope::analyzer

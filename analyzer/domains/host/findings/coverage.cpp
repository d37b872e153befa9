// Which verbs programs were observed. Their packets pass no netdev, so a default capture shows none of them.
#include <fmt/core.h>

#include <set>

#include "analyzer/domains/host/findings/diagnoses.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::host {
namespace {

constexpr std::string_view kHowToSee =
    "capture with `mcscope capture --backend mirror`, or start the programs under `mcscope run`";

using GroupsByPoint = std::map<PointId, std::set<Gid>>;

// The kernel attaches IPoIB's QP, at times in the name of whichever process made it do so.
bool is_a_programs(const QpState& qp, const Attachment& attachment) {
  return !qp.of_agent && (!is_ipoib(attachment.mgid) || (qp.pid != 0 && !qp.phase.changes.empty()));
}

void add_memberships(const Analysis& analysis, const HostState& state, GroupsByPoint& wanted) {
  absl::flat_hash_map<uint64_t, PointId> points;
  for (const auto& [point, gid] : analysis.fabric->gid_by_point) {
    if (state.sees_rdma.contains(point)) points[gid.guid()] = point;
  }
  for (const FabricGroup& group : analysis.fabric->groups) {
    if (points.empty() || is_ipoib(group.mgid)) continue;
    for (const MemberPeriod& period : group.periods) {
      const auto point = points.find(period.gid.guid());
      if (point != points.end() && period.receives() &&
          analysis.places[point->second].watched.overlaps(period.when))
        wanted[point->second].insert(group.mgid);
    }
  }
}

// By the kernel's records and the SA's, as MGIDs or IP groups.
GroupsByPoint wanted_by_programs(const Analysis& analysis, const HostState& state) {
  GroupsByPoint wanted;
  for (const QpState& qp : state.qps) {
    for (const Attachment& attachment : qp.attachments) {
      if (!qp.tapped && is_a_programs(qp, attachment)) wanted[qp.point].insert(attachment.mgid);
    }
  }
  if (analysis.fabric) add_memberships(analysis, state, wanted);
  for (const auto* joins : {&state.joins, &state.resolved}) {
    for (const ProcessJoin& join : *joins) {
      if (join.tapped || join.of_agent || join.failure || join.record.send_only) continue;
      std::set<Gid>& groups = wanted[join.point];
      if (std::ranges::none_of(groups, [&](const Gid& mgid) { return stands_for(mgid, join.group()); }))
        groups.insert(join.group());
    }
  }
  return wanted;
}

// The groups that a program under `mcscope run` dealt with, or that the point is seen to send to.
GroupsByPoint observed_groups(const Analysis& analysis, const HostState& state) {
  GroupsByPoint observed;
  const auto add = [&](PointId point, const Gid& mgid) {
    observed[point].insert({mgid, ip_group_of(mgid).value_or(mgid)});
  };
  for (const QpState& qp : state.qps) {
    for (const Attachment& attachment : qp.attachments) {
      if (qp.tapped) add(qp.point, attachment.mgid);
    }
  }
  for (const ProcessJoin& join : state.joins) {
    if (!join.tapped || join.record.by_socket) continue;
    add(join.point, join.group());
    add(join.point, join.record.address);
  }
  for (const Stream& stream : analysis.streams) {
    if (stream.qpn && stream.sender_point) add(*stream.sender_point, stream.mgid);
  }
  return observed;
}

// Whether it may be among the groups that the capture was limited to.
bool was_captured_for(const Place& wire, const Gid& group) {
  return wire.only_groups.empty() ||
         std::ranges::any_of(split(wire.only_groups, ','), [&](std::string_view text) {
           const auto named = Gid::parse(text);
           return !named || stands_for(group, *named) || stands_for(*named, group);
         });
}

// Returns the points that it asks about.
std::set<PointId> ask_about_unobserved(const Analysis& analysis, const HostState& state,
                                       const GroupsByPoint& wanted, Conclusions& out) {
  GroupsByPoint observed = observed_groups(analysis, state);
  std::set<PointId> points;
  std::set<Gid> groups;
  for (const auto& [point, its_groups] : wanted) {
    if (const auto sees = state.sees_rdma.find(point); sees == state.sees_rdma.end() || sees->second)
      continue;
    for (const Gid& group : its_groups) {
      if (observed[point].contains(group) || !analysis.options.groups.admits(group) ||
          !was_captured_for(analysis.places[point], group))
        continue;
      points.insert(point);
      groups.insert(group);
    }
  }
  if (points.empty()) return points;
  out.open_questions.push_back(
      {fmt::format("verbs programs on {} are in {}, and no input can see their messages",
                   points_text(analysis, {points.begin(), points.end()}),
                   groups.size() == 1 ? group_text(*groups.begin()) : counted(groups.size(), "group")),
       std::string(kHowToSee)});
  return points;
}

void ask_about_unattached(const Analysis& analysis, const HostState& state, Conclusions& out) {
  std::map<Gid, std::vector<std::string>> qps;
  for (const Obstacle& doubt : state.unattached) {
    if (analysis.options.groups.admits(doubt.group))
      qps[doubt.group].push_back(qp_text(analysis, state.qps[doubt.qp]));
  }
  for (const auto& [group, names] : qps) {
    out.open_questions.push_back(
        {fmt::format(
             "{} joined {} without an attach, which suits a sender and leaves a receiver with nothing",
             listed(names), group_text(group)),
         "a receiver must call ibv_attach_mcast; to see who sends, " + std::string(kHowToSee)});
  }
}

}  // namespace

void state_coverage(const Analysis& analysis, const HostState& state, Conclusions& out) {
  ask_about_unattached(analysis, state, out);
  const GroupsByPoint wanted = wanted_by_programs(analysis, state);
  const std::set<PointId> unobserved = ask_about_unobserved(analysis, state, wanted, out);
  std::set<PointId> checked;
  std::set<PlaceId> qps;
  std::set<PointId> at_port;
  for (const Row& row : analysis.rows) {
    const Place& place = analysis.places[row.place];
    const Stream& stream = analysis.streams[row.stream];
    const bool compared = rows_of(analysis, row.stream).size() > 1 || stream.numbering == Numbering::sequence;
    if (place.kind == PlaceKind::qp && compared && row.is_witness()) {
      checked.insert(place.point);
      qps.insert(row.place);
    } else if (stream.qpn && stream.sender_point != place.point && row.not_member != row.sent) {
      at_port.insert(place.point);
    }
  }
  for (const auto* known : std::initializer_list<const std::set<PointId>*>{&checked, &unobserved})
    std::erase_if(at_port, [&](PointId point) { return known->contains(point); });
  const auto add = [&](bool was_checked, const std::set<PointId>& points, std::string note) {
    if (!points.empty())
      out.coverage.push_back(
          {Coverage::Stage::qp, was_checked, {points.begin(), points.end()}, std::move(note)});
  };
  add(true, checked, "the completions of " + counted(qps.size(), "QP"));
  add(false, unobserved, std::string(kHowToSee));
  add(false, at_port, "start the receivers, and a sender, under `mcscope run`");
}

}  // namespace mcscope::analyzer::host

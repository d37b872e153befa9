#include "analyzer/attribute/coverage.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/core/fabric.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Step = Coverage::Stage;

struct Reach {
  std::set<PointId> compared;  // receivers whose wire was checked
  std::set<PointId> senders;   // whose captures they were compared with
  std::set<PointId> lone;      // those that saw a stream with nothing to compare it with
  std::set<PointId> udp;       // the receivers of each kind of stream
  std::set<PointId> rdma;
  uint64_t messages = 0;
  uint64_t lone_streams = 0;
  bool by_numbers = false;
};

Reach reach_of(const Analysis& analysis) {
  Reach reach;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    const std::span<const Row> rows = rows_of(analysis, id);
    const bool compared = can_show_loss(analysis, id);
    reach.by_numbers |= shows_its_own_gaps(analysis, stream);
    reach.messages += compared ? stream.sent : 0;
    reach.lone_streams += !compared && !rows.empty();
    for (const Row& row : rows) {
      if (!row.is_witness()) continue;
      const PointId point = analysis.places[row.place].point;
      const bool sends = stream.sender_point == point;
      (!compared ? reach.lone : sends ? reach.senders : reach.compared).insert(point);
      if (!sends) (stream.qpn ? reach.rdma : reach.udp).insert(point);
    }
  }
  return reach;
}

std::vector<PointId> list_of(const std::set<PointId>& points) { return {points.begin(), points.end()}; }

}  // namespace

bool shows_its_own_gaps(const Analysis& analysis, const Stream& stream) {
  return stream.numbering == Numbering::sequence || stream.feed ||
         (analysis.options.assume_contiguous && stream.numbering == Numbering::psn);
}

bool can_show_loss(const Analysis& analysis, StreamId stream) {
  std::optional<PointId> witness;
  for (const Row& row : rows_of(analysis, stream)) {
    if (!row.is_witness()) continue;
    const PointId point = analysis.places[row.place].point;
    if (witness.value_or(point) != point) return true;
    witness = point;
  }
  return shows_its_own_gaps(analysis, analysis.streams[stream]);
}

std::string unrecorded_text(const Analysis& analysis) {
  if (!analysis.fabric) return {};
  std::map<const FabricGroup*, Interval> sending;
  for (const Stream& stream : analysis.streams) {
    const FabricGroup* group = stream.sent == 0 ? nullptr : group_of(*analysis.fabric, stream);
    if (group == nullptr || is_broadcast(group->mgid)) continue;
    Interval& when = sending.try_emplace(group, stream.when).first->second;
    when = when.with(stream.when);
  }
  std::set<uint64_t> ports;
  for (const auto& [group, when] : sending) {
    for (const MemberPeriod& member : group->periods) {
      if (member.receives() && member.when.overlaps(when) && member.when.overlaps(analysis.window))
        ports.insert(member.gid.guid());
    }
  }
  for (const auto& [point, gid] : analysis.fabric->gid_by_point) ports.erase(gid.guid());
  // A receiver whose port is unknown may be any of them.
  std::set<PointId> unknown;
  for (const Row& row : analysis.rows) {
    const PointId point = analysis.places[row.place].point;
    if (!analysis.fabric->gid_by_point.contains(point)) unknown.insert(point);
  }
  const size_t untied = unknown.size();
  return ports.size() <= untied
             ? ""
             : "; " + counted(ports.size() - untied, "other member was", "other members were") +
                   " not recorded";
}

std::vector<Coverage> complete_coverage(const Analysis& analysis) {
  std::vector<Coverage> all = analysis.coverage;
  const Reach reach = reach_of(analysis);
  if (!reach.compared.empty()) {
    const std::string against =
        !reach.senders.empty()
            ? fmt::format("those seen at {}", points_text(analysis, list_of(reach.senders)))
        : reach.by_numbers ? "their own numbers"
                           : "each other's";
    all.push_back({Step::wire, true, list_of(reach.compared),
                   fmt::format("{} against {}{}", counted(reach.messages, "message"), against,
                               unrecorded_text(analysis))});
  }
  if (!reach.lone.empty()) {
    all.push_back({Step::wire, false, list_of(reach.lone),
                   fmt::format("{} seen at one point only; capture at the sender too",
                               counted(reach.lone_streams, "stream was", "streams were"))});
  }
  const auto add_unchecked = [&](Step stage, std::set<PointId> points, const char* note) {
    for (const Coverage& known : all) {
      if (known.stage != stage) continue;
      if (known.points.empty()) return;
      for (const PointId point : known.points) points.erase(point);
    }
    if (!points.empty()) all.push_back({stage, false, list_of(points), note});
  };
  std::set<PointId> receivers = reach.udp;
  receivers.insert(reach.rdma.begin(), reach.rdma.end());
  add_unchecked(Step::join, receivers, "start the capture before the programs join");
  add_unchecked(
      Step::route, receivers,
      "no switch's or router's table is among the inputs; on InfiniBand, mcscope snapshot reads them");
  add_unchecked(Step::socket, reach.udp, "capture with mcscope there");
  add_unchecked(Step::qp, reach.rdma, "start the receivers under mcscope run");
  if (std::ranges::count(all, Step::wire, &Coverage::stage) == 0)
    all.push_back({Step::wire, false, {}, "no input holds a message that a receiver could have missed"});
  std::ranges::stable_sort(all, {}, [](const Coverage& one) { return std::pair(one.stage, !one.checked); });
  return all;
}

}  // namespace mcscope::analyzer

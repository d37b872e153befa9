#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/core/json_writer.hpp"
#include "analyzer/domains/qos/domain.hpp"
#include "analyzer/domains/qos/state/service_levels.hpp"
#include "analyzer/domains/qos/state/speed.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

std::optional<uint8_t> dscp_of(const Marking& marking) {
  return marking.traffic_class ? std::optional<uint8_t>(*marking.traffic_class >> 2) : std::nullopt;
}

std::optional<uint8_t> ecn_of(const Marking& marking) {
  if (!marking.traffic_class || marking.transport == wire::Transport::infiniband) return std::nullopt;
  return *marking.traffic_class & 3;
}

std::string_view trust_name(Trust trust) {
  return trust == Trust::dscp ? "dscp" : trust == Trust::pcp ? "pcp" : "";
}

std::string flow_label(const Stream& stream) {
  return sender_text(stream) + " > " + stream.mgid.short_text();
}

std::string asked_text(const Asked& asked) {
  std::string text;
  const auto add = [&](std::string_view name, const auto& value) {
    if (value) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, unsigned{*value});
  };
  add("GID", asked.gid_index), add("SL", asked.sl), add("TC", asked.traffic_class);
  return text.empty() ? "-" : text;
}

// Most networks mark nothing and promise nothing, and a table of zeros would only be in the way.
bool priorities_matter(const QosState& qos) {
  return qos.shown().network.has_lossless_class() ||
         std::ranges::any_of(qos.flows, [](const FlowPriority& flow) {
           const Marking& marking = flow.seen.marking;
           return marking.vlan || marking.traffic_class.value_or(0) != 0 || marking.sl.value_or(0) != 0 ||
                  flow.asked.sl.value_or(0) != 0;
         });
}

Table flow_table(const Analysis& analysis) {
  Table table{"Priorities", {"flow", "asked for", "at", "seen", "priority"}, {}};
  if (!priorities_matter(*analysis.state<QosState>())) return table;
  for (const Flow flow : analysis.state<QosState>()->by_flow()) {
    // Places that saw the same thing share a line.
    struct Line {
      std::vector<std::string> cells;
      Table::Subject subject;
      std::vector<std::string> points;
    };
    std::vector<Line> lines;
    for (const FlowPriority& entry : flow) {
      std::string seen = marking_text(entry);
      if (const uint8_t ecn = ecn_of(entry.seen.marking).value_or(0); ecn != 0)
        seen += ecn == 3 ? ", ECN CE" : ", ECN ECT";
      std::string priority = entry.priority ? std::to_string(*entry.priority) : "-";
      if (entry.lossless) priority += *entry.lossless ? ", lossless" : ", lossy";
      const std::vector<std::string> cells = {
          entry.stream ? flow_label(analysis.streams[*entry.stream])
                       : entry.source.short_text() + " > " + entry.destination.short_text(),
          asked_text(entry.asked), "", seen, priority};
      auto line = std::ranges::find(lines, cells, &Line::cells);
      if (line == lines.end()) {
        line = lines.insert(
            line,
            {cells,
             {entry.stream, entry.source, {}, entry.seen.when, entry.seen.first, entry.lossless == false}});
      }
      line->subject.places.push_back(entry.place);
      line->subject.when = line->subject.when.with(entry.seen.when);
      const std::string& point = analysis.point_of(entry.place).name;
      if (std::ranges::count(line->points, point) == 0) line->points.push_back(point);
    }
    for (auto& [cells, subject, points] : lines) {
      cells[2] = listed(points, 3);
      if (cells[3].empty() || (!table.rows.empty() && table.rows.back() == cells)) continue;
      table.rows.push_back(std::move(cells));
      table.subjects.push_back(std::move(subject));
    }
  }
  return table;
}

Table port_qos_table(const Analysis& analysis) {
  Table table{"Lossless classes", {"at", "PFC", "trust"}, {}};
  const auto add = [&](const std::string& where, const PortQos& port_qos) {
    const std::string_view trust = trust_name(port_qos.trust);
    table.rows.push_back(
        {where, port_qos.lossless_evidence.note, std::string(trust.empty() ? "unknown" : trust)});
  };
  const QosSettings& shown = analysis.state<QosState>()->shown();
  for (PointId point = 0; point < analysis.points.size(); ++point) {
    const PortQos& port_qos = shown.ports[point];
    if (port_qos.lossless && !port_qos.borrowed) add(analysis.points[point].name, port_qos);
  }
  if (table.rows.empty() && shown.network.lossless) add("any port", shown.network);
  return table;
}

template <class Map>
std::vector<uint8_t> keys_of(const Map& map) {
  std::vector<uint8_t> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

std::vector<uint8_t> configured_level(const PartitionLevels& partition) {
  if (partition.definition == nullptr || !partition.definition->ipoib) return {};
  return {partition.definition->sl.value_or(0)};
}

std::vector<uint8_t> policy_level(const PartitionLevels& partition) {
  if (partition.rule == nullptr) return {};
  return {partition.rule->sl.value_or(0)};
}

Table level_table(const Analysis& analysis) {
  Table table{"Service levels",
              {"partition", "groups", "wire", "unicast paths", "partitions.conf", "QoS policy"},
              {}};
  const LaneMap lanes = lane_map(analysis);
  bool any_set = false;
  for (const PartitionLevels& partition : partition_levels(analysis)) {
    std::vector<std::string>& row =
        table.rows.emplace_back(1, fmt::format("{:#06x}", partition.pkey | 0x8000));
    for (const std::vector<uint8_t>& levels :
         {keys_of(partition.groups), keys_of(partition.wire), keys_of(partition.paths),
          configured_level(partition), policy_level(partition)}) {
      std::vector<std::string> texts;
      for (const uint8_t sl : levels) {
        texts.push_back(level_text(sl, row.size() <= 3 ? lanes : LaneMap{}));
        any_set |= sl != 0;
      }
      row.push_back(texts.empty() ? "-" : listed(texts));
    }
  }
  if (!any_set) table.rows.clear();
  return table;
}

// Groups and senders.
std::set<std::pair<Gid, Gid>> with_speed_findings(const Analysis& analysis) {
  std::set<std::pair<Gid, Gid>> streams;
  for (const Finding& finding : analysis.findings) {
    if (finding.mgid && finding.gid && finding.code->stage == Stage::speed)
      streams.emplace(*finding.mgid, *finding.gid);
  }
  return streams;
}

std::vector<Table> speed_tables(const Analysis& analysis) {
  Table phases{"Throughput", {"stream", "from", "for", "sent", "receivers"}, {}};
  Table delays{"Delay, less its constant part between hosts",
               {"stream", "at", "least", "median", "most", "give or take"},
               {}};
  const auto slow = with_speed_findings(analysis);
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (!slow.contains({stream.mgid, stream.source})) continue;
    for (const SpeedPhase& phase : speed_phases(analysis, id)) {
      phases.rows.push_back({sender_text(stream), duration_text(phase.when.from - stream.throughput.start),
                             duration_text(phase.when.to - phase.when.from),
                             throughput_text(phase.bytes_per_second), receivers_text(phase.receivers)});
    }
    for (const Row& row : rows_of(analysis, id)) {
      const auto delay = delay_range(analysis, row);
      if (!delay) continue;
      delays.rows.push_back({sender_text(stream), analysis.place_name(row.place), duration_text(delay->least),
                             duration_text(delay->median), duration_text(delay->most),
                             duration_text(delay->uncertainty)});
    }
  }
  return {phases, delays};
}

Table backpressure_table(const Analysis& analysis) {
  Table table{"Flow control", {"from", "what"}, {}};
  for (const Backpressure& pressure : analysis.state<QosState>()->backpressure) {
    table.rows.push_back(
        {rfc3339(pressure.when.from), backpressure_text(pressure) + (pressure.storm ? " (storm)" : "")});
  }
  return table;
}

Json direction_json(wire::Direction direction) {
  return direction == wire::Direction::unknown ? Json()
                                               : Json(direction == wire::Direction::in ? "in" : "out");
}

Json port_qos_json(const PortQos& port_qos, Json point) {
  Json lossless = port_qos.lossless ? Json::array() : Json();
  for (uint8_t priority = 0; priority < kPriorities; ++priority) {
    if (port_qos.is_lossless(priority)) lossless.push_back(priority);
  }
  return {
      {"point", std::move(point)}, {"lossless", lossless}, {"trust", or_null(trust_name(port_qos.trust))}};
}

Json flow_json(const Analysis& analysis, const FlowPriority& flow) {
  const Marking& marking = flow.seen.marking;
  return {
      {"mgid", flow.stream ? Json(flow.destination.text()) : Json()},
      {"sender",
       flow.stream ? sender_json(analysis.streams[*flow.stream]) : Json{{"gid", flow.source.text()}}},
      {"receiver", flow.stream ? Json() : Json{{"gid", flow.destination.text()}, {"qpn", or_null(flow.qpn)}}},
      {"point", analysis.point_of(flow.place).name},
      {"packets", flow.seen.packets},
      {"asked",
       {{"gid_index", or_null(flow.asked.gid_index)},
        {"sl", or_null(flow.asked.sl)},
        {"traffic_class", or_null(flow.asked.traffic_class)}}},
      {"vlan", or_null(marking.vlan)},
      {"pcp", marking.vlan ? or_null(marking.pcp) : Json()},
      {"dscp", or_null(dscp_of(marking))},
      {"ecn", or_null(ecn_of(marking))},
      {"sl", or_null(marking.sl)},
      {"vl", or_null(marking.vl)},
      {"priority", or_null(flow.priority)},
      {"lossless", or_null(flow.lossless)}};
}

Json backpressure_json(const Backpressure& pressure) {
  constexpr std::string_view kKinds[] = {"pause", "cnp", "xmit-wait"};
  return {{"kind", kKinds[static_cast<size_t>(pressure.kind)]},
          {"port", pressure.port},
          {"direction", direction_json(pressure.direction)},
          {"priority", or_null(pressure.priority)},
          {"from", rfc3339(pressure.when.from)},
          {"to", rfc3339(pressure.when.to)},
          {"count", pressure.count},
          {"stalled_ns", or_null(pressure.stalled)},
          {"storm", pressure.storm}};
}

Json throughput_json(const Analysis& analysis, StreamId id) {
  Json phases = Json::array(), delays = Json::array();
  for (const SpeedPhase& phase : speed_phases(analysis, id)) {
    phases.push_back({{"from", rfc3339(phase.when.from)},
                      {"to", rfc3339(phase.when.to)},
                      {"bytes_per_second", std::llround(phase.bytes_per_second)},
                      {"messages_per_second", std::llround(phase.messages_per_second)},
                      {"local_receivers", phase.receivers.local},
                      {"local_draining", phase.receivers.local_draining},
                      {"remote_receivers", phase.receivers.remote}});
  }
  for (const Row& row : rows_of(analysis, id)) {
    const auto delay = delay_range(analysis, row);
    if (!delay) continue;
    delays.push_back({{"point", analysis.point_of(row.place).name},
                      {"qpn", or_null(analysis.places[row.place].qpn)},
                      {"least_ns", delay->least},
                      {"median_ns", delay->median},
                      {"most_ns", delay->most},
                      {"uncertainty_ns", delay->uncertainty}});
  }
  const Stream& stream = analysis.streams[id];
  return {
      {"mgid", stream.mgid.text()}, {"sender", sender_json(stream)}, {"phases", phases}, {"delays", delays}};
}

}  // namespace

std::vector<Table> qos_tables(const Analysis& analysis) {
  std::vector<Table> tables = {port_qos_table(analysis), flow_table(analysis), level_table(analysis)};
  for (Table& table : speed_tables(analysis)) tables.push_back(std::move(table));
  tables.push_back(backpressure_table(analysis));
  for (Table& table : tables) table.stage = Stage::priority;
  return tables;
}

void add_qos_json(const Analysis& analysis, JsonWriter& report) {
  const QosState& qos = *analysis.state<QosState>();
  report.begin_list("classes");
  report.add(port_qos_json(qos.shown().network, nullptr));
  for (PointId point = 0; point < analysis.points.size(); ++point) {
    report.add(port_qos_json(qos.shown().ports[point], analysis.points[point].name));
  }
  report.list("priorities", qos.flows, [&](const FlowPriority& flow) { return flow_json(analysis, flow); });
  report.begin_list("service_levels");
  for (const PartitionLevels& partition : partition_levels(analysis)) {
    report.add({{"pkey", partition.pkey | 0x8000},
                {"groups", keys_of(partition.groups)},
                {"wire", keys_of(partition.wire)},
                {"paths", keys_of(partition.paths)},
                {"partitions_conf", configured_level(partition)},
                {"policy", policy_level(partition)}});
  }
  report.list("flow_control", qos.backpressure, backpressure_json);
  report.begin_list("throughput");
  for (StreamId id = 0; id < analysis.streams.size(); ++id) report.add(throughput_json(analysis, id));
}

}  // namespace mcscope::analyzer

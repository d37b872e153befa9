// ibdiagnet's .lst, which OpenSM writes too, and the nodes, ports and links of its db_csv.
#include <fmt/core.h>

#include <bit>

#include "analyzer/core/named_values.hpp"
#include "analyzer/domains/subnet/text/reading.hpp"

namespace mcscope::analyzer::fabric_text {
namespace {

struct LstEnd {
  FabricFacts::Node node;
  FabricFacts::Port port;
};

std::optional<uint64_t> hex_after(Scanner& scan, std::string_view name, uint64_t most = UINT64_MAX) {
  return scan.seek(name) ? scan.hex(most) : std::nullopt;
}

// { SW Ports:12 SystemGUID:... NodeGUID:... PortGUID:... Rev:000000A0 {leaf1} LID:00CA PN:0D }, all in hex
std::optional<LstEnd> lst_end(uint64_t line, Scanner& scan) {
  if (!scan.take("{")) return std::nullopt;
  const bool is_switch = scan.word().starts_with("SW");
  const auto ports = hex_after(scan, "Ports:", UINT8_MAX);
  const auto node = hex_after(scan, "NodeGUID:");
  const auto guid = hex_after(scan, "PortGUID:");
  if (!scan.seek("{")) return std::nullopt;
  const std::string_view rest = scan.rest();
  const auto lid = hex_after(scan, "} LID:", UINT16_MAX);
  const auto number = scan.take("PN:") ? scan.hex(UINT8_MAX - 1) : std::nullopt;
  if (!ports || !node || !guid || !lid || !number || !scan.take("}")) return std::nullopt;
  return LstEnd{{line, *node, is_switch, std::string(rest.substr(0, rest.find("} LID:"))),
                 static_cast<uint8_t>(*ports)},
                {line, *node, static_cast<uint8_t>(*number), *guid, static_cast<uint16_t>(*lid)}};
}

// END END PHY=4x LOG=ACT SPD=10
void read_lst_line(Reading& reading, const Line& line) {
  reading.recognise("ibdiagnet's .lst");
  Scanner scan(line.text);
  const auto near = lst_end(line.number, scan), far = lst_end(line.number, scan);
  if (!near || !far) return reading.warn(line.number, kDamagedCable);
  wire::mad::LinkMode mode;
  for (const uint32_t lanes : {1, 2, 4, 8, 12}) {
    if (scan.take(fmt::format("PHY={}x", lanes))) mode.lanes = lanes;
  }
  if (scan.take("LOG=DWN")) return;
  if (scan.seek("SPD=")) mode.lane_mbps = lane_mbps_of(scan.word());
  FabricFacts& facts = reading.facts;
  for (LstEnd end : {*near, *far}) {
    if (end.node.is_switch)
      facts.ports.push_back({line.number, end.node.guid, 0, std::exchange(end.port.guid, 0), end.port.lid});
    end.port.rate_mbps = mode.rate_mbps(), end.port.mode = mode;
    facts.nodes.push_back(std::move(end.node));
    facts.ports.push_back(end.port);
  }
  facts.links.push_back({line.number, near->node.guid, near->port.number, far->node.guid, far->port.number});
}

// PortInfo's codes, with the extended speeds in the second byte and FDR10 in the third.
wire::mad::LinkMode csv_link_mode(const NamedRow& row) {
  constexpr uint32_t kLanes[] = {1, 4, 8, 12, 2};
  constexpr uint32_t kSpeeds[] = {2'500,  5'000,  10'000,  0, 0, 0, 0, 0,     14'000,
                                  25'000, 50'000, 100'000, 0, 0, 0, 0, 10'000};
  const auto decoded = [&](std::string_view column, std::span<const uint32_t> meanings) {
    const uint64_t code = row.number(column).value_or(0);
    const auto bit = static_cast<size_t>(std::countr_zero(code));
    return std::has_single_bit(code) && bit < meanings.size() ? meanings[bit] : 0;
  };
  return {decoded("LinkWidthActv", kLanes), decoded("LinkSpeedActv", kSpeeds)};
}

void read_db_csv(Reading& reading) {
  const auto rows_of = [&](std::string_view name) {
    CsvSection section = csv_section(reading.lines(), name);
    if (!section.rows.empty()) reading.recognise("ibdiagnet's db_csv");
    for (const uint64_t line : section.damaged)
      reading.warn(line, fmt::format("this row of {} is cut or damaged", name));
    return std::move(section.rows);
  };
  const auto small = [](const NamedRow& row, std::string_view name) {
    return static_cast<uint8_t>(row.number(name).value_or(0));
  };
  FabricFacts& facts = reading.facts;
  for (const NamedRow& row : rows_of("NODES")) {
    const uint64_t guid = row.number("NodeGUID").value_or(0);
    const bool is_switch = row.number("NodeType") == wire::mad::NodeInfo::kSwitch;
    facts.nodes.push_back(
        {row.line, guid, is_switch, std::string(row.text("NodeDesc")), small(row, "NumPorts")});
    facts.ports.push_back({row.line, guid, is_switch ? uint8_t{0} : small(row, "LocalPortNum"),
                           row.number("PortGUID").value_or(0)});
  }
  for (const NamedRow& row : rows_of("PORTS")) {
    const bool up = row.number("PortState").value_or(0) > static_cast<uint64_t>(wire::mad::PortState::down);
    const wire::mad::LinkMode mode = up ? csv_link_mode(row) : wire::mad::LinkMode{};
    facts.ports.push_back({row.line, row.number("NodeGuid").value_or(0), small(row, "PortNum"),
                           row.number("PortGuid").value_or(0),
                           static_cast<uint16_t>(row.number("LID").value_or(0)), mode.rate_mbps(), mode});
  }
  for (const NamedRow& row : rows_of("LINKS")) {
    facts.links.push_back({row.line, row.number("NodeGuid1").value_or(0), small(row, "PortNum1"),
                           row.number("NodeGuid2").value_or(0), small(row, "PortNum2")});
  }
}

}  // namespace

void read_ibdiagnet(Reading& reading) {
  for (const Line& line : reading.lines()) {
    if (line.text.starts_with("{ ") && line.text.find("SystemGUID:") != std::string::npos)
      read_lst_line(reading, line);
  }
  read_db_csv(reading);
}

}  // namespace mcscope::analyzer::fabric_text

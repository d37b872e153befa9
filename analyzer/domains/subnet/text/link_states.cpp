// iblinkinfo, also with --line, and ibstat. Neither prints an adapter's node GUID beside its links.
#include <fmt/core.h>

#include <map>

#include "analyzer/core/named_values.hpp"
#include "analyzer/domains/subnet/text/reading.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::fabric_text {
namespace {

struct ListedPort {
  uint64_t guid = 0;
  uint16_t lid = 0;
  uint8_t number = 0;
  std::string name;
};

// [0x248a0703c06b0021] 246 1[  ]
std::optional<ListedPort> listed_port(Scanner& scan) {
  const uint64_t guid = scan.rest().starts_with("0x") ? scan.hex().value_or(0) : 0;
  const auto lid = scan.decimal(wire::mad::kFirstMlid - 1);
  const auto number = scan.decimal(UINT8_MAX - 1);
  if (!lid || !number || !scan.take("[") || !scan.seek("]")) return std::nullopt;
  return ListedPort{guid, static_cast<uint16_t>(*lid), static_cast<uint8_t>(*number)};
}

uint32_t lanes_in(std::string_view word) {
  const auto lanes = word.ends_with('X') ? parse_number(word.substr(0, word.size() - 1)) : std::nullopt;
  return lanes && *lanes <= 12 ? static_cast<uint32_t>(*lanes) : 0;
}

class LinkInfoReader {
 public:
  explicit LinkInfoReader(Reading& reading) : reading_(reading) {}

  void read() {
    const std::vector<Line>& lines = reading_.lines();
    for (size_t index = 0; index < lines.size(); ++index) {
      const Line& line = lines[index];
      if (line.prompt || line.is_elision()) heading_.reset();
      const size_t arrow = line.text.find("==(");
      if (arrow == std::string::npos || !trim(std::string_view(line.text).substr(0, arrow)).ends_with(']')) {
        read_heading(line.text);
        continue;
      }
      reading_.recognise("iblinkinfo");
      std::string whole = line.text;
      const auto ended = [&] {
        return whole.ends_with("available\"") ||
               (whole.ends_with(')') && whole.find("\" (") != std::string::npos);
      };
      for (int pieces = 0; pieces < 3 && !ended() && index + 1 < lines.size() &&
                           lines[index + 1].text.find("==(") == std::string::npos;
           ++pieces)
        whole += " " + lines[++index].text;  // a mail program wrapped it
      if (!ended() || !read_link(line.number, whole))
        reading_.warn(line.number, "this link's line is cut or damaged");
    }
    for (const Cable& cable : cables_) add(cable);
  }

 private:
  struct Cable {
    uint64_t line = 0;
    ListedPort near, far;
    wire::mad::LinkMode mode;
  };
  struct Known {
    uint64_t guid = 0;
    std::optional<bool> is_switch;
    uint8_t first_port = 0;
  };

  // "Switch: 0x248a0703c06b4000 leaf1:", "CA: gpu19 HCA-1:", or ibqueryerrors' heading.
  void read_heading(std::string_view text) {
    Scanner scan(text);
    if (scan.take("Errors for")) {
      heading_.reset();
      reported_is_switch_ = scan.hex().has_value();
      reported_ = {.name = std::string(scan.enclosed('"', '"').value_or(""))};
    }
    if (scan.take("GUID")) reported_.guid = scan.hex().value_or(0);
    const bool is_switch = scan.take("Switch");
    if (!text.ends_with(':') || !(is_switch || scan.take("CA:"))) return;
    scan.take(":");
    heading_ = ListedPort{.guid = is_switch ? scan.hex().value_or(0) : 0};
    heading_->name = scan.rest().substr(0, scan.rest().size() - 1);
    heading_lid_.reset();
  }

  // 64 17[  ] ==( 1X 25.78125 Gbps Active/  LinkUp)==> 136 1[  ] "gpu23 HCA-1" (Could be 4X )
  bool read_link(uint64_t line, std::string_view text) {
    const size_t arrow = text.find("==(");
    Scanner left(text.substr(0, arrow)), right(text.substr(arrow + 3));
    const bool after_errors = left.take("Link info:");
    ListedPort own = after_errors ? reported_ : ListedPort{};
    if (left.rest().find('"') != std::string_view::npos) {
      own.guid = left.hex().value_or(0);
      own.name = trim(left.enclosed('"', '"').value_or(""));
    }
    auto near = listed_port(left);
    if (!near) return false;
    std::optional<bool> is_switch;
    if (own.guid != 0) {
      near->guid = own.guid, near->name = own.name;
      if (after_errors) is_switch = reported_is_switch_;
    } else if (heading_ && (heading_->guid == 0) == (near->guid != 0) &&
               (near->guid != 0 || heading_lid_.value_or(near->lid) == near->lid)) {
      is_switch = near->guid == 0;
      near->name = heading_->name;
      if (near->guid == 0) near->guid = heading_->guid, heading_lid_ = near->lid;
    } else if (near->guid != 0) {
      is_switch = false;
    }
    if (right.take("Down")) return true;

    Cable cable{.line = line, .near = *near};
    cable.mode.lanes = lanes_in(right.word());
    cable.mode.lane_mbps = lane_mbps_of(right.word());
    if (!right.seek("==>")) return false;
    const auto far = listed_port(right);
    if (!far) return right.take("\"Port not");
    cable.far = *far;
    cable.far.name = right.enclosed('"', '"').value_or("");
    cable.mode.most_lanes = cable.mode.lanes, cable.mode.most_lane_mbps = cable.mode.lane_mbps;
    while (right.seek("Could be")) {
      const std::string_view word = right.word();
      (word.ends_with('X') ? cable.mode.most_lanes : cable.mode.most_lane_mbps) =
          word.ends_with('X') ? lanes_in(word) : lane_mbps_of(word);
    }
    note(cable.near, is_switch);
    note(cable.far, std::nullopt);
    cables_.push_back(std::move(cable));
    return true;
  }

  // Where nothing says what a node is, only a switch has one LID for several ports, or more than two ports.
  void note(const ListedPort& port, std::optional<bool> is_switch) {
    Known& known = by_lid_.try_emplace(port.lid, Known{.first_port = port.number}).first->second;
    if (port.guid != 0) known.guid = port.guid;
    if (is_switch) known.is_switch = is_switch;
    if (!known.is_switch && (port.number > 2 || port.number != known.first_port)) known.is_switch = true;
  }

  uint64_t add_end(const Cable& cable, const ListedPort& port) {
    const Known& known = by_lid_.at(port.lid);
    const bool is_switch = known.is_switch.value_or(false);
    const uint64_t node = known.guid != 0 ? known.guid : FabricFacts::kByLid | port.lid;
    FabricFacts& facts = reading_.facts;
    facts.nodes.push_back({cable.line, node, is_switch, port.name, port.number});
    if (is_switch) facts.ports.push_back({cable.line, node, 0, known.guid, port.lid});
    facts.ports.push_back({cable.line, node, port.number, is_switch ? 0 : known.guid, port.lid,
                           cable.mode.rate_mbps(), cable.mode});
    return node;
  }

  void add(const Cable& cable) {
    // Without an SM, LIDs are 0 and tell no port from another.
    if (cable.near.lid == 0 || cable.far.lid == 0) {
      const ListedPort& waiting = cable.near.lid == 0 ? cable.near : cable.far;
      return reading_.facts.waiting_ports.push_back(
          {cable.line, waiting.name.empty() ? "a port" : waiting.name});
    }
    const uint64_t near = add_end(cable, cable.near), far = add_end(cable, cable.far);
    reading_.facts.links.push_back({cable.line, near, cable.near.number, far, cable.far.number});
  }

  Reading& reading_;
  std::optional<ListedPort> heading_;
  std::optional<uint16_t> heading_lid_;
  ListedPort reported_;  // by ibqueryerrors --report-port
  bool reported_is_switch_ = false;
  std::vector<Cable> cables_;
  std::map<uint16_t, Known> by_lid_;
};

// "2.5", "56" or "40 (FDR10)"
uint32_t gigabits_as_mbps(std::string_view text) {
  Scanner scan(text);
  const uint64_t whole = scan.decimal(10'000).value_or(0);
  // Older releases cut 2.5 to 2.
  return static_cast<uint32_t>(whole * 1000 + (scan.take(".5") || whole == 2 ? 500 : 0));
}

void add_ibstat_port(Reading& reading, const std::string& adapter, const NamedRow& port, uint8_t number) {
  const std::string_view state = port.text("State"), layer = port.text("Link layer");
  if (state.empty()) return;
  reading.recognise("ibstat");
  const auto guid =
      port.text("Port GUID").size() == 2 + kGuidDigits ? port.number("Port GUID") : std::nullopt;
  if (layer == "Ethernet" || state == "Down") return;
  if (state.starts_with("Init"))
    reading.facts.waiting_ports.push_back({port.line, fmt::format("{} port {}", adapter, number)});
  if (!guid)
    return reading.warn(port.line, "this port's GUID is missing or damaged, so the port is left out");
  reading.facts.nodes.push_back(
      {.line = port.line, .guid = *guid, .description = adapter, .makeshift_name = true});
  reading.facts.ports.push_back({port.line, *guid, number, *guid,
                                 static_cast<uint16_t>(port.number("Base lid").value_or(0)),
                                 gigabits_as_mbps(port.text("Rate"))});
}

}  // namespace

void read_iblinkinfo(Reading& reading) { LinkInfoReader(reading).read(); }

void read_ibstat(Reading& reading) {
  const std::vector<Line>& lines = reading.lines();
  std::string device;
  for (size_t index = 0; index < lines.size(); ++index) {
    const Line& heading = lines[index];
    Scanner scan(heading.text);
    if (scan.take("CA")) {
      scan.take(":");
      if (const auto name = scan.enclosed('\'', '\'')) device = *name;
    }
    const auto number = scan.take("Port") ? scan.decimal(UINT8_MAX - 1) : std::nullopt;
    if (!number || scan.rest() != ":") continue;
    NamedRow port{heading.number};
    for (; index + 1 < lines.size() && lines[index + 1].origin == heading.origin; ++index) {
      const auto named = named_value(lines[index + 1].text);
      if (!named || named->value.empty() || named->name == "CA" || !port.text(named->name).empty()) break;
      port.values.push_back(*named);
    }
    const std::string& host = heading.origin->host;
    add_ibstat_port(reading, (host.empty() ? "" : host + " ") + (device.empty() ? "the adapter" : device),
                    port, static_cast<uint8_t>(*number));
  }
}

}  // namespace mcscope::analyzer::fabric_text

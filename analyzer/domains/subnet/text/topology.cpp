// ibnetdiscover's topology file, and its --ports listing.
#include <fmt/core.h>

#include <map>
#include <set>

#include "analyzer/domains/subnet/text/reading.hpp"

namespace mcscope::analyzer::fabric_text {
namespace {

constexpr uint64_t kMostPort = 254;
constexpr uint64_t kMostLid = 0xbfff;

struct NodeId {
  uint64_t guid = 0;
  bool is_switch = false;
};

// "S-0002c90300a11002"
std::optional<NodeId> node_id(Scanner& scan) {
  const std::string_view text = scan.rest();
  const bool is_switch = scan.take("\"S-");
  if (!is_switch && !scan.take("\"H-") && !scan.take("\"R-")) return std::nullopt;
  const auto guid = scan.hex();
  if (!guid || text.find('"', 1) != 3 + kGuidDigits || !scan.take("\"")) return std::nullopt;
  return NodeId{*guid, is_switch};
}

bool starts_with_node_id(Scanner scan) { return scan.take("\"S-") || scan.take("\"H-") || scan.take("\"R-"); }

struct PortId {
  uint8_t number = 0;
  uint64_t guid = 0;
};

// [3], [3][ext 12] or [1](2c90300a10021)
std::optional<PortId> port_id(Scanner& scan) {
  const auto number = scan.take("[") ? scan.decimal(kMostPort) : std::nullopt;
  if (!number || !scan.take("]") || (scan.take("[ext") && !scan.seek("]"))) return std::nullopt;
  PortId port{static_cast<uint8_t>(*number)};
  if (scan.take("(")) {
    port.guid = scan.hex().value_or(0);
    if (!scan.take(")")) return std::nullopt;
  }
  return port;
}

// "4xQDR" or "4x EDR"
wire::mad::LinkMode link_mode(Scanner& scan) {
  for (const uint32_t width : {1, 2, 4, 8, 12}) {
    if (scan.take(std::to_string(width) + "x")) return {width, lane_mbps_of(scan.word())};
  }
  return {};
}

// A LID that ends its line may have lost digits.
uint16_t lid_after(Scanner& scan) {
  const auto lid = scan.take("lid") ? scan.decimal(kMostLid) : std::nullopt;
  return lid && !scan.rest().empty() ? static_cast<uint16_t>(*lid) : 0;
}

class TopologyReader {
 public:
  explicit TopologyReader(Reading& reading) : reading_(reading) {}

  void read(const Line& line) {
    Scanner scan(line.text);
    const std::string_view first = scan.word();
    if (line.is_elision() || first.starts_with("vendid=") || first.find("guid=") != std::string_view::npos) {
      current_.reset();
      if (Scanner ids(line.text); ids.take("switchguid=") && ids.hex() && ids.take("(")) {
        switch_port_guid_ = ids.hex().value_or(0);
      }
    } else if (first == "Switch" || first == "Ca" || first == "Hca" || first == "Rt") {
      read_node(line, scan);
    } else if (first == "SW" || first == "CA" || first == "RT") {
      read_listed_port(line);
    } else if (first.starts_with('[') && (current_ || names_node(line))) {
      read_cable(line);
    }
  }

  void finish() {
    for (auto& [guid, node] : nodes_) {
      if (node.is_switch && !described_.contains(guid) && !listing_) {
        reading_.warn(node.line,
                      fmt::format("switch {:#018x} has no section of its own: the topology is cut", guid));
      }
      reading_.facts.nodes.push_back(std::move(node));
    }
    for (const auto& [place, port] : ports_) reading_.facts.ports.push_back(port);
  }

 private:
  static bool names_node(const Line& line) {
    Scanner scan(line.text);
    return port_id(scan) && starts_with_node_id(scan);
  }

  FabricFacts::Node& node(const Line& line, NodeId id, std::string_view description) {
    FabricFacts::Node& found = nodes_[id.guid];
    if (found.line == 0) found = {.line = line.number, .guid = id.guid, .is_switch = id.is_switch};
    if (found.description.empty()) found.description = description;
    return found;
  }

  // A switch's LID and GUID are those of its port 0.
  void port(const Line& line, NodeId id, PortId end, uint16_t lid, wire::mad::LinkMode mode) {
    if (id.is_switch && end.number != 0) {
      port(line, id, {}, lid, {});
      end.guid = lid = 0;
    }
    FabricFacts::Port& found = ports_[{id.guid, end.number}];
    if (found.line == 0) found = {.line = line.number, .node_guid = id.guid, .number = end.number};
    if (end.guid != 0) found.guid = end.guid;
    if (lid != 0) found.lid = lid;
    if (mode.rate_mbps() != 0) found.rate_mbps = mode.rate_mbps(), found.mode = mode;
  }

  void link(const Line& line, NodeId near, PortId near_port, NodeId far, PortId far_port) {
    reading_.facts.links.push_back({line.number, near.guid, near_port.number, far.guid, far_port.number});
  }

  // Switch 8 "S-0002c90300a11002"  # "leaf2" enhanced port 0 lid 6 lmc 0
  void read_node(const Line& line, Scanner scan) {
    const auto ports = scan.decimal(kMostPort);
    if (!ports || !starts_with_node_id(scan)) {
      if (ports) current_.reset();
      return;
    }
    reading_.recognise("ibnetdiscover");
    current_ = node_id(scan);
    if (!current_) return reading_.warn(line.number, "the node's GUID is damaged");
    scan.take("#");
    FabricFacts::Node& found = node(line, *current_, scan.enclosed('"', '"').value_or(""));
    found.line = line.number;
    found.port_count = static_cast<uint8_t>(*ports);
    described_.insert(current_->guid);
    if (current_->is_switch) {
      scan.seek("port 0");
      port(line, *current_, {0, switch_port_guid_ != 0 ? switch_port_guid_ : current_->guid}, lid_after(scan),
           {});
    }
    switch_port_guid_ = 0;
  }

  // [1](2c90300a10021)  "S-0002c90300a11002"[1]  # lid 8 lmc 0 "leaf2" lid 6 4xQDR
  void read_cable(const Line& line) {
    Scanner scan(line.text);
    if (Scanner ahead = scan; !ahead.take("[") || !ahead.decimal()) return;  // a prompt, or a link in prose
    reading_.recognise("ibnetdiscover");
    if (!current_) return reading_.warn(line.number, "this cable has no Switch or Ca line above it");
    const auto near = port_id(scan);
    const auto peer = near ? node_id(scan) : std::nullopt;
    const auto far = peer ? port_id(scan) : std::nullopt;
    if (!far || (!peer->is_switch && far->guid == 0) || (!current_->is_switch && near->guid == 0)) {
      return reading_.warn(line.number, kDamagedCable);
    }
    if (near->number == 0 || near->number > nodes_[current_->guid].port_count) {
      return reading_.warn(line.number, fmt::format("the node above has no port {}", near->number));
    }
    if (const auto known = ports_.find({current_->guid, near->number}); known != ports_.end()) {
      if (const auto other = peers_.find(known->first);
          other != peers_.end() && other->second != peer->guid) {
        return reading_.warn(line.number,
                             fmt::format("line {} gives this port another peer", known->second.line));
      }
    }
    peers_[{current_->guid, near->number}] = peer->guid;

    scan.take("#");
    const uint16_t own_lid = lid_after(scan);
    if (scan.take("lmc")) scan.decimal();
    node(line, *peer, scan.enclosed('"', '"').value_or(""));
    const uint16_t peer_lid = lid_after(scan);
    const wire::mad::LinkMode mode = link_mode(scan);
    port(line, *current_, *near, own_lid, mode);
    port(line, *peer, *far, peer_lid, mode);
    link(line, *current_, *near, *peer, *far);
  }

  struct ListedEnd {
    NodeId node;
    PortId port;
    uint16_t lid = 0;
  };

  // "CA 134 1 0x7cfe9003003b4bde". The listing has no node GUIDs, so the port's stands in.
  static std::optional<ListedEnd> listed_end(Scanner& scan) {
    const bool is_switch = scan.word() == "SW";
    const auto lid = scan.decimal(kMostLid);
    const auto number = scan.decimal(kMostPort);
    const std::string_view digits = scan.word();
    const auto guid = digits.size() == 2 + kGuidDigits ? Scanner(digits).hex() : std::nullopt;
    if (!lid || !number || !guid) return std::nullopt;
    return ListedEnd{{*guid, is_switch}, {static_cast<uint8_t>(*number), *guid}, static_cast<uint16_t>(*lid)};
  }

  void add(const Line& line, const ListedEnd& end, std::string_view description, wire::mad::LinkMode mode) {
    FabricFacts::Node& found = node(line, end.node, description);
    found.port_count = std::max(found.port_count, end.port.number);
    if (end.node.is_switch) port(line, end.node, {0, end.node.guid}, end.lid, {});
    port(line, end.node, end.port, end.lid, mode);
  }

  // CA 134 1 0x7cfe9003003b4bde 4x EDR - SW 1719 10 0x7cfe9003009ce5b0 ( 'o0001 HCA-1' - 'leaf' )
  void read_listed_port(const Line& line) {
    Scanner scan(line.text);
    if (Scanner ahead = scan;
        ahead.word().empty() || !ahead.decimal() || !ahead.decimal() || !ahead.take("0x"))
      return;
    reading_.recognise("ibnetdiscover --ports");
    listing_ = true;
    const auto near = listed_end(scan);
    const wire::mad::LinkMode mode = link_mode(scan);
    if (near && !scan.take("-")) {
      if (const auto description = Scanner(scan.rest()).enclosed('\'', '\''))
        return add(line, *near, *description, {});
    }
    const auto far = near ? listed_end(scan) : std::nullopt;
    if (!far) return reading_.warn(line.number, kDamagedCable);
    scan.take("(");
    const std::string_view names = scan.enclosed('\'', '\'').value_or("");
    const size_t between = names.find("' - '");
    const bool named = between != std::string_view::npos;
    add(line, *near, named ? names.substr(0, between) : "", mode);
    add(line, *far, named ? names.substr(between + 5) : "", mode);
    link(line, near->node, near->port, far->node, far->port);
  }

  using Place = std::pair<uint64_t, uint8_t>;

  Reading& reading_;
  std::optional<NodeId> current_;
  uint64_t switch_port_guid_ = 0;
  bool listing_ = false;
  std::map<uint64_t, FabricFacts::Node> nodes_;
  std::set<uint64_t> described_;
  std::map<Place, FabricFacts::Port> ports_;
  std::map<Place, uint64_t> peers_;
};

}  // namespace

void read_topology(Reading& reading) {
  TopologyReader reader(reading);
  for (const Line& line : reading.lines()) reader.read(line);
  reader.finish();
}

}  // namespace mcscope::analyzer::fabric_text

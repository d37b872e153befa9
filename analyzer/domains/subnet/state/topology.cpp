#include "analyzer/domains/subnet/state/topology.hpp"

#include "analyzer/domains/subnet/state/listings.hpp"
#include "base/text.hpp"
#include "wire/events/host.hpp"

namespace mcscope::analyzer {

namespace mad = wire::mad;

namespace {

constexpr size_t kMaxOpenSets = 1 << 16;

std::string_view route_of(Bytes path) { return {reinterpret_cast<const char*>(path.data()), path.size()}; }

bool is_unicast(uint16_t lid) { return lid != 0 && lid < mad::kFirstMlid; }

// OpenSM numbers its SMPs from 0x1234 on.
bool is_first_transaction(uint32_t id) { return id >= 0x1233 && id <= 0x1243; }

void keep_pkeys(FabricPort& port, const mad::PkeyBlock& block, Stamp now) {
  std::vector<uint16_t> keys;
  for (const uint16_t key : block.keys) {
    if ((key & 0x7fff) != 0) keys.push_back(key);
  }
  port.pkey_blocks[block.block].set(now.time, now.at, keys);
}

}  // namespace

NodeId Topology::node_with_guid(uint64_t guid) {
  const auto next = static_cast<NodeId>(fabric_.nodes.size());
  const NodeId node = guid == 0 ? next : node_by_guid_.try_emplace(guid, next).first->second;
  if (node == next) fabric_.nodes.push_back({.guid = guid});
  return node;
}

PortRef Topology::port_with_lid(uint16_t lid) {
  if (const auto found = fabric_.port_by_lid.find(lid); found != fabric_.port_by_lid.end())
    return found->second;
  const PortRef ref{node_with_guid(0), 1};
  port(ref).lid = lid;
  fabric_.port_by_lid[lid] = ref;
  return ref;
}

void Topology::set_guid(PortRef ref, uint64_t guid) {
  port(ref).guid = guid;
  if (guid != 0) fabric_.port_by_guid[guid] = ref;
}

void Topology::set_lid(PortRef ref, uint16_t lid) {
  if (!is_unicast(lid)) return;
  port(ref).lid = lid;
  fabric_.port_by_lid[lid] = ref;
}

void Topology::name_lid(uint16_t lid, const Gid& gid) {
  if (!is_unicast(lid) || !fabric_.gid_by_lid.try_emplace(lid, gid).second) return;
  const auto found = fabric_.port_by_lid.find(lid);
  if (found != fabric_.port_by_lid.end() && port(found->second).guid == 0 && !fabric_.port_of(gid)) {
    set_guid(found->second, gid.guid());
  }
}

void Topology::link(PortRef one, PortRef other) {
  if (port(one).peer == other || one == other) return;
  for (const auto& [from, to] : {std::pair{one, other}, std::pair{other, one}}) {
    if (const auto old = port(from).peer; old && old != to) port(*old).peer.reset();
    port(from).peer = to;
  }
}

// A discovery that goes on to configure ports, with transaction IDs that start over, is an SM starting.
void Topology::request(View& view, const Observation& seen, const mad::Header& header, const mad::Smp& smp) {
  const uint32_t id = header.low_transaction();
  if (view.sweep) ++view.sweep->requests;
  if (header.method == mad::method::kGet) {
    const bool opens = header.attribute == mad::NodeInfo::kAttribute && smp.path && smp.path->size() <= 1;
    const bool continues = view.sweep && id > view.sweep->transaction && id - view.sweep->transaction < 64;
    if (opens && !continues && (is_first_transaction(id) || (view.last_set && id < *view.last_set))) {
      view.sweep = View::Sweep{.transaction = id, .start = {seen.time, seen.at}};
    }
    return;
  }
  if (header.method != mad::method::kSet) return;

  if (view.sweep && id > view.sweep->transaction &&
      id - view.sweep->transaction <= 2 * view.sweep->requests + 64) {
    started(seen, view.sweep->start, view.last_set.has_value());
  }
  view.sweep.reset();
  view.last_set = id;
  if (view.open_sets.size() >= kMaxOpenSets) view.open_sets.clear();
  view.open_sets.insert({seen.recording, id});
  if (header.attribute == mad::MftBlock::kAttribute) fabric_.points[seen.point].at_sm = true;
}

void Topology::started(const Observation& seen, Stamp start, bool ids_reused) {
  fabric_.points[seen.point].at_sm = true;
  auto& starts = fabric_.sm_starts;
  const bool seen_elsewhere = !starts.empty() && starts.back().at.input != start.at.input &&
                              start.time - starts.back().time < kSecond / 10;
  if (seen_elsewhere) return;
  starts.push_back({.time = start.time,
                    .at = start.at,
                    .sign = ids_reused ? "a new discovery reuses transaction IDs"
                                       : "a discovery with an SM's first transaction IDs",
                    .restart = ids_reused || !starts.empty() || !fabric_.groups.empty()});
  member_table_.sm_started(start.time, true, start);
  master_.reset();
}

PortRef Topology::target(View& view, const Observation& seen, const mad::Smp& smp) {
  if (!smp.path) return port_with_lid(seen.packet.slid);
  const auto found = view.routes.find(absl::string_view(route_of(*smp.path).data(), smp.path->size()));
  if (found != view.routes.end()) return found->second;
  const PortRef unnamed{node_with_guid(0), 1};
  port(unnamed);
  return view.routes[std::string(route_of(*smp.path))] = unnamed;
}

void Topology::node_info(View& view, const Observation& seen, const mad::Smp& smp) {
  const auto info = mad::NodeInfo::parse(smp.data);
  if (info.node_guid == 0) return;
  join_nodes(info.node_guid, info.port_guid);
  const NodeId id = node_with_guid(info.node_guid);
  FabricNode& node = fabric_.nodes[id];
  node.guid = info.node_guid;  // it may have been known by a port alone
  node.is_switch = info.type == mad::NodeInfo::kSwitch;
  const PortRef arrival{id, info.local_port};
  const PortRef addressed{id, node.is_switch ? uint8_t{0} : info.local_port};
  set_guid(addressed, info.port_guid);
  if (!smp.path) return set_lid(addressed, seen.packet.slid);

  std::string route(route_of(*smp.path));
  view.routes[route] = addressed;
  if (node.is_switch && route.size() <= 1 && !first_switch_) first_switch_ = id;
  if (route.empty()) return;
  const auto out = static_cast<uint8_t>(route.back());
  route.pop_back();
  const auto previous = view.routes.find(route);
  if (previous != view.routes.end() && fabric_.nodes[previous->second.node].guid != 0) {
    link({previous->second.node, out}, arrival);
  }
}

void Topology::port_info(PortRef ref, const mad::PortInfo& info, Stamp now) {
  const bool addressed = !fabric_.nodes[ref.node].is_switch || ref.number == 0;
  FabricPort& known = port(ref);
  if (addressed) set_lid(ref, info.lid);
  if (addressed && info.gid_prefix != 0) fabric_.subnet_prefix = info.gid_prefix;
  if (info.state == mad::PortState::no_change) return;
  const auto* before = known.state.at(kForever);
  const bool was_down = before != nullptr && before->value == mad::PortState::down;
  known.state.set(now.time, now.at, info.state);
  if (info.state != mad::PortState::down) {
    if (mad::mtu_bytes(info.mtu) != 0) known.mtu.set(now.time, now.at, info.mtu);
    if (info.rate_mbps != 0) known.rate_mbps.set(now.time, now.at, info.rate_mbps);
    if (info.mode.lanes != 0) known.mode.set(now.time, now.at, info.mode);
  }
  // A link that is back before the SM looks keeps its memberships.
  if (info.state == mad::PortState::down && !was_down) link_went_down(ref, now);
}

// The SM drops the ports that it can no longer reach, with their memberships.
void Topology::link_went_down(PortRef ref, Stamp now) {
  if (fabric_.groups.empty()) return;
  const auto lose = [&](PortRef end) {
    if (!fabric_.nodes[end.node].is_switch)
      member_table_.lose_port(port(end).guid, MemberPeriod::End::port_bounced, now);
  };
  lose(ref);
  const auto peer = port(ref).peer;
  if (!peer) return;
  lose(*peer);
  if (!first_switch_ || !fabric_.nodes[ref.node].is_switch || !fabric_.nodes[peer->node].is_switch) return;

  const auto is_down = [&](const FabricPort& end) {
    const auto* state = end.state.at(kForever);
    return state != nullptr && state->value == mad::PortState::down;
  };
  std::vector<bool> reached(fabric_.nodes.size());
  std::vector<NodeId> queue{*first_switch_};
  reached[*first_switch_] = true;
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const auto& [number, out] : fabric_.nodes[queue[next]].ports) {
      if (!out.peer || reached[out.peer->node] || is_down(out) || is_down(*fabric_.port(*out.peer))) continue;
      reached[out.peer->node] = true;
      if (fabric_.nodes[out.peer->node].is_switch) queue.push_back(out.peer->node);
    }
  }
  for (NodeId node = 0; node < fabric_.nodes.size(); ++node) {
    if (reached[node] || !fabric_.nodes[node].is_switch) continue;
    for (const auto& [number, out] : fabric_.nodes[node].ports) {
      if (out.peer) lose(*out.peer);
    }
  }
}

void Topology::sm_info(const mad::SmInfo& info, Stamp now) {
  if (info.state != mad::SmInfo::kMaster) return;
  const bool replaced = master_ && master_->info.guid != info.guid;
  // Two points may show the answers slightly out of order, and the count wraps.
  const bool restarted = master_ && info.activity < master_->info.activity &&
                         master_->info.activity < 0xf000'0000 && now.time - master_->seen > kSecond / 10;
  if (master_ && (replaced || restarted)) {
    fabric_.sm_starts.push_back(
        {now.time, now.at, replaced ? "SMInfo names another master" : "SMInfo's activity count starts over",
         true});
    member_table_.sm_started(master_->seen, false, now);
  }
  master_ = Master{info, now.time};
}

void Topology::observe_smp(const Observation& seen, const mad::Header& header) {
  const auto smp = mad::Smp::parse(header, seen.packet.payload);
  if (!smp) return;
  View& view = views_[seen.point];
  const Stamp now{seen.time, seen.at};
  const bool addressable = smp->path ? !smp->partly_lid_routed : true;
  if (!header.is_response()) {
    request(view, seen, header, *smp);
    // Ports answer with the bit clear, so it is only in the request.
    if (addressable && header.method == mad::method::kSet && header.attribute == mad::PortInfo::kAttribute) {
      const auto info = mad::PortInfo::parse(smp->data);
      const auto gid = info.client_reregister ? fabric_.gid_of_lid(info.lid) : std::nullopt;
      if (gid) member_table_.lose_port(gid->guid(), MemberPeriod::End::reregister, now);
    }
    return;
  }
  const bool written = view.open_sets.erase({seen.recording, header.low_transaction()}) != 0;
  if (header.method != mad::method::kGetResponse || header.status != 0) return;
  if (header.attribute == mad::SmInfo::kAttribute) return sm_info(mad::SmInfo::parse(smp->data), now);
  if (!addressable || (!smp->path && !is_unicast(seen.packet.slid))) return;
  if (header.attribute == mad::NodeInfo::kAttribute) return node_info(view, seen, *smp);

  const PortRef addressed = target(view, seen, *smp);
  FabricNode& node = fabric_.nodes[addressed.node];
  const auto numbered = [&](uint8_t number) {
    return node.is_switch ? PortRef{addressed.node, number} : addressed;
  };
  switch (header.attribute) {
    case mad::kNodeDescription: node.description = printable(trim(mad::node_description(smp->data))); break;
    case mad::SwitchInfo::kAttribute:
      node.is_switch = true;
      node.multicast_capacity = mad::SwitchInfo::parse(smp->data).multicast_capacity;
      if (node.capacity_seen.frame == 0) node.capacity_seen = seen.at;
      break;
    case mad::PortInfo::kAttribute: {
      const auto info = mad::PortInfo::parse(smp->data);
      const auto number = static_cast<uint8_t>(header.modifier);
      const bool named = node.is_switch || (number != 0 && node.guid != 0);
      // Of a node that never said what it is, only the port where the SMP came in is surely an end port.
      if (named || number == 0 || number == info.local_port) {
        port_info(named ? PortRef{addressed.node, number} : addressed, info, now);
      }
      break;
    }
    case mad::PkeyBlock::kAttribute: {
      const auto block = mad::PkeyBlock::parse(header.modifier, smp->data);
      keep_pkeys(port(numbered(block.port)), block, now);
      break;
    }
    case mad::SlToVl::kAttribute: {
      const auto table = mad::SlToVl::parse(header.modifier, smp->data);
      const uint8_t in = !node.is_switch ? 0 : table.all_in_ports ? FabricPort::kAnyPort : table.in_port;
      port(numbered(table.out_port)).sl_to_vl[in].set(now.time, now.at, table.vl);
      if (!node.is_switch || !table.all_out_ports) break;
      for (auto& [number, out] : node.ports) {
        if (number != 0) out.sl_to_vl[in].set(now.time, now.at, table.vl);
      }
      break;
    }
    case mad::MftBlock::kAttribute:
      node.is_switch = true;
      tables_.note(addressed.node, mad::MftBlock::parse(header.modifier, smp->data), written, now);
      break;
    default: break;
  }
}

void Topology::observe_counters(const Observation& seen, const mad::Header& header) {
  if (header.method != mad::method::kGetResponse || header.status != 0 || !is_unicast(seen.packet.slid))
    return;
  if (mad::has_extended_errors(header, seen.packet.payload)) extended_errors_.insert(seen.packet.slid);
  const auto counters = mad::PortCounters::parse(header, seen.packet.payload);
  if (!counters || counters->port == mad::PortCounters::kAllPorts) return;
  PortRef ref = port_with_lid(seen.packet.slid);
  if (fabric_.nodes[ref.node].is_switch || counters->port != 0) ref.number = counters->port;
  if (counters->extended && !extended_errors_.contains(seen.packet.slid)) return;
  std::vector<FabricPort::Counters>& readings = port(ref).counters;
  // The 64-bit counters are read right after the narrow ones, and never fill up.
  if (counters->extended && !readings.empty() && !readings.back().values.extended) readings.pop_back();
  readings.push_back({seen.time, seen.at, *counters});
}

void Topology::observe_host(const Observation& seen) {
  const Stamp now{seen.time, seen.at};
  if (const auto state = seen.event->as<wire::RdmaPort>();
      state && !state->ethernet && is_unicast(state->lid)) {
    const PortRef ref = port_with_lid(state->lid);
    views_[seen.point].own_port = ref;
    mad::PortInfo info{.lid = state->lid,
                       .state = static_cast<mad::PortState>(std::min<uint8_t>(state->state, 4)),
                       .rate_mbps = static_cast<uint32_t>(state->bits_per_second / 1'000'000)};
    for (uint8_t code = 1; mad::mtu_bytes(code) != 0; ++code) {
      if (state->mtu == mad::mtu_bytes(code)) info.mtu = code;
    }
    return port_info(ref, info, now);
  }
  const auto view = views_.find(seen.point);
  const auto own = view == views_.end() ? std::nullopt : view->second.own_port;
  if (!own || fabric_.nodes[own->node].guid != 0) return;
  if (const auto entry = seen.event->as<wire::GidEntry>();
      entry && entry->index == 0 && !fabric_.port_of(entry->gid)) {
    set_guid(*own, entry->gid.guid());
  } else if (const auto key = seen.event->as<wire::PkeyEntry>()) {
    // One block for each index, as they change one by one.
    keep_pkeys(port(*own), {.block = key->index, .keys = {key->present ? key->pkey : uint16_t{0}}}, now);
  }
}

// Some tools print no node GUID, and a port's stands in. Whichever comes second joins the first.
void Topology::join_nodes(uint64_t node_guid, uint64_t port_guid) {
  const auto known = fabric_.port_by_guid.find(port_guid);
  if (known != fabric_.port_by_guid.end()) node_by_guid_.try_emplace(node_guid, known->second.node);
}

NodeId Topology::node_in_text(uint64_t guid) {
  return guid >= FabricFacts::kByLid ? port_with_lid(static_cast<uint16_t>(guid)).node : node_with_guid(guid);
}

void Topology::read_nodes(const FabricFacts& facts, InputId input) {
  for (const auto& fact : facts.ports) join_nodes(fact.node_guid, fact.guid);
  for (const auto& fact : facts.nodes) {
    if (fact.guid == 0) continue;
    FabricNode& node = fabric_.nodes[node_in_text(fact.guid)];
    node.is_switch = node.is_switch || fact.is_switch;
    if (!fact.description.empty() && (!fact.makeshift_name || node.description.empty()))
      node.description = printable(fact.description);
  }
  for (const auto& fact : facts.ports) {
    if (fact.node_guid == 0) continue;
    const PortRef ref{node_in_text(fact.node_guid), fact.number};
    if (!fabric_.nodes[ref.node].is_switch || fact.number == 0) {
      if (fact.guid != 0) set_guid(ref, fact.guid);
      set_lid(ref, fact.lid);
    }
    if (fact.rate_mbps != 0) port(ref).rate_mbps.set(kAlways, {input, fact.line}, fact.rate_mbps);
    // Not every tool says what the link could be.
    const auto* known = port(ref).mode.at(kForever);
    const bool adds_nothing =
        known != nullptr && known->value.rate_mbps() == fact.rate_mbps && fact.mode.most_lanes == 0;
    if (fact.mode.lanes != 0 && !adds_nothing) port(ref).mode.set(kAlways, {input, fact.line}, fact.mode);
  }
  for (const auto& fact : facts.links) {
    if (fact.node_guid == 0 || fact.peer_guid == 0) continue;
    const PortRef one{node_in_text(fact.node_guid), fact.port};
    link(one, {node_in_text(fact.peer_guid), fact.peer_port});
  }
}

void Topology::read_tables(const FabricFacts& facts, InputId input) {
  for (const auto& listed : facts.tables) {
    // The tools print the GUID of the switch's port 0, which is usually the node's too.
    const auto by_port = fabric_.port_by_guid.find(listed.switch_guid);
    const NodeId id = by_port != fabric_.port_by_guid.end() ? by_port->second.node
                      : listed.switch_guid != 0             ? node_with_guid(listed.switch_guid)
                                                            : port_with_lid(listed.switch_lid).node;
    FabricNode& node = fabric_.nodes[id];
    node.is_switch = true;
    if (node.description.empty()) node.description = printable(listed.description);
    add_listing(fabric_, id, listed, input);
  }
}

}  // namespace mcscope::analyzer

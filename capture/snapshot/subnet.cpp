#include "capture/snapshot/subnet.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "capture/os/muted_standard_error.hpp"

namespace mcscope::capture {
namespace {

constexpr unsigned kMlidsPerBlock = 32;
constexpr unsigned kPortsPerMask = 16;
constexpr unsigned kPkeysPerBlock = 32;
constexpr unsigned kGuidsPerBlock = 8;
constexpr unsigned kAllMlids = IB_MAX_MCAST_LID - IB_MIN_MCAST_LID + 1;
constexpr uint32_t kMapsServiceLevels = 1 << 6;

unsigned field(const uint8_t* attribute, MAD_FIELDS name) {
  return mad_get_field(const_cast<uint8_t*>(attribute), 0, name);
}

// A description alone is not unique: nodes of one model leave the factory with the same.
std::string name_of(const ibnd_node_t& node) {
  return fmt::format("{} ({:#018x})", printable({node.nodedesc, strnlen(node.nodedesc, IB_SMP_DATA_SIZE)}),
                     node.guid);
}

bool on_switch(const ibnd_port_t& port) { return port.node->type == IB_NODE_SWITCH; }

std::vector<const ibnd_port_t*> ports_of(const ibnd_node_t& node) {
  std::vector<const ibnd_port_t*> ports(node.ports, node.ports + node.numports + 1);
  std::erase(ports, nullptr);
  return ports;
}

}  // namespace

Listing Subnet::discover() {
  ibnd_config_t configuration{.timeout_ms = static_cast<unsigned>(client_.timeout_ms()),
                              .retries = static_cast<unsigned>(options_.retries),
                              .mkey = options_.keys.m_key};
  std::string device = options_.port.device;
  {
    // libibnetdisc prints a line for each MAD that fails. The summary says it once.
    const MutedStandardError muted;
    fabric_.reset(ibnd_discover_fabric(device.data(), options_.port.number, nullptr, &configuration));
  }
  client_.stop_if_interrupted();

  Listing result;
  for (ibnd_node_t* node = fabric_ ? fabric_->nodes : nullptr; node; node = node->next) {
    ++result.count;
    if (node->type == IB_NODE_SWITCH) switches_.push_back(node);
    for (const ibnd_port_t* port : ports_of(*node)) {
      if (!on_switch(*port) || port->portnum == 0)
        end_ports_.push_back({.port = port, .guids = {port->guid}});
    }
  }
  whole_ = result.count != 0 && client_.failures() == 0;
  if (!whole_) {
    result.gap = fmt::format(
        "{}; a fabric that is protected by an M_Key stays silent {}",
        result.count == 0 ? "no node answered" : counted(client_.failures(), "query", "queries") + " failed",
        options_.keys.m_key == 0 ? "unless --keys gives it" : "if the key is wrong");
  }
  return result;
}

ib_portid_t Subnet::route_to(const ibnd_port_t& port) const {
  if (on_switch(port) || !port.remoteport) return port.node->path_portid;
  if (port.node == fabric_->from_node && port.portnum == fabric_->from_portnum) return {};
  // An adapter answers for the port that a query comes in by.
  ib_portid_t route = port.remoteport->node->path_portid;
  if (route.drpath.cnt + 1 < IB_SUBNET_PATH_HOPS_MAX) {
    route.drpath.p[++route.drpath.cnt] = static_cast<uint8_t>(port.remoteport->portnum);
  }
  return route;
}

Listing Subnet::listing(uint64_t count, const std::set<std::string>& silent) const {
  if (!silent.empty()) return {count, "no answer from " + listed({silent.begin(), silent.end()})};
  return {count, whole_ ? "" : "some nodes were not found"};
}

unsigned Subnet::mlid_pool() const {
  unsigned pool = kAllMlids;
  for (const ibnd_node_t* node : switches_) {
    if (const unsigned size = field(node->switchinfo, IB_SW_MCAST_FDB_CAP_F)) pool = std::min(pool, size);
  }
  return pool;
}

bool Subnet::read_pkeys_of(EndPort& end) {
  const unsigned capacity = field(end.port->node->info, IB_NODE_PARTITION_CAP_F);
  for (unsigned block = 0; block * kPkeysPerBlock < capacity; ++block) {
    const auto pkeys = client_.subnet_get(route_to(*end.port), IB_ATTR_PKEY_TBL, block);
    if (!pkeys) return false;
    for (unsigned slot = 0; slot < kPkeysPerBlock; ++slot) {
      if (const uint16_t pkey = be16(pkeys->data() + 2 * slot) & 0x7fff) end.partitions.insert(pkey);
    }
  }
  return true;
}

// A port chooses the index of each alias, so an empty block may come before a used one.
bool Subnet::read_aliases_of(EndPort& end) {
  const unsigned capacity = on_switch(*end.port) ? 0 : field(end.port->info, IB_PORT_GUID_CAP_F);
  for (unsigned block = 0; capacity > 1 && block * kGuidsPerBlock < capacity; ++block) {
    const auto guids = client_.subnet_get(route_to(*end.port), IB_ATTR_GUID_INFO, block);
    if (!guids) return false;
    for (unsigned slot = 0; slot < kGuidsPerBlock; ++slot) {
      const uint64_t guid = be64(guids->data() + 8 * slot);
      if (guid != 0 && guid != end.port->guid) end.guids.push_back(guid);
    }
  }
  return true;
}

Listing Subnet::read_pkeys() {
  uint64_t count = 0;
  std::set<std::string> silent;
  for (EndPort& end : end_ports_) {
    if (read_pkeys_of(end) && read_aliases_of(end)) {
      ++count;
    } else {
      silent.insert(name_of(*end.port->node));
    }
  }
  return listing(count, silent);
}

bool Subnet::read_table_of(ibnd_node_t& node) {
  unsigned mlids = std::min(field(node.switchinfo, IB_SW_MCAST_FDB_CAP_F), kAllMlids);
  // A switch discards packets above its MulticastFDBTop, whatever its table holds.
  const unsigned top = field(node.switchinfo, IB_SW_MCAST_FDB_TOP_F);
  if (top >= IB_MIN_MCAST_LID - 1) mlids = std::min(mlids, top + 1 - IB_MIN_MCAST_LID);

  const std::vector<const ibnd_port_t*> ports = ports_of(node);
  for (unsigned block = 0; block * kMlidsPerBlock < mlids; ++block) {
    for (unsigned position = 0; position <= node.numports / kPortsPerMask; ++position) {
      const auto masks =
          client_.subnet_get(node.path_portid, IB_ATTR_MULTICASTFORWTBL, position << 28 | block);
      if (!masks) return false;
      for (unsigned slot = 0; slot < kMlidsPerBlock; ++slot) {
        const uint16_t mask = be16(masks->data() + 2 * slot);
        for (const ibnd_port_t* port : ports) {
          if (port->portnum / kPortsPerMask != position || (mask >> port->portnum % kPortsPerMask & 1) == 0)
            continue;
          trees_[static_cast<uint16_t>(IB_MIN_MCAST_LID + block * kMlidsPerBlock + slot)].push_back(port);
        }
      }
    }
  }
  return true;
}

Listing Subnet::read_multicast_tables() {
  uint64_t count = 0;
  std::set<std::string> silent;
  for (ibnd_node_t* node : switches_) {
    if (read_table_of(*node)) {
      ++count;
    } else {
      silent.insert(name_of(*node));
    }
  }
  return listing(count, silent);
}

Listing Subnet::read_sl_to_vl() {
  uint64_t count = 0;
  std::set<std::string> silent;
  const auto read = [&](const ibnd_port_t& port, unsigned modifier) {
    if (silent.contains(name_of(*port.node))) return;
    if (client_.subnet_get(route_to(port), IB_ATTR_SLVL_TABLE, modifier)) {
      ++count;
    } else {
      silent.insert(name_of(*port.node));
    }
  };
  for (const EndPort& end : end_ports_) {
    if ((field(end.port->info, IB_PORT_CAPMASK_F) & kMapsServiceLevels) == 0) continue;
    if (!on_switch(*end.port)) {
      read(*end.port, 0);
      continue;
    }
    // A switch has a map for each pair of ports. One way in for each way out keeps the cost linear.
    std::vector<const ibnd_port_t*> linked = ports_of(*end.port->node);
    std::erase_if(linked, [](const ibnd_port_t* port) { return !port->remoteport; });
    for (size_t out = 0; out < linked.size(); ++out) {
      read(*linked[out], linked[(out + 1) % linked.size()]->portnum << 8 | linked[out]->portnum);
    }
  }
  return listing(count, silent);
}

Listing Subnet::read_counters(const std::set<uint16_t>& mlids) {
  std::vector<const ibnd_port_t*> links;
  for (const uint16_t mlid : mlids) links.insert(links.end(), trees_[mlid].begin(), trees_[mlid].end());
  if (links.empty()) return {0, "no switch forwards that group"};
  return read_links(links, true);
}

Listing Subnet::read_all_counters() {
  std::vector<const ibnd_port_t*> links;
  for (const ibnd_node_t* node = fabric_ ? fabric_->nodes : nullptr; node; node = node->next) {
    for (const ibnd_port_t* port : ports_of(*node)) links.push_back(port);
  }
  return read_links(links, false);
}

Listing Subnet::read_links(const std::vector<const ibnd_port_t*>& links, bool twice) {
  std::map<std::pair<uint16_t, uint8_t>, const ibnd_node_t*> ports;  // by LID and number
  for (const ibnd_port_t* near : links) {
    if (!near->remoteport) continue;
    for (const ibnd_port_t* port : {near, static_cast<const ibnd_port_t*>(near->remoteport)}) {
      const uint16_t lid = on_switch(*port) ? port->node->smalid : port->base_lid;
      if (lid != 0) ports[{lid, port->portnum}] = port->node;
    }
  }

  std::set<std::string> silent;
  std::set<uint16_t> silent_lids;
  std::set<uint16_t> classes_read;
  for (int reading = 0; reading < (twice ? 2 : 1); ++reading) {
    if (reading != 0) client_.pause(options_.counter_interval);
    for (const auto& [address, node] : ports) {
      const auto [lid, number] = address;
      if (silent_lids.contains(lid)) continue;
      if (client_.counters_get(lid, IB_GSI_PORT_COUNTERS, number)) {
        // It says whether the extended counters include errors.
        if (classes_read.insert(lid).second) client_.counters_get(lid, CLASS_PORT_INFO, 0);
        client_.counters_get(lid, IB_GSI_PORT_COUNTERS_EXT, number);  // optional
      } else {
        silent_lids.insert(lid);
        silent.insert(name_of(*node));
      }
    }
  }
  std::erase_if(ports, [&](const auto& port) { return silent_lids.contains(port.first.first); });
  return listing(ports.size(), silent);
}

}  // namespace mcscope::capture

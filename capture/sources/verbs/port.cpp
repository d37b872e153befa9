#include "capture/sources/verbs/port.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "capture/os/cpus.hpp"
#include "capture/os/port.hpp"
#include "capture/taps/host/kernel_files.hpp"

namespace mcscope::capture::verbs {
namespace {

namespace fs = std::filesystem;

// Device names change with udev's rules; the PCI function's driver does not.
std::string driver_of(const fs::path& sysfs) {
  std::error_code ignored;
  const std::string module = fs::read_symlink(sysfs / "device/driver", ignored).filename();
  return module.starts_with("mlx") ? module.substr(0, 4) : module;
}

std::vector<PortGid> gids_of(const Port& port) {
  std::vector<PortGid> gids;
  for (int index = 0; index < port.state.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(port.context.get(), port.number, index, &entry, 0) != 0) continue;
    const Gid gid = Gid::from_bytes(entry.gid.raw);
    if (gid.guid() == 0) continue;
    gids.push_back({entry.gid_index, gid, static_cast<ibv_gid_type>(entry.gid_type),
                    port.attribute(fmt::format("gid_attrs/ndevs/{}", index))});
  }
  return gids;
}

// The port's own comes first; VLANs and IPoIB children follow.
std::vector<std::string> netdevs_of(const Port& port) {
  std::vector<std::string> below;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(port.sysfs / "device/net", ignored)) {
    if (parse_number(first_line(entry.path() / "dev_port")).value_or(0) + 1 == port.number) {
      below.push_back(entry.path().filename());
    }
  }
  std::sort(below.begin(), below.end());
  std::vector<std::string> netdevs;
  for (const PortGid& gid : port.gids) {
    if (!gid.netdev.empty()) netdevs.push_back(gid.netdev);
  }
  netdevs.insert(netdevs.end(), below.begin(), below.end());
  for (std::string& netdev : ipoib_netdevs(port.device, port.number)) netdevs.push_back(std::move(netdev));
  return netdevs;
}

void add_ports(ibv_device* device, std::vector<Port>& ports) {
  Port port{.context = {made(ibv_open_device(device), "open it"), ibv_close_device},
            .device = device->name,
            .sysfs = device->ibdev_path,
            .driver = driver_of(device->ibdev_path)};
  check(ibv_query_device_ex(port.context.get(), nullptr, &port.limits), "query it");
  for (int number = 1; number <= port.limits.orig_attr.phys_port_cnt; ++number) {
    port.number = static_cast<uint8_t>(number);
    check(ibv_query_port(port.context.get(), port.number, &port.state), "query its port");
    port.gids = gids_of(port);
    const std::vector<std::string> netdevs = netdevs_of(port);
    port.netdev = netdevs.empty() ? "" : netdevs.front();
    ports.push_back(port);
  }
}

bool is_named(const Port& port, const SourceOptions& options) {
  if (!options.device.empty() && options.device != port.device) return false;
  if (options.port && *options.port != port.number) return false;
  if (options.netdev.empty() || options.netdev == kAnyNetdev) return true;
  const std::vector<std::string> netdevs = netdevs_of(port);
  return std::find(netdevs.begin(), netdevs.end(), options.netdev) != netdevs.end();
}

std::string names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports)
    names.push_back(port.name() + (port.netdev.empty() ? "" : " (" + port.netdev + ")"));
  return listed(names, 16);
}

}  // namespace

std::string Port::name() const { return fmt::format("{}:{}", device, number); }

std::optional<int> Port::numa_node() const {
  const auto node = parse_number(first_line(sysfs / "device/numa_node"));
  return node ? std::optional(static_cast<int>(*node)) : std::nullopt;
}

std::string Port::attribute(const std::string& file) const {
  return first_line(sysfs / "ports" / std::to_string(number) / file);
}

std::string Port::netdev_attribute(const std::string& file) const {
  if (netdev.empty()) return "";
  const std::string own = first_line(sysfs / "device/net" / netdev / file);
  return own.empty() ? first_line(fs::path("/sys/class/net") / netdev / file) : own;
}

SourceInfo Port::source_info() const {
  return {.link = ethernet() ? wire::LinkType::ethernet : wire::LinkType::infiniband,
          .port = name(),
          .netdev = netdev,
          .device = device,
          .device_port = number};
}

std::vector<Port> all_ports(std::vector<std::string>& problems) {
  std::vector<Port> ports;
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(&count));
  for (int i = 0; devices && i < count; ++i) {
    try {
      add_ports(devices.get()[i], ports);
    } catch (const Error& error) {
      problems.push_back(fmt::format("{}: {}", devices.get()[i]->name, error.what()));
    }
  }
  return ports;
}

Port find_port(const SourceOptions& options) {
  std::vector<std::string> problems;
  const std::vector<Port> ports = all_ports(problems);
  if (ports.empty()) throw Error(problems.empty() ? "this host has no RDMA device" : listed(problems));
  std::vector<Port> named = ports;
  std::erase_if(named, [&](const Port& port) { return !is_named(port, options); });
  if (named.empty()) {
    const std::string asked =
        options.port ? fmt::format("{}:{}", options.device, *options.port) : options.device;
    throw Error(fmt::format("no RDMA port is {}; this host has {}{}",
                            trim(asked + (options.netdev.empty() ? "" : " under " + options.netdev)),
                            names_of(ports), problems.empty() ? "" : "; " + listed(problems)));
  }
  std::vector<Port> active = named;
  std::erase_if(active, [](const Port& port) { return port.state.state != IBV_PORT_ACTIVE; });
  if (named.size() > 1 && active.size() != 1) throw Error("choose a port with -d: " + names_of(named));
  return active.empty() ? named.front() : active.front();
}

uint16_t index_of_partition(const Port& port, uint16_t pkey) {
  for (const int wanted : {pkey | kFullMember, pkey & ~kFullMember}) {
    const int index =
        ibv_get_pkey_index(port.context.get(), port.number, htobe16(static_cast<uint16_t>(wanted)));
    if (index >= 0) return static_cast<uint16_t>(index);
  }
  throw Error(fmt::format("{} is not in partition {:#06x}", port.name(), pkey));
}

void move_near(const Port& port) {
  try {
    const std::vector<int> near = allowed_cpus(parse_cpus(first_line(port.sysfs / "device/local_cpulist")));
    if (!near.empty()) pin_thread(near);
  } catch (const Error&) {
    // A device made in software is next to no CPU in particular.
  }
}

}  // namespace mcscope::capture::verbs

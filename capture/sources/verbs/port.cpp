#include "capture/sources/verbs/port.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "capture/os/cpus.hpp"
#include "capture/os/files.hpp"
#include "capture/os/port.hpp"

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

using DeviceList = Handle<ibv_device*, ibv_free_device_list>;

// A port as sysfs describes it. Opening a device has effects, so the choice is made among these.
struct Candidate {
  ibv_device* device = nullptr;
  uint8_t number = 0;
  bool active = false;
  std::vector<std::string> netdevs;
};

std::vector<Candidate> candidates_in(const DeviceList& devices) {
  std::vector<Candidate> found;
  for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
    const fs::path sysfs = (*device)->ibdev_path;
    std::set<uint8_t> numbers;
    for (const std::string& name : names_in(sysfs / "ports"))
      numbers.insert(static_cast<uint8_t>(parse_number(name).value_or(0)));
    for (const uint8_t number : numbers) {
      const bool active = first_line(sysfs / "ports" / std::to_string(number) / "state").ends_with("ACTIVE");
      found.push_back({*device, number, active, netdevs_of(sysfs, (*device)->name, number)});
    }
  }
  return found;
}

Port open_port(const Candidate& candidate) {
  ibv_device* device = candidate.device;
  try {
    Port port{.context = {made(ibv_open_device(device), "open it"), ibv_close_device},
              .device = device->name,
              .number = candidate.number,
              .sysfs = device->ibdev_path,
              .driver = driver_of(device->ibdev_path),
              .netdev = candidate.netdevs.empty() ? "" : candidate.netdevs.front()};
    check(ibv_query_device_ex(port.context.get(), nullptr, &port.limits), "query it");
    check(ibv_query_port(port.context.get(), port.number, &port.state), "query its port");
    port.gids = gids_of(port);
    return port;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", device->name, error.what()));
  }
}

std::vector<Candidate> named_by(const SourceOptions& options, std::vector<Candidate> ports) {
  const bool any = !names_one_netdev(options.netdev);
  const std::vector<PortNames> under = any ? std::vector<PortNames>() : rdma_ports_under(options.netdev);
  std::erase_if(ports, [&](const Candidate& port) {
    if (!options.device.empty() && options.device != port.device->name) return true;
    if (options.port && *options.port != port.number) return true;
    return !any && std::ranges::count(port.netdevs, options.netdev) == 0 &&
           std::ranges::none_of(under, [&](const PortNames& names) {
             return names.device == port.device->name && names.port == port.number;
           });
  });
  return ports;
}

std::string names_of(const std::vector<Candidate>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Candidate& port : ports) {
    names.push_back(fmt::format("{}:{}{}", port.device->name, port.number,
                                port.netdevs.empty() ? "" : " (" + port.netdevs.front() + ")"));
  }
  return listed(names, 16);
}

}  // namespace

std::string Port::name() const { return fmt::format("{}:{}", device, number); }

std::optional<int> Port::numa_node() const {
  const auto node = read_number(sysfs / "device/numa_node");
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
  SourceInfo info{.link = ethernet() ? wire::LinkType::ethernet : wire::LinkType::infiniband,
                  .port = name(),
                  .netdev = netdev,
                  .device = device,
                  .device_port = number,
                  .unseen_members = members_beside(PortNames{netdev, device, number})};
  if (ethernet() && driver == "mlx5") {
    info.notes.push_back(
        fmt::format("while mcscope and another program both have {} open, the adapter loops this host's own "
                    "packets back, "
                    "so that program may receive multicast that it sends itself",
                    device));
  }
  return info;
}

void for_each_port(const std::function<void(const Port&)>& visit, std::vector<std::string>& problems) {
  const DeviceList devices(ibv_get_device_list(nullptr));
  for (const Candidate& candidate : candidates_in(devices)) {
    try {
      visit(open_port(candidate));
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }
}

Port find_port(const SourceOptions& options) {
  const DeviceList devices(ibv_get_device_list(nullptr));
  const std::vector<Candidate> ports = candidates_in(devices);
  if (ports.empty()) throw Error("this host has no RDMA device");
  const std::vector<Candidate> named = named_by(options, ports);
  if (named.empty()) {
    const std::string asked =
        options.port ? fmt::format("{}:{}", options.device, *options.port) : options.device;
    throw Error(fmt::format("no RDMA port is {}; this host has {}",
                            trim(asked + (options.netdev.empty() ? "" : " under " + options.netdev)),
                            names_of(ports)));
  }
  std::vector<Candidate> active = named;
  std::erase_if(active, [](const Candidate& port) { return !port.active; });
  if (named.size() > 1 && active.size() != 1) throw Error("choose a port with -d: " + names_of(named));
  return open_port(active.empty() ? named.front() : active.front());
}

uint16_t pkey_at(const Port& port, uint16_t index) {
  __be16 pkey = 0;
  check(ibv_query_pkey(port.context.get(), port.number, index, &pkey), "read the P_Key table");
  return be16toh(pkey);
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

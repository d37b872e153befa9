// Which RDMA ports lie under which netdevs, through VLANs, bridges and bonds.
#include <algorithm>
#include <filesystem>

#include "base/text.hpp"
#include "capture/os/port.hpp"
#include "capture/taps/host/kernel_files.hpp"

namespace mcscope::capture {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

fs::path folder_of_device(const std::string& device) { return "/sys/class/infiniband/" + device; }
fs::path folder_of_netdev(const std::string& netdev) { return "/sys/class/net/" + netdev; }

bool among(const Names& names, const std::string& name) { return std::ranges::count(names, name) != 0; }

std::string link_target(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent).filename();
}

// Empty unless the netdev is a member of a bond or a team.
std::string bond_of(const std::string& netdev) {
  const std::string master = link_target(folder_of_netdev(netdev) / "master");
  const std::string facts = master.empty() ? "" : read_text(folder_of_netdev(master) / "uevent").value_or("");
  const Words words = words_of(facts);
  return std::ranges::count(words, "DEVTYPE=bond") + std::ranges::count(words, "DEVTYPE=team") != 0 ? master
                                                                                                    : "";
}

// The PCI address without its function, such as 0000:3b:00.
std::string adapter_of(const fs::path& folder) {
  const std::string address = link_target(folder / "device");
  return address.substr(0, address.rfind('.'));
}

// The host's ports with their netdevs, read once: a GID table is hundreds of files.
class PortTable {
 public:
  PortTable() {
    for (const PortNames& port : all_rdma_ports())
      rows_.push_back({port, netdevs_of(folder_of_device(port.device), port.device, port.port)});
  }

  std::vector<PortNames> under(const std::string& netdev, bool standby_too) const {
    const Names stack = with_lowers(netdev);
    std::vector<PortNames> in_use, on_standby;
    for (const Row& row : rows_) {
      if (std::ranges::none_of(stack, [&](const std::string& layer) { return row.serves(layer); })) continue;
      (row.stands_by() ? on_standby : in_use).push_back({netdev, row.names.device, row.names.port});
    }
    if (standby_too || in_use.empty()) in_use.insert(in_use.end(), on_standby.begin(), on_standby.end());
    return in_use;
  }

 private:
  struct Row {
    PortNames names;
    Names netdevs;

    // A device that was made for a whole bond names the bond, or one member, and serves the other too.
    bool serves(const std::string& netdev) const {
      if (among(netdevs, netdev)) return true;
      const std::string bond = bond_of(netdev);
      if (bond.empty()) return false;
      const fs::path folder = folder_of_device(names.device);
      if (is_software_device(names.device)) return first_line(folder / "parent") == bond;
      const auto bonded = [&](const std::string& own) { return own == bond || bond_of(own) == bond; };
      return names_in(folder_of_netdev(netdev) / "device/infiniband").empty() &&
             !adapter_of(folder).empty() && adapter_of(folder) == adapter_of(folder_of_netdev(netdev)) &&
             std::ranges::any_of(netdevs, bonded);
    }

    bool stands_by() const {
      return std::ranges::any_of(
          netdevs, [](const std::string& own) { return !bond_of(own).empty() && !carries_traffic(own); });
    }
  };

  std::vector<Row> rows_;
};

}  // namespace

std::vector<std::string> netdevs_of(const fs::path& device_folder, const std::string& device, unsigned port) {
  Names netdevs;
  const auto add = [&](const std::string& netdev) {
    if (!netdev.empty() && !among(netdevs, netdev)) netdevs.push_back(netdev);
  };
  const fs::path gids = device_folder / "ports" / std::to_string(port) / "gid_attrs/ndevs";
  for (size_t index = 0, size = names_in(gids).size(); index < size; ++index)
    add(first_line(gids / std::to_string(index)));
  for (const std::string& netdev : ipoib_netdevs(device, port)) add(netdev);
  // A bond's members are in no GID table, and a port in switchdev mode has no GIDs at all.
  add(first_line(device_folder / "parent"));
  Names of_function = names_in(device_folder / "device/net");
  std::ranges::sort(of_function);
  for (const std::string& netdev : of_function) {
    const fs::path folder = device_folder / "device/net" / netdev;
    const bool representor = first_line(folder / "phys_port_name").find("pf") != std::string::npos;
    if (!representor && read_number(folder / "dev_port").value_or(0) + 1 == port) add(netdev);
  }
  return netdevs;
}

std::vector<PortNames> all_rdma_ports() {
  std::vector<PortNames> ports;
  for (const std::string& device : names_in(folder_of_device(""))) {
    for (const std::string& number : names_in(folder_of_device(device) / "ports"))
      ports.push_back({.device = device, .port = static_cast<uint8_t>(parse_number(number).value_or(0))});
  }
  std::ranges::sort(ports, {}, [](const PortNames& names) { return std::pair(names.device, names.port); });
  return ports;
}

std::vector<PortNames> rdma_ports() {
  std::vector<PortNames> ports;
  for (const PortNames& found : all_rdma_ports()) {
    if (!first_line(rdma_port_folder(found.device, found.port) / "state").ends_with("DOWN"))
      ports.push_back(complete_names(found));
  }
  return ports;
}

std::vector<PortNames> rdma_ports_under(const std::string& netdev) { return PortTable().under(netdev, true); }

PortNames complete_names(PortNames names) {
  if (names.device.empty()) {
    const std::vector<PortNames> ports = PortTable().under(names.netdev, false);
    return ports.size() == 1 ? ports.front() : names;
  }
  if (names.port == 0) names.port = 1;
  const Names netdevs = netdevs_of(folder_of_device(names.device), names.device, names.port);
  if (names.netdev.empty() && !netdevs.empty()) names.netdev = netdevs.front();
  return names;
}

std::vector<std::string> members_beside(const std::string& netdev) {
  const Names seen = with_lowers(netdev);
  Names others;
  for (const std::string& layer : seen) {
    const std::string bond = bond_of(layer);
    for (const std::string& member : bond.empty() ? Names() : netdevs_below(bond)) {
      if (!among(seen, member)) others.push_back(member);
    }
  }
  return others;
}

std::vector<std::string> members_beside(const PortNames& port) {
  if (port.netdev.empty()) return {};
  Names members = members_beside(port.netdev);
  for (const std::string& layer : with_lowers(port.netdev)) {
    if (!bond_of(layer).empty()) members.push_back(layer);
  }
  if (members.empty()) return {};
  const PortTable table;
  std::erase_if(members, [&](const std::string& member) {
    return std::ranges::any_of(table.under(member, true), [&](const PortNames& its) {
      return its.device == port.device && its.port == port.port;
    });
  });
  return members;
}

bool carries_traffic(const std::string& member) {
  const fs::path folder = folder_of_netdev(member);
  const std::string link = first_line(folder / "operstate");
  return (link == "up" || link == "unknown") && first_line(folder / "bonding_slave/state") != "backup";
}

bool is_infiniband(const PortNames& names) {
  return first_line(rdma_port_folder(names.device, names.port) / "link_layer") == "InfiniBand";
}

bool is_software_device(const std::string& device) { return fs::exists(folder_of_device(device) / "parent"); }

}  // namespace mcscope::capture

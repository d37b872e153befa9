#include "capture/os/port.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::capture {
namespace {

uint8_t bits_in(const sockaddr& mask) {
  if (mask.sa_family == AF_INET)
    return static_cast<uint8_t>(std::popcount(reinterpret_cast<const sockaddr_in&>(mask).sin_addr.s_addr));
  const Gid wide = Gid::from_bytes(reinterpret_cast<const sockaddr_in6&>(mask).sin6_addr.s6_addr);
  return static_cast<uint8_t>(std::popcount(wide.prefix()) + std::popcount(wide.guid()));
}

std::vector<wire::PortAddress> netdev_addresses(const std::string& netdev) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw os_error("the addresses of " + netdev);
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<wire::PortAddress> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || split(entry->ifa_name, ':')[0] != netdev) continue;
    wire::PortAddress address;
    if (entry->ifa_addr->sa_family == AF_INET) {
      address.address =
          Gid::from_ipv4(ntohl(reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr));
    } else if (entry->ifa_addr->sa_family == AF_INET6) {
      address.address = Gid::from_bytes(reinterpret_cast<sockaddr_in6*>(entry->ifa_addr)->sin6_addr.s6_addr);
    } else if (entry->ifa_addr->sa_family == AF_PACKET) {
      const auto* link = reinterpret_cast<sockaddr_ll*>(entry->ifa_addr);
      if (link->sll_halen == 6 && be48(link->sll_addr) != 0) address.mac = be48(link->sll_addr);
    }
    if (address.address && entry->ifa_netmask != nullptr)
      address.prefix_length = bits_in(*entry->ifa_netmask);
    // `ip address add GROUP autojoin` lists a membership as an address.
    if (address.mac || (address.address && !address.address->is_multicast())) found.push_back(address);
  }
  return found;
}

std::vector<wire::PortAddress> rdma_addresses(const std::string& device, unsigned port) {
  std::vector<wire::PortAddress> found;
  const std::string folder = rdma_port_folder(device, port);
  const std::string table = folder + "/gids/";
  for (const std::string& index : names_in(table)) {
    const auto gid = Gid::parse(first_line(table + index));
    if (gid && gid->guid() != 0) found.push_back({.address = gid});
  }
  const uint64_t lid = read_number(folder + "/lid").value_or(0);
  if (lid != 0 && lid < 0xc000) found.push_back({.lid = static_cast<uint16_t>(lid)});
  return found;
}

class AddressTap final : public Tap {
 public:
  AddressTap(TapOptions options, Recorder& recorder) : options_(std::move(options)), recorder_(recorder) {}

  void record_state() override {
    recorded_.clear();
    poll();
  }

  void poll() override {
    if (!options_.netdev.empty()) record_new(netdev_addresses(options_.netdev));
    if (!options_.device.empty()) record_new(rdma_addresses(options_.device, options_.port));
  }

  Duration interval() const override { return 10 * kSecond; }

 private:
  void record_new(const std::vector<wire::PortAddress>& addresses) {
    for (const wire::PortAddress& address : addresses) {
      if (recorded_.emplace(address.address, address.mac, address.lid).second) recorder_.record(address);
    }
  }

  TapOptions options_;
  Recorder& recorder_;
  std::set<std::tuple<std::optional<Gid>, std::optional<Mac>, std::optional<uint16_t>>> recorded_;
};

// By index, as the netdev may have been renamed, or another given its name.
std::optional<ifreq> ask(const Descriptor& socket, unsigned index, unsigned long question,
                         void* data = nullptr) {
  ifreq request{};
  request.ifr_ifindex = static_cast<int>(index);
  if (ioctl(socket.get(), SIOCGIFNAME, &request) != 0) return std::nullopt;
  request.ifr_data = static_cast<char*>(data);
  return ioctl(socket.get(), question, &request) == 0 ? std::optional(request) : std::nullopt;
}

}  // namespace

std::vector<std::string> all_netdevs() {
  const std::unique_ptr<struct if_nameindex, decltype(&if_freenameindex)> all(if_nameindex(),
                                                                              if_freenameindex);
  std::vector<std::string> names;
  for (const auto* entry = all.get(); entry != nullptr && entry->if_index != 0; ++entry)
    names.emplace_back(entry->if_name);
  return names;
}

std::string sign_of_use(const std::string& netdev) {
  if (!Netdev(netdev).bus_address().empty()) return "it is a physical port";
  if (const auto above = netdevs_above(netdev); !above.empty()) return above[0] + " is built on it";
  for (const wire::PortAddress& found : netdev_addresses(netdev)) {
    const bool automatic = !found.address || found.address->prefix() >> 48 == 0xfe80;
    if (!automatic) return "it has the address " + found.address->short_text();
  }
  return {};
}

Netdev::Netdev(const std::string& name)
    : socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)), index_(if_nametoindex(name.c_str())) {
  if (index_ != 0) return;
  throw Error(fmt::format("there is no netdev named {}; this host has {}", name, listed(all_netdevs(), 12)));
}

bool Netdev::exists() const { return ask(socket_, index_, SIOCGIFFLAGS).has_value(); }

bool Netdev::link_up() {
  const ifreq answer = ask(socket_, index_, SIOCGIFFLAGS).value_or(ifreq{});
  if (!known_losses_) {
    // sysfs shows another namespace's netdevs if it was mounted there.
    const std::string folder = fmt::format("/sys/class/net/{}/", std::string(answer.ifr_name));
    if (read_number(folder + "ifindex") == index_)
      carrier_losses_.reset(open((folder + "carrier_down_count").c_str(), O_RDONLY | O_CLOEXEC));
  }
  std::array<char, 24> text{};
  if (carrier_losses_ && pread(carrier_losses_.get(), text.data(), text.size() - 1, 0) < 0)
    carrier_losses_.reset();
  const uint64_t losses = parse_number(trim(text.data())).value_or(0);
  return losses <= std::exchange(known_losses_, losses).value_or(losses) &&
         (answer.ifr_flags & IFF_RUNNING) != 0;
}

std::string Netdev::bus_address() const {
  ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
  ask(socket_, index_, SIOCETHTOOL, &driver);
  // Virtual devices put other words there, such as "tun" or "N/A".
  const std::string address = driver.bus_info;
  const auto on_bus = [&](const std::string& bus) {
    return std::filesystem::exists("/sys/bus/" + bus + "/devices/" + address);
  };
  const std::vector<std::string> buses = names_in("/sys/bus");
  return !address.empty() && std::any_of(buses.begin(), buses.end(), on_bus) ? address : "";
}

int Netdev::mtu() const { return ask(socket_, index_, SIOCGIFMTU).value_or(ifreq{}).ifr_mtu; }

std::unique_ptr<Tap> open_address_tap(const TapOptions& options, Recorder& recorder) {
  if (options.netdev.empty() && options.device.empty()) return nullptr;
  return std::make_unique<AddressTap>(options, recorder);
}

}  // namespace mcscope::capture

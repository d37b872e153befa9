#include "capture/taps/socket/arrival.hpp"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>

#include "base/error.hpp"
#include "capture/os/clock.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/socket/tables.hpp"

namespace mcscope::capture {
namespace {

// It gets one byte of each packet that is addressed to the group, from all netdevs.
Descriptor open_group_watch(const Gid& group) {
  constexpr uint16_t kLoadWord = BPF_LD | BPF_W | BPF_ABS;
  std::vector<sock_filter> program;
  const auto require = [&](uint32_t offset, uint32_t value) {
    program.push_back({kLoadWord, 0, 0, offset});
    program.push_back({BPF_JMP | BPF_JEQ | BPF_K, 1, 0, value});
    program.push_back({BPF_RET | BPF_K, 0, 0, 0});
  };
  require(static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_PROTOCOL), group.is_ipv4() ? ETH_P_IP : ETH_P_IPV6);
  if (group.is_ipv4()) require(16, group.ipv4());
  for (uint32_t at = 0; at < 16 && !group.is_ipv4(); at += 4) require(24 + at, be32(&group.bytes[at]));
  program.push_back({BPF_RET | BPF_K, 0, 0, 1});

  Descriptor watch(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!watch && errno == EPERM) throw Error("capturing needs root, or CAP_NET_RAW; run it with sudo");
  const sock_fprog filter{static_cast<uint16_t>(program.size()), program.data()};
  const sockaddr_ll all{.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL)};
  if (!watch || setsockopt(watch.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0 ||
      bind(watch.get(), reinterpret_cast<const sockaddr*>(&all), sizeof all) != 0)
    throw os_error("cannot watch the netdevs");
  return watch;
}

// One on which it is also joined, if there is any; else the first on which it arrives.
std::string await_arrival(const Gid& group, const std::vector<std::string>& joined, Duration patience,
                          Netdevs& netdevs) {
  const Descriptor watch = open_group_watch(group);
  const Duration deadline = steady_clock() + patience;
  std::string first;
  pollfd waiting{.fd = watch.get(), .events = POLLIN};
  for (Duration left = patience; left > 0; left = deadline - steady_clock()) {
    if (::poll(&waiting, 1, static_cast<int>(left / kMillisecond) + 1) <= 0) continue;
    sockaddr_ll from{};
    socklen_t size = sizeof from;
    uint8_t byte = 0;
    if (recvfrom(watch.get(), &byte, 1, MSG_DONTWAIT, reinterpret_cast<sockaddr*>(&from), &size) < 0 ||
        from.sll_pkttype == PACKET_OUTGOING)
      continue;
    std::string name = netdevs.name_of(static_cast<uint32_t>(from.sll_ifindex));
    if (joined.empty() || std::ranges::count(joined, name) != 0) return name;
    if (first.empty()) first = name;
  }
  return first;
}

std::string routed_netdev(const Gid& group) {
  std::ifstream table("/proc/net/route");
  wire::Route best;
  for (const wire::Route& route : parse_routes(table)) {
    const bool matches =
        route.length == 0 ||
        (group.is_ipv4() && (route.prefix.ipv4() ^ group.ipv4()) >> (32 - route.length) == 0);
    if (matches && (best.netdev.empty() || route.length > best.length)) best = route;
  }
  return best.netdev;
}

}  // namespace

std::string netdev_for_group(const Gid& group, Duration patience) {
  Netdevs netdevs;
  std::vector<std::string> joined;
  for (const wire::HostGroup& entry : group.is_ipv4()
                                          ? parse_igmp(read_text("/proc/net/igmp").value_or(""))
                                          : parse_igmp6(read_text("/proc/net/igmp6").value_or(""))) {
    if (entry.group == group) joined.push_back(entry.netdev);
  }
  if (std::string arrival = await_arrival(group, joined, patience, netdevs); !arrival.empty()) return arrival;
  if (!joined.empty()) return joined[0];
  if (std::string routed = routed_netdev(group); !routed.empty()) return routed;
  if (const std::vector<std::string> up = netdevs.running(); up.size() == 1) return up[0];
  throw Error(group.short_text() +
              " arrives on no netdev, is joined on none and has no route; name the netdev with -i");
}

}  // namespace mcscope::capture

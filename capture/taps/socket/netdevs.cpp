#include "capture/taps/socket/netdevs.hpp"

#include <linux/gen_stats.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "capture/os/files.hpp"

namespace mcscope::capture {
namespace {

uint8_t rp_filter_of(const std::string& netdev) {
  return static_cast<uint8_t>(read_number("/proc/sys/net/ipv4/conf/" + netdev + "/rp_filter").value_or(0));
}

bool exists(const char* path) { return access(path, F_OK) == 0; }

// Code that is built in has no folder in /sys/module, so only its symbols show it.
bool kernel_has_nftables() {
  if (!exists("/proc/modules")) return true;
  std::ifstream symbols("/proc/kallsyms");
  for (std::string line; std::getline(symbols, line);) {
    if (line.ends_with(" nft_do_chain")) return true;
  }
  return false;
}

}  // namespace

Netdevs::Netdevs() : route_(NETLINK_ROUTE) { refresh(); }

void Netdevs::refresh() {
  std::map<uint32_t, Link> links;
  const int error = route_.dump(RTM_GETLINK, ifinfomsg{}, [&](Bytes body) {
    if (body.size() < sizeof(ifinfomsg)) return;
    const auto header = load<ifinfomsg>(body.data());
    const NetlinkAttributes attributes(body.subspan(sizeof header));
    const NetlinkAttributes info(attributes[IFLA_LINKINFO]);
    const NetlinkAttributes data(info[IFLA_INFO_DATA]);
    Link link{.name = attributes.text(IFLA_IFNAME),
              .kind = info.text(IFLA_INFO_KIND),
              .master = attributes.number<uint32_t>(IFLA_MASTER),
              .mtu = attributes.number<uint32_t>(IFLA_MTU)};
    if (link.kind != "veth" && attributes[IFLA_LINK_NETNSID].empty())
      link.parent = attributes.number<uint32_t>(IFLA_LINK);
    if (link.kind == "vlan") link.tag = data.number<uint16_t>(IFLA_VLAN_ID);
    if (header.ifi_type == ARPHRD_INFINIBAND && attributes[IFLA_BROADCAST].size() >= 10)
      link.tag = be16(&attributes[IFLA_BROADCAST][8]);
    link.xdp = NetlinkAttributes(attributes[IFLA_XDP]).number<uint8_t>(IFLA_XDP_ATTACHED) != 0;
    link.running = (header.ifi_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
    link.switches = link.kind == "openvswitch" ||
                    (link.kind == "bridge" && data.number<uint8_t>(IFLA_BR_VLAN_FILTERING) != 0);
    links[static_cast<uint32_t>(header.ifi_index)] = std::move(link);
  });
  if (error == 0) links_ = std::move(links);
}

std::string Netdevs::name_of(uint32_t index) {
  if (index == 0) return {};
  if (!links_.contains(index)) refresh();
  // A socket may stay bound to a netdev that has gone.
  return links_.try_emplace(index, Link{.name = "netdev " + std::to_string(index)}).first->second.name;
}

std::vector<std::string> Netdevs::running() const {
  std::vector<std::string> names;
  for (const auto& [index, link] : links_) {
    if (link.running) names.push_back(link.name);
  }
  return names;
}

std::vector<Netdevs::Stacking> Netdevs::stackings() const {
  std::multimap<uint32_t, std::pair<uint32_t, bool>> above;
  for (const auto& [index, link] : links_) {
    const auto master = links_.find(link.master);
    // Programs use the members of a VRF, and the ports of Open vSwitch, by their own names.
    if (master != links_.end() && master->second.kind != "vrf" && master->second.kind != "openvswitch")
      above.insert({index, {link.master, false}});
    if (link.parent != index && links_.contains(link.parent))
      above.insert({link.parent, {index, link.kind == "ipoib"}});
  }
  std::vector<Stacking> pairs;
  for (const auto& [index, link] : links_) {
    std::vector<std::pair<uint32_t, bool>> reached = {{index, false}};
    std::set<uint32_t> seen = {index};
    for (size_t next = 0; next < reached.size(); ++next) {
      for (auto [step, end] = above.equal_range(reached[next].first); step != end; ++step) {
        const auto [upper, partition] = step->second;
        if (!seen.insert(upper).second) continue;
        reached.emplace_back(upper, partition || reached[next].second);
        pairs.push_back({link.name, links_.at(upper).name, reached.back().second});
      }
    }
  }
  return pairs;
}

std::vector<wire::ReceivingNetdev> Netdevs::receiving(const std::string& netdev) const {
  std::vector<std::pair<uint32_t, uint16_t>> reached;  // with their tags
  for (const auto& [index, link] : links_) {
    if (link.name == netdev) reached.emplace_back(index, link.kind == "vlan" ? 0 : link.tag);
  }
  std::vector<wire::ReceivingNetdev> netdevs;
  std::set<uint32_t> seen;
  for (size_t next = 0; next < reached.size(); ++next) {
    const auto [index, tag] = reached[next];
    if (!seen.insert(index).second) continue;
    const Link& link = links_.at(index);
    if (link.switches) return {};
    const auto master = links_.find(link.master);
    const bool in_vrf = master != links_.end() && master->second.kind == "vrf";
    netdevs.push_back({.netdev = link.name,
                       .vlan = tag,
                       .enslaved = master != links_.end() && !in_vrf,
                       .rp_filter = std::max(rp_filter_of(link.name), rp_filter_of("all")),
                       .mtu = link.mtu,
                       .vrf = in_vrf ? master->second.name : "",
                       .xdp = link.xdp});
    if (netdevs.back().enslaved) reached.emplace_back(link.master, tag);
    for (const auto& [other, upper] : links_) {
      if (upper.parent == index) reached.emplace_back(other, upper.tag != 0 ? upper.tag : tag);
    }
  }
  return netdevs;
}

int64_t Netdevs::ingress_drops(const std::vector<wire::ReceivingNetdev>& netdevs) {
  int64_t drops = 0;
  route_.dump(RTM_GETQDISC, tcmsg{}, [&](Bytes body) {
    if (body.size() < sizeof(tcmsg)) return;
    const auto header = load<tcmsg>(body.data());
    const auto link = links_.find(static_cast<uint32_t>(header.tcm_ifindex));
    if (header.tcm_parent != TC_H_INGRESS || link == links_.end() ||
        std::ranges::count(netdevs, link->second.name, &wire::ReceivingNetdev::netdev) == 0)
      return;
    const NetlinkAttributes statistics(NetlinkAttributes(body.subspan(sizeof header))[TCA_STATS2]);
    drops += statistics.number<uint32_t>(TCA_STATS_QUEUE, offsetof(gnet_stats_queue, drops) / 4);
  });
  return drops;
}

Firewall::Firewall() : netfilter_(NETLINK_NETFILTER) {}

std::optional<std::string> Firewall::tables() {
  std::string names;
  const auto add = [&](std::string_view name) { (names += names.empty() ? "" : ",") += name; };
  for (const char* path : {"/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"}) {
    if (!exists(path)) continue;
    const auto text = read_text(path);
    if (!text) return std::nullopt;
    for (const std::string_view name : words_of(*text)) add(name);
  }
  if (!exists("/sys/module/nf_tables")) {
    if (!built_in_) built_in_ = kernel_has_nftables();
    if (!*built_in_) return names;
  }
  const int error =
      netfilter_.dump(NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETTABLE, nfgenmsg{}, [&](Bytes body) {
        if (body.size() >= sizeof(nfgenmsg) && names.size() < 200)
          add(NetlinkAttributes(body.subspan(sizeof(nfgenmsg))).text(NFTA_TABLE_NAME));
      });
  return error == 0 ? std::optional(names) : std::nullopt;
}

}  // namespace mcscope::capture

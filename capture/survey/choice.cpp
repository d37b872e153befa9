#include "capture/survey/choice.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/events/failure_reasons.hpp"

namespace mcscope::capture {
namespace {

using NetdevSet = std::set<std::string>;

// A group needs a capture on these netdevs.
struct Need {
  NetdevSet netdevs;
  std::string reason;
  bool any_will_do = false;
};

std::string names_text(const NetdevSet& names) { return listed({names.begin(), names.end()}, 8); }

std::string port_text(const PortNames& port) {
  return port.netdev.empty() ? fmt::format("{}:{}", port.device, port.port) : port.netdev;
}

bool sees(const Survey& survey, const std::string& captured, const std::string& netdev) {
  return captured == netdev || survey.stacked.contains({captured, netdev});
}

bool is_on_port(const Survey& survey, const std::string& netdev, const PortNames& port) {
  return sees(survey, port.netdev, netdev) || survey.partitions.contains({port.netdev, netdev});
}

// A packet shows on each netdev of a stack.
NetdevSet topmost(const Survey& survey, const NetdevSet& netdevs) {
  NetdevSet top = netdevs;
  for (const auto& [lower, upper] : survey.stacked) {
    if (netdevs.contains(upper)) top.erase(lower);
  }
  return top;
}

NetdevSet joined_and_arriving(const Survey& survey, const GroupPresence& presence) {
  NetdevSet both = presence.joined;
  std::erase_if(both, [&](const std::string& joined) {
    return std::ranges::none_of(presence.arriving,
                                [&](const std::string& arriving) { return sees(survey, arriving, joined); });
  });
  return both;
}

// Link-local groups, NTP, PTP, SSDP and their like are on every network, and say nothing of a feed.
bool is_housekeeping(const Gid& group) {
  if (group.is_ipv4()) return group.ipv4() >> 9 == 0xe000'0000 >> 9 || group.ipv4() >= 0xefff'fffa;
  return (group.bytes[1] & 0xf) <= 2 || group.guid() == 0xc || group.guid() == 0x101 || group.guid() == 0x181;
}

bool matters(const Survey& survey, const Gid& group) {
  return survey.wanted.empty() ? !is_housekeeping(group) : survey.wanted.names(group);
}

std::vector<Need> needs_in(const Survey& survey) {
  std::vector<Need> needs;
  for (const auto& [group, presence] : survey.groups) {
    if (!matters(survey, group)) continue;
    const auto add = [&, name = group.short_text()](NetdevSet netdevs, const char* verb, bool any_will_do) {
      if (netdevs.size() > 1 || survey.wanted.empty()) netdevs.erase("lo");
      std::erase_if(netdevs, [&](const std::string& netdev) {
        return survey.rdma_only && std::ranges::none_of(survey.rdma_ports, [&](const PortNames& port) {
                 return is_on_port(survey, netdev, port);
               });
      });
      if (!netdevs.empty())
        needs.push_back({netdevs, fmt::format("{} {} on {}", name, verb, names_text(netdevs)), any_will_do});
    };
    // A join on the wrong netdev shows as that only where the feed arrives. From the join's netdev it would
    // look like a loss. But a group that nobody named or joined may merely be flooded here.
    const bool arrival_leads = presence.sent.empty() && !presence.arriving.empty() &&
                               joined_and_arriving(survey, presence).empty() &&
                               !(survey.wanted.empty() && presence.joined.empty());
    if (arrival_leads) {
      add(topmost(survey, presence.arriving), "arrives", true);
    } else {
      add(topmost(survey, presence.sent), "is sent", false);
      add(presence.joined, "is joined", false);
    }
  }
  return needs;
}

const wire::Route* route_to(const Gid& group, const Survey& survey) {
  const wire::Route* best = nullptr;
  for (const wire::Route& route : survey.routes) {
    const bool matches =
        route.length == 0 ||
        (group.is_ipv4() && (route.prefix.ipv4() ^ group.ipv4()) >> (32 - route.length) == 0);
    if (matches && (best == nullptr || route.length > best->length)) best = &route;
  }
  return best;
}

// The default route is left out: on a cluster it leads to the management network.
NetdevSet multicast_routes(const Survey& survey) {
  NetdevSet netdevs;
  for (const wire::Route& route : survey.routes) {
    if (survey.wanted.empty() && route.prefix.is_multicast()) netdevs.insert(route.netdev);
  }
  for (const Gid& named : survey.wanted.addresses) {
    const wire::Route* route = route_to(ip_group_of(named).value_or(named), survey);
    if (route != nullptr && route->prefix.is_multicast()) netdevs.insert(route->netdev);
  }
  return netdevs;
}

[[noreturn]] void refuse_to_choose(const Survey& survey, const std::string& why) {
  throw Error(fmt::format("{}: {}; name {}the port with -i NETDEV or -d DEVICE[:PORT]", wire::kPortUnclear,
                          why, survey.wanted.empty() ? "the feed with --group, or " : ""));
}

// Verbs traffic passes no netdev, so any RDMA port may carry some.
void require_no_other_rdma_port(const Survey& survey, const PortChoice& choice) {
  for (const PortNames& port : survey.rdma_ports) {
    if (!is_on_port(survey, choice.port.netdev, port))
      refuse_to_choose(survey, fmt::format("{}, but {} is an RDMA port", choice.reason, port_text(port)));
  }
}

std::optional<PortChoice> choose_by_needs(const Survey& survey) {
  const std::vector<Need> needs = needs_in(survey);
  if (needs.empty()) return std::nullopt;
  const PortChoice choice{{.netdev = *needs[0].netdevs.begin()}, needs[0].reason};
  if (needs[0].netdevs.size() > 1) refuse_to_choose(survey, choice.reason);
  for (const Need& need : needs) {
    if (need.netdevs != needs[0].netdevs) refuse_to_choose(survey, choice.reason + ", and " + need.reason);
  }
  if (survey.wanted.empty()) require_no_other_rdma_port(survey, choice);
  return choice;
}

// Programs use a port that is a bond's member, or has only a VLAN, through that netdev.
PortNames as_used(const Survey& survey, const PortNames& port) {
  std::vector<std::string> above = survey.netdevs;
  std::erase_if(above, [&](const std::string& netdev) { return !sees(survey, port.netdev, netdev); });
  return above.size() == 1 && above[0] != port.netdev ? PortNames{.netdev = above[0]} : port;
}

// Nothing is sent or joined yet, as when the programs start after the capture.
PortChoice choose_by_layout(const Survey& survey) {
  const std::string silence = survey.wanted.empty() ? "no feed is sent or joined here"
                                                    : "the group is not sent, joined or arriving here";
  if (const NetdevSet routed = multicast_routes(survey); !routed.empty() && !survey.rdma_only) {
    if (routed.size() > 1) refuse_to_choose(survey, silence + ", and routes lead to " + names_text(routed));
    PortChoice choice{{.netdev = *routed.begin()}, "multicast is routed to " + *routed.begin()};
    require_no_other_rdma_port(survey, choice);
    return choice;
  }
  NetdevSet ports;
  for (const PortNames& port : survey.rdma_ports) ports.insert(port_text(as_used(survey, port)));
  if (survey.rdma_ports.size() == 1)
    return {as_used(survey, survey.rdma_ports[0]), "it is the only RDMA port that is up"};
  if (ports.size() == 1) return {{.netdev = *ports.begin()}, "it bonds all RDMA ports that are up"};
  if (ports.size() > 1) refuse_to_choose(survey, "the RDMA ports " + names_text(ports) + " are up");
  if (survey.rdma_only) refuse_to_choose(survey, "no RDMA port is up");
  if (survey.netdevs.size() == 1) return {{.netdev = survey.netdevs[0]}, "it is the only netdev in use"};
  if (survey.netdevs.empty()) refuse_to_choose(survey, "no netdev is up");

  NetdevSet arriving;
  for (const auto& [group, presence] : survey.groups) {
    if (matters(survey, group)) arriving.merge(topmost(survey, presence.arriving));
  }
  if (arriving.size() == 1) return {{.netdev = *arriving.begin()}, "multicast arrives on no other"};
  refuse_to_choose(survey, fmt::format("{}, and {} are in use", silence, listed(survey.netdevs, 8)));
}

}  // namespace

PortChoice choose_port(const Survey& survey) {
  if (std::optional<PortChoice> choice = choose_by_needs(survey)) return *choice;
  return choose_by_layout(survey);
}

std::string missed_by(const PortNames& port, const Survey& survey) {
  const auto seen = [&](const std::string& netdev) {
    return survey.rdma_only ? is_on_port(survey, netdev, port) : sees(survey, port.netdev, netdev);
  };
  for (const Need& need : needs_in(survey)) {
    if (need.any_will_do ? std::ranges::none_of(need.netdevs, seen)
                         : !std::ranges::all_of(need.netdevs, seen))
      return fmt::format("{}: {}, but only {} was captured", wire::kPortMissed, need.reason, port_text(port));
  }
  return {};
}

std::string likeliest_netdev(const Gid& group, const Survey& survey) {
  if (const auto found = survey.groups.find(group); found != survey.groups.end()) {
    const GroupPresence& presence = found->second;
    for (const NetdevSet& netdevs :
         {joined_and_arriving(survey, presence), topmost(survey, presence.arriving), presence.joined,
          topmost(survey, presence.sent)}) {
      if (!netdevs.empty()) return *netdevs.begin();
    }
  }
  if (const wire::Route* route = route_to(group, survey)) return route->netdev;
  if (survey.netdevs.size() == 1) return survey.netdevs[0];
  throw Error(group.short_text() +
              " arrives on no netdev, is joined on none and has no route; name the netdev with -i");
}

}  // namespace mcscope::capture

#include "analyzer/domains/socket/mismatch_texts.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/socket/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr std::string_view kMostMemberships = "net.ipv4.igmp_max_memberships";
constexpr std::string_view kMostOptionMemory = "net.core.optmem_max";
// What one join takes of a socket's option memory, on a 64-bit kernel.
constexpr uint32_t kIpv4JoinBytes = 48;
constexpr uint32_t kIpv6JoinBytes = 56;

std::string addresses_text(const std::vector<Gid>& addresses) {
  std::vector<std::string> texts;
  for (const Gid& address : addresses) texts.push_back(address.short_text());
  return listed(texts);
}

Mismatch describe_missing_join(const HostStack& stack, const HostSocket& socket, const Inflow& feed) {
  const Gid& group = feed.stream->group;
  const char* option = group.is_ipv4() ? "IP_ADD_MEMBERSHIP" : "IPV6_JOIN_GROUP";
  const std::string netdev = feed.netdev_text();
  const KernelJoin* other = socket.join_of(group);
  if (!socket.joins_known() && !stack.joins_of(group).empty()) other = &stack.joins_of(group).back();
  if (other != nullptr && !feed.arrives_on(other->netdev)) {
    return {kNotJoined,
            fmt::format("the feed arrives on {}, and the group is joined on {}", netdev, other->netdev),
            feed.netdevs.empty()
                ? "create a netdev for that VLAN, and join on it"
                : fmt::format("name {0} in {1}; if the program names no netdev, run `ip route add {2}{3} dev "
                              "{0}` and restart it",
                              netdev, option, group.is_ipv4() ? "" : "table local multicast ",
                              group.short_text()),
            {{other->at, "joined on " + other->netdev}}};
  }
  const std::string waiting = fmt::format("it is bound to {}, but", socket.binding());
  if (const std::string_view limit = join_limit(stack, socket, group); !limit.empty()) {
    const uint64_t value =
        (limit == kMostMemberships ? stack.settings.igmp_max_memberships : stack.settings.optmem_max)
            .value_or(0);
    return {kNotJoined,
            fmt::format("{} has not joined the group, and {} = {} allows it no further join", waiting, limit,
                        value),
            fmt::format(
                "run `sysctl -w {}={}` and restart the program, or spread its groups over several sockets",
                limit, std::max<uint64_t>(4 * value, limit == kMostMemberships ? 200 : 131072)),
            {{stack.settings_at, fmt::format("{} is {}", limit, value)}}};
  }
  return {kNotJoined,
          fmt::format("{} has not joined the group{}", waiting,
                      feed.on_any_netdev ? "" : ", which arrives on " + netdev),
          fmt::format("join {} with {}{}, and check the call's result", group.short_text(), option,
                      feed.netdevs.empty() ? "" : " on " + netdev)};
}

Mismatch describe_filter(const HostStack& stack, const HostSocket& socket, const Inflow& feed) {
  const Stream& stream = *feed.stream;
  const auto refuses = [&](const KernelJoin& join) {
    return join.group == stream.group && !join.admits(stream.source);
  };
  const std::span<const KernelJoin> joins =
      std::ranges::any_of(socket.joins, refuses) ? socket.joins : stack.joins_of(stream.group);
  const KernelJoin& join = *std::ranges::find_if(joins, refuses);
  const std::string sender = stream.source.short_text();
  const std::string filter = join.only_included ? "admits only " + addresses_text(join.included)
                                                : "blocks " + addresses_text(join.excluded);
  return {kSourceFiltered,
          fmt::format("the sender is {}, and the join {}", sender, filter),
          join.only_included
              ? fmt::format("join with {} as the source, in {}", sender,
                            stream.group.is_ipv4() ? "IP_ADD_SOURCE_MEMBERSHIP" : "MCAST_JOIN_SOURCE_GROUP")
              : fmt::format("unblock {} with MCAST_UNBLOCK_SOURCE, if the program should hear it", sender),
          {{join.at, "the join " + filter}}};
}

Mismatch describe_binding(const HostSocket& socket, const Inflow& feed, Barrier found) {
  const Stream& stream = *feed.stream;
  const std::string rebind =
      fmt::format("bind the socket to {} or {}", group_text(stream),
                  endpoint_text(stream.group.is_ipv4() ? Gid::from_ipv4(0) : Gid{}, feed.port()));
  if (found == Barrier::port)
    return {
        kNoListener,
        fmt::format("the feed is on port {}, and the socket is bound to port {}", feed.port(), socket.port),
        rebind};
  if (found == Barrier::netdev) {
    return {kNoListener,
            fmt::format("the feed arrives on {}, and the socket is bound to {}", feed.netdev_text(),
                        socket.netdev),
            fmt::format("name {} in SO_BINDTODEVICE, or leave that option out", feed.netdev_text())};
  }
  if (found == Barrier::peer) {
    return {kNoListener,
            fmt::format("the sender is {}, and the socket is connected to {}", sender_text(stream),
                        endpoint_text(socket.peer.value_or(Gid{}), socket.peer_port)),
            "do not connect the receiving socket; send from another one"};
  }
  return {kNoListener,
          fmt::format("the feed is addressed to {}, and the socket is bound to {}{}",
                      stream.group.short_text(), socket.address.short_text(),
                      found == Barrier::family && socket.ipv6_only ? " for IPv6 only" : ""),
          rebind};
}

}  // namespace

std::string_view join_limit(const HostStack& stack, const HostSocket& socket, const Gid& group) {
  const uint32_t memory = socket.option_memory.value_or(0);
  const auto is_held = [&](const KernelJoin& join) {
    return join.group.is_ipv4() && join.life.maybe.to >= socket.life.surely.to;
  };
  const size_t joins = socket.joins_known()
                           ? static_cast<size_t>(std::ranges::count_if(socket.joins, is_held))
                           : std::min<size_t>(memory / kIpv4JoinBytes, stack.joins.size());
  const wire::ReceiveSettings& limits = stack.settings;
  if (group.is_ipv4() && limits.igmp_max_memberships && joins >= *limits.igmp_max_memberships)
    return kMostMemberships;
  const uint64_t needed = uint64_t{memory} + (group.is_ipv4() ? kIpv4JoinBytes : kIpv6JoinBytes);
  return limits.optmem_max && needed >= *limits.optmem_max ? kMostOptionMemory : "";
}

Mismatch describe_mismatch(const HostStack& stack, const HostSocket& socket, const Inflow& feed,
                           Barrier found) {
  Mismatch mismatch = found == Barrier::not_joined ? describe_missing_join(stack, socket, feed)
                      : found == Barrier::source   ? describe_filter(stack, socket, feed)
                                                   : describe_binding(socket, feed, found);
  mismatch.evidence.push_back({socket.at, fmt::format("{} is bound to {}", socket.name(), socket.binding())});
  if (feed.first.frame != 0) {
    mismatch.evidence.push_back(
        {feed.first, fmt::format("the first datagram from {} to {}", sender_text(*feed.stream),
                                 group_text(*feed.stream))});
  }
  return mismatch;
}

}  // namespace mcscope::analyzer

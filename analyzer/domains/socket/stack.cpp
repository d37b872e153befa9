#include "analyzer/domains/socket/stack.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/socket/xdp.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

Interval reading_before(Time time, Duration age) {
  return {time - std::clamp<Duration>(age, 0, kForever / 4), time};
}

// An entry without an age was there before the listing that shows it.
Lifetime life_from(Time time, Duration age, Time listing_began) {
  if (age == 0) return {{listing_began, kForever}, {listing_began, kForever}};
  return {{time, kForever}, {reading_before(time, age).from, kForever}};
}

void end_life(Lifetime& life, const Interval& ended) {
  life.surely.to = ended.from;
  life.maybe.to = ended.to;
}

bool is_open(const Lifetime& life) { return life.maybe.to == kForever; }

std::vector<Gid> parse_sources(std::string_view text) {
  std::vector<Gid> sources;
  for (const std::string_view word : split(text, ',')) {
    if (const auto source = Gid::parse(word)) sources.push_back(*source);
  }
  return sources;
}

}  // namespace

bool KernelJoin::admits(const Gid& source) const {
  return std::ranges::count(excluded, source) == 0 &&
         (!only_included || std::ranges::count(included, source) != 0);
}

const KernelJoin* HostSocket::join_of(const Gid& group) const {
  const auto found = std::ranges::find(joins, group, &KernelJoin::group);
  return found == joins.end() ? nullptr : &*found;
}

std::string endpoint_text(const Gid& address, uint16_t port) {
  return address.is_ipv4() ? fmt::format("{}:{}", address.short_text(), port)
                           : fmt::format("[{}]:{}", address.short_text(), port);
}

std::string HostSocket::binding() const { return endpoint_text(address, port); }

std::string HostSocket::name() const {
  return pid == 0 ? "a socket" : fmt::format("the socket of {} (pid {})", process, pid);
}

std::span<const KernelJoin> HostStack::joins_of(const Gid& group) const {
  const auto found = joins.find(group);
  return found == joins.end() ? std::span<const KernelJoin>() : found->second;
}

const wire::Route* HostStack::route_to(const Gid& address) const {
  const wire::Route* best = nullptr;
  for (const wire::Route& route : routes) {
    const bool matches =
        route.length <= 32 && uint64_t{route.prefix.ipv4() ^ address.ipv4()} >> (32 - route.length) == 0;
    if (matches && (best == nullptr || route.length > best->length)) best = &route;
  }
  return best;
}

void StackReader::observe(const Observation& seen) {
  if (seen.packet.kind == wire::Kind::igmp && seen.packet.direction != wire::Direction::out) {
    const auto found = stacks_.find(seen.point);
    const Gid& to = seen.packet.destination;
    if (found != stacks_.end() && (to == Gid::from_ipv4(0xe0000001) || found->second.joins.contains(to)))
      found->second.igmp_arrivals.push_back(seen.time);
  }
  if (seen.event == nullptr) return;
  const wire::Event& event = *seen.event;
  if (const auto status = event.as<wire::TapStatus>()) note_status(seen, *status);
  if (const auto socket = event.as<wire::UdpSocket>()) note_socket(seen, *socket);
  if (const auto join = event.as<wire::GroupJoin>()) note_join(seen, *join);
  if (const auto settings = event.as<wire::ReceiveSettings>()) note_settings(seen, *settings);
  if (const auto options = event.as<wire::SocketOptions>())
    stacks_[seen.point].sockets[options->inode].options = options;
  if (auto counters = event.as<wire::ReceiveCounters>()) {
    // So that no sum overflows, whatever a damaged file says.
    for (int64_t* rise :
         {&counters->delivered, &counters->tcp_and_icmp, &counters->no_socket, &counters->overflows,
          &counters->bad_checksums, &counters->reverse_path, &counters->unassembled, &counters->tc_drops})
      *rise = std::clamp<int64_t>(*rise, INT32_MIN, INT32_MAX);
    stacks_[seen.point].counters.push_back({*counters, reading_before(seen.time, counters->age), seen.at});
  }
  if (auto route = event.as<wire::Route>()) {
    route->netdev = printable(route->netdev);
    stacks_[seen.point].routes.push_back(*route);
  }
  if (auto netdev = event.as<wire::ReceivingNetdev>()) {
    netdev->netdev = printable(netdev->netdev);
    netdev->vrf = printable(netdev->vrf);
    auto& netdevs = stacks_[seen.point].netdevs;
    const auto known = std::ranges::find(netdevs, netdev->netdev, &wire::ReceivingNetdev::netdev);
    note_xdp(seen, *netdev, known == netdevs.end(), stacks_[seen.point].xdp_programs);
    if (known != netdevs.end()) netdev->rp_filter = std::max(netdev->rp_filter, known->rp_filter);
    (known == netdevs.end() ? netdevs.emplace_back() : *known) = *netdev;
  }
  if (auto flow = event.as<wire::FlowDrops>()) {
    for (std::string* text : {&flow->netdev, &flow->reason, &flow->function}) *text = printable(*text);
    HostStack& stack = stacks_[seen.point];
    const DroppedFlow dropped{*flow, {reading_before(seen.time, flow->age), flow->rise, seen.at}};
    stack.flow_drops.emplace(flow->group, dropped);
    stack.lacks_reasons |= flow->reason.empty();
    if (dropped.is_by_xdp() && flow->port)
      stack.xdp_drops[{flow->group, *flow->port, flow->source}].add(dropped.drops.when);
  }
}

void StackReader::note_status(const Observation& seen, const wire::TapStatus& status) {
  if (status.tap == wire::kDropsTap) {
    HostStack& stack = stacks_[seen.point];
    if (!status.active)
      stack.why_not_probed = status.reason.empty() ? "they failed" : printable(status.reason);
    stack.probed = stack.why_not_probed.empty();
  } else if (status.tap == wire::kSocketTap && !status.active) {
    stacks_[seen.point].why_not_watched = printable(status.reason);
  } else if (status.tap == wire::kSocketTap) {
    const bool first = stacks_[seen.point].settings_at.frame == 0;
    listings_[seen.point] = {.began = first ? kAlways : seen.time, .under_way = true};
  }
}

void StackReader::note_socket(const Observation& seen, wire::UdpSocket record) {
  HostSocket& socket = stacks_[seen.point].sockets[record.inode];
  if (!record.present) return end_life(socket.life, reading_before(seen.time, record.age));
  Listing& listing = listings_[seen.point];
  if (listing.under_way) listing.sockets.insert(record.inode);
  if (socket.at.frame == 0) socket.life = life_from(seen.time, record.age, listing.began);
  end_life(socket.life, {kForever, kForever});
  socket.at = seen.at;
  record.process = printable(record.process);
  record.netdev = printable(record.netdev);
  record.option_memory = std::max(record.option_memory, socket.option_memory);
  static_cast<wire::UdpSocket&>(socket) = std::move(record);
}

void StackReader::note_join(const Observation& seen, const wire::GroupJoin& record) {
  HostStack& stack = stacks_[seen.point];
  Listing& listing = listings_[seen.point];
  KernelJoin join{printable(record.netdev),
                  record.group,
                  parse_sources(record.included),
                  parse_sources(record.excluded),
                  parse_sources(record.partly_excluded),
                  record.only_included,
                  life_from(seen.time, record.age, listing.began),
                  seen.at};
  if (listing.under_way && record.inode == 0) listing.joins.emplace(join.group, join.netdev);
  std::vector<KernelJoin>& joins =
      record.inode == 0 ? stack.joins[record.group] : stack.sockets[record.inode].joins;
  const auto open = std::ranges::find_if(joins, [&](const KernelJoin& other) {
    return is_open(other.life) && other.group == join.group && other.netdev == join.netdev;
  });
  if (open != joins.end()) {
    if (record.present &&
        std::tie(open->included, open->excluded, open->partly_excluded, open->only_included) ==
            std::tie(join.included, join.excluded, join.partly_excluded, join.only_included))
      return;
    end_life(open->life, reading_before(seen.time, record.age));
  }
  if (record.present) joins.push_back(std::move(join));
}

void StackReader::note_settings(const Observation& seen, wire::ReceiveSettings settings) {
  HostStack& stack = stacks_[seen.point];
  if (settings.firewall) settings.firewall = printable(*settings.firewall);
  if (stack.settings_at.frame != 0 && settings.firewall == "") {
    settings.firewall = stack.settings.firewall;
  } else {
    stack.settings_at = seen.at;
  }
  stack.settings = std::move(settings);

  Listing& listing = listings_[seen.point];
  if (!std::exchange(listing.under_way, false) || listing.began == kAlways) return;
  const Interval ended{listing.began, listing.began};
  for (auto& [inode, socket] : stack.sockets) {
    if (is_open(socket.life) && !listing.sockets.contains(inode)) end_life(socket.life, ended);
  }
  for (auto& [group, joins] : stack.joins) {
    for (KernelJoin& join : joins) {
      if (is_open(join.life) && !listing.joins.contains({group, join.netdev})) end_life(join.life, ended);
    }
  }
}

}  // namespace mcscope::analyzer

// The kernel's rules for handing a multicast datagram to a socket, applied to what reached the port.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/checked_port.hpp"
#include "analyzer/domains/socket/account.hpp"

namespace mcscope::analyzer {
namespace {

// SLP, DHCPv6, SSDP, WS-Discovery, mDNS and LLMNR.
constexpr std::array<uint16_t, 7> kDiscoveryPorts{427, 546, 547, 1900, 3702, 5353, 5355};

// The tap leaves out the group of all hosts, which every netdev is in.
bool is_all_hosts(const Gid& group) {
  return group == Gid::from_ipv4(0xe0000001) || group == Gid::from_halves(0xff02ULL << 48, 1);
}

bool holds(const Interval& outer, const Interval& inner) {
  return outer.from <= inner.from && inner.to <= outer.to;
}

// `counts` says which lifetimes are taken to cover the time.
template <class Counts>
Barrier join_barrier(const HostStack& stack, const HostSocket& socket, const Inflow& feed,
                     const Interval& when, const Counts& counts) {
  const Stream& stream = *feed.stream;
  Barrier result = is_all_hosts(stream.group) ? Barrier::none : Barrier::not_joined;
  for (const KernelJoin& join : stack.joins_of(stream.group)) {
    if (result != Barrier::none && feed.arrives_on(join.netdev) && counts(join.life))
      result = join.admits(stream.source) ? Barrier::none : Barrier::source;
  }
  if (result != Barrier::none || !socket.options || !socket.options->joins_listed) return result;

  // A socket that has not joined gets what others have, unless it asked not to.
  const bool ipv4 = stream.group.is_ipv4();
  if (ipv4 ? socket.options->own_ipv4_groups : socket.options->own_ipv6_groups) result = Barrier::not_joined;
  for (const KernelJoin& join : socket.joins) {
    if (join.group != stream.group || (ipv4 && !feed.arrives_on(join.netdev))) continue;
    if (counts(join.life) && join.admits(stream.source)) return Barrier::none;
    if (join.life.maybe.overlaps(when) && !join.admits(stream.source)) result = Barrier::source;
  }
  return result;
}

template <class Visit>
void for_each_step(const Inflow& feed, const Visit& visit) {
  const Series& series = feed.wire->throughput;
  Time from = series.start;
  for (const Series::Step& step : series.steps) {
    // The series goes by the first sighting anywhere, which may be a little before the one here.
    const Interval when{std::clamp(from, feed.when.from, feed.when.to),
                        std::clamp(from + series.step, feed.when.from, feed.when.to)};
    from += series.step;
    if (step.messages != 0) visit(when, Inflow::Amount{step.packets, step.messages});
  }
}

void find_netdevs(const HostStack& stack, const Marking& marking, Inflow& feed) {
  feed.on_any_netdev = stack.netdevs.empty();
  if (feed.on_any_netdev) return;
  const auto pkey = marking.pkey ? marking.pkey : pkey_of(feed.stream->mgid);
  const uint16_t own = stack.netdevs[0].vlan;
  constexpr uint16_t kFullMember = 0x8000;
  feed.vlan = own == 0 ? marking.vlan.value_or(0) : static_cast<uint16_t>(pkey.value_or(own) | kFullMember);
  for (const wire::ReceivingNetdev& netdev : stack.netdevs) {
    if (!netdev.enslaved && netdev.vlan == feed.vlan) feed.netdevs.push_back(&netdev);
  }
}

// With several sockets, the netdev's sum of source filters does not say whose each source is.
bool filters_are_mixed(const HostStack& stack, const Inflow& feed) {
  const auto unknown = [](const Inflow::Reader& reader) { return !reader.socket->joins_known(); };
  return std::ranges::count_if(feed.readers, unknown) > 1 &&
         std::ranges::any_of(stack.joins_of(feed.stream->group), [&](const KernelJoin& join) {
           return std::ranges::count(join.partly_excluded, feed.stream->source) != 0 ||
                  std::ranges::any_of(join.included,
                                      [&](const Gid& one) { return one != feed.stream->source; });
         });
}

void count_offers(const HostAccount& account, Inflow& feed) {
  const HostStack& stack = *account.stack;
  for_each_step(feed, [&](const Interval& when, const Inflow::Amount& amount) {
    const uint64_t datagrams = amount.datagrams;
    const auto surely = [&](const Lifetime& life) { return holds(life.surely, when); };
    // The host's report on the wire dates a join more closely than the tables do.
    const auto reported = [&](const Lifetime& life) {
      return surely(life) ||
             (when.to <= life.surely.to &&
              std::ranges::any_of(feed.wire->memberships, [&](const Membership& one) {
                return one.joined && Interval{life.maybe.from, when.from}.contains(one.when.from);
              }));
    };
    const bool watched = account.watched.covers(when);
    bool offered = false;
    bool certain = false;
    for (Inflow::Reader& reader : feed.readers) {
      const HostSocket& socket = *reader.socket;
      if (!socket.life.maybe.overlaps(when) || barrier(stack, socket, feed, when) != Barrier::none) continue;
      const bool sure =
          surely(socket.life) && join_barrier(stack, socket, feed, when, surely) == Barrier::none;
      (!watched ? reader.offer.unwatched : sure ? reader.offer.sure : reader.offer.edge) += datagrams;
      reader.messages += amount.messages;
      if (watched && !sure) reader.edges.add(when);
      offered = true;
      certain = certain || sure ||
                (reported(socket.life) && join_barrier(stack, socket, feed, when, reported) == Barrier::none);
    }
    if (offered) (!watched ? feed.offer.unwatched : certain ? feed.offer.sure : feed.offer.edge) += datagrams;
  });
  std::erase_if(feed.readers, [](const Inflow::Reader& reader) { return reader.offer.most() == 0; });
  if (!filters_are_mixed(stack, feed)) return;
  for (Inflow::Reader& reader : feed.readers) reader.filter_unknown = !reader.socket->joins_known();
}

IntervalSet times_counted(const HostStack& stack, const Interval& window) {
  IntervalSet counted;
  Time last = kAlways;
  for (const StackReading& reading : stack.counters) {
    // Aligning the clocks may open a hair's breadth between two readings.
    const bool follows = last >= reading.when.from - kMillisecond;
    if (reading.when.overlaps(window))
      counted.add({follows ? std::min(last, reading.when.from) : reading.when.from, reading.when.to});
    last = reading.when.to;
  }
  return counted;
}

}  // namespace

bool Inflow::arrives_on(const std::string& netdev) const {
  return on_any_netdev || std::ranges::any_of(netdevs, [&](const wire::ReceivingNetdev* own) {
           return own->netdev == netdev || own->vrf == netdev;
         });
}

std::string Inflow::netdev_text() const {
  if (on_any_netdev) return "the receiving netdev";
  return netdevs.empty() ? fmt::format("VLAN {}, for which the host has no netdev", vlan)
                         : netdevs[0]->netdev;
}

Inflow::Amount Inflow::arrivals(const Interval& during, bool surely) const {
  Amount sum;
  for_each_step(*this, [&](const Interval& step, const Amount& amount) {
    if (surely ? holds(during, step) : step.overlaps(during))
      sum = {sum.datagrams + amount.datagrams, sum.messages + amount.messages};
  });
  return sum;
}

bool HostAccount::is_named(const Gid& group) const {
  const Options& options = analysis->options;
  return options.groups.names(group) ||
         std::ranges::any_of(options.expectations, [&](const Options::Expectation& expected) {
           return expected.group.names(group) && std::ranges::count(expected.points, name()) != 0;
         });
}

Barrier binding_barrier(const HostSocket& socket, const Inflow& feed) {
  const Stream& stream = *feed.stream;
  if (stream.group.is_ipv4() ? socket.ipv6_only : socket.address.is_ipv4()) return Barrier::family;
  if (socket.port != feed.port()) return Barrier::port;
  // Connecting a socket also binds it to the host's address.
  if (socket.peer &&
      (*socket.peer != stream.source ||
       (socket.peer_port != 0 && socket.peer_port != stream.source_port.value_or(socket.peer_port))))
    return Barrier::peer;
  if (!socket.bound_to_any() && socket.address != stream.group) return Barrier::address;
  return socket.netdev.empty() || feed.arrives_on(socket.netdev) ? Barrier::none : Barrier::netdev;
}

Barrier barrier(const HostStack& stack, const HostSocket& socket, const Inflow& feed, const Interval& when) {
  if (const Barrier bound = binding_barrier(socket, feed); bound != Barrier::none) return bound;
  return join_barrier(stack, socket, feed, when,
                      [&](const Lifetime& life) { return life.maybe.overlaps(when); });
}

bool is_discovery_port(uint16_t port) { return std::ranges::count(kDiscoveryPorts, port) != 0; }

void follow_feeds(HostAccount& account) {
  const Analysis& analysis = *account.analysis;
  const HostStack& stack = *account.stack;
  account.watched = times_counted(stack, analysis.window);
  if (account.watched.empty()) return;
  std::multimap<uint16_t, const HostSocket*> by_port;
  for (const auto& [inode, socket] : stack.sockets) by_port.emplace(socket.port, &socket);

  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (!stream.group_port || stream.sender_point == account.point) continue;
    const Stream::Sighting* sighting = stream.sighting_at(account.point);
    const std::span<const Row> rows = rows_of(analysis, id);
    const auto row = std::ranges::find(rows, account.point, &Row::place);
    if (sighting == nullptr || row == rows.end()) continue;
    // In a watch, the row counts from the start, and only its series is of the time that is judged.
    if (std::ranges::none_of(row->throughput.steps, &Series::Step::messages)) continue;
    // What a bridge or a router only passes on is seen going out too.
    const auto inward = std::ranges::find_if(sighting->markings, [](const MarkingUse& use) {
      return use.marking.direction != wire::Direction::out;
    });
    if (inward == sighting->markings.end()) continue;

    Inflow& feed = account.feeds.emplace_back(Inflow{id, &stream, &*row, sighting->when, inward->first});
    feed.background = is_check(analysis.options)
                          ? !is_asked_about(analysis.options, feed.port())
                          : is_discovery_port(feed.port()) && !account.is_named(stream.group);
    const uint64_t in_ledger = feed.arrivals({}).datagrams + row->capture_duplicates;
    const bool whole = holds(analysis.window, feed.when);
    feed.others =
        stream.feed && whole ? sighting->packets - std::min(sighting->packets, in_ledger) : row->duplicated;
    find_netdevs(stack, inward->marking, feed);
    for (auto [at, end] = by_port.equal_range(feed.port()); at != end; ++at) {
      if (barrier(stack, *at->second, feed, feed.when) == Barrier::none) feed.readers.push_back({at->second});
    }
    count_offers(account, feed);
  }
}

}  // namespace mcscope::analyzer

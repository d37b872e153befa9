// no-listener, not-joined and source-filtered. The tables prove that a socket cannot get a feed; the work is
// to tell whether it was meant to.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/checked_port.hpp"
#include "analyzer/domains/socket/account.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "analyzer/domains/socket/mismatch_texts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// One that a single reading saw may have been between its bind and its join.
bool has_lasted(const HostSocket& socket, const IntervalSet& watched) {
  const Time last = std::min(socket.life.surely.to, std::prev(watched.end())->to);
  return socket.at.frame != 0 && (socket.life.surely.from == kAlways || last > socket.life.surely.from);
}

int port_distance(const HostSocket& socket, const Inflow& feed) {
  return std::abs(socket.port - feed.port());
}

// A socket that only holds a join, or sends, has a port that the kernel picked.
bool chose_its_port(const HostSocket& socket, const Inflow& feed) {
  if (socket.options) return socket.options->port_chosen;
  return socket.port < 32768 || socket.address.is_multicast() || port_distance(socket, feed) <= 1000;
}

class MismatchFinder {
 public:
  MismatchFinder(HostAccount& account, const std::map<PointId, HostStack>& all_hosts)
      : account_(account), stack_(*account.stack), all_hosts_(all_hosts) {
    std::set<uint16_t> sending_ports;
    for (const Stream& stream : account.analysis->streams) {
      if (stream.sender_point != account.point) continue;
      if (stream.source_port) sending_ports.insert(*stream.source_port);
      sent_.emplace(stream.group, stream.group_port.value_or(0));
    }
    // The port in a program's settings may be the wrong one, so then its sockets face the group's other
    // ports.
    const bool port_is_quiet =
        named_port(account.analysis->options) && std::ranges::all_of(account.feeds, &Inflow::background);
    for (Inflow& feed : account.feeds) {
      arrived_.insert(feed.stream->group);
      if (!feed.background || port_is_quiet) groups_[feed.stream->group].push_back(&feed);
      for (const Inflow::Reader& reader : feed.readers) reads_[reader.socket].insert(feed.stream->group);
    }
    for (const auto& [inode, socket] : stack_.sockets) {
      if (port_is_quiet && !account.feeds.empty() && !is_asked_for(socket)) continue;
      if (has_lasted(socket, account.watched) && !sending_ports.contains(socket.port))
        sockets_.push_back(&socket);
    }
  }

  void run() {
    for (const auto& [group, feeds] : groups_) {
      const size_t before = account_.mismatches.size();
      const bool read = std::ranges::any_of(feeds, [](const Inflow* feed) { return !feed->readers.empty(); });
      for (const HostSocket* socket : sockets_) judge(*socket, feeds, read);
      if (read || account_.mismatches.size() != before) continue;
      if (const KernelJoin* join = join_on_arrival(*feeds[0])) {
        guess_listener(feeds, *join);
      } else if (is_check(account_.analysis->options) && !feeds[0]->background) {
        report_unwanted(feeds);
      }
    }
    for (const HostSocket* socket : sockets_) judge_without_traffic(*socket);
  }

 private:
  using Feeds = std::vector<Inflow*>;

  bool is_idle(const HostSocket& socket) const { return !reads_.contains(&socket); }
  bool reads(const HostSocket& socket, const Gid& group) const {
    return !is_idle(socket) && reads_.at(&socket).contains(group);
  }
  bool is_asked_for(const HostSocket& socket) const {
    return named_port(account_.analysis->options) == socket.port;
  }
  // In a watch, `feed.when` reaches before and beyond the messages that are judged.
  const KernelJoin* join_on_arrival(const Inflow& feed) const {
    const auto joins = stack_.joins_of(feed.stream->group);
    const auto found = std::ranges::find_if(joins, [&](const KernelJoin& join) {
      return feed.arrives_on(join.netdev) && feed.arrivals(join.life.surely, true).messages != 0;
    });
    return found == joins.end() ? nullptr : &*found;
  }

  // The feed's time, without what came before the window or before that entry of a table.
  Interval time_since(const Lifetime& life, const Inflow& feed) const {
    const Time from = std::max({feed.when.from, life.maybe.from, account_.analysis->window.from});
    return {std::min(from, feed.when.to), feed.when.to};
  }

  // The feeds of one group that come nearest to the socket, and that arrived while it was open.
  static Feeds nearest(const HostSocket& socket, Feeds feeds) {
    std::erase_if(feeds, [&](const Inflow* feed) { return !feed->when.overlaps(socket.life.maybe); });
    const auto distance = [&](const Inflow* feed) {
      return std::pair(port_distance(socket, *feed), feed->port());
    };
    if (feeds.empty()) return feeds;
    const auto least = distance(std::ranges::min(feeds, {}, distance));
    std::erase_if(feeds, [&](const Inflow* feed) { return distance(feed) != least; });
    return feeds;
  }

  void judge(const HostSocket& socket, const Feeds& of_group, bool group_is_read) {
    const Gid& group = of_group[0]->stream->group;
    const bool joined_it = socket.join_of(group) != nullptr;
    const bool meant = joined_it || socket.address == group;
    const auto same_port = [&](const Inflow* feed) { return feed->port() == socket.port; };
    if (reads(socket, group) || (!meant && std::ranges::none_of(of_group, same_port))) return;
    const Feeds feeds = nearest(socket, of_group);
    if (feeds.empty()) return;
    const Inflow& feed = *feeds[0];
    const Confidence confidence = meant ? Confidence::proven : Confidence::likely;
    const bool may_have_joined = !socket.joins_known() && is_idle(socket) && !stack_.joins_of(group).empty();
    // Over its whole life: one that joined late or left early is no mismatch.
    const Barrier found = barrier(stack_, socket, feed, socket.life.maybe);
    if (found == Barrier::none) return;
    if (found == Barrier::source) {
      if (meant || !socket.joins_known()) report(socket, feeds, found, confidence);
    } else if (found == Barrier::not_joined) {
      if (meant || may_have_joined || is_asked_for(socket) || (socket.joined_nothing() && is_idle(socket))) {
        report(socket, feeds, found, confidence);
      } else if (!join_limit(stack_, socket, group).empty()) {
        report(socket, feeds, found, Confidence::likely,
               is_idle(socket) ? Severity::error : Severity::warning);
      }
    } else if (found == Barrier::port || found == Barrier::family) {
      if (!meant || stack_.joins_of(group).empty() || !chose_its_port(socket, feed)) return;
      // A program that reads the group may also wait on a port of it that is quiet.
      if (!group_is_read || (is_idle(socket) && !process_reads(socket, group)))
        report(socket, feeds, found, Confidence::likely, group_is_read ? Severity::warning : Severity::error);
    } else if (meant || (may_have_joined && !is_for_another_group(socket))) {
      report(socket, feeds, found, confidence);
    } else if (!group_is_read && is_idle(socket) && join_on_arrival(feed) != nullptr &&
               !is_for_another_group(socket)) {
      report(socket, feeds, found, Confidence::possible);
    }
  }

  bool is_for_another_group(const HostSocket& socket) const {
    return socket.address.is_multicast() || (socket.joins_known() && !socket.joins.empty());
  }

  bool process_reads(const HostSocket& socket, const Gid& group) const {
    return std::ranges::any_of(reads_, [&](const auto& entry) {
      return entry.first->pid == socket.pid && entry.second.contains(group);
    });
  }

  // The host has joined, nobody reads, and it is not known whose the join is.
  void guess_listener(const Feeds& feeds, const KernelJoin& join) {
    if (!join.admits(feeds[0]->stream->source)) return;
    const HostSocket* best = nullptr;
    Feeds missed;
    for (const HostSocket* socket : sockets_) {
      if (socket->joins_known() || !is_idle(*socket) || is_discovery_port(socket->port) ||
          socket->address.is_multicast())
        continue;
      const Feeds near = nearest(*socket, feeds);
      if (near.empty() || binding_barrier(*socket, *near[0]) != Barrier::port ||
          !chose_its_port(*socket, *near[0]) ||
          (best != nullptr && port_distance(*best, *missed[0]) <= port_distance(*socket, *near[0])))
        continue;
      best = socket;
      missed = near;
    }
    if (best != nullptr) {
      return report(*best, missed, Barrier::port,
                    port_distance(*best, *missed[0]) <= 1000 ? Confidence::likely : Confidence::possible);
    }
    const Inflow& feed = *feeds[0];
    if (feed.background) return;
    Finding finding{
        .code = kNoListener,
        .severity = Severity::info,
        .summary = fmt::format("{} has joined {}, but no socket of its kernel is bound to port {}",
                               account_.name(), feed.stream->group.short_text(), feed.port()),
        .fix = fmt::format("nothing, if the receiver bypasses the kernel; otherwise bind its socket to {}",
                           group_text(*feed.stream)),
        .mgid = feed.stream->mgid,
        .point = account_.point,
        .evidence = {{join.at, "joined on " + join.netdev}, {feed.first, "the feed arrives"}},
        .when = time_since(join.life, feed)};
    for (const Inflow* each : feeds) finding.count += each->arrivals({}).messages;
    account_.mismatches.push_back(std::move(finding));
  }

  // A group that is only flooded to a host is no fault, until somebody asks whether its programs get it.
  void report_unwanted(const Feeds& feeds) {
    const Inflow& feed = *feeds[0];
    if (!stack_.joins_of(feed.stream->group).empty()) return;
    Finding finding{.code = kNoListener,
                    .fix =
                        "start the program; if it runs in a container with a network of its own, run "
                        "mcscope check there",
                    .mgid = feed.stream->mgid,
                    .point = account_.point,
                    .evidence = {{feed.first, "the feed arrives"}},
                    .when = feed.when};
    for (const Inflow* each : feeds) {
      if (each->port() == feed.port()) finding.count += each->arrivals({}).datagrams;
    }
    const bool bound = std::ranges::any_of(
        stack_.sockets, [&](const auto& entry) { return entry.second.port == feed.port(); });
    finding.summary = fmt::format("{} for {} reached {}, but {}", counted(finding.count, "datagram"),
                                  group_text(*feed.stream), account_.name(),
                                  bound ? "no socket there has joined the group"
                                        : fmt::format("no socket there is bound to port {}", feed.port()));
    account_.mismatches.push_back(std::move(finding));
  }

  // Where another recorded port of the same host brings it the group.
  bool is_served_elsewhere(const HostSocket& socket, const Gid& group) const {
    return std::ranges::any_of(account_.analysis->streams, [&](const Stream& stream) {
      return stream.group == group &&
             std::ranges::any_of(stream.sightings, [&](const Stream::Sighting& seen) {
               const auto other = all_hosts_.find(seen.place);
               if (seen.place == account_.point || other == all_hosts_.end()) return false;
               const auto same = other->second.sockets.find(socket.inode);
               return same != other->second.sockets.end() && same->second.pid == socket.pid;
             });
    });
  }

  void report(const HostSocket& socket, const Feeds& feeds, Barrier found, Confidence confidence,
              Severity severity = Severity::error) {
    const Inflow& feed = *feeds[0];
    const Gid& group = feed.stream->group;
    const bool listens_elsewhere = (found == Barrier::not_joined || found == Barrier::netdev) &&
                                   std::ranges::any_of(stack_.joins_of(group), [&](const KernelJoin& join) {
                                     return !feed.arrives_on(join.netdev);
                                   });
    if (listens_elsewhere && is_served_elsewhere(socket, group)) return;
    const Mismatch mismatch = describe_mismatch(stack_, socket, feed, found);
    Finding finding{.code = mismatch.cause,
                    .severity = severity,
                    .confidence = confidence,
                    .fix = mismatch.fix,
                    .mgid = feed.stream->mgid,
                    .point = account_.point,
                    .evidence = mismatch.evidence,
                    .when = time_since(socket.life, feed)};
    for (Inflow* each : feeds) {
      const Inflow::Amount missed = each->arrivals(socket.life.maybe);
      each->background = false;
      each->blocked.push_back({&socket, mismatch.cause, missed.messages, mismatch.why, socket.at});
      finding.count += missed.datagrams + (missed.messages == each->wire->received ? each->others : 0);
      finding.when = finding.when->with(time_since(socket.life, *each));
    }
    finding.summary = fmt::format("{} for {} reached {} but not {}: {}", counted(finding.count, "datagram"),
                                  group_text(*feed.stream), account_.name(), socket.name(), mismatch.why);
    if (listens_elsewhere && static_cast<uint64_t>(account_.other_datagrams) >= finding.count) {
      finding.severity = Severity::warning;
      finding.confidence = Confidence::possible;
      finding.details.emplace_back(
          "the host's sockets got as many datagrams from elsewhere, so the group may arrive on that netdev "
          "too");
    }
    account_.mismatches.push_back(std::move(finding));
  }

  // A switch that snoops sends nothing to a host that has not joined.
  void judge_without_traffic(const HostSocket& socket) {
    const Analysis& analysis = *account_.analysis;
    std::map<Gid, const Stream*> wanted;
    const bool waits = socket.bound_to_any() && (socket.joined_nothing() || is_asked_for(socket));
    if (socket.address.is_multicast() && account_.is_named(socket.address)) wanted[socket.address] = nullptr;
    if (socket.bound_to_any() && is_asked_for(socket)) {
      for (const Gid& group : analysis.options.groups.addresses) wanted[group] = nullptr;
    }
    if (!is_discovery_port(socket.port) && (socket.address.is_multicast() || (waits && is_idle(socket)))) {
      for (const Stream& stream : analysis.streams) {
        if (stream.group_port == socket.port && (waits || stream.group == socket.address) &&
            socket.life.surely.overlaps(stream.when))
          wanted[stream.group] = &stream;
      }
    }
    for (const auto& [group, elsewhere] : wanted) {
      if (arrived_.contains(group) || !stack_.joins_of(group).empty() || sent_.contains({group, socket.port}))
        continue;
      const Stream absent{.mgid = group, .group = group, .group_port = socket.port};
      Inflow feed{.stream = elsewhere != nullptr ? elsewhere : &absent, .on_any_netdev = true};
      if (binding_barrier(socket, feed) != Barrier::none) continue;
      const Mismatch mismatch = describe_mismatch(stack_, socket, feed, Barrier::not_joined);
      account_.mismatches.push_back(
          {.code = kNotJoined,
           .severity =
               account_.is_named(group) || socket.address == group ? Severity::error : Severity::warning,
           .confidence = socket.address == group ? Confidence::proven : Confidence::likely,
           .summary = fmt::format("nothing of {} reaches {} on {}: {}", group_text(*feed.stream),
                                  socket.name(), account_.name(), mismatch.why),
           .fix = mismatch.fix,
           .mgid = feed.stream->mgid,
           .point = account_.point,
           .count = sent_meanwhile(socket, group),
           .evidence = mismatch.evidence});
    }
  }

  uint64_t sent_meanwhile(const HostSocket& socket, const Gid& group) const {
    uint64_t sum = 0;
    for (const Stream& stream : account_.analysis->streams) {
      if (stream.group != group || stream.group_port != socket.port) continue;
      Time from = stream.throughput.start;
      for (const Series::Step& step : stream.throughput.steps) {
        sum += socket.life.maybe.overlaps({from, from + stream.throughput.step}) ? step.messages : 0;
        from += stream.throughput.step;
      }
    }
    return sum;
  }

  HostAccount& account_;
  const HostStack& stack_;
  const std::map<PointId, HostStack>& all_hosts_;
  std::map<Gid, Feeds> groups_;
  std::set<Gid> arrived_;
  std::set<std::pair<Gid, uint16_t>> sent_;
  std::map<const HostSocket*, std::set<Gid>> reads_;
  std::vector<const HostSocket*> sockets_;
};

}  // namespace

void find_mismatches(HostAccount& account, const std::map<PointId, HostStack>& all_hosts) {
  if (!account.watched.empty()) MismatchFinder(account, all_hosts).run();
}

}  // namespace mcscope::analyzer

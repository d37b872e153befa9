#include <algorithm>

#include "analyzer/domains/socket/account.hpp"
#include "analyzer/domains/socket/domain.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "analyzer/domains/socket/pasted_counters.hpp"
#include "analyzer/domains/socket/state.hpp"
#include "analyzer/domains/socket/steps.hpp"
#include "analyzer/domains/socket/xdp.hpp"
#include "base/text.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::analyzer {
namespace {

KernelDrops rise_at(const Observation& seen, Duration age, uint64_t count) {
  return {{seen.time - std::clamp<Duration>(age, 0, kForever / 2), seen.time}, count, seen.at};
}

// How many of its messages the sender's capture shows beyond the most that any other place got.
uint64_t reached_nobody(const Stream& stream, PointId sender, const Analysis& analysis) {
  uint64_t left = 0;
  uint64_t arrived = 0;
  for (const Stream::Sighting& sighting : stream.sightings) {
    uint64_t& most = analysis.places[sighting.place].point == sender ? left : arrived;
    most = std::max(most, sighting.packets);
  }
  return left - std::min(left, arrived);
}

// The plain list of groups cannot make a host a member of a source-specific one, as it shows no senders.
void add_source_joins(PointId point, const HostStack& stack, Memberships& members) {
  for (const auto& [group, joins] : stack.joins) {
    const bool source_specific = group.is_ipv4() ? group.bytes[12] == 232 : group.bytes[1] >> 4 == 3;
    for (const KernelJoin& join : joins) {
      if (!source_specific || !join.only_included || stack.counters.empty() ||
          std::ranges::count(stack.netdevs, join.netdev, &wire::ReceivingNetdev::netdev) == 0)
        continue;
      const Interval when{join.life.surely.from,
                          std::min(join.life.surely.to, stack.counters.back().when.to)};
      if (when.from > when.to) continue;
      members.add(point, group,
                  {.when = when,
                   .left = join.life.surely.to != kForever,
                   .doubt = join.life.surely.to != kForever ? join.life.maybe.to - join.life.surely.to : 0,
                   .evidence = {join.at, "the kernel lists the join on " + join.netdev},
                   .sources = join.included,
                   .only_sources = true},
                  false);
    }
  }
}

// The plain list of groups makes the host a member for every sender, but a switch may honour its source
// filter.
bool refuses_sender(const Analysis& analysis, const HostStack& stack, const Misdelivery& message) {
  const Stream& stream = message.stream;
  const auto is_expected = [&](const Options::Expectation& expected) {
    return expected.group.names(stream.group) &&
           std::ranges::count(expected.points, analysis.point_of(message.place).name) != 0;
  };
  bool refused = false;
  for (const KernelJoin& join : stack.joins_of(stream.group)) {
    if (!join.life.maybe.contains(message.time)) continue;
    if (join.admits(stream.source)) return false;
    refused = true;
  }
  return refused && stream.group_port && stream.sender_point != message.place &&
         std::ranges::count(stream.sightings, message.place, &Stream::Sighting::place) == 0 &&
         std::ranges::none_of(analysis.options.expectations, is_expected);
}

class SocketDomain final : public Domain {
 public:
  explicit SocketDomain(const Analysis& analysis) : analysis_(analysis) {}

  void read(const TextInput& text) override { pasted_.read(text); }

  void observe(const Observation& seen) override {
    stack_reader_.observe(seen);
    if (seen.event == nullptr) return;
    if (const auto reading = seen.event->as<wire::SocketDrops>()) note(seen, *reading);
    if (const auto reading = seen.event->as<wire::TransmitDrops>()) {
      DroppingNetdev& netdev = netdevs_[seen.point];
      netdev.point = seen.point;
      netdev.name = printable(reading->netdev);
      netdev.ipoib = reading->ipoib;
      netdev.drops.push_back(rise_at(seen, reading->age, reading->rise));
    }
  }

  DomainFacts settle(Memberships& members) override {
    for (const auto& [point, stack] : stack_reader_.stacks()) add_source_joins(point, stack, members);
    for (auto& [key, socket] : sockets_) {
      if (!socket.drops.empty()) state_.sockets.push_back(std::move(socket));
    }
    for (const auto& [point, netdev] : netdevs_) state_.netdevs.push_back(netdev);

    for (const Stream& stream : analysis_.streams) match_transmit_drops(stream);
    return {.state = &std::as_const(state_)};
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    const auto host = stack_reader_.stacks().find(message.place);
    if (host != stack_reader_.stacks().end() && dropped_by_xdp(host->second, message)) return kHostFiltered;
    if (host != stack_reader_.stacks().end() && refuses_sender(analysis_, host->second, message))
      return Reason::not_wanted;
    const auto drops = sender_drops_.find(sender_key(message.stream));
    if (message.reached_port.value_or(false)) return {};
    const auto& overflow = message.stream.join_overflow;
    // A hole's messages are taken to be due after the arrival before it, which was held until the join's end.
    const bool while_joining = overflow && message.ports_reached == 0 &&
                               message.time >= overflow->when.from &&
                               message.time <= overflow->when.to + kMillisecond +
                                                   analysis_.point_of(message.place).clock.uncertainty;
    const bool in_counter = drops != sender_drops_.end() && drops->second.contains(message.time);
    if (in_counter || while_joining) return kSenderDrop;
    return may_be_dropped_by_xdp(analysis_, stack_reader_.stacks(), message) ? kUnexplained : Code{};
  }

  std::vector<CountedPlace> count() override {
    std::vector<CountedPlace> places;
    for (const auto& [point, stack] : stack_reader_.stacks()) {
      HostAccount& account = accounts_.emplace_back(HostAccount{&analysis_, point, &stack});
      follow_feeds(account);
      find_losses(account, state_.sockets);
      find_mismatches(account, stack_reader_.stacks());
      std::ranges::move(socket_rows(account), std::back_inserter(places));
    }
    return places;
  }

  Conclusions diagnose() const override {
    Conclusions out;
    diagnose_socket(analysis_, out);
    for (const HostAccount& account : accounts_) {
      report_losses(account, out);
      report_xdp(analysis_, account.point, *account.stack, out);
      out.findings.insert(out.findings.end(), account.mismatches.begin(), account.mismatches.end());
      out.open_questions.insert(out.open_questions.end(), account.questions.begin(), account.questions.end());
    }
    out.coverage = socket_coverage(analysis_, accounts_);
    pasted_.diagnose(analysis_, out);
    return out;
  }

  std::vector<Journey::Step> steps(const Stream& stream, const MessageRecord& message) const override {
    return socket_steps(analysis_, accounts_, stream, message);
  }

 private:
  using SenderKey = std::tuple<Gid, Gid, std::optional<uint16_t>, std::optional<uint16_t>>;

  static SenderKey sender_key(const Stream& stream) {
    return {stream.source, stream.group, stream.source_port, stream.group_port};
  }

  void note(const Observation& seen, const wire::SocketDrops& reading) {
    const auto [entry, first] = sockets_.try_emplace({seen.point, reading.inode});
    DroppingSocket& socket = entry->second;
    if (first) {
      socket = {.point = seen.point,
                .inode = reading.inode,
                .pid = reading.pid,
                .process = printable(reading.process),
                .group = reading.group,
                .port = reading.port,
                .dropped_before = reading.total - std::min(reading.total, reading.rise)};
    }
    if (reading.rise == 0) return;
    socket.drops.push_back(rise_at(seen, reading.age, reading.rise));
    socket.most_queued = std::max(socket.most_queued, reading.queued);
    socket.overflow |= reading.overflow;
  }

  // tx_dropped counts every kind of packet, so it gets the blame only where it can account for all of the
  // messages that nobody got.
  void match_transmit_drops(const Stream& stream) {
    if (!stream.group_port || netdevs_.empty()) return;
    const auto sender = stream.sender_point;
    const auto netdev = sender ? netdevs_.find(*sender) : netdevs_.end();
    if (netdev == netdevs_.end()) return;
    IntervalSet dropping;
    uint64_t dropped = 0;
    for (const KernelDrops& rise : netdev->second.drops) {
      if (!rise.when.overlaps(stream.when)) continue;
      dropping.add(rise.when);
      dropped += rise.count;
    }
    const uint64_t vanished = reached_nobody(stream, netdev->first, analysis_);
    if (vanished > 0 && vanished <= dropped) sender_drops_[sender_key(stream)] = std::move(dropping);
  }

  const Analysis& analysis_;
  SocketState state_;
  StackReader stack_reader_;
  std::vector<HostAccount> accounts_;
  PastedUdpCounters pasted_;
  std::map<std::pair<PointId, uint64_t>, DroppingSocket> sockets_;  // by inode
  std::map<PointId, DroppingNetdev> netdevs_;
  std::map<SenderKey, IntervalSet> sender_drops_;
};

}  // namespace

const DomainType kSocketDomain{make_domain<SocketDomain>, kSocketKinds, PastedUdpCounters::format_of};

}  // namespace mcscope::analyzer

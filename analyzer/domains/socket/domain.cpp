#include <algorithm>

#include "analyzer/core/feed.hpp"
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

// How many messages each of some packets in a row may have held, since the counter counts packets.
uint64_t messages_per_packet(const Stream& stream, std::span<const Row> rows, PointId sender) {
  const Feed::AtPlace* const feed = stream.feed ? stream.feed->at(sender) : nullptr;
  const auto own = std::ranges::find(rows, sender, &Row::place);
  if (feed == nullptr || own == rows.end()) return 1;
  uint64_t packets = 0;
  for (const Series::Step& step : own->throughput.steps) packets += step.packets;
  return std::max<uint64_t>(
      std::min<uint64_t>(2 * own->received / std::max<uint64_t>(packets, 1), feed->most_in_packet), 1);
}

// tx_dropped counts every kind of packet, so it gets the blame only if it can account for all that the place
// missed while it rose.
bool accounts_for(const std::vector<KernelDrops>& drops, const IntervalSet& dropping, const Row& row,
                  uint64_t per_packet) {
  IntervalSet missing;
  uint64_t messages = 0;
  for (const Span& span : row.spans) {
    if (span.outcome != Outcome::missing || !span.cause.empty() || !dropping.overlaps(span.when)) continue;
    missing.add(span.when);
    messages += span.messages;
  }
  uint64_t dropped = 0;
  for (const KernelDrops& rise : drops) dropped += missing.overlaps(rise.when) ? rise.count : 0;
  return messages != 0 && (messages - 1) / per_packet < dropped;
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
         stream.sighting_at(message.place) == nullptr &&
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
    return {.state = &std::as_const(state_)};
  }

  void prepare_causes() override {
    for (StreamId id = 0; id < analysis_.streams.size(); ++id) match_transmit_drops(id);
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    const auto host = stack_reader_.stacks().find(message.place);
    if (host != stack_reader_.stacks().end() && dropped_by_xdp(host->second, message)) return kHostFiltered;
    if (host != stack_reader_.stacks().end() && refuses_sender(analysis_, host->second, message))
      return Reason::not_wanted;
    const auto drops = sender_drops_.find(sender_key(message.stream));
    if (message.reached_port.value_or(false)) return {};
    const auto& overflow = message.stream.join_overflow;
    const bool while_joining = overflow && overflow->when.contains(message.first_seen);
    const bool in_counter = drops != sender_drops_.end() && drops->second.contains(message.first_seen);
    if (message.ports_reached == 0 && (in_counter || while_joining)) return kSenderDrop;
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

  void match_transmit_drops(StreamId id) {
    const Stream& stream = analysis_.streams[id];
    const auto netdev = stream.sender_point ? netdevs_.find(*stream.sender_point) : netdevs_.end();
    if (!stream.group_port || netdev == netdevs_.end()) return;
    const std::vector<KernelDrops>& drops = netdev->second.drops;
    const uint64_t per_packet = messages_per_packet(stream, rows_of(analysis_, id), netdev->first);
    IntervalSet dropping;
    for (const KernelDrops& rise : drops) dropping.add(rise.when);
    const auto is_explained = [&](const Row& row) { return accounts_for(drops, dropping, row, per_packet); };
    if (std::ranges::any_of(rows_of(analysis_, id), is_explained))
      sender_drops_[sender_key(stream)] = std::move(dropping);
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

#include <algorithm>

#include "analyzer/model/socket.hpp"
#include "analyzer/track/trackers.hpp"
#include "wire/events/socket.hpp"
#include "wire/text.hpp"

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

class SocketTracker final : public Tracker {
 public:
  explicit SocketTracker(Analysis& analysis) : analysis_(analysis) {}

  void observe(const Observation& seen) override {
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

  void settle(Wants& /*wants*/) override {
    auto state = std::make_shared<SocketState>();
    for (auto& [key, socket] : sockets_) {
      if (!socket.drops.empty()) state->sockets.push_back(std::move(socket));
    }
    for (const auto& [point, netdev] : netdevs_) state->netdevs.push_back(netdev);
    analysis_.sockets = std::move(state);
    for (const Stream& stream : analysis_.streams) match_transmit_drops(stream);
  }

  Code explain_missing(const Fate& fate) const override {
    const auto drops = sender_drops_.find(sender_key(fate.stream));
    if (drops == sender_drops_.end() || fate.reached_port.value_or(false)) return {};
    return drops->second.contains(fate.time) ? "sender-drop" : Code{};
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

  Analysis& analysis_;
  std::map<std::pair<PointId, uint64_t>, DroppingSocket> sockets_;  // by inode
  std::map<PointId, DroppingNetdev> netdevs_;
  std::map<SenderKey, IntervalSet> sender_drops_;
};

}  // namespace

std::unique_ptr<Tracker> make_socket_tracker(Analysis& analysis) {
  return std::make_unique<SocketTracker>(analysis);
}

}  // namespace mcscope::analyzer

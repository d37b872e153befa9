#include "analyzer/digest/recording_builder.hpp"

#include <algorithm>

#include "analyzer/digest/feed_summary.hpp"

namespace mcscope::analyzer {

void RecordingBuilder::finish() {
  data.reset();
  for (StreamDigest& stream : digest.streams) {
    stream.log.close();
    if (stream.feed && stream.feed->found_nothing()) stream.feed.reset();
  }
}

bool RecordingBuilder::has_recorded(const wire::Packet& packet, Time time) {
  data->flush();
  return digest.has_recorded(packet, time);
}

void RecordingBuilder::note_blind(BlindInterval blind) {
  if (blind.count) digest.drops = digest.drops.value_or(0) + *blind.count;
  digest.blind.push_back(std::move(blind));
}

void RecordingBuilder::note_unreadable(Time time, FrameRef at, const char* reason) {
  const bool extends = !digest.unreadable.empty() && time - digest.unreadable.back().when.to < kSecond;
  if (!extends) digest.unreadable.push_back({{time, time}, std::nullopt, reason, at});
  digest.unreadable.back().when.to = std::max(digest.unreadable.back().when.to, time);
}

void RecordingBuilder::note_outgoing(const wire::Packet& packet) {
  constexpr size_t kMost = 64;
  if (packet.source.empty() || digest.outgoing.size() >= kMost) return;
  std::vector<Gid>& addresses = digest.outgoing[packet.source_mac];
  if (addresses.size() < kMost &&
      std::find(addresses.begin(), addresses.end(), packet.source) == addresses.end()) {
    addresses.push_back(packet.source);
  }
}

bool RecordingBuilder::samples_unicast(const wire::Packet& packet) {
  constexpr size_t kMostFlows = 100'000;
  constexpr uint8_t kPerFlow = 4;
  const uint64_t marking = uint64_t{packet.vlan} << 48 | uint64_t{packet.dlid} << 32 |
                           uint64_t{packet.pcp} << 24 | uint64_t{packet.sl} << 16 | packet.traffic_class;
  const uint64_t flow =
      mix(mix(packet.source.guid(), packet.destination.guid()), mix(packet.destination_qpn, marking));
  if (unicast_flows.size() >= kMostFlows) return false;
  uint8_t& seen = unicast_flows[flow];
  return seen < kPerFlow && ++seen != 0;
}

bool RecordingBuilder::samples_neighbour(const wire::Packet& packet) {
  constexpr size_t kMost = 4096;
  if (packet.payload.data() == nullptr || packet.tunnels != 0 || neighbours.size() >= kMost) return false;
  const uint64_t link = mix(packet.source_mac, packet.destination_mac << 8 | packet.hop_limit);
  return neighbours.insert(mix(link, packet.source.guid())).second;
}

}  // namespace mcscope::analyzer

#include "analyzer/align/brief_ports.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

// At the place that has most.
uint64_t datagrams_of(const StreamLogs& stream) {
  uint64_t most = 0;
  for (const PlaceLog& entry : stream.places) most = std::max(most, entry.log.size());
  return most;
}

// Of one host's streams to one group and port.
std::vector<StreamLogs*> brief_among(const std::vector<StreamLogs*>& ports) {
  // With this many, the kernel has begun to use them again.
  constexpr size_t kRecycled = 1024;
  if (ports.size() >= kRecycled) return ports;
  struct Rule {
    uint64_t most_datagrams;
    size_t least_ports;
  };
  // The fewer datagrams each has, the fewer ports show the habit. A duplicate makes two of one.
  for (const Rule rule : {Rule{16, 8}, Rule{2, 3}}) {
    std::vector<StreamLogs*> brief;
    std::ranges::copy_if(ports, std::back_inserter(brief),
                         [&](const StreamLogs* port) { return datagrams_of(*port) <= rule.most_datagrams; });
    if (brief.size() >= rule.least_ports) return brief;
  }
  return {};
}

struct PortLog {
  uint16_t port;
  const ArrivalLog* log;
};

ArrivalLog join_ports(const std::vector<PortLog>& ports, Spool& spool) {
  ArrivalLog joined(spool);
  const ArrivalLog& earliest =
      *std::ranges::min(ports, {}, [](const PortLog& each) { return each.log->when.from; }).log;
  joined.number_bits = earliest.number_bits;
  joined.first_number = earliest.first_number;
  std::vector<Arrival> all;
  for (const auto& [port, log] : ports) {
    if (log->number_bits != earliest.number_bits) joined.number_bits = 0;
    joined.good_icrcs += log->good_icrcs;
    joined.detail = joined.detail.with(log->detail);
    ArrivalReader arrivals(*log);
    for (uint64_t index = 0; index < log->size(); ++index) {
      Arrival& arrival = all.emplace_back(arrivals[index]);
      const MarkingUse& use = log->markings[arrival.marking];
      arrival.marking = joined.marking_index(use.marking, use.when.from, use.first);
      arrival.ip_id = static_cast<uint16_t>(arrival.ip_id + port);  // it still tells equal payloads apart
    }
  }
  std::ranges::stable_sort(all, {},
                           [](const Arrival& arrival) { return std::pair(arrival.time, arrival.at()); });
  for (const Arrival& arrival : all) {
    MarkingUse& use = joined.markings[arrival.marking];
    if (use.packets == 0) use = {use.marking, 0, {arrival.time, arrival.time}, arrival.at()};
    joined.add(arrival);
  }
  return joined;
}

}  // namespace

void fold_brief_ports(std::vector<StreamLogs>& streams, Spool& spool) {
  std::map<StreamKey, std::vector<StreamLogs*>> hosts;
  for (StreamLogs& stream : streams) {
    if (stream.key.kind != StreamKey::Kind::udp) continue;
    StreamKey any_port = stream.key;
    any_port.sender &= 0xffff;
    hosts[any_port].push_back(&stream);
  }
  std::vector<StreamLogs> folded;
  for (const auto& [key, ports] : hosts) {
    const std::vector<StreamLogs*> brief = brief_among(ports);
    if (brief.empty()) continue;
    std::map<PlaceId, std::vector<PortLog>> by_place;
    for (const StreamLogs* stream : brief) {
      for (const PlaceLog& entry : stream->places)
        by_place[entry.place].push_back({static_cast<uint16_t>(stream->key.sender >> 16), &entry.log});
    }
    StreamLogs& one = folded.emplace_back(StreamLogs{.key = key, .many_ports = true});
    for (const auto& [place, logs] : by_place) one.places.push_back({place, join_ports(logs, spool)});
    for (StreamLogs* stream : brief) stream->places.clear();
  }
  if (folded.empty()) return;
  std::erase_if(streams, [](const StreamLogs& stream) { return stream.places.empty(); });
  std::ranges::move(folded, std::back_inserter(streams));
  std::ranges::stable_sort(streams, {}, &StreamLogs::key);
}

}  // namespace mcscope::analyzer

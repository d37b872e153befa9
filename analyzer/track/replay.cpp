#include "analyzer/track/replay.hpp"

#include <queue>

#include "analyzer/intake/control_log.hpp"

namespace mcscope::analyzer {

void replay(const Analysis& analysis, const std::vector<PlacedRecording>& recordings,
            const Trackers& trackers) {
  using Head = std::pair<Time, uint32_t>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  std::vector<ControlReader> readers;
  const auto time_of = [&](uint32_t index) {
    return analysis.points[recordings[index].point].clock.to_common(readers[index].header().time);
  };
  for (uint32_t index = 0; index < recordings.size(); ++index) {
    if (readers.emplace_back(recordings[index].recording->control).next())
      heads.emplace(time_of(index), index);
  }
  while (!heads.empty()) {
    auto [time, index] = heads.top();
    heads.pop();
    ControlReader& reader = readers[index];
    const auto& [recording, point] = recordings[index];
    while (true) {
      const wire::Packet packet = wire::decode(reader.frame());
      const auto event = packet.kind == wire::Kind::event ? wire::Event::parse(packet.payload) : std::nullopt;
      const Observation seen{time,
                             point,
                             {recording->input, reader.header().frame},
                             packet,
                             event ? &*event : nullptr,
                             reader.header().tapped,
                             index};
      for (const auto& tracker : trackers) tracker->observe(seen);
      if (!reader.next()) break;
      time = time_of(index);
      if (!heads.empty() && heads.top() < Head{time, index}) {
        heads.emplace(time, index);
        break;
      }
    }
  }
}

}  // namespace mcscope::analyzer

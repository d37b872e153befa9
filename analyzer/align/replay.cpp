#include "analyzer/align/replay.hpp"

#include <queue>

#include "analyzer/digest/control_log.hpp"

namespace mcscope::analyzer {

void replay(const Analysis& analysis, const Alignment& alignment,
            const std::vector<std::shared_ptr<Domain>>& domains,
            const std::function<bool(const Observation&)>& is_held_back) {
  const std::vector<PlacedDigest>& digests = alignment.digests;
  using Head = std::pair<Time, uint32_t>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  std::vector<ControlReader> readers;
  const auto time_of = [&](uint32_t index) {
    return analysis.points[digests[index].point].clock.to_common(readers[index].header().time);
  };
  for (uint32_t index = 0; index < digests.size(); ++index) {
    ControlReader& reader = readers.emplace_back(digests[index].digest->control);
    bool any = reader.next();
    while (any && reader.header().time <= alignment.repeated_until[index]) any = reader.next();
    if (any) heads.emplace(time_of(index), index);
  }
  while (!heads.empty()) {
    auto [time, index] = heads.top();
    heads.pop();
    ControlReader& reader = readers[index];
    const auto& [digest, point] = digests[index];
    while (true) {
      const wire::Packet packet = wire::decode(reader.frame());
      const auto event = wire::Event::in(packet);
      const Observation seen{time,
                             point,
                             {digest->input, reader.header().frame},
                             packet,
                             event ? &*event : nullptr,
                             reader.header().tapped,
                             index};
      if (!is_held_back || !is_held_back(seen)) {
        for (const auto& domain : domains) domain->observe(seen);
      }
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

#include "analyzer/domains/qos/causes.hpp"

#include <algorithm>

#include "analyzer/domains/qos/kinds.hpp"
#include "analyzer/domains/qos/state/counters.hpp"

namespace mcscope::analyzer {
namespace {

// Counters cover all of a port's traffic and name no packet. They are blamed only if they rose by about as
// much as went missing, so that one discard does not explain a thousand losses.
constexpr double kLeastShareCounted = 0.8;

struct Shortfall {
  double messages = 0;
  bool seen_here = false;
};

// The ledger is not made yet, so this is estimated from how much each place saw.
Shortfall shortfall_at(const Stream& stream, PlaceId place) {
  if (stream.sightings.empty()) return {};
  const Stream::Sighting& fullest =
      *std::ranges::max_element(stream.sightings, {}, &Stream::Sighting::packets);
  const auto here = std::ranges::find(stream.sightings, place, &Stream::Sighting::place);
  auto expected = static_cast<double>(fullest.packets);
  if (here == stream.sightings.end()) return {expected, false};
  const auto length = [](Interval when) { return static_cast<double>(when.to - when.from + 1); };
  expected *= std::min(1.0, length(here->when) / length(fullest.when));
  return {std::max(0.0, expected - static_cast<double>(here->packets)), true};
}

}  // namespace

void LossCauses::settle(const Analysis& analysis) {
  const QosState& state = *analysis.state<QosState>();
  if (state.rises.empty() && std::ranges::none_of(state.backpressure, &Backpressure::storm)) return;
  for (PlaceId place = 0; place < analysis.places.size(); ++place) settle_place(analysis, place);
}

void LossCauses::settle_place(const Analysis& analysis, PlaceId place) {
  const PointId point = analysis.places[place].point;
  double short_of_all = 0;
  for (const Stream& stream : analysis.streams) {
    if (const Shortfall shortfall = shortfall_at(stream, place); shortfall.seen_here)
      short_of_all += shortfall.messages;
  }

  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    Windows windows;
    for (const Backpressure& pressure : analysis.state<QosState>()->backpressure) {
      if (pressure.storm && holds_up(analysis, pressure, id, point))
        windows.storm.add(with_slack(pressure.when));
    }
    const Shortfall own = shortfall_at(stream, place);
    const Rises rises = rises_on_way(analysis, stream, point, stream.when);
    const double missing = own.seen_here ? short_of_all : short_of_all + own.messages;
    if (static_cast<double>(packets_counted(rises)) >= kLeastShareCounted * missing) {
      Rises at_adapters;
      std::ranges::copy_if(rises, std::back_inserter(at_adapters),
                           [](const auto* rise) { return is_adapter_drop(*rise); });
      const bool mostly_adapters = packets_counted(at_adapters) * 2 >= packets_counted(rises);
      for (const DropRise* rise : rises) {
        (mostly_adapters && is_adapter_drop(*rise) ? windows.adapter : windows.link)
            .add(with_slack(rise->when));
      }
    }
    if (!windows.adapter.empty() || !windows.link.empty() || !windows.storm.empty()) {
      windows_[{&stream, place}] = std::move(windows);
    }
  }
}

Code LossCauses::explain(const Misdelivery& message) const {
  if (windows_.empty() || message.reached_port.value_or(false)) return {};
  const auto found = windows_.find({&message.stream, message.place});
  if (found == windows_.end()) return {};
  const Windows& windows = found->second;
  if (windows.adapter.contains(message.time)) return kAdapterDrop;
  if (windows.storm.contains(message.time)) return kPauseStorm;
  if (windows.link.contains(message.time)) return kFabricLoss;
  return {};
}

}  // namespace mcscope::analyzer

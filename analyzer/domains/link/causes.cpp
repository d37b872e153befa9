#include "analyzer/domains/link/causes.hpp"

#include <algorithm>

#include "analyzer/domains/link/kinds.hpp"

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
  const Stream::Sighting& fullest =
      *std::ranges::max_element(stream.sightings, {}, &Stream::Sighting::packets);
  const Stream::Sighting* here = stream.sighting_at(place);
  auto expected = static_cast<double>(fullest.packets);
  if (here == nullptr) return {expected, false};
  const auto length = [](Interval when) { return static_cast<double>(when.to - when.from + 1); };
  expected *= std::min(1.0, length(here->when) / length(fullest.when));
  return {std::max(0.0, expected - static_cast<double>(here->packets)), true};
}

}  // namespace

void CountedCauses::settle(const Analysis& analysis) {
  if (analysis.state<LinkState>()->counts.empty()) return;
  Ways ways(analysis);
  for (PlaceId place = 0; place < analysis.places.size(); ++place) settle_place(analysis, ways, place);
}

void CountedCauses::settle_place(const Analysis& analysis, Ways& ways, PlaceId place) {
  double short_of_all = 0;
  for (const Stream& stream : analysis.streams) {
    if (const Shortfall shortfall = shortfall_at(stream, place); shortfall.seen_here)
      short_of_all += shortfall.messages;
  }

  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    DropCounts rises = ways.counts_on_way(id, analysis.places[place].point, stream.when);
    std::erase_if(rises, [](const DropCount* count) { return !count->when || !count->counts_packets(); });
    const Shortfall own = shortfall_at(stream, place);
    const double missing = own.seen_here ? short_of_all : short_of_all + own.messages;
    if (rises.empty()) continue;
    if (static_cast<double>(packets_counted(rises)) < kLeastShareCounted * missing) {
      if (keeps_pace(rises, missing, stream.when)) windows_[{&stream, place}].link.add({});
      continue;
    }
    DropCounts at_adapters;
    std::ranges::copy_if(rises, std::back_inserter(at_adapters), &DropCount::at_adapter);
    const bool mostly_adapters = packets_counted(at_adapters) * 2 >= packets_counted(rises);
    Windows& windows = windows_[{&stream, place}];
    for (const DropCount* rise : rises) {
      (mostly_adapters && rise->at_adapter() ? windows.adapter : windows.link)
          .add(with_slack(rise->when.value_or(Interval{})));
    }
  }
}

Code CountedCauses::explain(const Misdelivery& message) const {
  if (windows_.empty() || message.reached_port.value_or(false)) return {};
  const auto found = windows_.find({&message.stream, message.place});
  if (found == windows_.end()) return {};
  if (found->second.adapter.contains(message.time)) return kAdapterDrop;
  return found->second.link.contains(message.time) ? kFabricLoss : Code{};
}

}  // namespace mcscope::analyzer

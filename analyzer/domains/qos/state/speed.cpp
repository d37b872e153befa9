#include "analyzer/domains/qos/state/speed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/core/fabric.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kLeastPhaseSteps = 4;
constexpr double kSteadySpread = 0.2;
constexpr double kSteadyShare = 0.75;

// Counts a stream's receivers at any step.
class Audience {
 public:
  Audience(const Analysis& analysis, StreamId id)
      : analysis_(analysis), stream_(analysis.streams[id]), rows_(rows_of(analysis, id)) {
    const FabricGroup* group = analysis.fabric ? analysis.fabric->group(stream_.mgid) : nullptr;
    if (group == nullptr) return;
    for (const MemberPeriod& period : group->periods) {
      const auto owner = analysis.owner_of(period.gid);
      const auto is_at_owner = [&](const Row& row) { return analysis.places[row.place].point == owner; };
      if (period.receives() && period.gid.guid() != stream_.source.guid() &&
          std::ranges::none_of(rows_, is_at_owner)) {
        unrecorded_.push_back(&period);
      }
    }
  }

  Receivers at(size_t step) const {
    const Time time = interval_of(stream_.throughput, step).from;
    Receivers receivers;
    std::set<PointId> with_qps, with_membership;
    for (const Row& row : rows_) {
      const Place& place = analysis_.places[row.place];
      const auto holds = [&](const Membership& membership) { return membership.when.contains(time); };
      if (place.kind == PlaceKind::sending || std::ranges::none_of(row.memberships, holds)) continue;
      const bool local = place.point == stream_.sender_point;
      if (place.kind != PlaceKind::qp) {
        if (!local) with_membership.insert(place.point);
        continue;
      }
      with_qps.insert(place.point);
      const bool drains = step < row.throughput.steps.size() && row.throughput.steps[step].messages != 0;
      ++(local ? receivers.local : receivers.remote);
      if (local && drains) ++receivers.local_draining;
      if (!local && !drains) ++receivers.remote_idle;
    }
    for (const PointId point : with_membership) receivers.remote += with_qps.contains(point) ? 0 : 1;
    for (const MemberPeriod* period : unrecorded_) receivers.remote += period->when.contains(time) ? 1 : 0;
    return receivers;
  }

  FrameRef join_within(Interval when) const {
    for (const Row& row : rows_) {
      for (const Membership& membership : row.memberships) {
        if (when.contains(membership.when.from) && !membership.evidence.note.empty())
          return membership.evidence.at;
      }
    }
    return {};
  }

 private:
  const Analysis& analysis_;
  const Stream& stream_;
  std::span<const Row> rows_;
  std::vector<const MemberPeriod*> unrecorded_;
};

bool sender_was_blind(const Analysis& analysis, const Stream& stream, Interval when) {
  return std::ranges::any_of(stream.sightings, [&](const Stream::Sighting& sighting) {
    const Place& place = analysis.places[sighting.place];
    return place.point == stream.sender_point && place.was_blind(when);
  });
}

// Steps are pooled into blocks, as one with a handful of messages says little about a rate.
void measure_phase(SpeedPhase& phase, const Series& series, std::span<const Series::Step> steps) {
  constexpr size_t kMessagesPerBlock = 40, kMostBlocks = 16;
  uint64_t messages = 0, bytes = 0;
  for (const Series::Step& step : steps) messages += step.messages, bytes += step.bytes;
  const size_t blocks =
      std::clamp<size_t>(messages / kMessagesPerBlock, kLeastPhaseSteps, std::min(kMostBlocks, steps.size()));
  std::vector<double> rates(blocks);
  std::vector<size_t> sizes(blocks);
  for (size_t index = 0; index < steps.size(); ++index) {
    rates[index * blocks / steps.size()] += per_second(steps[index].bytes, series);
    ++sizes[index * blocks / steps.size()];
  }
  for (size_t block = 0; block < blocks; ++block) rates[block] /= static_cast<double>(sizes[block]);

  const auto length = static_cast<double>(steps.size());
  phase.bytes_per_second = per_second(bytes, series) / length;
  phase.messages_per_second = per_second(messages, series) / length;
  const auto near = std::ranges::count_if(rates, [&](double rate) {
    return std::abs(rate - phase.bytes_per_second) <= kSteadySpread * phase.bytes_per_second;
  });
  phase.steady = static_cast<double>(near) >= kSteadyShare * static_cast<double>(blocks);
}

}  // namespace

Interval interval_of(const Series& series, size_t step) {
  const Time from = series.start + static_cast<Duration>(step) * series.step;
  return {from, from + series.step - 1};
}

double per_second(uint64_t amount, const Series& series) {
  return static_cast<double>(amount) * kSecond / static_cast<double>(series.step);
}

double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::vector<SpeedPhase> speed_phases(const Analysis& analysis, StreamId id) {
  const Stream& stream = analysis.streams[id];
  const Series& series = stream.throughput;
  const Audience audience(analysis, id);
  struct Stretch {
    Receivers receivers;
    size_t first = 0;
    size_t last = 0;
  };
  std::vector<Stretch> stretches;
  bool broken = true;
  for (size_t step = 0; step < series.steps.size(); ++step) {
    const bool blind = sender_was_blind(analysis, stream, interval_of(series, step));
    broken |= blind;
    if (blind || series.steps[step].messages == 0) continue;
    const Receivers receivers = audience.at(step);
    if (std::exchange(broken, false) || stretches.back().receivers != receivers)
      stretches.push_back({receivers, step});
    stretches.back().last = step;
  }

  std::vector<SpeedPhase> phases;
  for (const auto& [receivers, first, last] : stretches) {
    // The steps at both ends belong in part to the neighbouring phases.
    if (last - first < kLeastPhaseSteps + 1) continue;
    const Interval when{interval_of(series, first).from, interval_of(series, last).to};
    SpeedPhase& phase = phases.emplace_back(SpeedPhase{.stream = id, .when = when, .receivers = receivers});
    phase.began = audience.join_within({when.from - 2 * series.step, when.from});
    measure_phase(phase, series, std::span(series.steps).subspan(first + 1, last - first - 1));
  }
  return phases;
}

std::optional<DelayRange> delay_range(const Analysis& analysis, const Row& row, Interval when) {
  const Stream& stream = analysis.streams[row.stream];
  const Place& place = analysis.places[row.place];
  const Clock& clock = analysis.points[place.point].clock;
  if (stream.sightings.size() < 2 || (place.point == stream.sender_point && place.kind != PlaceKind::qp))
    return std::nullopt;
  const Clock& senders = stream.sender_point ? analysis.points[*stream.sender_point].clock : clock;
  if (senders.domain != clock.domain) return std::nullopt;
  std::vector<double> delays;
  for (size_t step = 0; step < row.throughput.steps.size(); ++step) {
    if (row.throughput.steps[step].messages == 0 || !when.overlaps(interval_of(row.throughput, step)))
      continue;
    delays.push_back(static_cast<double>(row.throughput.steps[step].delay));
  }
  if (delays.empty()) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(delays);
  return DelayRange{
      static_cast<Duration>(least), static_cast<Duration>(median_of(delays)), static_cast<Duration>(most),
      place.point == stream.sender_point ? 0 : std::max(clock.uncertainty, senders.uncertainty)};
}

std::string receivers_text(const Receivers& receivers) {
  const uint32_t idle = receivers.local - receivers.local_draining;
  std::string local = receivers.local == 0 ? "none" : "";
  if (receivers.local_draining != 0) local = fmt::format("{} draining", receivers.local_draining);
  if (idle != 0) local += fmt::format("{}{} idle", local.empty() ? "" : " and ", idle);
  return fmt::format("{} on the sender's port, {} elsewhere{}", local, receivers.remote,
                     receivers.remote_idle == 0 ? "" : fmt::format(" ({} idle)", receivers.remote_idle));
}

}  // namespace mcscope::analyzer

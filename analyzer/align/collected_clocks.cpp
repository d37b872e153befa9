#include "analyzer/align/collected_clocks.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/digest/control_log.hpp"
#include "wire/events/collector_clock.hpp"

namespace mcscope::analyzer {
namespace {

struct CollectorReading {
  PointId point = 0;
  uint64_t run = 0;
  Time began = 0;      // when the collector's clock did, on the point's own
  Duration doubt = 0;  // for the whole recording
};

std::optional<CollectorReading> collector_reading_of(const PlacedDigest& placed) {
  constexpr int kAmongFirstFrames = 1024;
  constexpr Duration kLeastDoubt = 5 * kMillisecond;  // also covers a message's way
  constexpr Duration kSlewedOneIn = 2000;             // the most that NTP bends a clock
  constexpr Duration kBeyondBelief = kForever / 16;
  const Digest& digest = *placed.digest;
  ControlReader reader(digest.control);
  for (int count = 0; digest.start && count < kAmongFirstFrames && reader.next(); ++count) {
    const wire::Packet packet = wire::decode(reader.frame());
    const auto event = wire::Event::in(packet);
    const auto record = event ? event->as<wire::CollectorClock>() : std::nullopt;
    if (!record) continue;
    const auto [least, most] = std::minmax(record->elapsed, record->doubt);
    if (least < 0 || most > kBeyondBelief) break;
    const Time time = reader.header().time;
    const Duration drift = (record->elapsed + std::max(digest.frames.to, time) - time) / kSlewedOneIn;
    return CollectorReading{placed.point, record->run, time - record->elapsed,
                            kLeastDoubt + record->doubt + drift};
  }
  return std::nullopt;
}

// The clock domains that hold a stream which several points saw.
std::set<uint32_t> domains_with_shared_streams(const Analysis& analysis, const Alignment& alignment) {
  std::set<uint32_t> domains;
  for (const StreamLogs& stream : alignment.streams) {
    const auto is_elsewhere = [&](const PlaceLog& entry) {
      return analysis.places[entry.place].point != analysis.places[stream.places[0].place].point;
    };
    if (std::ranges::none_of(stream.places, is_elsewhere)) continue;
    for (const PlaceLog& entry : stream.places) domains.insert(analysis.point_of(entry.place).clock.domain);
  }
  return domains;
}

void join_domain_of(Analysis& analysis, const CollectorReading& own, const CollectorReading& anchor) {
  const Clock theirs = analysis.points[anchor.point].clock;
  const Clock mine = analysis.points[own.point].clock;
  const Duration doubt = own.doubt + anchor.doubt + mine.uncertainty + theirs.uncertainty;
  const Duration lag = theirs.to_common(anchor.began) - mine.to_common(own.began);
  // Clocks that agree as far as this can tell may well agree better, and are left as they are.
  const bool agree = std::abs(lag) <= doubt;
  for (Point& point : analysis.points) {
    Clock& clock = point.clock;
    if (clock.domain != mine.domain) continue;
    clock.domain = theirs.domain;
    clock.uncertainty += doubt + (agree ? std::abs(lag) : 0);
    if (agree) continue;
    if (clock.knots.empty()) clock.knots.push_back({0, 0});
    for (Clock::Knot& knot : clock.knots) knot.offset += lag;
  }
}

}  // namespace

void align_by_collector(Analysis& analysis, const Alignment& alignment) {
  if (std::ranges::all_of(analysis.points, [](const Point& point) { return point.clock.domain == 0; }))
    return;
  std::map<uint64_t, std::vector<CollectorReading>> runs;
  for (const PlacedDigest& placed : alignment.digests) {
    if (const auto reading = collector_reading_of(placed)) runs[reading->run].push_back(*reading);
  }
  const std::set<uint32_t> sharing = domains_with_shared_streams(analysis, alignment);
  const auto domain_of = [&](const CollectorReading& one) { return analysis.points[one.point].clock.domain; };
  for (const auto& [run, readings] : runs) {
    const CollectorReading anchor = std::ranges::min(readings, {}, [&](const CollectorReading& one) {
      return std::tuple(!sharing.contains(domain_of(one)), domain_of(one), one.doubt);
    });
    for (const CollectorReading& own : readings) {
      if (domain_of(own) != domain_of(anchor) && !sharing.contains(domain_of(own)))
        join_domain_of(analysis, own, anchor);
    }
  }
}

}  // namespace mcscope::analyzer

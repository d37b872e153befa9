#include "analyzer/ledger/bursts.hpp"

#include <algorithm>

#include "analyzer/core/bisect.hpp"

#include "analyzer/core/timing.hpp"
#include "base/parallel.hpp"

namespace mcscope::analyzer {
namespace {

constexpr Duration kLookBack = 2 * kMillisecond;
constexpr size_t kMostLossesKept = 256;

// A buffer holds the packets of all streams, so the port's busiest are added up.
class PortTraffic {
 public:
  explicit PortTraffic(const Clock& clock) : clock_(clock) {}

  void add(const Stream& stream, const StreamTotals& totals, const Row& row, const ArrivalLog& log) {
    // Preamble and gap, Ethernet, IPv4 and UDP; RoCE adds its transport headers and the ICRC.
    const uint32_t overhead = stream.qpn ? 90 : 66;
    // What was lost counts too, or an outage would make the rest look like a burst.
    const double mean_size = static_cast<double>(totals.bytes + log.packets() * overhead) /
                             static_cast<double>(std::max<uint64_t>(row.received, 1));
    const double bytes = mean_size * static_cast<double>(row.received + row.missing);
    sources_.push_back({&log, ArrivalReader(log), overhead, 8 * bytes});
    when_ = when_.with(stream.when);
  }

  // Returns how many streams are looked at.
  size_t settle() {
    constexpr size_t kMostStreams = 32;
    std::ranges::stable_sort(sources_, std::greater{}, &Source::bits);
    if (sources_.size() > kMostStreams) sources_.erase(sources_.begin() + kMostStreams, sources_.end());
    for (const Source& source : sources_)
      usual_ += source.bits * kSecond / static_cast<double>(when_.to - when_.from + 1);
    return sources_.size();
  }
  double usual() const { return usual_; }

  // Nothing if no packet came then.
  std::optional<PeakRates> peaks_before(Time end) {
    constexpr size_t kMostPackets = 1 << 15;
    packets_.clear();
    for (Source& source : sources_) {
      const auto middle = static_cast<ptrdiff_t>(packets_.size());
      const uint64_t first = first_after(source, end - kLookBack);
      for (uint64_t index = first; index < std::min(source.log->size(), first + kMostPackets); ++index) {
        const Arrival& arrival = source.arrivals.at(index);
        const Time time = clock_.to_common(arrival.time);
        if (time > end) break;
        if ((arrival.flags & Arrival::kContinuation) == 0)
          packets_.emplace_back(
              std::max(time, std::ssize(packets_) > middle ? packets_.back().first : kAlways),
              arrival.length + source.overhead);
      }
      std::inplace_merge(packets_.begin(), packets_.begin() + middle, packets_.end(),
                         [](const auto& a, const auto& b) { return a.first < b.first; });
    }
    if (packets_.empty()) return std::nullopt;
    PeakRates peaks;
    peaks.over_100us = peak(100 * kMicrosecond, peaks.burst);
    peaks.over_1ms = peak(kMillisecond, peaks.burst);
    return peaks;
  }

  // The share of the packets that a burst came before, by a few of the busiest stream's.
  double burst_share(uint64_t probes) {
    Source& busiest = sources_[0];
    probes = std::min(probes, busiest.log->size());
    uint64_t bursts = 0;
    for (uint64_t probe = 0; probe < probes; ++probe) {
      const uint64_t stride = busiest.log->size() / probes;
      const uint64_t index = busiest.log->size() * probe / probes + mix(probe, 0) % stride;
      bursts += peaks_before(clock_.to_common(busiest.arrivals.at(index).time)).value_or(PeakRates{}).burst;
    }
    return static_cast<double>(bursts) / static_cast<double>(probes);
  }

 private:
  struct Source {
    const ArrivalLog* log;
    ArrivalReader arrivals;
    uint32_t overhead;
    double bits;
  };

  // Each probe may unpack a piece of the log, so it starts where a steady stream would be.
  uint64_t first_after(Source& source, Time time) const {
    const uint64_t size = source.log->size();
    const auto early = [&](uint64_t index) {
      return clock_.to_common(source.arrivals.at(index).time) <= time;
    };
    const Time from = clock_.to_common(source.log->when.from);
    const double share = static_cast<double>(time - from) /
                         static_cast<double>(source.log->when.to - source.log->when.from + 1);
    uint64_t low =
        std::min(size - 1, static_cast<uint64_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(size)));
    uint64_t high = low;
    for (uint64_t step = 16; low > 0 && !early(low - 1); step *= 4) {
      high = low - 1;
      low -= std::min(low, step);
    }
    for (uint64_t step = 16; high < size && early(high); step *= 4) {
      low = high + 1;
      high = std::min(size, high + step);
    }
    return partition_index(low, high, early);
  }

  double peak(Duration window, bool& burst) const {
    constexpr size_t kLeastBurst = 8;
    uint64_t bytes = 0;
    uint64_t most = 0;
    size_t count = 0;
    for (size_t first = 0, last = 0; last < packets_.size(); ++last) {
      bytes += packets_[last].second;
      for (; packets_[last].first - packets_[first].first >= window; ++first) bytes -= packets_[first].second;
      if (bytes > most) most = bytes, count = last - first + 1;
    }
    const double rate = static_cast<double>(most) * 8 * kSecond / static_cast<double>(window);
    burst |= count >= kLeastBurst && rate >= 4 * usual_;
    return rate;
  }

  const Clock& clock_;
  std::vector<Source> sources_;
  Interval when_{kForever, kAlways};
  double usual_ = 0;
  std::vector<std::pair<Time, uint32_t>> packets_;
};

bool is_new_loss(const Row& row, const Span& span) {
  const bool measured = row.timing && !row.timing->losses.empty() &&
                        span.first_message <= row.timing->losses.back().first_message;
  return span.outcome == Outcome::missing && span.between.from != kAlways && span.stretches == 1 && !measured;
}

void measure_port(const Analysis& analysis, PlaceId place, size_t budget, const std::vector<StreamLogs>& logs,
                  std::vector<StreamLedger>& ledgers, const std::vector<Row*>& rows) {
  PortTraffic traffic(analysis.point_of(place).clock);
  std::vector<std::pair<Row*, const Span*>> losses;
  for (Row* row : rows) {
    const std::optional<uint32_t> own = logs[row->stream].log_of(place);
    if (!own) continue;
    const ArrivalLog& log = logs[row->stream].places[*own].log;
    if (log.size() == 0) continue;
    if (!log.detail.shows_spacing()) return;
    traffic.add(analysis.streams[row->stream], ledgers[row->stream].totals, *row, log);
    for (const Span& span : row->spans) {
      if (is_new_loss(*row, span)) losses.emplace_back(row, &span);
    }
  }
  if (losses.empty()) return;
  const size_t probes = std::clamp<size_t>(budget / traffic.settle(), 8, kMostLossesKept);
  const double share = traffic.burst_share(std::clamp<size_t>(probes / 4, 8, 32));
  std::map<Row*, Timing> timings;
  const size_t chosen = std::min(probes, losses.size());
  for (size_t i = 0; i < chosen; ++i) {
    const auto [row, span] = losses[i * losses.size() / chosen];
    const std::optional<PeakRates> peaks = traffic.peaks_before(span->between.from);
    if (!peaks) continue;
    Timing& timing = timings.try_emplace(row, row->timing ? *row->timing : Timing{}).first->second;
    timing.losses.push_back({span->between.from, span->first_message, span->messages, *peaks});
  }
  for (auto& [row, timing] : timings) {
    timing.usual_rate = traffic.usual();
    timing.burst_share = share;
    if (timing.losses.size() > 2 * kMostLossesKept) {
      size_t index = timing.losses.size();
      std::erase_if(timing.losses, [&](const Timing::Loss&) { return --index % 2 == 1; });
    }
    row->timing = std::make_shared<Timing>(std::move(timing));
  }
}

}  // namespace

void measure_bursts(const Analysis& analysis, const std::vector<StreamLogs>& logs,
                    std::vector<StreamLedger>& ledgers) {
  constexpr size_t kMostPorts = 32;
  std::vector<uint64_t> missing(analysis.places.size());
  for (const StreamLedger& ledger : ledgers) {
    for (const Row& row : ledger.rows) missing[row.place] += row.received != 0 ? row.missing : 0;
  }
  std::vector<PlaceId> ports;
  for (PlaceId id = 0; id < missing.size(); ++id) {
    if (missing[id] != 0 && analysis.places[id].kind == PlaceKind::wire) ports.push_back(id);
  }
  std::ranges::stable_sort(ports, std::greater{}, [&](PlaceId id) { return missing[id]; });
  ports.resize(std::min(ports.size(), kMostPorts));
  if (ports.empty()) return;
  std::vector<std::vector<Row*>> rows(analysis.places.size());
  for (StreamLedger& ledger : ledgers) {
    for (Row& row : ledger.rows) {
      if (missing[row.place] >= missing[ports.back()]) rows[row.place].push_back(&row);
    }
  }
  in_parallel(ports.size(), [&](size_t index) {
    measure_port(analysis, ports[index], kMostLossesKept / ports.size(), logs, ledgers, rows[ports[index]]);
  });
}

}  // namespace mcscope::analyzer

#include "analyzer/domains/feed/timing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analyzer/core/fabric.hpp"
#include "analyzer/core/feed.hpp"
#include "analyzer/core/json_writer.hpp"
#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "base/text.hpp"
#include "wire/events/host.hpp"
#include "wire/events/qos.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostTimingRows = 12;

// The measured losses of one finding at one port.
struct BurstSummary {
  const Row* row = nullptr;
  std::vector<const Timing::Loss*> losses;

  size_t after_bursts() const {
    return std::ranges::count_if(losses, [](const Timing::Loss* loss) { return loss->before.burst; });
  }
  double median(double PeakRates::*rate) const {
    std::vector<double> rates(losses.size());
    std::ranges::transform(losses, rates.begin(),
                           [&](const Timing::Loss* loss) { return loss->before.*rate; });
    std::ranges::sort(rates);
    return rates[rates.size() / 2];
  }
};

Code cause_of_loss(const Row& row, const Timing::Loss& loss) {
  auto span = std::ranges::lower_bound(row.spans, loss.first_message, {}, &Span::first_message);
  const bool found = span != row.spans.end() && span->first_message == loss.first_message;
  return found ? span->cause : Code{};
}

std::optional<Corroboration> burst_words(const Analysis& analysis, const LinkSpeeds& speeds,
                                         const Finding& finding, const std::vector<const Row*>& rows) {
  BurstSummary summary;
  for (const Row* row : rows) {
    if (finding.point && finding.point != analysis.places[row->place].point) continue;
    if (summary.row != nullptr && summary.row->place != row->place) continue;
    for (const Timing::Loss& loss : row->timing->losses) {
      if (cause_of_loss(*row, loss) != finding.code) continue;
      summary.row = row;
      summary.losses.push_back(&loss);
    }
  }
  const size_t bursts = summary.after_bursts();
  if (bursts == 0 || bursts * 4 < summary.losses.size() * 3) return std::nullopt;
  const Timing& timing = *summary.row->timing;
  const PointId point = analysis.places[summary.row->place].point;
  const std::optional<double> speed = speeds.of(analysis, point);
  const std::string peak = bit_rate_text(summary.median(&PeakRates::over_100us));
  Corroboration words;
  words.details.push_back(fmt::format(
      "{} of {} came just after a burst at {}: {} over 100 us and {} over 1 ms, where {} is usual{}", bursts,
      counted(summary.losses.size(), "loss", "losses"), analysis.points[point].name, peak,
      bit_rate_text(summary.median(&PeakRates::over_1ms)), bit_rate_text(timing.usual_rate),
      speed ? " and the link carries " + bit_rate_text(*speed) : ""));
  words.clause =
      fmt::format("{} of {}", bursts == 1 ? "the loss follows a burst" : "the losses follow bursts", peak);
  const double by_chance = std::pow(std::max(timing.burst_share, 0.03), static_cast<double>(bursts));
  if (by_chance > 0.05) {
    words.details.push_back(
        fmt::format("so do {:.0f}% of the packets that arrived, so the bursts need not be the cause",
                    100 * timing.burst_share));
  } else if (!finding.where) {
    words.fix =
        "a buffer on the way may be too small for the bursts: pace the sender, or give that port more "
        "buffer; " +
        finding.fix;
  }
  return words;
}

bool is_since_header(const Row& row, const DelayPercentiles* delay) {
  return !row.timing || !row.timing->delay || delay != &*row.timing->delay;
}

}  // namespace

void LinkSpeeds::observe(const Analysis& analysis, const Observation& seen) {
  if (seen.event == nullptr) return;
  const std::string& port = analysis.points[seen.point].port;
  const auto is_captured = [&](const std::string& name) {
    return !name.empty() && (port == name || port.starts_with(name + ":"));
  };
  if (const auto link = seen.event->as<wire::LinkSettings>();
      link && link->bits_per_second && is_captured(link->netdev))
    recorded_[seen.point] = *link->bits_per_second;
  if (const auto rdma = seen.event->as<wire::RdmaPort>();
      rdma && (is_captured(rdma->netdev) || is_captured(rdma->device)))
    recorded_.try_emplace(seen.point, rdma->bits_per_second);
}

std::optional<double> LinkSpeeds::of(const Analysis& analysis, PointId point) const {
  if (const auto found = recorded_.find(point); found != recorded_.end() && found->second != 0)
    return static_cast<double>(found->second);
  if (!analysis.fabric) return std::nullopt;
  const auto gid = analysis.fabric->gid_by_point.find(point);
  const auto ref =
      gid == analysis.fabric->gid_by_point.end() ? std::nullopt : analysis.fabric->port_of(gid->second);
  const FabricPort* const port = ref ? analysis.fabric->port(*ref) : nullptr;
  if (port == nullptr || port->rate_mbps.changes.empty()) return std::nullopt;
  return port->rate_mbps.changes.back().value * 1e6;
}

void relate_to_bursts(const Analysis& analysis, const LinkSpeeds& speeds, Conclusions& out) {
  std::map<Gid, std::vector<const Row*>> measured;
  for (const Row& row : analysis.rows) {
    if (row.timing && !row.timing->losses.empty())
      measured[analysis.streams[row.stream].mgid].push_back(&row);
  }
  const auto words_for = [&](const Finding& finding) {
    const bool on_the_way =
        finding.code == kFabricLoss || finding.code == kUpstreamLoss || finding.code == kLineLoss;
    const auto rows = on_the_way && finding.mgid ? measured.find(*finding.mgid) : measured.end();
    return rows == measured.end() ? std::nullopt : burst_words(analysis, speeds, finding, rows->second);
  };
  for (size_t index = 0; index < analysis.findings.size(); ++index) {
    if (std::optional<Corroboration> words = words_for(analysis.findings[index])) {
      words->finding = index;
      words->fix.clear();  // a domain that knows the link has the better advice
      out.corroborations.push_back(std::move(*words));
    }
  }
  for (Finding& finding : out.findings) {
    const std::optional<Corroboration> words = words_for(finding);
    if (!words) continue;
    finding.summary += "; " + words->clause;
    finding.details.insert(finding.details.end(), words->details.begin(), words->details.end());
    if (!words->fix.empty()) finding.fix = words->fix;
  }
}

Table bursts_table(const Analysis& analysis, const LinkSpeeds& speeds) {
  std::vector<std::pair<const Row*, const Timing::Loss*>> losses;
  for (const Row& row : analysis.rows) {
    for (size_t i = 0; row.timing && i < row.timing->losses.size(); ++i)
      losses.emplace_back(&row, &row.timing->losses[i]);
  }
  const size_t all = losses.size();
  std::ranges::stable_sort(losses, std::greater{}, [](const auto& each) { return each.second->messages; });
  losses.resize(std::min(all, kMostTimingRows));
  std::ranges::stable_sort(losses, {}, [](const auto& each) { return each.second->time; });
  Table table{all > losses.size() ? fmt::format("Rates before the {} largest losses", losses.size())
                                  : "Rates before the losses",
              {"Point", "Group", "After", "Lost", "Peak in 100 us", "In 1 ms", "Usual", "Link"},
              {}};
  for (const auto& [row, loss] : losses) {
    const std::optional<double> speed = speeds.of(analysis, analysis.places[row->place].point);
    table.rows.push_back({analysis.place_name(row->place), group_text(analysis.streams[row->stream]),
                          duration_text(loss->time - analysis.when.from), grouped(loss->messages),
                          bit_rate_text(loss->before.over_100us), bit_rate_text(loss->before.over_1ms),
                          bit_rate_text(row->timing->usual_rate), speed ? bit_rate_text(*speed) : "unknown"});
  }
  return table;
}

Table delays_table(const Analysis& analysis) {
  std::vector<std::pair<const Row*, const DelayPercentiles*>> delays;
  for (const Row& row : analysis.rows) {
    if (const auto* delay = delay_of(analysis.streams[row.stream], row)) delays.emplace_back(&row, delay);
  }
  const size_t all = delays.size();
  std::ranges::stable_sort(delays, std::greater{}, [](const auto& each) { return each.second->p99; });
  delays.resize(std::min(all, kMostTimingRows));
  Table table{all > delays.size()
                  ? fmt::format("Delay above the least, at the {} worst receivers", delays.size())
                  : "Delay above the least",
              {"Place", "Group", "Median", "90%", "99%", "Most", "Since"},
              {}};
  for (const auto& [row, delay] : delays) {
    table.rows.push_back({analysis.place_name(row->place), group_text(analysis.streams[row->stream]),
                          duration_text(delay->p50), duration_text(delay->p90), duration_text(delay->p99),
                          duration_text(delay->most),
                          is_since_header(*row, delay) ? "the time in its header" : "the first capture"});
  }
  return table;
}

void add_timing_json(const Analysis& analysis, const LinkSpeeds& speeds, JsonWriter& report) {
  report.begin_list("timing");
  for (const Row& row : analysis.rows) {
    const DelayPercentiles* const delay = delay_of(analysis.streams[row.stream], row);
    const bool has_losses = row.timing && !row.timing->losses.empty();
    if (delay == nullptr && !has_losses) continue;
    const Stream& stream = analysis.streams[row.stream];
    const Place& place = analysis.places[row.place];
    const std::optional<double> speed = speeds.of(analysis, place.point);
    Json losses = Json::array();
    for (size_t i = 0; has_losses && i < row.timing->losses.size(); ++i) {
      const Timing::Loss& loss = row.timing->losses[i];
      losses.push_back({{"time", rfc3339(loss.time)},
                        {"messages", loss.messages},
                        {"peak_100us", std::llround(loss.before.over_100us)},
                        {"peak_1ms", std::llround(loss.before.over_1ms)},
                        {"burst", loss.before.burst}});
    }
    report.add(
        {{"mgid", stream.mgid.text()},
         {"group_port", or_null(stream.group_port)},
         {"sender", sender_json(stream)},
         {"point", analysis.points[place.point].name},
         {"qpn", or_null(place.qpn)},
         {"delay", delay != nullptr ? Json{{"since", is_since_header(row, delay) ? "header" : "captures"},
                                           {"p50_ns", delay->p50},
                                           {"p90_ns", delay->p90},
                                           {"p99_ns", delay->p99},
                                           {"max_ns", delay->most}}
                                    : Json()},
         {"usual_rate", has_losses ? Json(std::llround(row.timing->usual_rate)) : Json()},
         {"link_speed", speed ? Json(std::llround(*speed)) : Json()},
         {"losses", std::move(losses)}});
  }
}

}  // namespace mcscope::analyzer

// --metrics: the watch's state for Prometheus.
#include <algorithm>
#include <mutex>

#include "analyzer/domains/subnet/state/pool.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/module.hpp"
#include "cli/watch/counters.hpp"
#include "cli/watch/part.hpp"

namespace mcscope::cli {
namespace {

std::pair<std::string, uint16_t> parse_endpoint(std::string_view text) {
  const size_t colon = text.rfind(':');
  const std::string_view host = colon == text.npos ? "127.0.0.1" : text.substr(0, colon);
  const std::optional<uint64_t> port = parse_number(text.substr(colon + 1));
  if (!port || *port > 0xffff || host.empty() || host.find(':') != host.npos)
    throw Error(
        fmt::format("'{}' is not [ADDRESS:]PORT with an IPv4 address, such as 9798 or 0.0.0.0:9798", text));
  return {std::string(host), static_cast<uint16_t>(*port)};
}

capture::Metric gauge(const char* name, const char* help, double value) {
  return {name, help, {{{}, value}}};
}

capture::Metric open_incidents(const analyzer::LiveUpdate& update) {
  using analyzer::Severity;
  capture::Metric metric{"mcscope_incidents_open", "Incidents that have begun and not ended."};
  for (const Severity severity : {Severity::info, Severity::warning, Severity::error}) {
    const auto count = std::ranges::count(update.open, severity, &analyzer::IncidentChange::severity);
    metric.samples.push_back({{{"severity", std::string(name_of(severity))}}, static_cast<double>(count)});
  }
  return metric;
}

uint32_t mlids_in_use(const analyzer::LiveUpdate& update) {
  const auto* subnet = update.analysis ? update.analysis->state<analyzer::SubnetState>() : nullptr;
  return subnet != nullptr ? pool_use(*subnet, kForever).used : 0;
}

class MetricsPart : public WatchPart {
 public:
  std::vector<Option> options() override {
    return {{"--metrics", &endpoint_, "[ADDRESS:]PORT",
             "Serve Prometheus, on loopback unless an address is given"},
            {"--metrics-series", &most_series_, "N",
             "At most N series of each metric; one sums the rest (2000)"}};
  }

  void start(WatchContext& context) override {
    if (endpoint_.empty()) {
      if (most_series_) throw Error("--metrics-series needs --metrics PORT");
      return;
    }
    context_ = &context;
    counters_.emplace(within<size_t>("--metrics-series", most_series_.value_or(2000), 1, 1'000'000));
    take({});
    try {
      const auto [host, port] = parse_endpoint(endpoint_);
      capture::module_function<capture::ServeMetrics>("metrics", "mcscope_serve_metrics")(
          host, port, [this] { return collect(); }, server_);
    } catch (const Error& error) {
      throw Error(fmt::format("--metrics: {}", error.what()));
    }
    context.tell(fmt::format("Serving metrics at {}\n", server_->url()));
  }

  void take(const analyzer::LiveUpdate& update) override {
    if (!counters_) return;
    std::vector<capture::Metric> gauges = {
        open_incidents(update),
        gauge("mcscope_mlids_in_use", "MLIDs of the InfiniBand groups that were seen and still exist.",
              mlids_in_use(update)),
        gauge("mcscope_hosts", "Hosts that are to be watched.", static_cast<double>(context_->hosts)),
        gauge("mcscope_hosts_connected", "Hosts whose agents deliver.",
              static_cast<double>(context_->hosts_connected))};
    const std::lock_guard lock(mutex_);
    counters_->count(update);
    gauges_ = std::move(gauges);
    if (update.watermark != kAlways) watermark_at_ = capture::steady_clock() - update.watermark_age;
  }

 private:
  // The age is taken here, so that it goes on rising if the watch's own thread is stuck.
  std::vector<capture::Metric> collect() {
    const std::lock_guard lock(mutex_);
    std::vector<capture::Metric> metrics = counters_ ? counters_->metrics() : std::vector<capture::Metric>();
    metrics.insert(metrics.end(), gauges_.begin(), gauges_.end());
    metrics.push_back(gauge("mcscope_watermark_age_seconds",
                            "How long ago the time was up to which all is counted.",
                            static_cast<double>(capture::steady_clock() - watermark_at_) / kSecond));
    return metrics;
  }

  std::string endpoint_;
  std::optional<uint64_t> most_series_;
  WatchContext* context_ = nullptr;

  std::mutex mutex_;
  std::optional<WatchCounters> counters_;
  std::vector<capture::Metric> gauges_;
  Time watermark_at_ = capture::steady_clock();     // on the steady clock
  std::unique_ptr<capture::MetricsServer> server_;  // last, since its threads use the rest
};

}  // namespace

std::unique_ptr<WatchPart> metrics_part() { return std::make_unique<MetricsPart>(); }

}  // namespace mcscope::cli

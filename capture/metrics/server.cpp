#include "capture/metrics/server.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <array>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "capture/os/module.hpp"

namespace mcscope::capture {
namespace {

class Collector : public prometheus::Collectable {
 public:
  explicit Collector(std::function<std::vector<Metric>()> collect) : collect_(std::move(collect)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families;
    for (const Metric& metric : collect_()) {
      using prometheus::MetricType;
      families.push_back({metric.name, metric.help,
                          metric.name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
      for (const Metric::Sample& sample : metric.samples) {
        prometheus::ClientMetric& series = families.back().metric.emplace_back();
        for (const auto& [name, value] : sample.labels) series.label.push_back({name, value});
        series.counter.value = series.gauge.value = sample.value;
      }
    }
    return families;
  }

 private:
  std::function<std::vector<Metric>()> collect_;
};

// The address in digits. It is tried here since the library does not say why it cannot bind.
std::string bindable_address(const std::string& host, uint16_t port) {
  // Debian 12 builds the library's web server without IPv6.
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first))
    throw Error(fmt::format("'{}' is no IPv4 address: {}", host, gai_strerror(failure)));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> found(first, freeaddrinfo);
  std::array<char, NI_MAXHOST> digits{};
  getnameinfo(found->ai_addr, found->ai_addrlen, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST);
  std::string address = digits.data();

  const std::string what = fmt::format("cannot listen on {}:{}", address, port);
  const Descriptor trial(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int yes = 1;
  if (!trial || setsockopt(trial.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(trial.get(), found->ai_addr, found->ai_addrlen) != 0)
    throw os_error(what);
  return address;
}

class Server : public MetricsServer {
 public:
  // A client that says nothing holds a thread until the timeout.
  Server(std::string address, uint16_t port, std::function<std::vector<Metric>()> collect)
      : address_(std::move(address)),
        collector_(std::make_shared<Collector>(std::move(collect))),
        exposer_(std::vector<std::string>{"listening_ports", fmt::format("{}:{}", address_, port),
                                          "num_threads", "4", "request_timeout_ms", "5000"}) {
    exposer_.RegisterCollectable(collector_);
  }

  std::string url() const override {
    return fmt::format("http://{}:{}/metrics", address_, exposer_.GetListeningPorts().at(0));
  }

 private:
  std::string address_;
  std::shared_ptr<Collector> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_serve_metrics(const std::string& host, uint16_t port,
                                          std::function<std::vector<Metric>()> collect,
                                          std::unique_ptr<MetricsServer>& server) {
  const std::string address = bindable_address(host, port);
  try {
    server = std::make_unique<Server>(address, port, std::move(collect));
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("cannot listen on {}:{}: {}", address, port, error.what()));
  }
}

}  // namespace mcscope::capture

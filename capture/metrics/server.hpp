// The interface of the module that answers Prometheus's scrapes.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace mcscope::capture {

struct Metric {
  using Labels = std::vector<std::pair<std::string, std::string>>;  // their values must be valid UTF-8
  struct Sample {
    Labels labels;
    double value = 0;
  };

  std::string name;  // a counter's ends in _total, and any other is a gauge's
  std::string help;
  std::vector<Sample> samples;
};

// Serves for as long as it lives.
class MetricsServer {
 public:
  virtual ~MetricsServer() = default;
  virtual std::string url() const = 0;
};

// The module's entry point. `host` is an IPv4 address or a name, and port 0 takes any that is free. `collect`
// is called on the server's threads. Throws Error.
using ServeMetrics = void(const std::string& host, uint16_t port,
                          std::function<std::vector<Metric>()> collect,
                          std::unique_ptr<MetricsServer>& server);

}  // namespace mcscope::capture

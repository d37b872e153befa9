#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/module.hpp"
#include "capture/sources/source.hpp"

namespace mcscope::capture {

std::span<const Backend> backends() {
  static constexpr Backend kBackends[] = {
      {"verbs", "verbs", "mcscope_open_verbs", "a sniffer rule copies the whole port, RDMA included"},
      {"pcap", "pcap", "mcscope_open_pcap", "it copies what the kernel sees, and takes nothing from it"},
      {"mirror", "verbs", "mcscope_open_mirror", "a QP of its own gets a copy of the groups' messages"},
      {"ibdump", "verbs", "mcscope_open_ibdump", ""},
      {"dpdk", "dpdk", "mcscope_open_dpdk", ""},
  };
  return kBackends;
}

std::unique_ptr<Source> Backend::open(const SourceOptions& options) const {
  std::unique_ptr<Source> source;
  module_function<OpenSource>(module, entry)(options, source);
  return source;
}

void set_device(SourceOptions& options, std::string_view name) {
  const size_t colon = name.find(':');
  options.device = name.substr(0, colon);
  if (colon == std::string_view::npos) return;
  const uint64_t port = parse_number(name.substr(colon + 1)).value_or(0);
  if (colon == 0 || port == 0 || port > UINT8_MAX) {
    throw Error("-d: '" + std::string(name) + "' is not DEVICE or DEVICE:PORT, such as mlx5_0:1");
  }
  options.port = static_cast<uint8_t>(port);
}

}  // namespace mcscope::capture

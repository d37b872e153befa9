#include "capture/source.hpp"

namespace mcscope::capture {

std::span<const Backend> backends() {
  static constexpr Backend kBackends[] = {
      {"pcap", "pcap", "mcscope_open_pcap", "it copies what the kernel sees, and takes nothing from it"},
      {"dpdk", "dpdk", "mcscope_open_dpdk", ""},
  };
  return kBackends;
}

}  // namespace mcscope::capture

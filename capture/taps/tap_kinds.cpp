#include "capture/os/module.hpp"
#include "capture/taps/host/taps.hpp"
#include "capture/taps/qos/taps.hpp"
#include "wire/events/host.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::capture {
namespace {

template <const std::string_view& name>
std::unique_ptr<Tap> open_rdma_probe(const TapOptions& options, Recorder& recorder) {
  std::unique_ptr<Tap> opened;
  if (!options.device.empty())
    module_function<OpenHostTap>("probes", "mcscope_open_probes")(name, options, recorder, opened);
  return opened;
}

template <const std::string_view& name>
std::unique_ptr<Tap> open_socket_probe(const TapOptions& options, Recorder& recorder) {
  std::unique_ptr<Tap> opened;
  if (!options.netdev.empty())
    module_function<OpenHostTap>("probes", "mcscope_open_socket_probes")(name, options, recorder, opened);
  return opened;
}

}  // namespace

std::vector<TapKind> tap_kinds() {
  namespace tap = wire::host_tap;
  // The probes come first, so that nothing can happen unseen between the tables' listing and their start.
  return {{tap::kAttach, open_rdma_probe<tap::kAttach>},
          {tap::kCmJoin, open_rdma_probe<tap::kCmJoin>},
          {tap::kKernelMad, open_rdma_probe<tap::kKernelMad>},
          {tap::kTables, open_tables_tap},
          {tap::kCounters, open_counters_tap},
          {tap::kIpGroups, open_ip_groups_tap},
          {wire::kDropsTap, open_socket_probe<wire::kDropsTap>},
          {wire::kSocketJoinsTap, open_socket_probe<wire::kSocketJoinsTap>},
          {wire::kSocketTap, open_sockets_tap},
          {"dcb", open_dcb_tap},
          {"ethtool", open_ethtool_tap}};
}

}  // namespace mcscope::capture

#include "capture/sources/dpdk/eal.hpp"

#include <fmt/core.h>
#include <net/if.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <sched.h>

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/child.hpp"
#include "capture/os/port.hpp"

namespace mcscope::capture {
namespace {

using Arguments = std::vector<std::string>;

// Drivers that only copy packets, or have a device of their own.
constexpr std::string_view kHarmlessDrivers[] = {"net_pcap", "net_af_packet", "net_null",
                                                 "net_ring", "net_tap",       "net_memif"};

Error refusal(std::string_view port, std::string_view why) {
  return Error{fmt::format(
      "DPDK would take the packets of {} away from this host's applications, and {}.\n"
      "Pass --dedicated if it only receives mirrored traffic; --backend verbs or pcap copies instead.",
      port, why)};
}

// The value of the first of these options, given as `-a X`, `-aX`, `--allow X` or `--allow=X`.
std::optional<std::string> option_value(const Arguments& arguments,
                                        std::initializer_list<std::string_view> names) {
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    for (const std::string_view name : names) {
      if (*word == name) return word + 1 == arguments.end() ? "" : word[1];
      if (!word->starts_with(name)) continue;
      if (name.size() == 2) return word->substr(2);
      if ((*word)[name.size()] == '=') return word->substr(name.size() + 1);
    }
  }
  return std::nullopt;
}

// -i alone: the adapter itself where there is one, else a packet socket on the netdev.
Arguments arguments_for_netdev(const SourceOptions& options) {
  const Netdev netdev(options.netdev);
  if (const std::string adapter = netdev.bus_address(); !adapter.empty()) {
    if (!options.dedicated) throw refusal(options.netdev, "it is a physical port");
    return {"-a", adapter};
  }
  const size_t frame_size = netdev.mtu() <= 1900 ? 2048 : 8192;
  const size_t frames =
      (options.buffer_size != 0 ? options.buffer_size : 16 << 20) / (64 << 10) * (64 << 10) / frame_size;
  return {"--no-huge", "--vdev",
          fmt::format("net_af_packet0,iface={},qpairs={},blocksz=65536,framesz={},framecnt={}",
                      options.netdev, options.queues, frame_size, std::min<size_t>(frames, 32768))};
}

Arguments eal_arguments(const SourceOptions& options) {
  Arguments arguments = {"mcscope", "--log-level=warning"};
  std::istringstream words(options.dpdk_arguments);
  for (std::string word; words >> std::quoted(word, '"', '\0');) arguments.push_back(word);
  const auto has = [&](std::initializer_list<std::string_view> names) {
    return option_value(arguments, names).has_value();
  };
  const auto allowed = option_value(arguments, {"-a", "--allow"});
  if (allowed && !options.dedicated && !has({"--no-pci"})) throw refusal(*allowed, "it is a physical port");
  if (!allowed && !has({"--vdev"}) && !options.netdev.empty()) {
    for (std::string& word : arguments_for_netdev(options)) arguments.push_back(std::move(word));
  }
  // Even probing can reset an adapter.
  if (!has({"--no-pci"}) && !has({"-a", "--allow"}) && (!options.dedicated || has({"--vdev"})))
    arguments.emplace_back("--no-pci");
  if (has({"--no-huge"}) && !has({"-m"})) arguments.insert(arguments.end(), {"-m", "1024"});
  // No files in /var/run, so that several agents can run on a host.
  if (!has({"--in-memory", "--no-shconf"})) arguments.emplace_back("--no-shconf");
  if (!has({"--telemetry", "--no-telemetry"})) arguments.emplace_back("--no-telemetry");
  return arguments;
}

std::string netdev_of(const rte_eth_dev_info& device) {
  std::array<char, IF_NAMESIZE> name{};
  // net_pcap gives an index only for the netdev that it receives from.
  return device.if_index != 0 && if_indextoname(device.if_index, name.data()) != nullptr ? name.data() : "";
}

DpdkPort only_port(const SourceOptions& options) {
  std::vector<DpdkPort> ports;
  std::vector<std::string> names;
  for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS; id = rte_eth_find_next(id + 1)) {
    rte_eth_dev_info device{};
    std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
    check_dpdk(rte_eth_dev_info_get(id, &device), "reading a port's properties");
    check_dpdk(rte_eth_dev_get_name_by_port(id, name.data()), "reading a port's name");
    const std::string_view driver = device.driver_name;
    ports.push_back({id, name.data(), device.driver_name, netdev_of(device),
                     driver == "net_af_xdp" ||
                         std::count(std::begin(kHarmlessDrivers), std::end(kHarmlessDrivers), driver) != 0});
    names.emplace_back(name.data());
  }
  if (ports.size() > 1)
    throw Error("DPDK has the ports " + listed(names) + "; name one with -a or --vdev in --dpdk-args");
  if (ports.empty()) {
    throw Error(options.dedicated
                    ? "DPDK found no port that it can drive; see its messages above"
                    : "DPDK found no virtual port; see any messages above. A physical one needs --dedicated, "
                      "because DPDK takes its packets away from this host's applications");
  }
  const DpdkPort& port = ports.front();
  if (options.dedicated) return port;
  if (!port.is_virtual) throw refusal(port.name, "it is a physical port");
  if (port.driver == "net_af_xdp") {
    const std::string use = port.netdev.empty() ? "its netdev is not known" : sign_of_use(port.netdev);
    if (!use.empty()) throw refusal(port.netdev.empty() ? port.name : port.netdev, use);
  }
  return port;
}

}  // namespace

void check_dpdk(int result, std::string_view what) {
  if (result < 0) throw Error(fmt::format("DPDK: {}: {}", what, rte_strerror(-result)));
}

Eal::Eal(const SourceOptions& options) : arguments_(eal_arguments(options)) {
  std::vector<char*> pointers = exec_pointers(arguments_);
  // The EAL pins its caller, and threads started later would inherit that. It prints its usage to standard
  // output, where the capture may be going.
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  const Descriptor output(dup(STDOUT_FILENO));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const int result = rte_eal_init(static_cast<int>(arguments_.size()), pointers.data());
  const int code = rte_errno;
  std::fflush(stdout);
  dup2(output.get(), STDOUT_FILENO);
  sched_setaffinity(0, sizeof cpus, &cpus);
  if (result < 0) {
    throw Error(
        fmt::format("DPDK did not start: {}. Check --dpdk-args; without huge pages it needs --no-huge",
                    rte_strerror(code)));
  }
  port_ = only_port(options);
}

Eal::~Eal() {
  rte_eth_dev_stop(port_.id);
  rte_eth_dev_close(port_.id);
  rte_eal_cleanup();
}

}  // namespace mcscope::capture

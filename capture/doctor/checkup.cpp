#include "capture/doctor/checkup.hpp"

#include <fmt/core.h>
#include <linux/capability.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/doctor/test_feed.hpp"
#include "capture/os/files.hpp"
#include "capture/os/module.hpp"
#include "capture/os/privileges.hpp"
#include "capture/snapshot/snapshot.hpp"

namespace mcscope::capture {
namespace {

namespace fs = std::filesystem;

bool present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Check either(const char* name, bool ok, std::string if_so, std::string if_not, std::string fix) {
  return ok ? Check{name, true, std::move(if_so)} : Check{name, false, std::move(if_not), std::move(fix)};
}

Check check_backend(std::string_view name, std::string_view packages) {
  const Backend& backend = *std::ranges::find(backends(), name, &Backend::name);
  Check check{fmt::format("{}-module", name), false, "", "install a build that has it"};
  try {
    module_path(backend.module);
    check.fix = fmt::format("install the libraries that it needs; on Debian: apt-get install {}", packages);
    module_symbol(backend.module, backend.entry);
    return {check.name, true, "loads"};
  } catch (const Error& error) {
    check.detail = error.what();
    return check;
  }
}

Check check_memlock() {
  constexpr uint64_t kEnough = 128 << 20;
  const std::optional<uint64_t> limit = lockable_bytes();
  const std::string amount = limit ? grouped(*limit / 1024) + " KiB" : "unlimited";
  return either("memlock", limit.value_or(kEnough) >= kEnough, amount,
                amount + ", so receive rings are short",
                "echo '* - memlock unlimited' >/etc/security/limits.d/rdma.conf, then log in again");
}

Check check_btf() {
  if (!present("/sys/kernel/btf/vmlinux")) {
    return {"btf", false, "the kernel has no type information, so attaches and MADs cannot be probed",
            "boot a kernel built with CONFIG_DEBUG_INFO_BTF_MODULES=y"};
  }
  // A module has a file of its own; what is built in is part of the kernel's.
  const bool described = present("/sys/kernel/btf/ib_core") || !present("/sys/module/ib_core/initstate");
  return either("btf", described, "the kernel has type information",
                "ib_core has no type information, so attaches and MADs cannot be probed",
                "use RDMA modules built with CONFIG_DEBUG_INFO_BTF_MODULES=y, or mcscope run");
}

Check check_hugepages() {
  uint64_t pages = 0;
  const fs::path sizes = "/sys/kernel/mm/hugepages";
  for (const std::string& size : names_in(sizes))
    pages += read_number(sizes / size / "free_hugepages").value_or(0);
  return either("hugepages", pages > 0, grouped(pages) + " free", "none free; only --backend dpdk needs them",
                "sysctl vm.nr_hugepages=512");
}

Check check_devices(const SourceOptions& options, std::vector<PortReport>& ports) {
  std::vector<std::string> problems;
  module_function<SurveyPorts>("verbs", "mcscope_survey_ports")(options, ports, problems);
  if (!problems.empty()) {
    return {"rdma-devices", false, listed(problems), "check the permissions of /dev/infiniband/uverbs*"};
  }
  if (!ports.empty()) return {"rdma-devices", true, counted(ports.size(), "port")};
  std::error_code absent;
  if (fs::is_empty("/sys/class/infiniband", absent) || absent) {
    return {"rdma-devices", false, "none",
            "modprobe mlx5_ib (or mlx4_ib); without an adapter, rdma link add rxe0 type rxe netdev NETDEV"};
  }
  return {"rdma-devices", false, "the kernel has some, but libibverbs finds none",
          "modprobe ib_uverbs; install rdma-core's providers (ibverbs-providers on Debian); in a container, "
          "pass /dev/infiniband in"};
}

// A port stays active when its subnet manager dies, so only a question tells.
Check check_sm(const PortReport& port) {
  std::string absence;
  try {
    module_function<AskForSm>("snapshot", "mcscope_ask_for_sm")({.device = port.device, .number = port.port},
                                                                absence);
  } catch (const Error& error) {
    return {"sm", false, fmt::format("not asked: {}", error.what())};
  }
  return either("sm", absence.empty(), "the subnet manager answers",
                "sm-absent: " + absence + ", so every join fails", std::string(kSmAbsentFix));
}

}  // namespace

Checkup examine_host(const SourceOptions& options) {
  Checkup checkup;
  // CAP_BPF and CAP_PERFMON would load them, but do not let libbpf find the RDMA modules' BTF.
  const bool may_probe = has_capability(CAP_SYS_ADMIN);
  checkup.host = {
      either("net-raw", has_capability(CAP_NET_RAW), "may capture packets",
             "without CAP_NET_RAW only --backend mirror and mcscope run work", "run mcscope with sudo"),
      either("bpf", may_probe, "may load kernel probes", "kernel probes need CAP_SYS_ADMIN",
             "run mcscope with sudo"),
      check_btf(),
      either("kprobes", present("/sys/bus/event_source/devices/kprobe"), "the kernel has them",
             "the kernel has none, so attaches cannot be probed",
             "boot a kernel built with CONFIG_KPROBE_EVENTS=y, or use mcscope run"),
      check_memlock(),
      check_hugepages(),
      check_backend("pcap", "libpcap0.8"),
      check_backend("dpdk", "dpdk"),
      check_backend("verbs", "libibverbs1 librdmacm1 ibverbs-providers"),
  };
  if (checkup.host.back().ok) checkup.host.push_back(check_devices(options, checkup.ports));
  for (PortReport& port : checkup.ports) {
    if (!port.ethernet && port.link_up) port.checks.insert(port.checks.begin() + 1, check_sm(port));
  }
  return checkup;
}

SelfTest run_self_test(const SourceOptions& options) {
  const std::unique_ptr<TestFeed> feed = open_rdma_feed(options);
  SelfTest result{.port = fmt::format("{}:{}", feed->port.device, feed->port.port),
                  .backend = "verbs",
                  .mgid = feed->group,
                  .sent = kSelfTestMessages,
                  .heard_alone = run_round(*feed, nullptr, kSelfTestMessages).heard};
  std::unique_ptr<Source> capture;
  try {
    capture = open_source_on(*feed, result.backend, options);
  } catch (const Error& error) {
    result.sniffer_refusal = error.what();
    result.backend = "mirror";
    capture = open_source_on(*feed, result.backend, options);
  }
  const Round beside = run_round(*feed, capture.get(), kSelfTestMessages);
  result.heard = beside.heard;
  result.heard_again = beside.heard_again;
  result.captured = beside.captured;
  return result;
}

}  // namespace mcscope::capture

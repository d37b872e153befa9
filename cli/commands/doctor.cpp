#include <fmt/core.h>

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "capture/doctor/trials.hpp"
#include "capture/os/port.hpp"
#include "cli/command.hpp"
#include "cli/trial_report.hpp"

namespace mcscope::cli {
namespace {

using capture::Check;
using Json = nlohmann::ordered_json;

struct DoctorArguments {
  capture::SourceOptions source;
  std::string device, group, report;
  bool json = false, self_test = false, force = false;
};

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(printable(text)); }

Json json_of(const std::vector<Check>& checks) {
  Json list = Json::array();
  for (const Check& check : checks) {
    list.push_back({{"name", check.name},
                    {"ok", check.ok},
                    {"detail", printable(check.detail)},
                    {"fix", text_or_null(check.fix)}});
  }
  return list;
}

Json json_of(const capture::PortReport& port) {
  Json gids = Json::array();
  for (const capture::GidReport& gid : port.gids) {
    gids.push_back({{"index", gid.index},
                    {"gid", gid.gid.text()},
                    {"type", gid.type},
                    {"netdev", text_or_null(gid.netdev)}});
  }
  return {{"device", printable(port.device)},
          {"port", port.port},
          {"driver", text_or_null(port.driver)},
          {"firmware", text_or_null(port.firmware)},
          {"link_layer", port.ethernet ? "ethernet" : "infiniband"},
          {"netdev", text_or_null(port.netdev)},
          {"mtu", port.mtu},
          {"lid", port.lid != 0 ? Json(port.lid) : Json()},
          {"numa_node", port.numa_node ? Json(*port.numa_node) : Json()},
          {"max_mcast_grp", port.max_mcast_grp},
          {"max_mcast_qp_attach", port.max_mcast_qp_attach},
          {"gids", gids},
          {"checks", json_of(port.checks)}};
}

void print_part(const std::vector<Check>& checks) {
  for (const Check& check : checks) {
    fmt::print("  {:<4}{:<14}{}\n", check.ok ? "ok" : "no", check.name, printable(check.detail));
    if (!check.fix.empty()) fmt::print("{:<20}fix: {}\n", "", printable(check.fix));
  }
}

void print_part(const capture::PortReport& port) {
  std::string facts = port.ethernet ? "Ethernet" : fmt::format("InfiniBand, LID {}", port.lid);
  if (!port.netdev.empty()) facts += ", " + port.netdev;
  if (!port.driver.empty()) facts += fmt::format(", {} with firmware {}", port.driver, port.firmware);
  if (port.numa_node) facts += fmt::format(", NUMA node {}", *port.numa_node);
  fmt::print("\n{}:{}  {}, MTU {}\n", printable(port.device), port.port, printable(facts), port.mtu);
  print_part(port.checks);
  fmt::print("  at most {}, with {} each\n", counted(port.max_mcast_grp, "group"),
             counted(port.max_mcast_qp_attach, "QP"));
  for (const capture::GidReport& gid : port.gids) {
    fmt::print("  GID {:<3} {:<11} {}{}\n", gid.index, gid.type, gid.gid.text(),
               gid.netdev.empty() ? "" : " on " + printable(gid.netdev));
  }
}

int examine(const DoctorArguments& given) {
  const capture::Checkup checkup = capture::examine_host(given.source);
  if (given.json) {
    Json ports = Json::array();
    for (const capture::PortReport& port : checkup.ports) ports.push_back(json_of(port));
    fmt::print("{}\n", Json{{"schema", 1}, {"checks", json_of(checkup.host)}, {"ports", ports}}.dump(2));
    return kDone;
  }
  fmt::print("This host\n");
  print_part(checkup.host);
  for (const capture::PortReport& port : checkup.ports) print_part(port);
  return kDone;
}

const char* conclusion(const capture::SelfTest& test) {
  if (test.passed()) return "passed: the capture saw every message, and the listener lost none";
  if (test.heard_alone < test.sent) {
    return "failed: the listener misses messages even without a capture, so this says nothing about the "
           "capture";
  }
  if (test.heard < test.sent || test.heard_again > 0) {
    return "failed: the capture disturbed the listener; do not use this backend beside applications";
  }
  return "failed: the listener lost nothing, but the capture missed messages";
}

void announce(const DoctorArguments& given) {
  fmt::print(stderr, "The self-test joins {} and sends to it; the messages reach the switch.\n",
             given.source.groups.addresses.front().short_text());
}

int report_trials(const DoctorArguments& given) {
  const bool to_file = given.report != "-";
  // A path that will not do is refused before anything is sent.
  if (to_file && Output(given.report, Holds::report, given.force).created)
    std::filesystem::remove(given.report);
  const capture::Checkup checkup = capture::examine_host(given.source);
  FILE* progress = to_file && !given.json ? stdout : stderr;
  TrialReport report(checkup, progress);
  if (!checkup.ports.empty()) announce(given);
  fmt::print(progress, "This host, with UDP in a network namespace of its own\n");
  capture::Trials of_host = capture::try_host();
  if (checkup.ports.empty() && !capture::all_rdma_ports().empty()) {
    of_host.push_back({"adapters", capture::Trial::Result::failed,
                       "the host has RDMA ports, but none could be opened; `mcscope doctor` says why"});
  }
  report.add(of_host);
  for (const capture::PortReport& port : checkup.ports) {
    fmt::print(progress, "{}:{}\n", printable(port.device), port.port);
    report.add(port, capture::try_port(port, given.source));
  }
  if (to_file) write_file(given.report, Holds::report, given.force, report.text());
  if (!to_file || given.json) fmt::print("{}", report.text());
  fmt::print(progress, "{} passed and {} failed{}. The report holds no address, name or key of this host.\n",
             counted(report.count(capture::Trial::Result::passed), "trial"),
             report.count(capture::Trial::Result::failed),
             checkup.ports.empty() ? "; no RDMA port was found to try" : "");
  return report.passed() ? kDone : kCouldNot;
}

int self_test(const DoctorArguments& given) {
  announce(given);
  const capture::SelfTest test = capture::run_self_test(given.source);
  if (given.json) {
    const Json result = {{"schema", 1},
                         {"passed", test.passed()},
                         {"port", printable(test.port)},
                         {"backend", test.backend},
                         {"sniffer_refusal", text_or_null(test.sniffer_refusal)},
                         {"mgid", test.mgid.text()},
                         {"sent", test.sent},
                         {"received_alone", test.heard_alone},
                         {"received", test.heard},
                         {"duplicated", test.heard_again},
                         {"captured", test.captured}};
    fmt::print("{}\n", result.dump(2));
  } else {
    if (!test.sniffer_refusal.empty()) fmt::print("No sniffer: {}\n", printable(test.sniffer_refusal));
    fmt::print("{}, --backend {}, of {} to {}:\n", printable(test.port), test.backend,
               counted(test.sent, "message"), group_text(test.mgid));
    fmt::print(
        "  a listener alone got {}\n  beside the capture it got {}, and {}\n  the capture got {}\n{}\n",
        grouped(test.heard_alone), grouped(test.heard),
        counted(test.heard_again, "extra copy", "extra copies"), grouped(test.captured), conclusion(test));
  }
  return test.passed() ? kDone : kCouldNot;
}

int run_doctor(DoctorArguments& given) {
  capture::set_device(given.source, given.device);
  if (given.force && given.report.empty()) throw Error("--force goes with --report");
  if (!given.self_test) {
    if (!given.group.empty() || given.source.busy_port || !given.report.empty())
      throw Error("--group, --busy-port and --report go with --self-test");
    return examine(given);
  }
  given.source.groups =
      wire::GroupFilter::parse({given.group.empty() ? capture::kSelfTestGroup : given.group});
  if (given.source.groups.addresses.empty())
    throw Error("--group: the self-test needs an IP address or an MGID");
  return given.report.empty() ? self_test(given) : report_trials(given);
}

}  // namespace

Command doctor_command() {
  const auto given = std::make_shared<DoctorArguments>();
  return {.name = "doctor",
          .summary = "Say what this host can capture, what it lacks, and how to get it",
          .details =
              "Examples:\n  mcscope doctor\n  sudo mcscope doctor --self-test -d mlx5_0\n"
              "  sudo mcscope doctor --self-test --report report.json\n"
              "Without --self-test it changes nothing, and sends only one question to an InfiniBand subnet "
              "manager.",
          .options =
              {
                  {"-i,--interface", &given->source.netdev, "NETDEV", "Only the RDMA port under this netdev"},
                  {"-d,--device", &given->device, "DEVICE[:PORT]", "Only this RDMA port"},
                  {"--json", &given->json, "", "Print JSON"},
                  {"--self-test", &given->self_test, "",
                   "Send to a group, and check that a capture sees it all and that a listener loses none"},
                  {"--report", &given->report, "FILE",
                   "With --self-test, try every source and tap, and write what worked, without addresses or "
                   "names"},
                  {"--force", &given->force, "", "Overwrite the report if it exists"},
                  {"--group", &given->group, "GROUP",
                   fmt::format("An unused group for the self-test ({})", capture::kSelfTestGroup)},
                  {"--busy-port", &given->source.busy_port, "", "Let the self-test sniff a busy port"},
              },
          .run = [given] { return run_doctor(*given); }};
}

}  // namespace mcscope::cli

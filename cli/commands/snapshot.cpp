#include "capture/snapshot/snapshot.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/agent/recording.hpp"
#include "capture/os/module.hpp"
#include "capture/os/port.hpp"
#include "capture/survey/surveyor.hpp"
#include "capture/taps/tap.hpp"
#include "cli/command.hpp"
#include "wire/events/host.hpp"
#include "wire/group_filter.hpp"

namespace {

mcscope::capture::UmadGate* gate = nullptr;

// Outside a snapshot, calls go on to libibumad as if these functions were not here.
template <class... Arguments>
int pass_on(const char* name, Arguments... arguments) {
  void* library = dlopen("libibumad.so.3", RTLD_NOW);
  void* function = library ? dlsym(library, name) : nullptr;
  return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -ENOSYS;
}

}  // namespace

// See UmadGate. Only the program itself comes before every library, preloaded ones too.
MCSCOPE_EXPORT int umad_send(int port, int agent, void* buffer, int length, int timeout_ms, int retries) {
  if (gate) return gate->send(port, agent, buffer, length, timeout_ms, retries);
  return pass_on("umad_send", port, agent, buffer, length, timeout_ms, retries);
}

MCSCOPE_EXPORT int umad_recv(int port, void* buffer, int* length, int timeout_ms) {
  if (gate) return gate->receive(port, buffer, length, timeout_ms);
  return pass_on("umad_recv", port, buffer, length, timeout_ms);
}

namespace mcscope::cli {
namespace {

using capture::SnapshotPort;
using capture::SnapshotSummary;

constexpr uint64_t kMostRetries = 10;

volatile std::sig_atomic_t snapshot_interrupted = 0;

struct PartWords {
  std::string_view key, title, one, many;
};

PartWords words_for(wire::SnapshotPart part) {
  static constexpr std::array<PartWords, 8> kWords{
      {{"topology", "Topology", "node"},
       {"groups", "Groups", "group"},
       {"members", "Members", "membership"},
       {"multicast_tables", "Multicast tables", "switch", "switches"},
       {"pkey_tables", "P_Key tables", "port"},
       {"paths", "Paths", "record"},
       {"sl_to_vl", "SL-to-VL", "map"},
       {"counters", "Counters", "port"}}};
  return kWords.at(static_cast<size_t>(part) - 1);
}

Duration snapshot_seconds(std::string_view option, double seconds, double most) {
  if (!(seconds >= 0.001 && seconds <= most))
    throw Error(fmt::format("{}: give 0.001 to {} seconds", option, most));
  return static_cast<Duration>(seconds * kSecond);
}

SnapshotPort snapshot_port(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos) return {.device = text};
  const uint64_t number = parse_number(text.substr(colon + 1)).value_or(UINT64_MAX);
  if (colon == 0 || number >= UINT8_MAX)
    throw Error("-d: " + printable(text) + " is not DEVICE or DEVICE:PORT");
  return {.device = text.substr(0, colon), .number = static_cast<uint8_t>(number)};
}

// The kernel probes tell what happens, not what is; the MAD probe would also record our questions twice.
std::vector<capture::TapKind> state_taps() {
  std::vector<capture::TapKind> kinds = capture::tap_kinds();
  std::erase_if(kinds, [](const capture::TapKind& kind) {
    namespace tap = wire::host_tap;
    return kind.name == tap::kAttach || kind.name == tap::kCmJoin || kind.name == tap::kKernelMad;
  });
  return kinds;
}

bool complete(const SnapshotSummary& summary) {
  return std::ranges::all_of(summary.parts, &wire::SnapshotListed::complete);
}

std::string snapshot_json(const SnapshotSummary& summary, Duration took) {
  nlohmann::ordered_json parts = nlohmann::ordered_json::object();
  for (const wire::SnapshotListed& part : summary.parts) {
    auto& entry = parts[std::string(words_for(part.part).key)];
    entry = {{"count", part.count}, {"complete", part.complete}, {"reason", nullptr}};
    if (!part.complete) entry["reason"] = part.reason;
  }
  const nlohmann::ordered_json json{
      {"complete", complete(summary)},
      {"sent", summary.sent},
      {"answered", summary.answered},
      {"seconds", static_cast<double>(took) / kSecond},
      {"parts", parts},
      {"notes", summary.notes},
      {"sm_absent",
       summary.sm_absence.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(summary.sm_absence)}};
  return json.dump(2) + "\n";
}

std::string snapshot_text(const SnapshotSummary& summary, const std::string& path, Duration took) {
  std::string text;
  for (const wire::SnapshotListed& part : summary.parts) {
    const PartWords words = words_for(part.part);
    text += fmt::format("{:<18}{}{}\n", words.title, counted(part.count, words.one, words.many),
                        part.complete ? "" : " (incomplete)");
  }
  return text + fmt::format("Asked {} in {}. Next: mcscope analyze {}\n", counted(summary.sent, "question"),
                            duration_text(took), printable(path));
}

void warn_of_gaps(const SnapshotSummary& summary) {
  for (const std::string& note : summary.notes) fmt::print(stderr, "note: {}\n", note);
  for (const wire::SnapshotListed& part : summary.parts) {
    if (!part.complete)
      fmt::print(stderr, "warning: {} incomplete: {}\n", words_for(part.part).title, part.reason);
  }
  if (summary.sm_absence.empty()) return;
  fmt::print(stderr, "error[sm-absent]: {}, so every join fails\n  fix: {}\n", summary.sm_absence,
             capture::kSmAbsentFix);
}

struct SnapshotArguments {
  capture::OutputOptions output;
  std::string point, device, netdev, keys, port_for;
  std::vector<std::string> counters, groups;
  std::optional<uint64_t> rate, retries;
  std::optional<double> timeout, time_limit, interval;
  bool json = false, if_infiniband = false;

  // False if the host has no InfiniBand, where the choice does not matter.
  bool follow_capture() {
    if (std::ranges::none_of(capture::rdma_ports(), capture::is_infiniband)) return false;
    const capture::PortNames port =
        capture::Surveyor(wire::GroupFilter::parse(groups), port_for).choose().port;
    netdev = port.netdev;
    if (!port.device.empty()) device = fmt::format("{}:{}", port.device, port.port);
    return true;
  }

  SnapshotPort named_port() const {
    if (!device.empty() || !capture::names_one_netdev(netdev)) return snapshot_port(device);
    const std::vector<capture::PortNames> ports = capture::rdma_ports_under(netdev);
    if (!ports.empty()) return {.device = ports.front().device, .number = ports.front().port};
    if (if_infiniband) return {};
    throw Error("-i: no RDMA port is under " + printable(netdev) + "; `mcscope doctor` lists the ports");
  }

  // Narrows `port` to an InfiniBand port whose link is up, if it names one.
  bool find_infiniband(SnapshotPort& port) const {
    if (port.device.empty() && capture::names_one_netdev(netdev)) return false;
    for (const capture::PortNames& names : capture::rdma_ports()) {
      const bool named = (port.device.empty() || port.device == names.device) &&
                         (port.number == 0 || port.number == names.port);
      if (!named || !capture::is_infiniband(names)) continue;
      port = {.device = names.device, .number = names.port};
      return true;
    }
    return false;
  }

  capture::SnapshotOptions options() const {
    capture::SnapshotOptions options{.port = named_port()};
    if (!keys.empty()) options.keys = capture::read_keys(keys);
    if (timeout) options.timeout = snapshot_seconds("--timeout", *timeout, 60);
    if (retries > kMostRetries) throw Error(fmt::format("--retries: give 0 to {}", kMostRetries));
    options.retries = static_cast<int>(retries.value_or(options.retries));
    options.rate = rate.value_or(options.rate);
    options.all_counters = std::ranges::count(counters, "all") != 0;
    if (options.all_counters && counters.size() > 1)
      throw Error("--counters: all includes every group's tree");
    if (interval && (counters.empty() || options.all_counters))
      throw Error("--interval needs --counters with a group");
    if (interval) options.counter_interval = snapshot_seconds("--interval", *interval, 86'400);
    const auto counted =
        wire::GroupFilter::parse(options.all_counters ? std::vector<std::string>() : counters);
    options.counted_groups = counted.addresses;
    options.counted_mlids = counted.mlids;

    const Duration limit = time_limit ? snapshot_seconds("--time-limit", *time_limit, 86'400) : kForever;
    options.interruption = [limit, start = std::chrono::steady_clock::now()] {
      if (snapshot_interrupted != 0) return "the snapshot was interrupted";
      const bool late = std::chrono::steady_clock::now() - start > std::chrono::nanoseconds(limit);
      return late ? "the time limit was reached" : "";
    };
    return options;
  }

  SnapshotSummary record(const capture::SnapshotOptions& options, capture::Recording& recording) const {
    const SnapshotPort& port = options.port;
    const std::string name = fmt::format("{}:{}", port.device, port.number);
    recording.start({.point = point,
                     .port = name,
                     .backend = "snapshot",
                     .clock = "system",
                     .vantage = wire::Vantage::snapshot});
    if (port.infiniband) recording.record(wire::PortAddress{.address = port.gid, .lid = port.lid});

    SnapshotSummary summary;
    const std::string above = capture::complete_names({.device = port.device, .port = port.number}).netdev;
    const capture::TapSet taps({above, port.device, port.number}, recording, state_taps());
    for (const std::string& reason : taps.unavailable()) summary.notes.push_back("not recorded: " + reason);
    if (!port.infiniband) {
      summary.notes.push_back(name +
                              " is an Ethernet port, which has no SA: only this host's state is recorded");
      return summary;
    }
    if (!port.active) summary.notes.push_back(name + " is not active: is its link up, and an SM running?");
    capture::module_function<capture::TakeSnapshot>("snapshot", "mcscope_take_snapshot")(options, recording,
                                                                                         gate, summary);
    return summary;
  }

  int run() {
    if (!port_for.empty() && (!if_infiniband || !device.empty() || !netdev.empty()))
      throw Error("--port-for needs --if-infiniband, and takes the place of -d and -i");
    if (port_for.empty() && !groups.empty()) throw Error("--group needs --port-for");
    if (!port_for.empty() && !follow_capture()) return kDone;
    capture::SnapshotOptions given = options();
    if (if_infiniband && !find_infiniband(given.port)) return kDone;
    capture::module_function<capture::FindSnapshotPort>("snapshot", "mcscope_find_snapshot_port")(given.port);
    capture::Recording recording(output);
    const auto interrupt = [](int) { snapshot_interrupted = 1; };
    std::signal(SIGINT, interrupt);
    std::signal(SIGTERM, interrupt);
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, interrupt);  // unless under nohup

    const Time start = wall_clock();
    const SnapshotSummary summary = record(given, recording);
    recording.finish(complete(summary) ? "the snapshot is complete" : "the snapshot is incomplete");
    const Duration took = wall_clock() - start;

    warn_of_gaps(summary);
    fmt::print(output.path == "-" ? stderr : stdout, "{}",
               json ? snapshot_json(summary, took) : snapshot_text(summary, recording.path(), took));
    if (given.port.infiniband && summary.answered == 0) throw Error("nothing on the fabric answered");
    return kDone;
  }
};

}  // namespace

Command snapshot_command() {
  const auto given = std::make_shared<SnapshotArguments>();
  return {.name = "snapshot",
          .summary = "Record what the SA, the switches and this host say now",
          .details =
              "Examples:\n  mcscope snapshot -w fabric.pcapng\n"
              "  mcscope snapshot -w fabric.pcapng --keys /etc/opensm/opensm.conf --counters 239.1.1.1\n\n"
              "It only asks: nothing is joined, set or reset, and the file holds no key.",
          .options =
              {{"-w,--write", &given->output.path, "FILE", "The pcapng file; %h is the host's name", true},
               {"-d,--device", &given->device, "DEVICE[:PORT]",
                "The port to ask from (default: the first active one)"},
               {"-i,--interface", &given->netdev, "NETDEV", "The same, by its network device"},
               {"--if-infiniband", &given->if_infiniband, "",
                "Do nothing unless that is an InfiniBand port whose link is up"},
               {"--port-for", &given->port_for, "BACKEND",
                "Take the port that a capture with this backend would choose"},
               {"--group", &given->groups, "GROUP", "With --port-for, that capture's groups"},
               {"--name", &given->point, "POINT", "The point's name in reports; the host's by default"},
               {"--force", &given->output.force, "", "Overwrite the file"},
               {"--keys", &given->keys, "FILE",
                "Take sa_key or sm_key, and m_key, from a file such as opensm.conf"},
               {"--rate", &given->rate, "N", "Send at most N MADs a second (default 2000; 0 for no limit)"},
               {"--timeout", &given->timeout, "SECONDS", "How long to wait for each answer (default 1)"},
               {"--retries", &given->retries, "N", "How often to ask again (default 2)"},
               {"--time-limit", &given->time_limit, "SECONDS",
                "Stop asking after this long, and keep what there is"},
               {"--counters", &given->counters, "GROUP",
                "Read the port counters along this group's tree, twice; or with `all`, every link's, once"},
               {"--interval", &given->interval, "SECONDS", "Between the two readings (default 1)"},
               {"--json", &given->json, "", "Print the summary as JSON"}},
          .run = [given] { return given->run(); }};
}

}  // namespace mcscope::cli

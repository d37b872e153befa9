#include <fmt/core.h>

#include <cctype>
#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/agent/agent.hpp"
#include "capture/os/cpus.hpp"
#include "capture/os/port.hpp"
#include "cli/command.hpp"
#include "wire/feeds/protocol.hpp"

namespace mcscope::cli {
namespace {

struct CaptureArguments {
  capture::AgentOptions agent;
  std::string device;
  std::vector<std::string> groups;
  std::string sequence;
  std::string ring_size;
  std::string buffer_size;
  std::string cpus;
  std::optional<uint64_t> snap_length;
  std::optional<uint64_t> ring_files;
  std::optional<uint64_t> queues;
  std::optional<uint64_t> qkey;
  std::optional<uint64_t> pkey;
  std::optional<double> duration;
  bool no_taps = false;
  bool json = false;
};

template <class T>
T within(std::string_view option, uint64_t value, uint64_t least, uint64_t most) {
  if (value < least || value > most)
    throw Error(fmt::format("{} must be from {} to {}", option, least, most));
  return static_cast<T>(value);
}

uint64_t parse_size(std::string_view option, const std::string& argument, uint64_t least, uint64_t most) {
  std::string_view text = argument;
  if (text.ends_with('B')) text.remove_suffix(text.ends_with("iB") ? 2 : 1);
  const size_t unit =
      text.empty()
          ? text.npos
          : std::string_view("KMGT").find(static_cast<char>(std::toupper(static_cast<uint8_t>(text.back()))));
  const size_t shift = unit == text.npos ? 0 : 10 * (unit + 1);
  const auto number = parse_number(text.substr(0, text.size() - (shift != 0 ? 1 : 0)));
  if (!number || *number > most >> shift || *number << shift < least) {
    throw Error(fmt::format("{}: '{}' is not a size from {}K to {}G, such as 100M", option, argument,
                            least >> 10, most >> 30));
  }
  return *number << shift;
}

void choose_port(const CaptureArguments& arguments, capture::SourceOptions& source) {
  if (!arguments.device.empty()) capture::set_device(source, arguments.device);
  if (source.device.empty() && source.netdev.empty()) {
    // The agent finds a port by itself, but none that it may take from the applications.
    if (!source.dpdk_arguments.empty() || (!source.dedicated && arguments.agent.backend != "dpdk")) return;
    throw Error("name a port with -i NETDEV or -d DEVICE[:PORT]; `mcscope doctor` lists them");
  }
  const capture::PortNames names =
      capture::complete_names({source.netdev, source.device, source.port.value_or(0)});
  if (source.device.empty() && !names.device.empty()) source.port = names.port;
  source.netdev = names.netdev;
  source.device = names.device;
}

capture::AgentOptions options_from(const CaptureArguments& arguments) {
  capture::AgentOptions agent = arguments.agent;
  capture::SourceOptions& source = agent.source;
  choose_port(arguments, source);
  source.groups = wire::GroupFilter::parse(arguments.groups);
  for (const std::string& group : arguments.groups) agent.groups += (agent.groups.empty() ? "" : ",") + group;
  if (!source.dpdk_arguments.empty() && agent.backend != "auto" && agent.backend != "dpdk") {
    throw Error("--dpdk-args has no use with --backend " + agent.backend);
  }
  if (source.join && agent.backend != "mirror")
    throw Error("--join changes the fabric, so it needs --backend mirror");
  agent.prefers_rdma = !arguments.device.empty();
  // As with tcpdump, 0 keeps whole packets.
  if (const uint64_t wanted = arguments.snap_length.value_or(0); wanted != 0) {
    agent.snap_length = static_cast<uint32_t>(std::min<uint64_t>(wanted, capture::kMaxSnapLength));
    // Control frames stay whole, and a summary covers the whole packet.
    constexpr uint32_t kLongestControlFrame = 2048;
    if (!agent.headers_only) source.snap_length = std::max(agent.snap_length, kLongestControlFrame);
  }
  if (!arguments.sequence.empty()) {
    if (!agent.headers_only)
      throw Error("--sequence tells --headers-only what to keep; whole packets need none");
    const wire::feeds::Protocol protocol = wire::feeds::parse_protocol(arguments.sequence);
    agent.feed_header = std::max(protocol.header, protocol.kept);
  }
  source.queues = within<uint32_t>("--queues", arguments.queues.value_or(1), 1, 64);
  if (!arguments.buffer_size.empty())
    source.buffer_size = parse_size("--buffer-size", arguments.buffer_size, 64 << 10, 1 << 30);
  if (!arguments.cpus.empty()) source.cpus = capture::parse_cpus(arguments.cpus);
  if (arguments.qkey) source.qkey = within<uint32_t>("--qkey", *arguments.qkey, 0, 0xffffffff);
  if (arguments.pkey) source.pkey = within<uint16_t>("--pkey", *arguments.pkey, 0, 0xffff);
  if (!arguments.ring_size.empty()) {
    agent.output.ring_size = parse_size("--ring-size", arguments.ring_size, 16 << 10, uint64_t{1} << 42);
  }
  if (arguments.ring_files) {
    if (arguments.ring_size.empty()) throw Error("--ring-files needs --ring-size, such as --ring-size 100M");
    agent.output.ring_files = within<uint64_t>("--ring-files", *arguments.ring_files, 1, 1'000'000);
  }
  if (agent.count == 0U) throw Error("--count must be at least 1");
  constexpr double kLongestSeconds = 1e9;
  if (arguments.duration)
    agent.duration = static_cast<Duration>(std::min(*arguments.duration, kLongestSeconds) * kSecond);
  agent.taps = !arguments.no_taps;
  return agent;
}

int run_capture(const CaptureArguments& arguments) {
  const capture::AgentResult result = capture::run_agent(options_from(arguments));
  if (arguments.json) {
    const bool known = result.counts_drops || result.totals.dropped != 0;
    fmt::print(arguments.agent.output.path == "-" ? stderr : stdout,
               "{{\"packets\": {}, \"dropped\": {}, \"seconds\": {:.6f}, \"bytes\": {}, \"mads\": {}}}\n",
               result.totals.packets, known ? std::to_string(result.totals.dropped) : "null",
               static_cast<double>(result.duration) / kSecond, result.totals.bytes, result.totals.mads);
  }
  if (!result.failure.empty()) throw Error(result.failure);
  return kDone;
}

}  // namespace

Command capture_command() {
  const auto arguments = std::make_shared<CaptureArguments>();
  capture::AgentOptions& agent = arguments->agent;
  capture::SourceOptions& source = agent.source;
  return {.name = "capture",
          .summary = "Record a port's multicast, its control traffic and the host's state",
          .details =
              "By default it keeps RDMA and UDP multicast, MADs, IGMP, MLD, PFC, CNP and LLDP, and a few "
              "headers\n"
              "of each unicast RDMA QP. Ctrl-C ends it.\n\n"
              "Examples:\n"
              "  mcscope capture -i eth0 -w host1.pcapng --duration 30\n"
              "  mcscope capture -d mlx5_0:1 -w 'run/%h.pcapng.zst' --headers-only\n"
              "  mcscope capture -i ib0 --backend mirror -w host1.pcapng   (what verbs programs receive)\n"
              "  mcscope capture -i eth0 -w ring.pcapng --ring-files 20 --ring-size 500M",
          .options =
              {{"-w,--write", &agent.output.path, "FILE",
                "Where to write: - streams, %h is the host's name, .zst compresses", true},
               {"-i,--interface", &source.netdev, "NETDEV", "The port, by its network device"},
               {"-d,--device", &arguments->device, "DEVICE[:PORT]", "The port, by its RDMA device"},
               {"--backend",
                &agent.backend,
                "NAME",
                "How to capture; auto takes the best that is safe",
                false,
                {"auto", "verbs", "mirror", "ibdump", "dpdk", "pcap"}},
               {"--name", &agent.point, "POINT", "This point's name in reports, in place of the host's"},
               {"--group", &arguments->groups, "GROUP",
                "Keep only this group's data: an MGID, IP address or MLID"},
               {"--all", &source.all, "", "Keep all other traffic too"},
               {"--snaplen", &arguments->snap_length, "N", "Keep at most N bytes of each data packet"},
               {"--headers-only", &agent.headers_only, "",
                "Keep a hash in place of each payload, and a recognised feed's header"},
               {"--sequence", &arguments->sequence, "SPEC",
                "With --headers-only, keep each payload up to this sequence number"},
               {"--duration", &arguments->duration, "SECONDS", "Stop after this long"},
               {"--count", &agent.count, "N", "Stop after this many packets"},
               {"--force", &agent.output.force, "", "Overwrite the file if it exists"},
               {"--json", &arguments->json, "", "Print the totals as JSON at the end"},
               {"--ring-size", &arguments->ring_size, "SIZE", "Begin a new file at this size, such as 100M"},
               {"--ring-files", &arguments->ring_files, "N", "Keep only the newest N files"},
               {"--no-taps", &arguments->no_taps, "", "Record no host evidence but the port's addresses"},
               {"--promiscuous", &source.promiscuous, "",
                "Also receive what the port's address filter would refuse"},
               {"--dedicated", &source.dedicated, "",
                "The port only receives mirrored traffic; no application uses it"},
               {"--buffer-size", &arguments->buffer_size, "SIZE", "The size of the receive ring"},
               {"--queues", &arguments->queues, "N", "Receive queues, each with a thread"},
               {"--cpus", &arguments->cpus, "LIST", "Pin the receive threads, then the writer, such as 2-4"},
               {"--dpdk-args", &source.dpdk_arguments, "\"EAL ARGS\"", "DPDK: arguments for its EAL"},
               {"--busy-port", &source.busy_port, "", "verbs: sniff even a port that is busy"},
               {"--join", &source.join, "", "mirror: join the groups, which changes the fabric"},
               {"--qkey", &arguments->qkey, "N", "mirror: the groups' Q_Key"},
               {"--pkey", &arguments->pkey, "N", "mirror: the groups' P_Key"}},
          .run = [arguments] { return run_capture(*arguments); }};
}

}  // namespace mcscope::cli

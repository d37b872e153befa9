#include "cli/capture_arguments.hpp"

#include <cctype>

#include "analyzer/digest/stored/live_digest.hpp"
#include "base/text.hpp"
#include "capture/os/cpus.hpp"
#include "capture/os/port.hpp"
#include "wire/feeds/protocol.hpp"

namespace mcscope::cli {
namespace {

void choose_port(const CaptureArguments& arguments, capture::SourceOptions& source) {
  if (!arguments.device.empty()) capture::set_device(source, arguments.device);
  if (source.device.empty() && source.netdev.empty()) {
    // The agent finds a port by itself, but none that it may take from the applications.
    if (!source.dpdk_arguments.empty() || (!source.dedicated && arguments.given.backend != "dpdk")) return;
    throw Error("name a port with -i NETDEV or -d DEVICE[:PORT]; `mcscope doctor` lists them");
  }
  const capture::PortNames names =
      capture::complete_names({source.netdev, source.device, source.port.value_or(0)});
  if (source.device.empty() && !names.device.empty()) source.port = names.port;
  source.netdev = names.netdev;
  source.device = names.device;
}

}  // namespace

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

std::vector<Option> CaptureArguments::options() {
  capture::SourceOptions& source = given.source;
  return {
      {"-i,--interface", &source.netdev, "NETDEV", "The port, by its network device"},
      {"-d,--device", &device, "DEVICE[:PORT]", "The port, by its RDMA device"},
      {"--backend",
       &given.backend,
       "NAME",
       "How to capture; auto takes the best that is safe",
       false,
       {"auto", "verbs", "mirror", "ibdump", "dpdk", "pcap"}},
      {"--name", &given.point, "POINT", "This point's name in reports, in place of the host's"},
      {"--group", &groups, "GROUP", "Keep only this group's data: an MGID, IP address or MLID"},
      {"--all", &source.all, "", "Keep all other traffic too"},
      {"--snaplen", &snap_length, "N", "Keep at most N bytes of each data packet"},
      {"--headers-only", &given.headers_only, "",
       "Keep a hash in place of each payload, and a recognised feed's header"},
      {"--sequence", &sequence, "SPEC",
       "For --headers-only and digests: where a feed that is not recognised keeps its number"},
      {"--duration", &duration, "SECONDS", "Stop after this long"},
      {"--count", &given.count, "N", "Stop after this many packets"},
      {"--no-taps", &no_taps, "", "Record no host evidence but the port's addresses"},
      {"--promiscuous", &source.promiscuous, "", "Also receive what the port's address filter would refuse"},
      {"--dedicated", &source.dedicated, "",
       "The port only receives mirrored traffic; no application uses it"},
      {"--buffer-size", &buffer_size, "SIZE", "The size of the receive ring"},
      {"--queues", &queues, "N", "Receive queues, each with a thread"},
      {"--cpus", &cpus, "LIST", "Pin the receive threads, then the writer, such as 2-4"},
      {"--dpdk-args", &source.dpdk_arguments, "\"EAL ARGS\"", "DPDK: arguments for its EAL"},
      {"--busy-port", &source.busy_port, "", "verbs: sniff even a port that is busy"},
      {"--join", &source.join, "", "mirror: join the groups, which changes the fabric"},
      {"--qkey", &qkey, "N", "mirror: the groups' Q_Key"},
      {"--pkey", &pkey, "N", "mirror: the groups' P_Key"}};
}

capture::AgentOptions CaptureArguments::parsed() const {
  capture::AgentOptions agent = given;
  capture::SourceOptions& source = agent.source;
  choose_port(*this, source);
  source.groups = wire::GroupFilter::parse(groups);
  for (const std::string& group : groups) agent.groups += (agent.groups.empty() ? "" : ",") + group;
  if (!source.dpdk_arguments.empty() && agent.backend != "auto" && agent.backend != "dpdk") {
    throw Error("--dpdk-args has no use with --backend " + agent.backend);
  }
  if (source.join && agent.backend != "mirror")
    throw Error("--join changes the fabric, so it needs --backend mirror");
  agent.prefers_rdma = !device.empty();
  // As with tcpdump, 0 keeps whole packets.
  if (const uint64_t wanted = snap_length.value_or(0); wanted != 0) {
    agent.snap_length = static_cast<uint32_t>(std::min<uint64_t>(wanted, capture::kMaxSnapLength));
    // Control frames stay whole, and a summary covers the whole packet.
    constexpr uint32_t kLongestControlFrame = 2048;
    if (!agent.headers_only) source.snap_length = std::max(agent.snap_length, kLongestControlFrame);
  }
  if (every_message && !digest) throw Error("--every-message tells --digest what to keep");
  if (digest) {
    analyzer::DigestOptions options{.every_message = every_message};
    if (!sequence.empty()) options.sequences = {analyzer::SequenceRule::parse(sequence)};
    agent.output.new_reducer = [options] {
      return [live = std::make_shared<analyzer::LiveDigest>(options)](Bytes blocks) {
        return live->reduce(blocks);
      };
    };
  }
  if (!sequence.empty() && (agent.headers_only || !digest)) {
    if (!agent.headers_only)
      throw Error("--sequence tells --headers-only or --digest what to keep; whole packets need none");
    const wire::feeds::Protocol protocol = wire::feeds::parse_protocol(sequence);
    agent.feed_header = std::max(protocol.header, protocol.kept);
  }
  source.queues = within<uint32_t>("--queues", queues.value_or(1), 1, 64);
  if (!buffer_size.empty()) source.buffer_size = parse_size("--buffer-size", buffer_size, 64 << 10, 1 << 30);
  if (!cpus.empty()) source.cpus = capture::parse_cpus(cpus);
  if (qkey) source.qkey = within<uint32_t>("--qkey", *qkey, 0, 0xffffffff);
  if (pkey) source.pkey = within<uint16_t>("--pkey", *pkey, 0, 0xffff);
  if (agent.count == 0U) throw Error("--count must be at least 1");
  constexpr double kLongestSeconds = 1e9;
  if (duration) agent.duration = static_cast<Duration>(std::min(*duration, kLongestSeconds) * kSecond);
  agent.taps = !no_taps;
  return agent;
}

}  // namespace mcscope::cli

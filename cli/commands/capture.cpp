#include <memory>

#include "cli/capture_arguments.hpp"

namespace mcscope::cli {
namespace {

struct CaptureFileArguments : CaptureArguments {
  std::string ring_size;
  std::string keep;
  std::optional<uint64_t> ring_files;
  bool json = false;
};

capture::AgentOptions options_from(const CaptureFileArguments& arguments) {
  capture::AgentOptions agent = arguments.parsed();
  if (!arguments.ring_size.empty()) {
    agent.output.ring_size = parse_size("--ring-size", arguments.ring_size, 16 << 10, uint64_t{1} << 42);
  }
  if (arguments.ring_files) {
    if (arguments.ring_size.empty()) throw Error("--ring-files needs --ring-size, such as --ring-size 100M");
    agent.output.ring_files = within<uint64_t>("--ring-files", *arguments.ring_files, 1, 1'000'000);
  }
  if (!arguments.keep.empty()) {
    if (agent.output.path != "-") throw Error("--keep serves `mcscope watch --save`, and needs -w -");
    agent.keep = parse_size("--keep", arguments.keep, 1 << 20, uint64_t{64} << 30);
  }
  return agent;
}

int run_capture(const CaptureFileArguments& arguments) {
  const capture::AgentResult result = capture::run_agent(options_from(arguments));
  if (arguments.json) {
    const bool known = result.counts_drops || result.totals.dropped != 0;
    fmt::print(arguments.given.output.path == "-" ? stderr : stdout,
               "{{\"packets\": {}, \"dropped\": {}, \"seconds\": {:.6f}, \"bytes\": {}, \"mads\": {}}}\n",
               result.totals.packets, known ? std::to_string(result.totals.dropped) : "null",
               static_cast<double>(result.duration) / kSecond, result.totals.bytes, result.totals.mads);
  }
  if (!result.failure.empty()) throw Error(result.failure);
  return kDone;
}

}  // namespace

Command capture_command() {
  const auto arguments = std::make_shared<CaptureFileArguments>();
  capture::OutputOptions& output = arguments->given.output;
  std::vector<Option> options = {
      {"-w,--write", &output.path, "FILE",
       "Where to write: - streams, %h is the host's name, .zst compresses", true},
      {"--force", &output.force, "", "Overwrite the file if it exists"},
      {"--digest", &arguments->digest, "", "Write the digest in place of the packets"},
      {"--every-message", &arguments->every_message, "",
       "With --digest, keep a hash of each numbered message too"},
      {"--ring-size", &arguments->ring_size, "SIZE", "Begin a new file at this size, such as 100M"},
      {"--ring-files", &arguments->ring_files, "N", "Keep only the newest N files"},
      {"--keep", &arguments->keep, "SIZE",
       "For watch --save: keep this much of the newest packets in memory"},
      {"--json", &arguments->json, "", "Print the totals as JSON at the end"}};
  const std::vector<Option> shared = arguments->options();
  options.insert(options.begin() + 1, shared.begin(), shared.end());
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
              "  srun mcscope capture --group 239.1.1.1 --duration 60 --digest -w 'run/%h.pcapng'\n"
              "  mcscope capture -i eth0 -w ring.pcapng --ring-files 20 --ring-size 500M",
          .options = std::move(options),
          .run = [arguments] { return run_capture(*arguments); }};
}

}  // namespace mcscope::cli

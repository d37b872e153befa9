#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "analyzer/core/checked_port.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/agent/agent.hpp"
#include "capture/survey/surveyor.hpp"
#include "cli/analysis.hpp"

namespace mcscope::cli {
namespace {

struct CheckArguments {
  std::string feed;
  std::string netdev;
  std::string kept;
  FailOn fail_on;
  std::optional<double> duration;
  bool json = false;
};

struct CheckedFeed {
  Gid group;
  uint16_t port = analyzer::kEveryUdpPort;
};

// An IPv6 group needs brackets before a port, since it has colons of its own.
CheckedFeed parse_checked_feed(const std::string& argument) {
  std::string_view address = trim(argument);
  std::optional<std::string_view> port;
  const size_t colon = address.rfind(':');
  if (colon != address.npos && (address.find(':') == colon || address[colon - 1] == ']')) {
    port = address.substr(colon + 1);
    address = address.substr(0, colon);
  }
  if (address.starts_with('[') && address.ends_with(']')) address = address.substr(1, address.size() - 2);
  const auto group = Gid::parse(address);
  if (!group || !group->is_multicast()) {
    throw Error(
        fmt::format("'{}' is not an IP multicast group, such as 239.1.1.1, 239.1.1.1:5000 or [ff15::1]:5000",
                    printable(argument)));
  }
  if (!port) return {*group};
  const uint64_t number = parse_number(*port).value_or(0);
  if (number < 1 || number > UINT16_MAX)
    throw Error(fmt::format("'{}' is not a port from 1 to 65535", printable(*port)));
  return {*group, static_cast<uint16_t>(number)};
}

class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "mcscope-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw os_error(path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

std::string find_netdev(const Gid& group) {
  capture::Surveyor surveyor({.addresses = {group}}, "pcap");
  surveyor.listen();
  return capture::likeliest_netdev(group, surveyor.survey());
}

int run_check(const CheckArguments& arguments) {
  constexpr double kUsualSeconds = 3;
  constexpr double kLongestSeconds = 3600;
  constexpr uint64_t kMostPackets = 200'000;  // keeps a fast feed from filling the disk
  const CheckedFeed feed = parse_checked_feed(arguments.feed);
  const double seconds = arguments.duration.value_or(kUsualSeconds);
  if (seconds <= 0 || seconds > kLongestSeconds)
    throw Error("--duration must be above 0 and at most 3600; use `mcscope capture` for longer");
  if (arguments.kept == "-" || arguments.kept.find('%') != std::string::npos)
    throw Error("-w needs a plain file name here, because the file is read again");

  const ScratchFolder scratch;
  capture::AgentOptions agent{.backend = "pcap",
                              .groups = feed.group.short_text(),
                              .duration = static_cast<Duration>(seconds * kSecond),
                              .count = kMostPackets};
  agent.source.groups.addresses = {feed.group};
  agent.source.netdev = arguments.netdev.empty() ? find_netdev(feed.group) : arguments.netdev;
  agent.output.path = arguments.kept.empty() ? scratch.path() + "/check.pcapng" : arguments.kept;
  if (const capture::AgentResult result = capture::run_agent(agent); !result.failure.empty())
    throw Error(result.failure);

  analyzer::Options options{.port = feed.port, .groups = agent.source.groups, .timeline = false};
  const auto analysis = run_analysis({agent.output.path}, options);
  print(arguments.json ? analyzer::json_report(*analysis)
                       : analyzer::text_report(*analysis, terminal_style()));
  return arguments.fail_on.status(*analysis);
}

}  // namespace

Command check_command() {
  const auto arguments = std::make_shared<CheckArguments>();
  return {
      .name = "check",
      .summary = "Say whether a UDP feed reaches the programs on this host, and if not, why",
      .details =
          "It finds the netdev, captures for a few seconds, and prints the answer. It joins nothing, so\n"
          "run it while the program is running. It needs root.\n\n"
          "Examples:\n"
          "  mcscope check 239.1.1.1:5000\n"
          "  mcscope check '[ff15::1]:5000' --duration 10 -w evidence.pcapng",
      .options = {{"feed", &arguments->feed, "GROUP[:PORT]", "The feed's IP group, and its UDP port", true},
                  {"-i,--interface", &arguments->netdev, "NETDEV", "Look on this netdev"},
                  {"--duration", &arguments->duration, "SECONDS",
                   "Capture for this long, in place of 3 seconds"},
                  {"-w,--write", &arguments->kept, "FILE", "Keep the capture"},
                  {"--json", &arguments->json, "", "Print the report as JSON"},
                  arguments->fail_on.option()},
      .run = [arguments] { return run_check(*arguments); }};
}

}  // namespace mcscope::cli

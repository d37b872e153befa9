#include <algorithm>

#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/stop_signals.hpp"
#include "cli/analysis.hpp"
#include "cli/watch/line_output.hpp"
#include "cli/watch/part.hpp"

namespace mcscope::cli {
namespace {

struct WatchArguments {
  CaptureArguments capture;
  AnalysisArguments analysis;
  bool json = false;
  std::vector<std::unique_ptr<WatchPart>> parts = watch_parts();
};

analyzer::Options analysis_options(const WatchArguments& arguments) {
  AnalysisArguments analysis = arguments.analysis;
  analysis.groups = arguments.capture.groups;
  if (!arguments.capture.sequence.empty()) analysis.sequences = {arguments.capture.sequence};
  return analysis.parsed();
}

class WatchLoop {
 public:
  explicit WatchLoop(WatchArguments& arguments)
      : analysis_(analysis_options(arguments)),
        context_{.capture = arguments.capture, .analysis = analysis_, .json = arguments.json},
        parts_(std::move(arguments.parts)) {
    context_.tell = [](std::string_view lines) { std::fwrite(lines.data(), 1, lines.size(), stderr); };
    context_.print = [this](std::string_view lines) {
      if (const std::string warning = output_.write(lines); !warning.empty())
        std::fputs(warning.c_str(), stderr);
    };
    // Threads that start later inherit this.
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
  }

  void run() {
    for (const auto& part : parts_) part->start(context_);
    watch();
    for (const auto& part : parts_) part->stop();
    // Launchers repeat a signal, so only a later one gives up on the streams' ends.
    analysis_.drain([this](Duration waited) { return is_signalled() && waited > kSecond; });
    const analyzer::LiveUpdate last = analysis_.finish();
    hand_out(last);
    for (const auto& part : parts_) part->finish();
    conclude(last);
    output_.finish();
  }

 private:
  bool is_signalled() const {
    const timespec at_once{};
    return sigtimedwait(&signals_, nullptr, &at_once) > 0;
  }

  void watch() {
    constexpr double kLongestSeconds = 1e9;
    const double seconds = std::min(context_.capture.duration.value_or(kLongestSeconds), kLongestSeconds);
    const Duration end = capture::steady_clock() + static_cast<Duration>(seconds * kSecond);
    while (!is_signalled() && (context_.remote || !analysis_.drained())) {
      const Duration now = capture::steady_clock();
      if (now >= end) return;
      if (analysis_.read_until_due(std::min(end - now, kSecond / 4))) hand_out(analysis_.step());
    }
  }

  void hand_out(const analyzer::LiveUpdate& update) {
    for (const std::string& warning : update.warnings)
      context_.tell(fmt::format("mcscope: warning: {}\n", printable(warning)));
    std::string lines;
    for (const analyzer::IncidentChange& change : update.changes) {
      lines += context_.json ? change.json + '\n' : change.text;
      incidents_ += change.ended ? 1 : 0;
    }
    if (lines.empty()) {
      output_.write({});
    } else {
      context_.print(lines);
    }
    for (const auto& part : parts_) part->take(update);
  }

  void conclude(const analyzer::LiveUpdate& last) const {
    const analyzer::Analysis nothing;
    const analyzer::Analysis& analysis = last.analysis ? *last.analysis : nothing;
    uint64_t sent = 0;
    uint64_t unknown = 0;
    for (const analyzer::Stream& stream : analysis.streams) sent += stream.sent;
    for (const analyzer::Row& row : analysis.rows)
      unknown += analysis.places[row.place].kind == analyzer::PlaceKind::socket ? 0 : row.unknown;
    context_.tell(fmt::format(
        "Watched {} in {} at {}: {}{}\n", counted(sent, "message"),
        counted(analysis.streams.size(), "stream"), counted(analysis.points.size(), "point"),
        counted(incidents_, "incident"),
        unknown == 0 ? "" : fmt::format(", and {} unknown", counted(unknown, "delivery", "deliveries"))));
    for (const analyzer::OpenQuestion& open : analysis.open_questions)
      context_.tell(fmt::format("open: {}\n", printable(open.question)));
  }

  sigset_t signals_ = capture::stop_signals();
  analyzer::LiveAnalysis analysis_;
  LineOutput output_;
  WatchContext context_;
  std::vector<std::unique_ptr<WatchPart>> parts_;  // they go before all that they use
  uint64_t incidents_ = 0;
};

}  // namespace

Command watch_command() {
  const auto arguments = std::make_shared<WatchArguments>();
  std::vector<Option> options = {{"--json", &arguments->json, "", "Print each incident as one line of JSON"}};
  for (const auto& part : arguments->parts) std::ranges::move(part->options(), std::back_inserter(options));
  for (Option& option : arguments->capture.options()) {
    // With --hosts, the port may differ from host to host.
    if (std::ranges::find(options, option.names, &Option::names) != options.end()) continue;
    if (option.names == "--sequence")
      option.help = "Where the feeds keep their sequence numbers, if that is not recognised";
    options.push_back(std::move(option));
  }
  for (Option& option : arguments->analysis.options()) {
    // The capture's own serve both.
    if (option.names != "inputs" && option.names != "-g,--group" && option.names != "--sequence")
      options.push_back(std::move(option));
  }
  return {
      .name = "watch",
      .summary = "Watch feeds until stopped, and print each incident as it begins and ends",
      .details =
          "It captures as `mcscope capture` does, but keeps no packets unless --save asks for those around\n"
          "each incident. Ctrl-C ends the open incidents, and the watch.\n\n"
          "Examples:\n"
          "  mcscope watch -i eth0\n"
          "  mcscope watch -i eth0 --json --save /var/lib/mcscope >> incidents.jsonl\n"
          "  mcscope watch --hosts 'node[01-50]' --group 239.1.1.1 --push --sudo --metrics 9798",
      .options = std::move(options),
      .run = [arguments] {
        WatchLoop(*arguments).run();
        return kDone;
      }};
}

}  // namespace mcscope::cli

#include "cli/analysis.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "analyzer/engine.hpp"
#include "base/text.hpp"

namespace mcscope::cli {
namespace {

class ProgressBar {
 public:
  explicit ProgressBar(const analyzer::Progress& progress) {
    if (isatty(STDERR_FILENO) != 0)
      thread_ = std::jthread([&progress](const std::stop_token& stop) { show(progress, stop); });
  }

 private:
  static void show(const analyzer::Progress& progress, const std::stop_token& stop) {
    constexpr uint64_t kWidth = 30;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wake;
    bool shown = false;
    while (!wake.wait_for(lock, stop, std::chrono::milliseconds(shown ? 100 : 400),
                          [&] { return stop.stop_requested(); })) {
      const uint64_t done = progress.done;
      const uint64_t total = progress.total;
      std::string line = fmt::format("reading: {} MiB", grouped(done >> 20));
      if (total != 0 && done <= total) {
        const std::string bar(done * kWidth / total, '#');
        line = fmt::format("[{:.<{}}] {:3}% {}", bar, kWidth, done * 100 / total,
                           done == total ? "comparing" : line);
      }
      fmt::print(stderr, "\r{}\x1b[K", line);
      shown = true;
    }
    if (shown) fmt::print(stderr, "\r\x1b[K");
  }

  std::jthread thread_;
};

}  // namespace

std::vector<Option> AnalysisArguments::options() {
  return {
      {"inputs", &inputs, "FILE",
       "Captures, tools' text output, folders of them, - for standard input, or NAME=FILE to name a point",
       true},
      {"-g,--group", &groups, "GROUP", "Only this group: an MGID, an IP address or an MLID"},
      {"--expect", &expectations, "GROUP=POINTS", "These points should get all of this group"},
      {"--address", &addresses, "POINT=ADDRESS",
       "The IP address, MAC or GID of the host that a capture is from"},
      {"--sequence", &sequences, "[GROUP[:PORT]=]SPEC",
       "Where a feed keeps its sequence number, if it is not recognised: a protocol's name, "
       "OFFSET:WIDTH[:le][,count=OFFSET:WIDTH[:le]] in bytes, or none"},
      {"--lines", &lines, "A,B",
       "Two groups or points that are the lines of one feed, if they are not recognised"},
      {"--assume-contiguous", &assume_contiguous, "",
       "Each sender QP sends to one group only, so a gap in its PSNs is loss"},
      {"--same-clock", &same_clock, "", "Take captures that share no message to have synchronised clocks"},
      {"--lossless-priority", &lossless_priorities, "N", "A priority, 0 to 7, that has flow control"},
  };
}

analyzer::Options AnalysisArguments::parsed() const {
  analyzer::Options options = parse();
  for (const std::string& rule : sequences) options.sequences.push_back(analyzer::SequenceRule::parse(rule));
  options.timeline = false;
  return options;
}

Option FailOn::option() {
  return {"--fail-on", &severity,           "SEVERITY", "Exit with 1 if a finding is this severe",
          false,       {"warning", "error"}};
}

int FailOn::status(const analyzer::Analysis& analysis) const {
  const auto threshold = severity == "error" ? analyzer::Severity::error : analyzer::Severity::warning;
  const bool met =
      !severity.empty() && !analysis.findings.empty() && analysis.findings[0].severity >= threshold;
  return met ? kFailOnMet : kDone;
}

void refuse_terminal_input(const std::vector<std::string>& inputs) {
  if (std::find(inputs.begin(), inputs.end(), "-") != inputs.end() && isatty(STDIN_FILENO) != 0) {
    throw Error("standard input is a terminal; pipe a capture into it, or name a file");
  }
}

void with_progress(const std::function<void(analyzer::Progress&)>& work) {
  analyzer::Progress progress;
  const ProgressBar bar(progress);
  work(progress);
}

std::shared_ptr<const analyzer::Analysis> run_analysis(const std::vector<std::string>& inputs,
                                                       const analyzer::Options& options) {
  refuse_terminal_input(inputs);
  std::shared_ptr<const analyzer::Analysis> analysis;
  with_progress(
      [&](analyzer::Progress& progress) { analysis = analyzer::analyze(inputs, options, &progress); });
  for (const std::string& warning : analysis->warnings)
    fmt::print(stderr, "mcscope: warning: {}\n", printable(warning));
  return analysis;
}

analyzer::TextStyle terminal_style() {
  analyzer::TextStyle style;
  const auto variable = [](const char* name) {
    return std::string_view(std::getenv(name) != nullptr ? std::getenv(name) : "");
  };
  style.colour = isatty(STDOUT_FILENO) != 0 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0)
    style.width = std::clamp<size_t>(size.ws_col, 60, 120);
  return style;
}

void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

}  // namespace mcscope::cli

#include "capture/run/run.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <fstream>

#include "base/error.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {
namespace {

constexpr uint64_t kMostRingMebibytes = 1024;

// Whoever started us sees what they would have seen of the program.
int end_as(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  const int number = WTERMSIG(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(number);
  return 128 + number;
}

// The parser takes "[a,b]" for a list, and the program must get its arguments as they were typed.
std::vector<std::string> as_typed(const std::vector<std::string>& parsed) {
  std::vector<std::string> words;
  std::ifstream line("/proc/self/cmdline");
  for (std::string word; std::getline(line, word, '\0');) words.push_back(word);
  const auto dashes = std::adjacent_find(
      words.begin(), words.end(),
      [&](const std::string& one, const std::string& next) { return one == "--" && next == parsed[0]; });
  return dashes == words.end() ? parsed : std::vector(dashes + 1, words.end());
}

struct RunArguments {
  capture::RunOptions options;
  std::optional<uint64_t> mebibytes;

  int run() {
    if (options.output.path == "-") throw Error("-w: standard output is the program's; name a file");
    if (mebibytes) {
      if (*mebibytes == 0 || *mebibytes > kMostRingMebibytes)
        throw Error("--buffer-size: give 1 to " + std::to_string(kMostRingMebibytes) + " MiB");
      options.ring_bytes = std::bit_ceil(*mebibytes) << 20;
    }
    options.program = as_typed(options.program);
    return end_as(capture::run_program(options));
  }
};

}  // namespace

Command run_command() {
  const auto given = std::make_shared<RunArguments>();
  capture::RunOptions& options = given->options;
  return {
      .name = "run",
      .summary = "Record an unmodified verbs program's joins, attaches, sends and completions",
      .details =
          "Example:\n  mcscope run -w receiver.pcapng -- mckey -m 239.1.1.1 -b 10.0.0.2\n\n"
          "It needs no privileges, follows forks and threads, passes on signals, and exits as the program "
          "does.\nThe file holds hashes of the payloads' first bytes, not the payloads.",
      .options = {{"-w,--write", &options.output.path, "FILE", "The pcapng file; %h is the host's name",
                   true},
                  {"--name", &options.point, "POINT", "The point's name in reports; the host's by default"},
                  {"--force", &options.output.force, "", "Overwrite the file"},
                  {"--buffer-size", &given->mebibytes, "MIB",
                   "The ring of each thread that records (default 8)"},
                  {"-q,--quiet", &options.quiet, "", "Print no summary at the end"},
                  {"program", &options.program, "PROGRAM", "The program and its arguments, after --", true}},
      .run = [given] { return given->run(); }};
}

}  // namespace mcscope::cli

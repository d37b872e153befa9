#include "analyzer/frames/merge.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "cli/analysis.hpp"

namespace mcscope::cli {
namespace {

struct MergeArguments {
  AnalysisArguments analysis;
  std::string output;
  bool force = false;
};

void check_merged_inputs(const analyzer::Analysis& analysis, const std::string& output) {
  for (const analyzer::Input& input : analysis.inputs) {
    std::error_code absent;
    const std::string path = printable(input.path);
    if (input.comes_from(output)) throw Error(path + ": it is both an input and the output");
    if (!input.text_format.empty()) {
      fmt::print(stderr, "mcscope: {}: text is used for the comments, but cannot be merged\n", path);
    } else if (!input.archive && !std::filesystem::is_regular_file(input.path, absent)) {
      throw Error(path + ": merging reads each input twice, so it must be a file");
    }
  }
}

int run_merge(const MergeArguments& arguments) {
  const std::string& path = arguments.output;
  const bool to_stdout = path == "-";
  std::error_code absent;
  if (!to_stdout && !arguments.force && std::filesystem::is_regular_file(path, absent)) {
    throw Error(printable(path) + ": it exists; give --force to replace it");
  }
  const auto analysis = run_analysis(arguments.analysis.inputs, arguments.analysis.parsed());
  check_merged_inputs(*analysis, path);

  Output output = to_stdout ? Output() : Output(path, Holds::packets, arguments.force);
  if (to_stdout) output.file.reset(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  output.clear();
  const uint64_t frames =
      analyzer::merge(analysis, [&](Bytes bytes) { write_all(output.file, bytes, printable(path)); });
  output.close();
  fmt::print(stderr, "mcscope: wrote {} of {}, with {}\n", counted(frames, "frame"),
             counted(analysis->points.size(), "point"), counted(analysis->findings.size(), "finding"));
  return kDone;
}

}  // namespace

Command merge_command() {
  const auto arguments = std::make_shared<MergeArguments>();
  std::vector<Option> options = arguments->analysis.options();
  options.push_back(
      {"-w,--write", &arguments->output, "FILE", "The pcapng file to write, or - for standard output", true});
  options.push_back({"--force", &arguments->force, "", "Replace the file if it exists"});
  return {.name = "merge",
          .summary = "Write the inputs as one pcapng on one clock, with findings as comments",
          .details =
              "Each point gets interfaces of its own, so stock Wireshark shows results across hosts.\n\n"
              "  mcscope merge h1.pcap h2.pcap h3.pcap -w all.pcapng",
          .options = std::move(options),
          .run = [arguments] { return run_merge(*arguments); }};
}

}  // namespace mcscope::cli

#include "analyzer/frames/merge.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>

#include "analyzer/anonymize/anonymize.hpp"
#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "cli/analysis.hpp"

namespace mcscope::cli {
namespace {

struct MergeArguments {
  AnalysisArguments analysis;
  std::string output;
  std::string aliases;
  bool anonymize = false;
  bool force = false;
};

void check_merged_inputs(const analyzer::Analysis& analysis, const MergeArguments& arguments) {
  for (const analyzer::Input& input : analysis.inputs) {
    std::error_code absent;
    const std::string path = printable(input.path);
    if (input.comes_from(arguments.output) || input.comes_from(arguments.aliases))
      throw Error(path + ": it is both an input and the output");
    if (!input.text_format.empty()) {
      fmt::print(stderr, "mcscope: {}: {}\n", path,
                 arguments.anonymize ? "text cannot be anonymized, so it is left out"
                                     : "text is used for the comments, but cannot be merged");
    } else if (!input.archive && !std::filesystem::is_regular_file(input.path, absent)) {
      throw Error(path + ": merging reads each input twice, so it must be a file");
    }
  }
}

void check_merge_outputs(const MergeArguments& arguments) {
  namespace fs = std::filesystem;
  std::error_code absent;
  for (const std::string& path : {arguments.output, arguments.aliases}) {
    if (path != "-" && !arguments.force && fs::is_regular_file(path, absent))
      throw Error(printable(path) + ": it exists; give --force to replace it");
  }
  if (arguments.aliases.empty()) return;
  if (!arguments.anonymize) throw Error("--aliases needs --anonymize");
  const fs::path shared = arguments.output == "-" ? "/dev/stdout" : arguments.output;
  const auto resolved = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path), absent);
  };
  if (arguments.aliases == "-" || fs::equivalent(shared, arguments.aliases, absent) ||
      resolved(shared) == resolved(arguments.aliases))
    throw Error("--aliases: the table is private, so it needs a file of its own");
}

void tell_about(const analyzer::AnonymizedCapture& capture) {
  if (capture.differences.empty()) {
    fmt::print(stderr,
               "mcscope: the file gives the same verdict, findings, incidents and ledger as its originals\n");
  } else {
    fmt::print(stderr, "mcscope: warning: the file's results differ, and it says so itself: {}\n",
               capture.differences);
  }
  if (!capture.options.empty()) fmt::print(stderr, "mcscope: analyse it with {}\n", capture.options);
}

int run_merge(const MergeArguments& arguments) {
  const std::string& path = arguments.output;
  const bool to_stdout = path == "-";
  check_merge_outputs(arguments);
  const auto analysis = run_analysis(arguments.analysis.inputs, arguments.analysis.parsed());
  check_merged_inputs(*analysis, arguments);
  const auto anonymized = arguments.anonymize ? std::optional(analyzer::anonymized(analysis)) : std::nullopt;
  if (!arguments.aliases.empty())
    write_file(arguments.aliases, Holds::packets, arguments.force, anonymized->table);

  Output output = to_stdout ? Output() : Output(path, Holds::packets, arguments.force);
  if (to_stdout) output.file.reset(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  output.clear();
  const auto write = [&](Bytes bytes) { write_all(output.file, bytes, printable(path)); };
  if (anonymized) anonymized->copy_to(write);
  const uint64_t frames = anonymized ? anonymized->frames : analyzer::merge(analysis, write);
  output.close();
  fmt::print(stderr, "mcscope: wrote {} of {}, with {}\n", counted(frames, "frame"),
             counted(analysis->points.size(), "point"), counted(analysis->findings.size(), "finding"));
  if (anonymized) tell_about(*anonymized);
  return kDone;
}

}  // namespace

Command merge_command() {
  const auto arguments = std::make_shared<MergeArguments>();
  std::vector<Option> options = arguments->analysis.options();
  options.push_back(
      {"-w,--write", &arguments->output, "FILE", "The pcapng file to write, or - for standard output", true});
  options.push_back(
      {"--anonymize", &arguments->anonymize, "",
       "Leave out payloads, and replace addresses, keys and names, so that the file can be given away"});
  options.push_back(
      {"--aliases", &arguments->aliases, "FILE",
       "With --anonymize, write what each new name and address stands for to this private file"});
  options.push_back({"--force", &arguments->force, "", "Replace the file if it exists"});
  return {.name = "merge",
          .summary = "Write the inputs as one pcapng on one clock, with findings as comments",
          .details =
              "Each point gets interfaces of its own, so stock Wireshark shows results across hosts.\n\n"
              "  mcscope merge h1.pcap h2.pcap h3.pcap -w all.pcapng\n"
              "  mcscope merge --anonymize captures/ -w for-vendor.pcapng --aliases private.tsv",
          .options = std::move(options),
          .run = [arguments] { return run_merge(*arguments); }};
}

}  // namespace mcscope::cli

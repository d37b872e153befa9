#include <fmt/core.h>

#include "analyzer/digest_files.hpp"
#include "analyzer/domains/domains.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/agent/output_file.hpp"
#include "cli/analysis.hpp"

namespace mcscope::cli {
namespace {

struct DigestArguments {
  AnalysisArguments analysis;
  capture::OutputOptions output;
  bool every_message = false;
};

std::vector<analyzer::OpenedInput> captures_among(const std::vector<std::string>& arguments) {
  analyzer::OpenedInputs opened = analyzer::open_inputs(arguments, analyzer::text_format_of);
  // Nothing in the digest would say that this evidence is lacking.
  if (!opened.passed_over.empty())
    throw Error(fmt::format("{}: {}; name the files to digest one by one", opened.passed_over[0].path,
                            opened.passed_over[0].reason));
  std::vector<analyzer::OpenedInput> captures;
  for (analyzer::OpenedInput& input : opened.inputs) {
    if (!input.text) {
      captures.push_back(std::move(input));
    } else {
      fmt::print(stderr, "mcscope: {}: text is not digested; give it to the analysis beside the digest\n",
                 printable(input.file.path));
    }
  }
  if (captures.empty()) throw Error(listed(arguments) + ": there is no capture to digest");
  return captures;
}

int run_digest(const DigestArguments& arguments) {
  const analyzer::DigestOptions options{arguments.analysis.parsed().sequences, arguments.every_message};
  refuse_terminal_input(arguments.analysis.inputs);
  std::vector<analyzer::OpenedInput> captures = captures_among(arguments.analysis.inputs);
  capture::OutputFile output(arguments.output);
  for (const analyzer::OpenedInput& capture : captures) {
    if (analyzer::Input{.path = capture.file.path, .archive = capture.file.archive}.comes_from(output.name()))
      throw Error(printable(capture.file.path) + ": it is both an input and the output");
  }
  analyzer::DigestTotals totals;
  with_progress([&](analyzer::Progress& progress) {
    totals = analyzer::write_digests(std::move(captures), options, progress,
                                     [&](Bytes bytes) { output.write(bytes); });
  });
  output.close();
  for (const std::string& warning : totals.warnings)
    fmt::print(stderr, "mcscope: warning: {}\n", printable(warning));
  fmt::print(stderr, "mcscope: digested {} of {} into {}\n", counted(totals.packets, "frame"),
             counted(totals.recordings, "recording"), counted(output.total_size(), "byte"));
  return kDone;
}

}  // namespace

Command digest_command() {
  const auto arguments = std::make_shared<DigestArguments>();
  std::vector<Option> options = arguments->analysis.options();
  std::erase_if(
      options, [](const Option& option) { return option.names != "inputs" && option.names != "--sequence"; });
  options[0].help = "Captures, folders of them, - for standard input, or NAME=FILE to name a point";
  options.insert(options.end(),
                 {{"-w,--write", &arguments->output.path, "FILE",
                   "Where to write: - streams, %h is the host's name", true},
                  {"--every-message", &arguments->every_message, "",
                   "Keep a hash of each numbered message too, for comparing with the files of `mcscope run`"},
                  {"--force", &arguments->output.force, "", "Replace the file if it exists"}});
  return {.name = "digest",
          .summary = "Reduce captures to a small file without payloads, which is analysed as they are",
          .details =
              "Run it on the host that has the capture, and copy only the digest.\n\n"
              "Examples:\n"
              "  mcscope digest h1.pcap -w h1.digest.pcapng\n"
              "  pdsh -w 'node[001-999]' mcscope digest /var/tmp/feed.pcap -w /shared/run1/%%h.pcapng",
          .options = std::move(options),
          .run = [arguments] { return run_digest(*arguments); }};
}

}  // namespace mcscope::cli

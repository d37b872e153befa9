#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "cli/analysis.hpp"
#include "wire/byte_stream.hpp"
#include "wire/capture_reader.hpp"

namespace mcscope::cli {
namespace {

struct AnalyzeArguments {
  AnalysisArguments analysis;
  bool json = false;
  bool timeline = false;
  bool everything = false;
  std::string csv;
  std::string html;
  std::string fail_on;
};

// `--csv *.pcap` would otherwise replace the first capture with a report.
void refuse_evidence(const std::string& path, const AnalyzeArguments& arguments) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return;
  const auto& inputs = arguments.analysis.inputs;
  const bool is_input = std::any_of(inputs.begin(), inputs.end(), [&](const std::string& input) {
    return std::filesystem::equivalent(input, path, ignored);
  });
  if (is_input || wire::CaptureReader::recognises(wire::ByteStream(path).peek(24)))
    throw Error(path + ": will not write a report over a capture or an input");
}

void write_report(const std::string& path, const std::string& text) {
  if (path == "-") return print(text);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "we"), std::fclose);
  if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() ||
      std::fflush(file.get()) != 0)
    throw os_error(path);
}

int run_analyze(const AnalyzeArguments& arguments) {
  const int on_standard_output = int{arguments.json} + int{arguments.csv == "-"} + int{arguments.html == "-"};
  if (on_standard_output > 1)
    throw Error("only one of --json, --csv - and --html - can have standard output");
  refuse_evidence(arguments.csv, arguments);
  refuse_evidence(arguments.html, arguments);
  analyzer::Options options = arguments.analysis.parsed();
  options.timeline = arguments.timeline;
  const auto analysis = run_analysis(arguments.analysis.inputs, options);

  if (arguments.json) analyzer::write_json_report(*analysis, print);
  if (on_standard_output == 0) {
    analyzer::TextStyle style = terminal_style();
    style.everything = arguments.everything;
    print(analyzer::text_report(*analysis, style));
    if (arguments.timeline) print(analyzer::timeline_report(*analysis, style));
  }
  if (!arguments.csv.empty()) write_report(arguments.csv, analyzer::csv_report(*analysis));
  if (!arguments.html.empty()) write_report(arguments.html, analyzer::html_report(*analysis));

  const auto threshold =
      arguments.fail_on == "error" ? analyzer::Severity::error : analyzer::Severity::warning;
  const bool met = !arguments.fail_on.empty() && !analysis->findings.empty() &&
                   analysis->findings[0].severity >= threshold;
  return met ? kFailOnMet : kDone;
}

}  // namespace

Command analyze_command() {
  const auto arguments = std::make_shared<AnalyzeArguments>();
  std::vector<Option> options = arguments->analysis.options();
  options.insert(
      options.end(),
      {
          {"--json", &arguments->json, "", "Print the report as JSON"},
          {"--csv", &arguments->csv, "FILE", "Also write the ledger as CSV; - for standard output"},
          {"--html", &arguments->html, "FILE", "Also write one self-contained page with plots"},
          {"--timeline", &arguments->timeline, "", "List joins, leaves, attaches and MLID changes in order"},
          {"--all", &arguments->everything, "", "Do not shorten long lists"},
          {"--fail-on",
           &arguments->fail_on,
           "SEVERITY",
           "Exit with 1 if a finding is this severe",
           false,
           {"warning", "error"}},
      });
  return {"analyze", "Say which multicast messages are missing or duplicated, where, and why",
          "Give the captures of the sender and of the receivers together:\n  mcscope analyze sender.pcapng "
          "receiver.pcapng",
          std::move(options), [arguments] { return run_analyze(*arguments); }};
}

}  // namespace mcscope::cli

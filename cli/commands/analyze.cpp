#include "base/error.hpp"
#include "cli/analysis.hpp"
#include "cli/report_file.hpp"

namespace mcscope::cli {
namespace {

struct AnalyzeArguments {
  AnalysisArguments analysis;
  bool json = false;
  bool timeline = false;
  bool everything = false;
  bool force = false;
  std::string csv;
  std::string html;
  FailOn fail_on;
};

int run_analyze(const AnalyzeArguments& arguments) {
  const int on_standard_output = int{arguments.json} + int{arguments.csv == "-"} + int{arguments.html == "-"};
  if (on_standard_output > 1)
    throw Error("only one of --json, --csv - and --html - can have standard output");
  if (!arguments.csv.empty() && arguments.csv == arguments.html)
    throw Error("--csv and --html name the same file");
  check_report_path(arguments.csv, analyzer::ReportKind::csv, arguments.force);
  check_report_path(arguments.html, analyzer::ReportKind::html, arguments.force);
  analyzer::Options options = arguments.analysis.parsed();
  options.timeline = arguments.timeline;
  const auto analysis = run_analysis(arguments.analysis.inputs, options);
  // The process ends next, and takes a large analysis apart far sooner than its destructors would.
  [[maybe_unused]] static const auto* volatile const never_freed = new auto(analysis);

  if (arguments.json) analyzer::write_json_report(*analysis, print);
  if (on_standard_output == 0) {
    analyzer::TextStyle style = terminal_style();
    style.everything = arguments.everything;
    print(analyzer::text_report(*analysis, style));
    if (arguments.timeline) print(analyzer::timeline_report(*analysis, style));
  }
  if (!arguments.csv.empty()) write_report(arguments.csv, analyzer::csv_report(*analysis));
  if (!arguments.html.empty()) write_report(arguments.html, analyzer::html_report(*analysis));

  return arguments.fail_on.status(*analysis);
}

}  // namespace

Command analyze_command() {
  const auto arguments = std::make_shared<AnalyzeArguments>();
  std::vector<Option> options = arguments->analysis.options();
  options.insert(
      options.end(),
      {
          {"--from", &arguments->analysis.from, "TIME",
           "Judge only from this time on: RFC 3339, seconds since 1970, or +SECONDS from the start"},
          {"--to", &arguments->analysis.to, "TIME", "Judge only up to this time"},
          {"--json", &arguments->json, "", "Print the report as JSON"},
          {"--csv", &arguments->csv, "FILE", "Also write the ledger as CSV; - for standard output"},
          {"--html", &arguments->html, "FILE", "Also write one self-contained page with plots"},
          {"--force", &arguments->force, "", "Let --csv and --html replace a file that is no earlier report"},
          {"--timeline", &arguments->timeline, "", "List joins, leaves, attaches and MLID changes in order"},
          {"--all", &arguments->everything, "", "Do not summarise a large ledger, or shorten long lists"},
          arguments->fail_on.option(),
      });
  return {"analyze", "Say which multicast messages are missing or duplicated, where, and why",
          "Give the captures of the sender and of the receivers together:\n  mcscope analyze sender.pcapng "
          "receiver.pcapng",
          std::move(options), [arguments] { return run_analyze(*arguments); }};
}

}  // namespace mcscope::cli

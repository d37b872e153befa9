// What the commands that analyse inputs have in common.
#pragma once

#include "analyzer/core/progress.hpp"
#include "analyzer/report/report.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {

struct AnalysisArguments : analyzer::OptionTexts {
  std::vector<std::string> inputs;
  std::vector<std::string> sequences;

  // They point into this object.
  std::vector<Option> options();
  // As parse(), without the timeline, which few commands show.
  analyzer::Options parsed() const;
};

struct FailOn {
  std::string severity;

  // It points into this object.
  Option option();
  // The command's exit status.
  int status(const analyzer::Analysis& analysis) const;
};

// Throws if one of them is standard input, and that is a terminal.
void refuse_terminal_input(const std::vector<std::string>& inputs);

// Shows a progress bar on a terminal while the work takes long.
void with_progress(const std::function<void(analyzer::Progress&)>& work);

// With both of those. It prints the warnings.
std::shared_ptr<const analyzer::Analysis> run_analysis(const std::vector<std::string>& inputs,
                                                       const analyzer::Options& options);

// For standard output: colour if it is a terminal and NO_COLOR is not set.
analyzer::TextStyle terminal_style();

void print(std::string_view text);

}  // namespace mcscope::cli

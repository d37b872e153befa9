#include <fmt/core.h>

#include "analyzer/report/terminal.hpp"
#include "cli/analysis.hpp"
#include "wire/error.hpp"
#include "wire/text.hpp"

namespace mcscope::cli {
namespace {

using analyzer::Explanation;
using Ink = analyzer::Terminal::Ink;

void list_codes(analyzer::Terminal& out) {
  std::string_view stage;
  for (const Explanation& explanation : analyzer::explanations()) {
    if (std::exchange(stage, explanation.stage) != explanation.stage) out.put(stage, Ink::bold).end_line();
    out.put(fmt::format("  {:<26}", explanation.code), Ink::cyan).wrap(explanation.title);
  }
}

[[noreturn]] void refuse(const std::string& code) {
  std::vector<std::string> similar;
  for (const Explanation& explanation : analyzer::explanations()) {
    bool shares_a_word = false;
    for (const std::string_view word : split(code, '-'))
      shares_a_word |= word.size() > 2 && explanation.code.find(word) != std::string_view::npos;
    if (shares_a_word) similar.emplace_back(explanation.code);
  }
  throw Error(
      fmt::format("there is no finding '{}'; {}", code,
                  similar.empty() ? "mcscope explain lists them" : "similar ones are " + listed(similar)));
}

int run_explain(const std::string& code) {
  analyzer::Terminal out(terminal_style());
  if (code.empty()) {
    list_codes(out);
  } else if (const Explanation* explanation = analyzer::explanation_of(code)) {
    out.put(explanation->code, Ink::cyan).put(": ").wrap(explanation->title, Ink::bold).end_line();
    for (const std::string_view line : split(explanation->text, '\n')) out.wrap(line);
  } else {
    refuse(code);
  }
  print(out.take());
  return kDone;
}

}  // namespace

Command explain_command() {
  const auto code = std::make_shared<std::string>();
  return {"explain",
          "Explain a finding, or list them all",
          "",
          {{"code", code.get(), "CODE", "A finding's code, such as fabric-loss"}},
          [code] { return run_explain(*code); }};
}

}  // namespace mcscope::cli

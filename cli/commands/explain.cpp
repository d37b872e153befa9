#include <fmt/core.h>

#include "analyzer/domains/domains.hpp"
#include "analyzer/report/terminal.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/analysis.hpp"

namespace mcscope::cli {
namespace {

using analyzer::FindingKind;
using Ink = analyzer::Terminal::Ink;

void list_codes(analyzer::Terminal& out) {
  std::string_view stage;
  for (const FindingKind* kind : analyzer::finding_kinds()) {
    if (std::exchange(stage, name_of(kind->stage)) != name_of(kind->stage))
      out.put(stage, Ink::bold).end_line();
    out.put(fmt::format("  {:<26}", kind->code), Ink::cyan).wrap(kind->title);
  }
}

[[noreturn]] void refuse(const std::string& code) {
  std::vector<std::string> similar;
  for (const FindingKind* kind : analyzer::finding_kinds()) {
    bool shares_a_word = false;
    for (const std::string_view word : split(code, '-'))
      shares_a_word |= word.size() > 2 && kind->code.find(word) != std::string_view::npos;
    if (shares_a_word) similar.emplace_back(kind->code);
  }
  throw Error(
      fmt::format("there is no finding '{}'; {}", code,
                  similar.empty() ? "mcscope explain lists them" : "similar ones are " + listed(similar)));
}

int run_explain(const std::string& code) {
  analyzer::Terminal out(terminal_style());
  if (code.empty()) {
    list_codes(out);
  } else if (const FindingKind* kind = analyzer::finding_kind(code)) {
    out.put(kind->code, Ink::cyan).put(": ").wrap(kind->title, Ink::bold).end_line();
    for (const std::string_view line : split(kind->explanation, '\n')) out.wrap(line);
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

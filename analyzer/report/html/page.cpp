// One page that needs nothing beside it: no script, no font and no request.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/domain.hpp"
#include "analyzer/overview/summary.hpp"
#include "analyzer/report/html/parts.hpp"
#include "analyzer/report/report.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using namespace html;

constexpr size_t kMostOpenRows = 24;
constexpr size_t kMostTableRows = 200;

// The policy keeps a browser from running or fetching anything, should escaping ever fail.
constexpr std::string_view kPreamble = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

Markup coverage_list(const Analysis& analysis) {
  // Not green, since a stage that was checked may be the one at fault.
  constexpr std::array kStyles{"info", "warning", "unchecked"};
  Markup stages;
  for (const StageCoverage& stage : coverage_by_stage(analysis)) {
    const auto state = static_cast<size_t>(stage.state);
    Markup notes;
    for (const std::string& note : stage.notes) notes += element("small", note);
    stages += styled("details", kStyles[state],
                     element("summary", element("b", stage.title) + " " + stage.text) + notes);
  }
  return styled("div", "coverage", stages);
}

Markup open_questions(const Analysis& analysis) {
  Markup items;
  for (const OpenQuestion& open : analysis.open_questions)
    items += element("li", Markup(open.question) + element("small", open.settle));
  return items.empty() ? items : element("ul", items);
}

Markup table_of(const Table& table) {
  if (table.rows.empty()) return {};
  const auto row_of = [](const char* tag, const std::vector<std::string>& texts) {
    Markup cells;
    for (const std::string& text : texts) cells += element(tag, text);
    return element("tr", cells);
  };
  const size_t shown = std::min(table.rows.size(), kMostTableRows);
  Markup body;
  for (const std::vector<std::string>& row : std::span(table.rows).first(shown)) body += row_of("td", row);
  const Markup all =
      styled("div", "scroll",
             element("table", element("thead", row_of("th", table.headings)) + element("tbody", body))) +
      omitted(table.rows.size(), shown, "row");
  return shown > kMostOpenRows ? folded(counted(table.rows.size(), "row"), all) : all;
}

Markup input_list(const Analysis& analysis) {
  Table table{"", {"file", "holds", "dropped by the capture"}, {}};
  for (const Input& input : analysis.inputs) {
    std::string holds = input.text_format.empty() ? counted(input.packets, "packet") : input.text_format;
    if (input.malformed != 0) holds += fmt::format(", {} malformed", grouped(input.malformed));
    if (input.cut_short) holds += ", cut short";
    table.rows.push_back({input.path, holds,
                          input.capture_drops         ? grouped(*input.capture_drops)
                          : input.text_format.empty() ? "cannot say"
                                                      : ""});
  }
  Markup list = table_of(table);
  for (const std::string& warning : analysis.warnings) list += styled("p", "note", warning);
  return list;
}

Markup verdict_banner(const Analysis& analysis) {
  std::string scope = counted(analysis.inputs.size(), "input") + ", " +
                      counted(analysis.streams.size(), "stream") + ", " +
                      counted(analysis.groups.size(), "group");
  if (analysis.when.from > kAlways && analysis.when.from <= analysis.when.to && analysis.when.to < kForever) {
    scope += fmt::format("; {} from {} UTC", duration_text(analysis.when.to - analysis.when.from),
                         rfc3339(analysis.when.from).substr(0, 19).replace(10, 1, " "));
  }
  return styled("header", std::string(name_of(analysis.verdict)),
                styled("span", "badge", name_of(analysis.verdict)) + element("h1", short_headline(analysis)) +
                    styled("p", "note", scope));
}

}  // namespace

namespace html {

Markup legend(const std::vector<std::pair<std::string, std::string_view>>& keys) {
  Markup all;
  for (const auto& [style, meaning] : keys) all += element("span", styled("i", style, {}) + meaning);
  return styled("p", "legend", all);
}

const char* outcome_style(Outcome outcome) {
  switch (outcome) {
    case Outcome::received: return "good";
    case Outcome::missing: return "error";
    case Outcome::unknown: return "unchecked";
    case Outcome::not_member: return "partial";
    default: return "warning";
  }
}

Markup labelled(const std::string& label, const std::string& name) {
  return label == name ? Markup(name) : element("span", {{"title", name}}, label);
}

Markup folded(const Markup& summary, const Markup& content) {
  return element("details", element("summary", summary) + content);
}

}  // namespace html

std::string html_report(const Analysis& analysis, const std::vector<std::string>& hosts) {
  const Scope scope = whole_scope(analysis, hosts);
  const Folds folds = fold_points(analysis, scope);
  Markup links, sections;
  size_t count = 0;
  const auto add_section = [&](const std::string& title, const Markup& content) {
    if (content.empty()) return;
    const std::string id = fmt::format("part-{}", ++count);
    links += element("a", {{"href", "#" + id}}, title);
    sections += element("section", {{"id", id}}, element("h2", title) + content) + Markup::trusted("\n");
  };
  add_section("Incidents", incident_list(analysis));
  add_section("Open questions", open_questions(analysis));
  add_section("Replication", replication_figures(analysis, scope));
  add_section("Deliveries", delivery_matrix(analysis, scope, folds));
  add_section("Streams over time", stream_plots(analysis, scope, folds));
  add_section("The subnet over time", subnet_plots(analysis));
  for (const auto& domain : analysis.domains) {
    for (const Table& table : domain->tables()) add_section(table.title, table_of(table));
  }
  add_section("Inputs", input_list(analysis));

  const Markup head =
      element("title", "mcscope: " + analysis.headline) + element("style", Markup::trusted(kStyleSheet));
  const Markup body = element("nav", links) + verdict_banner(analysis) + coverage_list(analysis) +
                      element("main", sections) + element("footer", "Written by mcscope " MCSCOPE_VERSION);
  return fmt::format("{}{}</head>\n{}</html>\n", kPreamble, head.html(), element("body", body).html());
}

}  // namespace mcscope::analyzer

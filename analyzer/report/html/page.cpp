// One page that needs nothing beside it: no script, no font and no request.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/domain.hpp"
#include "analyzer/report/html/parts.hpp"
#include "analyzer/report/report.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using namespace html;

constexpr size_t kMostFindings = 300;
constexpr size_t kMostTableRows = 200;

// The policy keeps a browser from running or fetching anything, should escaping ever fail.
constexpr std::string_view kPreamble = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

Markup evidence_item(const Analysis& analysis, const Evidence& evidence) {
  if (evidence.at.input >= analysis.inputs.size()) return element("li", evidence.note);
  const Input& input = analysis.inputs[evidence.at.input];
  std::string where = input.path;
  if (evidence.at.frame != 0)
    where += fmt::format(" {} {}", input.text_format.empty() ? "frame" : "line", evidence.at.frame);
  return element("li", element("code", where) + ": " + evidence.note);
}

Markup explanation_block(Code code) {
  const FindingKind* explanation = code.kind();
  if (explanation == nullptr) return {};
  Markup block = element("summary", fmt::format("What {} means", code));
  for (std::string_view rest = explanation->explanation; !rest.empty();) {
    std::string paragraph(rest.substr(0, rest.find("\n\n")));
    rest.remove_prefix(std::min(rest.size(), paragraph.size() + 2));
    std::replace(paragraph.begin(), paragraph.end(), '\n', ' ');
    block += element("p", paragraph);
  }
  return element("details", block);
}

Markup finding_cards(const Analysis& analysis) {
  const size_t shown = std::min(analysis.findings.size(), kMostFindings);
  std::set<Code> explained;
  Markup cards;
  for (const Finding& finding : std::span(analysis.findings).first(shown)) {
    Markup card = styled("span", "badge", name_of(finding.severity)) + " " +
                  element("code", finding.code.text()) +
                  styled("span", "note", fmt::format(" · {}", name_of(finding.confidence))) +
                  element("h3", finding.summary);
    Markup reasons;
    for (const Evidence& evidence : finding.evidence) reasons += evidence_item(analysis, evidence);
    for (const std::string& detail : finding.details) reasons += element("li", detail);
    if (!reasons.empty()) card += element("ul", reasons);
    if (!finding.fix.empty()) card += element("p", element("b", "Fix: ") + finding.fix);
    if (explained.insert(finding.code).second) card += explanation_block(finding.code);
    cards += styled("article", std::string(name_of(finding.severity)), card);
  }
  return cards + omitted(analysis.findings.size(), shown, "finding");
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
  return styled("div", "scroll",
                element("table", element("thead", row_of("th", table.headings)) + element("tbody", body))) +
         omitted(table.rows.size(), shown, "row");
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
                styled("span", "badge", name_of(analysis.verdict)) + element("h1", analysis.headline) +
                    styled("p", "note", scope));
}

}  // namespace

std::string html_report(const Analysis& analysis) {
  Markup links, sections;
  size_t count = 0;
  const auto add_section = [&](const std::string& title, const Markup& content) {
    if (content.empty()) return;
    const std::string id = fmt::format("part-{}", ++count);
    links += element("a", {{"href", "#" + id}}, title);
    sections += element("section", {{"id", id}}, element("h2", title) + content) + Markup::trusted("\n");
  };
  add_section("Findings", finding_cards(analysis));
  add_section("Open questions", open_questions(analysis));
  add_section("Deliveries", delivery_matrix(analysis));
  add_section("Streams over time", stream_plots(analysis));
  add_section("The subnet over time", subnet_plots(analysis));
  for (const auto& domain : analysis.domains) {
    for (const Table& table : domain->tables()) add_section(table.title, table_of(table));
  }
  add_section("Inputs", input_list(analysis));

  const Markup head =
      element("title", "mcscope: " + analysis.headline) + element("style", Markup::trusted(kStyleSheet));
  const Markup body = verdict_banner(analysis) + element("nav", links) + element("main", sections) +
                      element("footer", "Written by mcscope " MCSCOPE_VERSION);
  return fmt::format("{}{}</head>\n{}</html>\n", kPreamble, head.html(), element("body", body).html());
}

}  // namespace mcscope::analyzer

// The incidents: a line for each, which opens into its fix, evidence and findings.
#include <fmt/core.h>

#include <set>

#include "analyzer/overview/summary.hpp"
#include "analyzer/report/html/parts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::html {
namespace {

constexpr size_t kMostIncidents = 200;
constexpr size_t kMostInView = 5;
constexpr size_t kMostFindings = 10;  // of one incident

Markup evidence_item(const Analysis& analysis, const Evidence& evidence) {
  if (evidence.at.input >= analysis.inputs.size()) return element("li", evidence.note);
  const Input& input = analysis.inputs[evidence.at.input];
  std::string where = input.path;
  if (evidence.at.frame != 0)
    where += fmt::format(" {} {}", input.text_format.empty() ? "frame" : "line", evidence.at.frame);
  return element("li", element("code", where) + ": " + evidence.note);
}

// Of a Finding or an Incident.
template <class Fault>
Markup fix_and_evidence(const Analysis& analysis, const Fault& fault) {
  Markup reasons;
  for (const Evidence& evidence : fault.evidence) reasons += evidence_item(analysis, evidence);
  for (const std::string& detail : fault.details) reasons += element("li", detail);
  return (fault.fix.empty() ? Markup() : element("p", element("b", "Fix: ") + fault.fix)) +
         (reasons.empty() ? reasons : element("ul", reasons));
}

Markup explanation_block(Code code) {
  Markup block;
  for (std::string_view rest = code->explanation; !rest.empty();) {
    std::string paragraph(rest.substr(0, rest.find("\n\n")));
    rest.remove_prefix(std::min(rest.size(), paragraph.size() + 2));
    std::replace(paragraph.begin(), paragraph.end(), '\n', ' ');
    block += element("p", paragraph);
  }
  return styled("div", "note", folded(fmt::format("What {} means", code), block));
}

Markup finding_list(const Analysis& analysis, const Incident& incident) {
  const std::vector<size_t>& all = incident.findings;
  if (all.size() == 1 && incident.summary.starts_with(analysis.findings[all[0]].summary) &&
      incident.fix == analysis.findings[all[0]].fix)
    return {};
  const size_t shown = std::min(all.size(), kMostFindings);
  Markup list;
  for (const size_t index : std::span(all).first(shown))
    list += folded(analysis.findings[index].summary, fix_and_evidence(analysis, analysis.findings[index]));
  return styled("div", "findings",
                folded(counted(all.size(), "finding"), list + omitted(all.size(), shown, "finding")));
}

}  // namespace

Markup incident_number(const Analysis& analysis, size_t incident) {
  const Incident& shown = analysis.incidents[incident];
  return element("a",
                 {{"class", fmt::format("number {}", name_of(shown.severity))},
                  {"href", fmt::format("#incident-{}", incident + 1)},
                  {"title", std::string(shown.code.text())}},
                 std::to_string(incident + 1));
}

Markup incident_list(const Analysis& analysis) {
  const size_t all = analysis.incidents.size();
  const size_t shown = std::min(all, kMostIncidents);
  std::set<Code> explained;
  Markup first, further;
  for (size_t index = 0; index < shown; ++index) {
    const Incident& incident = analysis.incidents[index];
    const std::string severity(name_of(incident.severity));
    const std::string title = incident_title(analysis, incident);
    const Markup line = styled("span", "number", std::to_string(index + 1)) + " " +
                        styled("span", "badge", severity) + " " + element("code", incident.code.text()) +
                        " " + element("b", title) +
                        styled("span", "note", fmt::format(" · {}", name_of(incident.confidence)));
    Markup body = (title == incident.summary ? Markup() : element("p", incident.summary)) +
                  fix_and_evidence(analysis, incident) + finding_list(analysis, incident);
    if (explained.insert(incident.code).second) body += explanation_block(incident.code);
    // A browser opens the details that hold a link's target.
    const Markup content =
        element("summary", line) + element("div", {{"id", fmt::format("incident-{}", index + 1)}}, body);
    (index < kMostInView || all == kMostInView + 1 ? first : further) +=
        styled("article", severity,
               all == 1 ? element("details", {{"open", ""}}, content) : element("details", content));
  }
  if (further.empty()) return first;
  return first +
         folded(counted(all - kMostInView, "more incident"), further + omitted(all, shown, "incident"));
}

}  // namespace mcscope::analyzer::html

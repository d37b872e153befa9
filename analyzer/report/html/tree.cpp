// The replication tree, with a band of the heat map at each of its leaves.
#include <fmt/core.h>

#include "analyzer/overview/narrowing.hpp"
#include "analyzer/overview/summary.hpp"
#include "analyzer/report/html/chart.hpp"
#include "analyzer/report/html/parts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::html {
namespace {

constexpr size_t kMostSenders = 3;  // with a figure of their own, after that of all
constexpr size_t kMostListed = 1000;
// In pixels. Each band has the least height, and a share of the spare one by its points.
constexpr size_t kLeastBand = 40;
constexpr size_t kSpareHeight = 120;
constexpr size_t kHeatLine = 2;

std::string style_of(Heat heat) { return fmt::format("heat-{}", static_cast<int>(heat)); }

// A path for each heat, of rectangles that are as large as equal cells and equal lines allow.
Markup heat_paths(const std::vector<HeatMap::Line>& lines) {
  std::map<Heat, std::string> paths;
  for (size_t top = 0, bottom = 0; top < lines.size(); top = bottom) {
    const HeatMap::Line& line = lines[top];
    while (bottom < lines.size() && lines[bottom] == line) ++bottom;
    for (size_t left = 0, right = 0; left < line.size(); left = right) {
      while (right < line.size() && line[right] == line[left]) ++right;
      paths[line[left]] += fmt::format("M{} {}H{}V{}H{}z", left, top, right, bottom, left);
    }
  }
  paths.erase(Heat::unknown);
  Markup all;
  for (const auto& [heat, path] : paths) all += element("path", {{"class", style_of(heat)}, {"d", path}}, {});
  return all;
}

class TreeFigure {
 public:
  TreeFigure(const Analysis& analysis, const Labels& labels, const Replication& picture)
      : analysis_(analysis), labels_(labels), picture_(picture) {
    for (const BranchId root : picture.roots) points_ += picture.branches[root].points.size();
  }

  Markup draw() const {
    Markup rows = ruler();
    for (const BranchId root : picture_.roots) rows += branch(picture_.branches[root], true);
    std::vector<std::pair<std::string, std::string_view>> keys;
    for (size_t index = kHeats; index-- > 0;) {
      const auto heat = static_cast<Heat>(index);
      if (picture_.heat.holds(heat)) keys.emplace_back(style_of(heat), name_of(heat));
    }
    const Markup tree =
        element("div", {{"class", "tree"}, {"style", fmt::format("--depth: {}", picture_.depth)}}, rows);
    return element("figure", element("figcaption", picture_.title + styled("span", "note", picture_.basis)) +
                                 styled("div", "scroll", tree) + legend(keys));
  }

 private:
  Markup ruler() const {
    const Interval& when = picture_.heat.when();
    const Duration length = when.to - when.from + 1;
    Markup ticks = element("span", "from " + rfc3339(when.from).substr(11, 12) + " UTC");
    for (Duration offset = 0; offset <= length - length / 8 - 1; offset += round_step(length, 6)) {
      const double percent = 100 * static_cast<double>(offset) / static_cast<double>(length);
      ticks += element("span", {{"style", fmt::format("left: {:.1f}%", percent)}},
                       offset == 0 ? "0" : duration_text(offset));
    }
    return styled("div", "ruler", ticks);
  }

  Markup numbers(const Branch& shown, bool on_link) const {
    constexpr size_t kMost = 3;
    Markup all;
    size_t count = 0;
    for (const Branch::Fault& fault : shown.faults) {
      if (fault.on_link != on_link || ++count > kMost) continue;
      all += incident_number(analysis_, fault.incident);
      if (!fault.certain) all += element("b", {{"title", "other links fit as well"}}, "?");
    }
    return count > kMost ? all + "…" : all;
  }

  Markup link(const Branch& shown, bool root) const {
    if (root) return shown.kind == Branch::Kind::sender ? Markup() : styled("div", "link apart", {});
    return styled(
        "div", fmt::format("link{}{}", shown.cabled ? " cabled" : "", shown.link_failed() ? " failed" : ""),
        element("small", shown.port) + element("span", numbers(shown, true)));
  }

  Markup members(const Branch& shown) const {
    const size_t listed = std::min(shown.folded.size(), kMostListed);
    Markup items;
    for (const BranchId id : std::span(shown.folded).first(listed)) {
      const Branch& member = picture_.branches[id];
      const std::string what = member.kind == Branch::Kind::receivers
                                   ? member.detail
                                   : short_points_text(analysis_, member.points, labels_);
      items +=
          element("li", labelled(member.label, member.name) +
                            element("small", (member.port.empty() ? " " : " " + member.port + ", ") + what));
    }
    return element("ul", items) + omitted(shown.folded.size(), listed, "point");
  }

  Markup node(const Branch& shown) const {
    const Markup name = element("b", {{"title", shown.name}}, shown.label);
    const char* style = shown.kind == Branch::Kind::receivers  ? outcome_style(shown.outcome)
                        : shown.kind == Branch::Kind::inferred ? "inferred"
                                                               : "switch";
    return styled("div", fmt::format("node {}", style),
                  numbers(shown, false) + (shown.folded.empty() ? name : folded(name, members(shown))) +
                      element("small", {{"title", shown.detail}}, shown.detail));
  }

  Markup band(const Branch& shown) const {
    const size_t height =
        kLeastBand +
        std::min(kSpareHeight * shown.points.size() / std::max<size_t>(points_, 1), shown.points.size());
    const std::vector<HeatMap::Line> lines = picture_.heat.band(shown.points, height / kHeatLine);
    return element(
        "div", {{"class", "heat"}, {"style", fmt::format("min-height: {}px", height)}},
        element("svg",
                {{"viewBox", fmt::format("0 0 {} {}", HeatMap::kColumns, std::max<size_t>(lines.size(), 1))},
                 {"preserveAspectRatio", "none"},
                 {"role", "img"},
                 {"aria-label", shown.name + " over time"}},
                heat_paths(lines)));
  }

  Markup branch(const Branch& shown, bool root = false) const {
    const Markup head = link(shown, root) + node(shown);
    if (shown.kind == Branch::Kind::receivers) return styled("div", "branch leaf", head + band(shown));
    Markup below;
    for (const BranchId next : shown.below) below += branch(picture_.branches[next]);
    return styled("div", "branch",
                  below.empty() ? head : head + styled("div", "stem", {}) + styled("div", "below", below));
  }

  const Analysis& analysis_;
  const Labels& labels_;
  const Replication& picture_;
  size_t points_ = 0;
};

}  // namespace

Markup replication_figures(const Analysis& analysis, const Scope& scope) {
  const Replication first = replication_of(analysis, scope);
  if (first.roots.empty()) return {};
  Markup all = TreeFigure(analysis, scope.labels, first).draw();
  const std::vector<std::vector<StreamId>> senders = troubled_senders(analysis, scope);
  if (senders.size() < 2) return all;
  const size_t shown = std::min(senders.size(), kMostSenders);
  for (const std::vector<StreamId>& streams : std::span(senders).first(shown)) {
    Scope part = scope;
    part.streams = streams;
    narrow_faults(analysis, part);
    const Replication own = replication_of(analysis, part, streams);
    all += folded("Only " + own.title, TreeFigure(analysis, scope.labels, own).draw());
  }
  return all + omitted(senders.size(), shown, "sender");
}

}  // namespace mcscope::analyzer::html

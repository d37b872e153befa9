// Text shows one side of a fabric. This names the one command that shows the rest.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

void ask_about_text(const FabricCase& of) {
  for (const auto& [at, name] : of.fabric.waiting_ports) {
    if (std::ranges::count(of.out.findings, Code(kSmAbsent), &Finding::code) != 0) break;
    of.out.findings.push_back(
        {.code = kSmAbsent,
         .severity = Severity::warning,
         .confidence = Confidence::possible,
         .summary = name + " has a link, but no SM has activated it, so it can join nothing",
         .fix =
             "if that port is meant to be used, start an SM on its subnet; `sminfo` shows whether one runs",
         .count = of.fabric.waiting_ports.size(),
         .evidence = {{at, "the port is in state Initializing"}}});
  }

  const auto followed = [](const CheckedRoute& route) { return route.check.followed; };
  if (!is_text_alone(of.analysis) || std::ranges::any_of(of.fabric.routes, followed)) return;
  std::vector<std::string> lacking;
  const auto has_members = [](const FabricGroup& group) { return !group.periods.empty(); };
  const auto has_table = [](const FabricNode& node) { return !node.table.listings.empty(); };
  const auto has_cable = [](const FabricNode& node) {
    return std::ranges::any_of(node.ports, [](const auto& entry) { return entry.second.peer.has_value(); });
  };
  if (std::ranges::none_of(of.fabric.groups, has_members)) lacking.emplace_back("the groups' members");
  if (std::ranges::none_of(of.fabric.nodes, has_table)) lacking.emplace_back("the switches' tables");
  if (std::ranges::none_of(of.fabric.nodes, has_cable)) lacking.emplace_back("the cabling");
  of.out.open_questions.push_back(
      {lacking.empty() ? "the text does not hold the whole of any group's route"
                       : fmt::format("no route could be checked, as the text lacks {}", listed(lacking)),
       std::string(kAskForSnapshot)});
}

}  // namespace mcscope::analyzer

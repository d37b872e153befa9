#include "gui/models/host_watch.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::gui {

capture::CollectPlan watch_plan(const capture::HostOptions& hosts, const analyzer::OptionTexts& options) {
  if (options.parse().sequences.size() > 1) throw Error("A watch takes one rule for the sequence numbers");
  capture::CollectPlan plan = hosts.parse();
  plan.capture_arguments = {"--digest"};
  for (const std::string& group : options.groups) plan.capture_arguments.push_back("--group=" + group);
  if (!options.sequence.empty()) plan.capture_arguments.push_back("--sequence=" + options.sequence);
  return plan;
}

HostWatch::HostWatch(const capture::HostOptions& given, const analyzer::OptionTexts& options)
    : analysis(options.parse()) {
  capture::CollectPlan plan = watch_plan(given, options);
  for (const capture::Host& host : plan.hosts) names.push_back(host.name);
  analysis.keep_history(names);
  const auto add = [this](const capture::Host& host, Descriptor stream) {
    analysis.add(host.name, std::move(stream));
  };
  // "HOST| LINE" is from its ssh or its agent. The other messages repeat what the incidents say.
  const auto remark = [this](const std::string& line) {
    if (const size_t bar = line.find("| "); bar != std::string::npos)
      analysis.remark(line.substr(0, bar), line.substr(bar + 2));
  };
  hosts.emplace(std::move(plan), capture::LinkListener{add, remark});
}

std::string HostWatch::state() const {
  return fmt::format("{} of {} connected", grouped(hosts->connected()), counted(hosts->size(), "host"));
}

}  // namespace mcscope::gui

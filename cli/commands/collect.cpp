#include "capture/collect/collect.hpp"

#include <unistd.h>

#include <memory>

#include "base/error.hpp"
#include "capture/os/child.hpp"
#include "cli/command.hpp"
#include "cli/host_arguments.hpp"
#include "cli/report_file.hpp"
#include "wire/group_filter.hpp"

namespace mcscope::cli {
namespace {

using Words = std::vector<std::string>;

struct CollectArguments {
  HostArguments hosts;
  Words groups, expectations, extra;
  std::string folder, spool, backend, html, fail_on;
  std::optional<double> duration;
  bool force = false, no_analyze = false, no_snapshot = false, digest = false, json = false;
};

void pass_on(Words& words, const char* option, const std::string& value) {
  if (!value.empty()) words.insert(words.end(), {option, value});
}

// Those of `capture`'s arguments that name the port, however they are spelt.
Words port_options_in(const Words& words) {
  Words named;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    const std::string option = word.substr(0, word.starts_with("--") ? word.find('=') : 2);
    if (option != "-i" && option != "--interface" && option != "-d" && option != "--device") continue;
    named.push_back(word);
    if (word == option && index + 1 < words.size()) named.push_back(words[++index]);
  }
  return named;
}

capture::CollectPlan plan_of(const CollectArguments& given) {
  capture::CollectPlan plan = given.hosts.parsed();
  plan.folder = std::filesystem::path(given.folder.starts_with('-') ? "./" + given.folder : given.folder);
  plan.force = given.force;
  plan.spool = given.spool;

  Words& words = plan.capture_arguments;
  if (given.duration) {
    plan.duration = positive_duration(*given.duration, "--duration");
    pass_on(words, "--duration", std::to_string(*given.duration));
  }
  if (!given.no_snapshot) {
    Words& port = plan.unnamed_snapshot_port.emplace();
    pass_on(port, "--port-for", given.backend.empty() ? "auto" : given.backend);
    for (const std::string& group : given.groups) pass_on(port, "--group", group);
    if (const Words named = port_options_in(given.extra); !named.empty()) port = named;
  }
  pass_on(words, "--backend", given.backend);
  wire::GroupFilter::parse(given.groups);  // one refusal here is better than one from each host
  for (const std::string& group : given.groups) pass_on(words, "--group", group);
  if (given.digest) words.emplace_back("--digest");
  words.insert(words.end(), given.extra.begin(), given.extra.end());
  return plan;
}

[[noreturn]] void become_analyzer(const CollectArguments& given, const Words& files) {
  Words words = {"mcscope", "analyze"};
  if (given.json) words.emplace_back("--json");
  if (given.force) words.emplace_back("--force");
  pass_on(words, "--html", given.html);
  pass_on(words, "--fail-on", given.fail_on);
  for (const std::string& expectation : given.expectations) pass_on(words, "--expect", expectation);
  words.insert(words.end(), files.begin(), files.end());
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), capture::exec_pointers(words).data());
  throw os_error("cannot start the analysis of " + given.folder);
}

int run_collect(const CollectArguments& given) {
  check_report_path(given.html, analyzer::ReportKind::html, given.force);
  const Words files = capture::collect(plan_of(given));
  if (files.empty()) throw Error("no host sent a capture");
  if (!given.no_analyze) become_analyzer(given, files);
  return kDone;
}

std::vector<Option> collect_options(CollectArguments& given) {
  std::vector<Option> options;
  const auto add = [&](const std::vector<Option>& more) {
    options.insert(options.end(), more.begin(), more.end());
  };
  add({given.hosts.hosts_option(true),
       {"-o,--output", &given.folder, "DIR", "Write DIR/HOST.pcapng for each host", true},
       {"--duration", &given.duration, "SECONDS", "Capture for this long, rather than until Ctrl-C"}});
  add(given.hosts.port_options());
  add({{"--backend", &given.backend, "NAME", "As for mcscope capture"},
       {"--group", &given.groups, "GROUP", "Capture only this group"},
       {"--force", &given.force, "", "Overwrite the files of an earlier run"}});
  add(given.hosts.login_options());
  add({{"--spool", &given.spool, "PATH", "Hold each capture in this folder of its host until it ends"},
       {"--digest", &given.digest, "", "Bring back digests in place of the packets"},
       {"--no-snapshot", &given.no_snapshot, "",
        "InfiniBand: do not read the fabric's tables and counters before and after"},
       {"--no-analyze", &given.no_analyze, "", "Only bring the files back"},
       {"--json", &given.json, "", "Print the analysis as JSON"},
       {"--html", &given.html, "FILE", "Also write the analysis as a page"},
       {"--expect", &given.expectations, "GROUP=POINTS", "These hosts should receive the group"},
       {"--fail-on",
        &given.fail_on,
        "SEVERITY",
        "Exit with 1 on such a finding",
        false,
        {"warning", "error"}},
       {"options", &given.extra, "OPTION", "After --, further options for mcscope capture"}});
  return options;
}

}  // namespace

Command collect_command() {
  const auto given = std::make_shared<CollectArguments>();
  return {
      .name = "collect",
      .summary = "Capture on many hosts through ssh, bring the files back and analyse them",
      .details =
          "Examples:\n"
          "  mcscope collect --hosts 'node[01-16]' --duration 30 --group 239.1.1.1 --push --sudo -o run1\n"
          "  mcscope collect --hosts a,b -d mlx5_0 --group 239.1.1.1 -o run2 -- --snaplen 128\n"
          "  mcscope collect --hosts 'node[01-16]' -i ens1f0 -i 'node[15-16]=eth2' -o run3\n"
          "Each host needs a login that asks no question, and mcscope unless you give --push. Without -i or\n"
          "-d, it chooses its own port. A host that fails or hangs is reported and the others go on. Ctrl-C\n"
          "stops every agent and keeps what was captured.",
      .options = collect_options(*given),
      .run = [given] { return run_collect(*given); }};
}

}  // namespace mcscope::cli

#include "capture/collect/collect.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <memory>

#include "base/error.hpp"
#include "capture/collect/host_ports.hpp"
#include "capture/os/child.hpp"
#include "cli/command.hpp"
#include "cli/report_file.hpp"
#include "wire/group_filter.hpp"

namespace mcscope::cli {
namespace {

using Words = std::vector<std::string>;

struct CollectArguments {
  capture::CollectPlan plan;
  Words hosts, netdevs, devices, push_files, groups, expectations, ssh_options, extra;
  std::string folder, agent, backend, ssh_config, html, fail_on;
  std::optional<double> duration, timeout;
  bool push = false, no_analyze = false, no_snapshot = false, json = false;
};

void pass_on(Words& words, const char* option, const std::string& value) {
  if (!value.empty()) words.insert(words.end(), {option, value});
}

Duration duration_of(double seconds, const char* option) {
  if (seconds <= 0 || seconds > 1e9) throw Error(fmt::format("{} must be above 0 and at most 1e9", option));
  return static_cast<Duration>(seconds * kSecond);
}

capture::CollectPlan plan_of(const CollectArguments& given) {
  capture::CollectPlan plan = given.plan;
  plan.hosts = capture::expand_hosts(given.hosts);
  capture::name_ports(plan.hosts, given.netdevs, given.devices);
  if (!given.agent.empty()) plan.agent = given.agent;
  if (given.push || !given.push_files.empty()) {
    if (!given.agent.empty())
      throw Error(
          "--agent names a program on the hosts, which --push does not use; --push-file names one here");
    plan.pushed = std::make_shared<capture::PushedAgents>(given.push_files);
  }
  plan.folder = std::filesystem::path(given.folder.starts_with('-') ? "./" + given.folder : given.folder);
  if (given.timeout) plan.patience = duration_of(*given.timeout, "--timeout");
  pass_on(plan.ssh_arguments, "-F", given.ssh_config);
  for (const std::string& option : given.ssh_options) pass_on(plan.ssh_arguments, "-o", option);

  Words& words = plan.capture_arguments;
  if (given.duration) {
    plan.duration = duration_of(*given.duration, "--duration");
    pass_on(words, "--duration", std::to_string(*given.duration));
  }
  if (!given.no_snapshot) {
    Words& port = plan.unnamed_snapshot_port.emplace();
    pass_on(port, "--port-for", given.backend.empty() ? "auto" : given.backend);
    for (const std::string& group : given.groups) pass_on(port, "--group", group);
    const auto named = std::ranges::find_if(given.extra, [](const std::string& word) {
      return word == "-i" || word == "--interface" || word == "-d" || word == "--device";
    });
    if (given.extra.end() - named >= 2) port.assign(named, named + 2);
  }
  pass_on(words, "--backend", given.backend);
  wire::GroupFilter::parse(given.groups);  // one refusal here is better than one from each host
  for (const std::string& group : given.groups) pass_on(words, "--group", group);
  words.insert(words.end(), given.extra.begin(), given.extra.end());
  return plan;
}

[[noreturn]] void become_analyzer(const CollectArguments& given, const Words& files) {
  Words words = {"mcscope", "analyze"};
  if (given.json) words.emplace_back("--json");
  if (given.plan.force) words.emplace_back("--force");
  pass_on(words, "--html", given.html);
  pass_on(words, "--fail-on", given.fail_on);
  for (const std::string& expectation : given.expectations) pass_on(words, "--expect", expectation);
  words.insert(words.end(), files.begin(), files.end());
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), capture::exec_pointers(words).data());
  throw os_error("cannot start the analysis of " + given.folder);
}

int run_collect(const CollectArguments& given) {
  check_report_path(given.html, analyzer::ReportKind::html, given.plan.force);
  const Words files = capture::collect(plan_of(given));
  if (files.empty()) throw Error("no host sent a capture");
  if (!given.no_analyze) become_analyzer(given, files);
  return kDone;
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
      .options =
          {
              {"--hosts", &given->hosts, "LIST", "Hosts, such as 'login1,node[01-16]', or an MPI hostfile",
               true},
              {"-o,--output", &given->folder, "DIR", "Write DIR/HOST.pcapng for each host", true},
              {"--duration", &given->duration, "SECONDS", "Capture for this long, rather than until Ctrl-C"},
              {"-i,--interface", &given->netdevs, "[HOSTS=]NETDEV", "The netdev on each host, or on these"},
              {"-d,--device", &given->devices, "[HOSTS=]DEVICE[:PORT]",
               "The RDMA port on each host, or on these"},
              {"--backend", &given->backend, "NAME", "As for mcscope capture"},
              {"--group", &given->groups, "GROUP", "Capture only this group"},
              {"--force", &given->plan.force, "", "Overwrite the files of an earlier run"},
              {"--push", &given->push, "", "Copy the portable agent to each host, and remove it afterwards"},
              {"--push-file", &given->push_files, "FILE", "Push this file; give one for each architecture"},
              {"--agent", &given->agent, "PATH", "Where mcscope is on the hosts, if not in their PATH"},
              {"--sudo", &given->plan.sudo, "", "Run the agents through sudo -n"},
              {"--spool", &given->plan.spool, "PATH",
               "Hold each capture in this folder of its host until it ends"},
              {"--timeout", &given->timeout, "SECONDS",
               "Give up on a host that is silent for this long (30)"},
              {"-F,--ssh-config", &given->ssh_config, "FILE", "In place of ~/.ssh/config"},
              {"--ssh-option", &given->ssh_options, "NAME=VALUE", "As for ssh -o"},
              {"--no-snapshot", &given->no_snapshot, "",
               "InfiniBand: do not read the fabric's tables and counters before and after"},
              {"--no-analyze", &given->no_analyze, "", "Only bring the files back"},
              {"--json", &given->json, "", "Print the analysis as JSON"},
              {"--html", &given->html, "FILE", "Also write the analysis as a page"},
              {"--expect", &given->expectations, "GROUP=POINTS", "These hosts should receive the group"},
              {"--fail-on",
               &given->fail_on,
               "SEVERITY",
               "Exit with 1 on such a finding",
               false,
               {"warning", "error"}},
              {"options", &given->extra, "OPTION", "After --, further options for mcscope capture"},
          },
      .run = [given] { return run_collect(*given); }};
}

}  // namespace mcscope::cli

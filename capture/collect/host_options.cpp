#include "capture/collect/host_options.hpp"

#include "base/error.hpp"
#include "capture/collect/host_ports.hpp"

namespace mcscope::capture {

CollectPlan HostOptions::parse() const {
  CollectPlan plan;
  plan.hosts = expand_hosts(hosts);
  name_ports(plan.hosts, netdevs, devices);
  if (!agent.empty()) plan.agent = agent;
  if (push || !push_files.empty()) {
    if (!agent.empty())
      throw Error(
          "--agent names a program on the hosts, which --push does not use; --push-file names one here");
    plan.pushed = std::make_shared<PushedAgents>(push_files);
  }
  plan.sudo = sudo;
  if (!ssh_config.empty()) plan.ssh_arguments = {"-F", ssh_config};
  for (const std::string& option : ssh_options) {
    if (!option.empty()) plan.ssh_arguments.insert(plan.ssh_arguments.end(), {"-o", option});
  }
  return plan;
}

}  // namespace mcscope::capture

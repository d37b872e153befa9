#include "cli/host_arguments.hpp"

#include <fmt/core.h>

#include "base/error.hpp"

namespace mcscope::cli {

Duration positive_duration(double seconds, std::string_view option) {
  if (seconds <= 0 || seconds > 1e9) throw Error(fmt::format("{} must be above 0 and at most 1e9", option));
  return static_cast<Duration>(seconds * kSecond);
}

Option HostArguments::hosts_option(bool required) {
  return {"--hosts", &hosts, "LIST", "Hosts, such as 'login1,node[01-16]', or an MPI hostfile", required};
}

std::vector<Option> HostArguments::port_options() {
  return {{"-i,--interface", &netdevs, "[HOSTS=]NETDEV", "The netdev on each host, or on these"},
          {"-d,--device", &devices, "[HOSTS=]DEVICE[:PORT]", "The RDMA port on each host, or on these"}};
}

std::vector<Option> HostArguments::login_options() {
  return {{"--push", &push, "", "Copy the portable agent to each host, and remove it afterwards"},
          {"--push-file", &push_files, "FILE", "Push this file; give one for each architecture"},
          {"--agent", &agent, "PATH", "Where mcscope is on the hosts, if not in their PATH"},
          {"--sudo", &sudo, "", "Run the agents through sudo -n"},
          {"--timeout", &timeout, "SECONDS", "Hang up on a host that is silent for this long (30)"},
          {"-F,--ssh-config", &ssh_config, "FILE", "In place of ~/.ssh/config"},
          {"--ssh-option", &ssh_options, "NAME=VALUE", "As for ssh -o"}};
}

capture::CollectPlan HostArguments::parsed() const {
  capture::CollectPlan plan = parse();
  if (timeout) plan.patience = positive_duration(*timeout, "--timeout");
  return plan;
}

}  // namespace mcscope::cli

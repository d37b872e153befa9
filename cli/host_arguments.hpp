// What the commands that start agents through ssh have in common.
#pragma once

#include "capture/collect/collect.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {

struct HostArguments {
  std::vector<std::string> hosts, netdevs, devices, push_files, ssh_options;
  std::string agent, ssh_config;
  std::optional<double> timeout;
  bool push = false, sudo = false;

  // These point into this object.
  Option hosts_option(bool required);
  std::vector<Option> port_options();
  std::vector<Option> login_options();

  // Which hosts, which ports, and how to log in. Throws, naming what is wrong.
  capture::CollectPlan parsed() const;
};

// Throws, naming the option.
Duration positive_duration(double seconds, std::string_view option);

}  // namespace mcscope::cli

// Which hosts, which ports, and how to log in, as the user gave them on the command line or in the window.
#pragma once

#include "capture/collect/collect.hpp"

namespace mcscope::capture {

struct HostOptions {
  std::vector<std::string> hosts, netdevs, devices, push_files, ssh_options;
  std::string agent, ssh_config;
  bool push = false, sudo = false;

  bool operator==(const HostOptions&) const = default;
  // Throws, naming what is wrong. It reaches no host.
  CollectPlan parse() const;
};

}  // namespace mcscope::capture

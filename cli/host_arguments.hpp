// What the commands that start agents through ssh have in common.
#pragma once

#include "capture/collect/host_options.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {

struct HostArguments : capture::HostOptions {
  std::optional<double> timeout;

  // These point into this object.
  Option hosts_option(bool required);
  std::vector<Option> port_options();
  std::vector<Option> login_options();

  // As parse(), with the timeout.
  capture::CollectPlan parsed() const;
};

// Throws, naming the option.
Duration positive_duration(double seconds, std::string_view option);

}  // namespace mcscope::cli

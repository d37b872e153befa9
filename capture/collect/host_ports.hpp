#pragma once

#include "capture/collect/host_list.hpp"

namespace mcscope::capture {

// Sets each host's port_arguments from the values of -i and -d. A value is NAME for all hosts, or
// HOSTS=NAME[,HOSTS=NAME...] for some, which then take neither of the names for all. Throws Error.
void name_ports(std::vector<Host>& hosts, const std::vector<std::string>& netdevs,
                const std::vector<std::string>& devices);

}  // namespace mcscope::capture

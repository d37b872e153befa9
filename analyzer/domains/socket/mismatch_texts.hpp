#pragma once

#include "analyzer/domains/socket/account.hpp"

namespace mcscope::analyzer {

struct Mismatch {
  Code cause;
  std::string why;  // the two things that disagree
  std::string fix;
  std::vector<Evidence> evidence;
};

Mismatch describe_mismatch(const HostStack& stack, const HostSocket& socket, const Inflow& feed,
                           Barrier found);

// The sysctl that lets the socket join no further group; empty if it has room.
std::string_view join_limit(const HostStack& stack, const HostSocket& socket, const Gid& group);

}  // namespace mcscope::analyzer

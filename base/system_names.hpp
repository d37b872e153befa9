// glibc has these names only since 2.32, and RHEL 8 has 2.28.
#pragma once

#include <string>

namespace mcscope {

// "ENOMEM", or "error 200" for a number that has no name.
std::string errno_name(int error);
// "SIGTERM", or "signal 40".
std::string signal_name(int signal);

}  // namespace mcscope

// What `mcscope doctor` learns through verbs.
#pragma once

#include "capture/doctor/checkup.hpp"
#include "capture/sources/verbs/port.hpp"

namespace mcscope::capture::verbs {

PortReport survey(const Port& port);
SelfTest self_test(const Port& port, const SourceOptions& options);

}  // namespace mcscope::capture::verbs

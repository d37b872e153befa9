// What `mcscope doctor` learns through verbs.
#pragma once

#include "capture/doctor/checkup.hpp"
#include "capture/doctor/test_feed.hpp"
#include "capture/sources/verbs/port.hpp"

namespace mcscope::capture::verbs {

PortReport survey(const Port& port);
std::unique_ptr<TestFeed> open_feed(const Port& port, const SourceOptions& options);

}  // namespace mcscope::capture::verbs

// How `collect` ties its hosts' clocks to its own. A host asks it for the time, and notes its own before the
// question and after the answer (Cristian's algorithm).
#pragma once

#include "capture/agent/recorder.hpp"

namespace mcscope::capture {

// For the agent: the host's time before, the answer, and the host's time after, with spaces between them.
constexpr const char* kCollectorClockVariable = "MCSCOPE_COLLECTOR_CLOCK";

// The collector's answer at this moment.
std::string collector_clock_answer();
// Records nothing unless the variable is set and whole. Not every host's `date` gives nanoseconds.
void record_collector_clock(Recorder& recorder);

}  // namespace mcscope::capture

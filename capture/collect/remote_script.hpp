// What runs on a host around the agent, and the lines by which it speaks with the collector.
#pragma once

#include "capture/collect/collect.hpp"

namespace mcscope::capture {

// Login scripts may print anything, so the collector waits for these lines in turn. The first two come only
// where the agent is pushed.
//
// The host's architecture precedes this one. The collector answers with a line of the agent's size, and the
// agent.
constexpr std::string_view kWantsAgent = " mcscope-wants-agent";
// The collector answers with an empty line to start it, and sends another once its file is no longer needed.
constexpr std::string_view kHasAgent = "mcscope-has-agent";
// The collector answers with collector_clock_answer(). A watch compares the clocks by itself, and is not
// asked.
constexpr std::string_view kAsksTime = "mcscope-asks-time";
constexpr std::string_view kCaptureFollows = "mcscope-capture-follows";
// A watcher sends this line again and again. Its other lines go to the agent's standard input.
constexpr std::string_view kKeepAlive = "alive";

// The script's exit status where it found no folder for a pushed agent.
constexpr int kNoFolderStatus = 73;
constexpr std::string_view kFoldersTried = "$TMPDIR, /tmp, /var/tmp, /dev/shm and $HOME";

// Closing its standard input ends the agent.
std::vector<std::string> ssh_command(const Host& host, const CollectPlan& plan);

}  // namespace mcscope::capture

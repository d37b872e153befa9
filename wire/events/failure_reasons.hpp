// How the reasons of a CaptureFailure begin that the user answers by naming a port.
#pragma once

#include <string_view>

namespace mcscope::wire {

constexpr std::string_view kPortUnclear = "cannot tell which port to capture on";
// A CaptureDrops with the same reason covers the whole recording.
constexpr std::string_view kPortMissed = "a port was left out";
// Of a CaptureDrops alone. The bond's member follows.
constexpr std::string_view kBondBypassed = "the bond also used ";

}  // namespace mcscope::wire

#pragma once

#include <array>

#include "analyzer/core/finding.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kCaptureMissing{
    "capture-missing", Stage::capture, Severity::warning,
    "A host delivered no capture, or its capture stopped early",
    "mcscope collect asked this host for a capture and did not get all of it, or an agent's file lacks "
    "the record that closes it: the agent was killed, its host died, or the file was copied while it was "
    "still written. In mcscope watch, it lasts for as long as a host's stream has stopped.\n\n"
    "Nothing is known of that host from then on, so the verdict cannot be healthy. What it may have "
    "missed counts as unknown. A host that died may itself be the fault that you are looking for.\n\n"
    "Mend the login or the agent as the finding says, and capture again. End an agent with Ctrl-C, "
    "SIGTERM or --duration, which let it close its file."};

inline constexpr FindingKind kLinkDown{
    "link-down", Stage::wire, Severity::error, "A host's link was down",
    "The agent on this host recorded that its port had no link. Multicast is never retransmitted, so what "
    "was sent then is missing there. That is no fault of the capture.\n\n"
    "A switch needs some time to forward again once the link is back, so the rest of the same gap counts "
    "too. A link that was down while nothing was sent to the host is only information.\n\n"
    "Look at the host's kernel log and at the switch port's log for that time, then at the cable and the "
    "transceivers."};

inline constexpr std::array kRecordingKinds{&kCaptureMissing, &kLinkDown};

}  // namespace mcscope::analyzer

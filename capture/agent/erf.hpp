// Tapped MADs, dressed as the packets that would have carried them.
#pragma once

#include "capture/agent/recorder.hpp"

namespace mcscope::capture {

// The ERF records that would have carried the MAD: one, or one for each RMPP segment. Its keys are blanked.
std::vector<Buffer> erf_records(const TappedMad& mad);

}  // namespace mcscope::capture

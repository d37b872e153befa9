// Spreads the digesting of one file over the cores that are free.
#pragma once

#include "analyzer/digest/file_digester.hpp"

namespace mcscope::analyzer {

// Gives the digester the reader's next frames, up to `most`, and says how many there were. `after_read` is
// called for each batch while the reader stands still, and may throw.
uint64_t digest_frames(wire::CaptureReader& reader, FileDigester& digester, uint64_t most,
                       const std::function<void()>& after_read);

}  // namespace mcscope::analyzer

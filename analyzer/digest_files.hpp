// Writes the stored digests of whole captures.
#pragma once

#include <functional>

#include "analyzer/core/progress.hpp"
#include "analyzer/digest/stored/live_digest.hpp"
#include "analyzer/input/opening.hpp"

namespace mcscope::analyzer {

struct DigestTotals {
  uint64_t packets = 0;
  size_t recordings = 0;
  std::vector<std::string> warnings;
};

// `write` gets the file in pieces, once all the captures have been read. Throws Error or Cancelled.
DigestTotals write_digests(std::vector<OpenedInput> captures, const DigestOptions& options,
                           Progress& progress, const std::function<void(Bytes)>& write);

}  // namespace mcscope::analyzer

// Writes recordings as stored digests: those of whole files, or one that is still being captured.
#pragma once

#include <functional>
#include <memory>

#include "analyzer/core/options.hpp"
#include "analyzer/core/progress.hpp"
#include "analyzer/input/opening.hpp"

namespace mcscope::analyzer {

struct DigestOptions {
  std::vector<SequenceRule> sequences;
  // Numbered streams keep each packet's identity too, as the others do.
  bool every_message = false;
};

struct DigestTotals {
  uint64_t packets = 0;
  size_t recordings = 0;
  std::vector<std::string> warnings;
};

// `write` gets the file in pieces, once all the captures have been read. Throws Error or Cancelled.
DigestTotals write_digests(std::vector<OpenedInput> captures, const DigestOptions& options,
                           Progress& progress, const std::function<void(Bytes)>& write);

// Turns the blocks of one file of an agent into those of its digest, as they come. For one thread.
class LiveDigest {
 public:
  explicit LiveDigest(const DigestOptions& options);
  ~LiveDigest();

  // Takes whole blocks. What it returns may be empty, and is valid until the next call. Throws past a limit.
  Bytes reduce(Bytes blocks);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mcscope::analyzer

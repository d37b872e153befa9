// Writes the stored digest of a recording that is still being captured.
#pragma once

#include <memory>

#include "analyzer/core/options.hpp"

namespace mcscope::analyzer {

struct DigestOptions {
  std::vector<SequenceRule> sequences;
  // Numbered streams keep each packet's identity too, as the others do.
  bool every_message = false;

  Options for_reading() const { return {.sequences = sequences, .keeps_chatter = true}; }
};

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

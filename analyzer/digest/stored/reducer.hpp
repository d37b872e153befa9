// Decides how much of a stream's packets a stored digest keeps.
#pragma once

#include "analyzer/digest/digest.hpp"
#include "analyzer/digest/stored/repeats.hpp"

namespace mcscope::analyzer {

class StreamReducer {
 public:
  enum class Keep : uint8_t {
    all,
    identity,  // of each packet, as much as fits in 8 bytes
    ranges,    // the numbers must identify the messages
  };

  // `expected` is the log's final size, where that is known.
  StreamReducer(const StreamDigest& stream, uint64_t expected);

  // Writes one batch of the arrivals from `index` on, and returns the index after them.
  uint64_t write(const ArrivalLog& log, uint64_t index, Keep keep, Encoder& coder);
  // Once the stream has ended.
  void forget() { repeats_ = {}; }

 private:
  void write_identities(ArrivalBatch& batch, Encoder& coder);
  void elide(ArrivalBatch& batch, uint32_t bits);
  void add_checks(ArrivalBatch& batch) const;
  void fit_times(ArrivalBatch& batch, const std::vector<std::pair<size_t, size_t>>& spans);

  const StreamDigest& stream_;
  uint64_t hash_;
  uint64_t expected_;
  uint64_t messages_ = 0;
  RepeatMemory repeats_;
  int64_t last_step_ = 0;
  Duration tolerance_ = 250;
  uint8_t coarseness_ = 0;
};

}  // namespace mcscope::analyzer

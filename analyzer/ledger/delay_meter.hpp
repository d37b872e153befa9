// Samples how long after its sender, or its first sighting, each place saw a stream's messages.
#pragma once

#include "analyzer/core/timing.hpp"
#include "analyzer/ledger/match/message.hpp"

namespace mcscope::analyzer {

class DelayMeter {
 public:
  DelayMeter(const MatchInput& input, bool last_pass);

  void add(const Message& message) {
    if (--until_next_ == 0) sample(message);
  }
  // How many messages may pass before the next sample.
  uint64_t unsampled() const { return until_next_ - 1; }
  void pass(uint64_t messages) { until_next_ -= messages; }
  // Adds to what earlier passes left in the rows.
  void finish(std::span<Row> rows);

 private:
  void sample(const Message& message);

  const MatchInput& input_;
  bool last_pass_;
  std::optional<size_t> sender_;
  std::vector<DelaySampler> by_log_;
  uint64_t stride_ = 1;
  uint64_t until_next_ = 0;  // 0 never comes round
  uint64_t samples_ = 0;
};

}  // namespace mcscope::analyzer

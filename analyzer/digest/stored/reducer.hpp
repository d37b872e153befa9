// Decides how much of a stream's packets a stored digest keeps.
#pragma once

#include "analyzer/digest/digest.hpp"
#include "analyzer/digest/stored/batch.hpp"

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

 private:
  // What came last with a number, so that a repeat can be told from a copy.
  struct Seen {
    uint32_t number = 0;
    uint32_t content = 0;
    uint16_t ip_id = 0;
    uint8_t content_version = 0;
    uint8_t ip_id_version = 0;
    bool whole = false;  // it was stored with its content
    bool used = false;
  };

  void write_identities(ArrivalBatch& batch, Encoder& coder);
  void elide(ArrivalBatch& batch, uint32_t bits);
  bool keeps_content(Arrival& arrival, bool wanted, uint32_t bits);
  void check_content(const Arrival& arrival, bool follows, bool anchor, ArrivalBatch& batch);
  void fit_times(ArrivalBatch& batch, const std::vector<std::pair<size_t, size_t>>& spans);

  const StreamDigest& stream_;
  uint64_t hash_;
  uint64_t expected_;
  uint64_t messages_ = 0;
  std::vector<Seen> seen_;
  int64_t last_number_ = 0;  // unwrapped
  int64_t last_step_ = 0;
  std::optional<ContentCheck> check_;  // since the last anchor, if nothing was amiss
  Duration tolerance_ = 250;
  uint8_t coarseness_ = 0;
};

}  // namespace mcscope::analyzer

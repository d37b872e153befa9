// Puts an SA table together from its RMPP segments.
#pragma once

#include <map>

#include "wire/mad/sa.hpp"

namespace mcscope::wire::mad {

// One transfer. Segments may repeat and come in any order; a tap's whole message counts as one.
class Reassembly {
 public:
  static constexpr size_t kMaxBytes = 64 << 20;

  // Takes any of the transfer's responses, and returns whether that completed it.
  bool add(const SaMessage& message);

  // The data from the start up to the first segment that is absent, or to the limit.
  Bytes data() const { return data_; }
  bool complete() const { return complete_; }
  bool too_long() const { return too_long_; }
  // Whether data() may be less than the table: it is incomplete, or fills a MAD that was sent without RMPP.
  bool maybe_cut() const { return !complete_ || unsegmented_and_full_; }
  size_t bytes_held() const { return data_.size() + early_.size() * kSaDataSize; }

 private:
  Buffer data_;
  std::map<uint32_t, Buffer> early_;
  uint32_t next_ = 1;
  uint32_t last_ = 0;
  bool complete_ = false;
  bool too_long_ = false;
  bool unsegmented_and_full_ = false;
};

}  // namespace mcscope::wire::mad

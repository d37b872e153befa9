// Remembers what came with each of a stream's recent numbers, so that a stored digest can tell a network's
// copy from a message that was sent again, although it keeps the content of neither.
#pragma once

#include "analyzer/digest/stored/batch.hpp"

namespace mcscope::analyzer {

class RepeatMemory {
 public:
  // It reaches back by as many numbers as there are messages, up to `most`.
  void make_room(uint64_t messages, uint64_t most);

  // Elides the packet's content unless it is `wanted`, and says whether it kept it. A copy is stored as its
  // original was.
  bool keeps_content(LoggedPacket& packet, bool wanted, uint32_t bits);
  // From the last number of the packet before.
  int64_t step_to(const Arrival& arrival, uint32_t bits) const {
    return number_step(last_, arrival.number, bits);
  }
  bool is_new() const { return top_ == INT64_MIN; }

 private:
  struct Seen {
    uint32_t number = 0;
    uint32_t content = 0;
    uint16_t ip_id = 0;
    uint8_t content_version = 0;
    uint8_t ip_id_version : 6 = 0;
    bool whole : 1 = false;  // it was stored with its content
    bool used : 1 = false;
  };

  std::vector<Seen> seen_;
  // These two are unwrapped.
  int64_t last_ = 0;
  int64_t top_ = INT64_MIN;
  uint32_t below_top_ = 0;  // packets in a row
};

}  // namespace mcscope::analyzer

// What two recordings have in common: the very frames of one capture, or messages that both saw.
#pragma once

#include "analyzer/digest/digest.hpp"

namespace mcscope::analyzer {

struct Comparison {
  Time from = kAlways;        // earlier frames are not looked at
  Time before = kForever;     // nor are later ones
  bool times = true;          // to the microsecond, which is all that some formats keep
  bool control_bytes = true;  // `merge` rewrites some control frames
};

// Whether `part` has frames, and `whole` has each of them, in the same order.
bool holds_frames(const Digest& whole, const Digest& part, const Comparison& how = {});

uint64_t message_count(const Digest& digest);
bool share_a_stream(const Digest& a, const Digest& b);
// Whether many of a witness's messages come again, later than a mere copy would.
bool has_second_run(const std::vector<const Digest*>& witness);
// Whether two witnesses saw much the same messages, with other stamps.
bool share_most_messages(const std::vector<const Digest*>& a, const std::vector<const Digest*>& b);

// Notices that two witnesses saw the same messages, whatever their clocks say.
class SharedMessages {
 public:
  // Whether much of what this witness saw was seen by an earlier one. Frames with one stamp are the same
  // sighting, unless `even_at_one_time`.
  bool add(const std::vector<const Digest*>& witness, bool even_at_one_time = false);

 private:
  std::map<std::pair<uint64_t, uint32_t>, Time> seen_;
};

}  // namespace mcscope::analyzer

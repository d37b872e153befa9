// How often, and how far apart, one log has its messages.
#pragma once

#include <algorithm>

#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {

// Counts are of a bounded sample of the messages. Heartbeats and a storm's countless copies are left out.
struct Repeats {
  size_t messages = 0;
  size_t repeated = 0;
  // Of those, how many:
  size_t by_one_way = 0;       // came again by the same interface, direction and tag
  size_t thrice = 0;           // came that way three times or more
  size_t cut_differently = 0;  // were held to different lengths
  size_t other_hop_limit = 0;
  size_t same_ip_id = 0;
  size_t interleaved = 0;  // first came after another had already come again

  // The messages that came once: between repeated ones, and before or after all of them.
  size_t single_amid = 0;
  size_t single_at_ends = 0;

  // Medians of the time from a message's first copy to its last, and of its change to the next message's.
  Duration gap = 0;
  Duration gap_change = 0;

  bool most() const { return repeated > 1 && repeated * 2 >= messages; }
  // The repeats are a second run after the first, and do not lie among its messages.
  bool in_sequel() const { return interleaved * 8 < repeated; }
  // Two captures that overlap only in part have their common messages in a row.
  bool many_in_a_row() const {
    return repeated >= single_amid && repeated >= std::clamp<size_t>(messages / 4, 8, 32);
  }
};

Repeats count_repeats(const ArrivalLog& log);
// Without reading the log. If not, its Repeats::most() is false.
bool may_repeat_most(const ArrivalLog& log);

// The median change from one pause between the log's first packets to the next.
Duration unevenness_of(const ArrivalLog& log);

}  // namespace mcscope::analyzer

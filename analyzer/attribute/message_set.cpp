#include "analyzer/attribute/message_set.hpp"

#include <iterator>

namespace mcscope::analyzer {

MessageSet::MessageSet(std::vector<Range> ranges) {
  if (!std::ranges::is_sorted(ranges)) std::ranges::sort(ranges);
  for (const Range& range : ranges) append(range);
}

void MessageSet::append(Range range) {
  if (range.end <= range.first) return;
  if (ranges_.empty() || ranges_.back().end < range.first) {
    ranges_.push_back(range);
    size_ += range.end - range.first;
  } else if (range.end > ranges_.back().end) {
    size_ += range.end - ranges_.back().end;
    ranges_.back().end = range.end;
  }
}

std::vector<MessageSet::Range>::const_iterator MessageSet::first_past(uint64_t message) const {
  return std::ranges::upper_bound(ranges_, message, {}, &Range::end);
}

bool MessageSet::overlaps(Range range) const {
  const auto found = first_past(range.first);
  return found != ranges_.end() && found->first < range.end;
}

uint64_t MessageSet::run_at(uint64_t message) const {
  const auto found = first_past(message);
  return found != ranges_.end() && found->first <= message ? found->end - found->first : 0;
}

MessageSet MessageSet::operator|(const MessageSet& other) const {
  std::vector<Range> both;
  std::ranges::merge(ranges_, other.ranges_, std::back_inserter(both));
  return MessageSet(std::move(both));
}

MessageSet MessageSet::operator-(const MessageSet& other) const {
  MessageSet rest;
  for (Range range : ranges_) {
    for (auto cut = other.first_past(range.first); cut != other.ranges_.end() && cut->first < range.end;
         ++cut) {
      rest.append({range.first, cut->first});
      range.first = cut->end;
    }
    rest.append(range);
  }
  return rest;
}

}  // namespace mcscope::analyzer

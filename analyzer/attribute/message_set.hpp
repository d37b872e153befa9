#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace mcscope::analyzer {

// Messages by their indexes, as sorted ranges that do not touch.
class MessageSet {
 public:
  struct Range {
    uint64_t first;
    uint64_t end;
    auto operator<=>(const Range&) const = default;
  };

  MessageSet() = default;
  // The ranges may overlap, and come in any order.
  explicit MessageSet(std::vector<Range> ranges);
  // It starts no earlier than the last.
  void append(Range range);

  bool empty() const { return ranges_.empty(); }
  uint64_t size() const { return size_; }
  bool contains(uint64_t message) const { return overlaps({message, message + 1}); }
  bool overlaps(Range range) const;
  // How many messages the range has that holds this one; 0 if none does.
  uint64_t run_at(uint64_t message) const;
  const std::vector<Range>& ranges() const { return ranges_; }

  MessageSet operator|(const MessageSet& other) const;
  MessageSet operator&(const MessageSet& other) const { return *this - (*this - other); }
  MessageSet operator-(const MessageSet& other) const;
  auto operator<=>(const MessageSet&) const = default;

 private:
  std::vector<Range>::const_iterator first_past(uint64_t message) const;

  uint64_t size_ = 0;
  std::vector<Range> ranges_;
};

}  // namespace mcscope::analyzer

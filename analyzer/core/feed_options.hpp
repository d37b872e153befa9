// --sequence and --lines.
#pragma once

#include <memory>
#include <optional>

#include "wire/group_filter.hpp"

namespace mcscope::wire::feeds {
struct Protocol;
}

namespace mcscope::analyzer {

// "GROUP[:PORT]", with an IPv6 group in brackets before a port. Empty, it names every feed.
struct FeedName {
  wire::GroupFilter group;
  std::optional<uint16_t> port;

  static std::optional<FeedName> parse(std::string_view text);
};

struct SequenceRule {
  FeedName feed;
  std::shared_ptr<const wire::feeds::Protocol> protocol;  // null for "none"

  // "[GROUP[:PORT]=]SPEC". Throws.
  static SequenceRule parse(std::string_view text);
};

// The rule that names the stream most closely, and of those the last; null if none does.
const SequenceRule* rule_for(const std::vector<SequenceRule>& rules, const Gid& group, const Gid& mgid,
                             uint16_t mlid, std::optional<uint16_t> port);

// Each is a group, perhaps with its port, or a point.
struct LinePair {
  std::string a;
  std::string b;

  // "A,B". Throws.
  static LinePair parse(std::string_view text);
};

}  // namespace mcscope::analyzer

// IGMPv1-3 and MLDv1-2, in one form.
#pragma once

#include <vector>

#include "wire/packet.hpp"

namespace mcscope::wire {

struct GroupRecord {
  // The first six are IGMPv3's and MLDv2's record types. The older versions' report says nothing of whether
  // it is news.
  enum class Type : uint8_t { is_include = 1, is_exclude, to_include, to_exclude, allow, block, old_report };

  Type type;
  Gid group;
  std::vector<Gid> sources;
};

struct GroupQuery {
  Gid group;  // empty in a general query
  Duration max_response = 0;
  std::optional<Duration> interval;
};

struct GroupMessage {
  std::optional<GroupQuery> query;
  std::vector<GroupRecord> records;  // an older version's leave is to_include without sources
};

// For Kind::igmp and Kind::mld. Records that were not captured whole are left out.
GroupMessage parse_group_message(const Packet& packet);

}  // namespace mcscope::wire

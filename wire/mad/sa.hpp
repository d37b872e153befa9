// Subnet administration: MCMemberRecord, PathRecord and notices.
#pragma once

#include "wire/gid.hpp"
#include "wire/mad/mad.hpp"

namespace mcscope::wire::mad {

constexpr size_t kSaHeaderSize = 56;  // with the common and RMPP headers
constexpr size_t kSaDataSize = 200;
constexpr uint16_t kFirstMlid = 0xc000;
constexpr uint16_t kLastMlid = 0xfffe;

constexpr bool is_mlid(uint16_t lid) { return lid >= kFirstMlid && lid <= kLastMlid; }

// What follows the common header.
struct SaMessage {
  static constexpr uint8_t kRmppData = 1;

  bool segmented = false;  // RMPP is active
  bool first = false;
  bool last = false;
  uint8_t rmpp_type = 0;
  uint32_t segment = 0;
  uint32_t payload_length = 0;
  size_t record_stride = 0;  // bytes from one record of a table to the next
  uint64_t component_mask = 0;
  Bytes data;

  static std::optional<SaMessage> parse(Bytes mad);
};

// MCMemberRecord's component mask.
namespace component {
constexpr uint64_t kMgid = 1 << 0;
constexpr uint64_t kPortGid = 1 << 1;
constexpr uint64_t kQkey = 1 << 2;
constexpr uint64_t kMlid = 1 << 3;
constexpr uint64_t kMtuSelector = 1 << 4;
constexpr uint64_t kMtu = 1 << 5;
constexpr uint64_t kTrafficClass = 1 << 6;
constexpr uint64_t kPkey = 1 << 7;
constexpr uint64_t kRateSelector = 1 << 8;
constexpr uint64_t kRate = 1 << 9;
constexpr uint64_t kSl = 1 << 12;
constexpr uint64_t kFlowLabel = 1 << 13;
constexpr uint64_t kHopLimit = 1 << 14;
constexpr uint64_t kJoinState = 1 << 16;
constexpr uint64_t kToJoin = kMgid | kPortGid | kJoinState;
constexpr uint64_t kToCreate = kToJoin | kQkey | kTrafficClass | kPkey | kFlowLabel | kSl;
}  // namespace component

namespace join_state {
constexpr uint8_t kFull = 1;
constexpr uint8_t kNonMember = 2;
constexpr uint8_t kSendOnly = 4;
constexpr uint8_t kSendOnlyFull = 8;
constexpr uint8_t kReceives = kFull | kNonMember;
constexpr uint8_t kHoldsGroup = kFull | kSendOnlyFull;  // creates a group, and keeps it alive
}  // namespace join_state

enum class Selector : uint8_t { greater, less, exactly, largest };

struct McMember {
  static constexpr uint16_t kAttribute = 0x38;
  static constexpr size_t kSize = 52;

  Gid mgid;
  Gid port_gid;
  uint32_t qkey = 0;
  uint32_t flow_label = 0;
  uint16_t mlid = 0;
  uint16_t pkey = 0;
  Selector mtu_selector = Selector::exactly;
  uint8_t mtu = 0;  // a code, see mtu_bytes()
  Selector rate_selector = Selector::exactly;
  uint8_t rate = 0;  // a code, see rate_mbps()
  uint8_t traffic_class = 0;
  uint8_t sl = 0;
  uint8_t hop_limit = 0;
  uint8_t scope = 0;
  uint8_t join_state = 0;

  static std::optional<McMember> parse(Bytes data);
};

struct PathRecord {
  static constexpr uint16_t kAttribute = 0x35;
  static constexpr size_t kSize = 64;

  uint64_t service_id = 0;
  Gid destination;
  Gid source;
  uint16_t dlid = 0;
  uint16_t slid = 0;
  uint16_t pkey = 0;
  uint16_t qos_class = 0;
  uint8_t traffic_class = 0;
  uint8_t sl = 0;
  uint8_t mtu = 0;
  uint8_t rate = 0;

  static std::optional<PathRecord> parse(Bytes data);
};

// A generic notice about a GID.
struct Notice {
  static constexpr uint16_t kAttribute = 0x02;
  static constexpr uint16_t kPortInService = 64;
  static constexpr uint16_t kPortOutOfService = 65;
  static constexpr uint16_t kGroupCreated = 66;
  static constexpr uint16_t kGroupDeleted = 67;

  uint16_t trap = 0;
  Gid gid;

  // Nothing for any other notice.
  static std::optional<Notice> parse(Bytes data);
};

// The whole records in a table's data.
template <class Record>
std::vector<Record> records_of(Bytes data, size_t stride) {
  std::vector<Record> records;
  if (stride < Record::kSize) return records;
  for (size_t offset = 0; offset < data.size(); offset += stride) {
    if (const auto record = Record::parse(data.subspan(offset))) records.push_back(*record);
  }
  return records;
}

// "MGID, PortGID, P_Key, JoinState"
std::string components_text(uint64_t mask);
// "full member", "full member + non-member", "none"
std::string join_state_text(uint8_t state);
// "more than", "less than", "exactly", "the largest"
std::string_view selector_text(Selector selector);

}  // namespace mcscope::wire::mad

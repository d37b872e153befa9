#include "wire/igmp.hpp"

namespace mcscope::wire {
namespace {

Gid address_at(const uint8_t* at, size_t size) {
  if (size == 16) return Gid::from_bytes(at);
  return be32(at) == 0 ? Gid{} : Gid::from_ipv4(be32(at));
}

// Large values are sent as a small floating-point number.
int64_t expanded(uint32_t code, int mantissa_bits) {
  if (code >> (mantissa_bits + 3) == 0) return code;
  const uint32_t implied = 1U << mantissa_bits;
  return int64_t{(code & (implied - 1)) | implied} << ((code >> mantissa_bits & 7) + 3);
}

void read_records(Bytes message, size_t address_size, std::vector<GroupRecord>& records) {
  Bytes rest = message.subspan(8);
  for (size_t left = be16(&message[6]); left > 0 && rest.size() >= 4 + address_size; --left) {
    const size_t sources = be16(&rest[2]);
    const size_t size = 4 + address_size * (1 + sources) + 4U * rest[1];
    if (size > rest.size()) return;
    GroupRecord record{static_cast<GroupRecord::Type>(rest[0]), address_at(&rest[4], address_size), {}};
    for (size_t i = 1; i <= sources; ++i)
      record.sources.push_back(address_at(&rest[4 + i * address_size], address_size));
    if (rest[0] >= 1 && rest[0] <= 6) records.push_back(std::move(record));
    rest = rest.subspan(size);
  }
}

GroupQuery read_query(Bytes message, bool mld, const Gid& group) {
  const size_t interval_at = mld ? 25 : 9;
  const bool extended = message.size() >= interval_at + 3;
  GroupQuery query{.group = group};
  if (mld) {
    query.max_response = (extended ? expanded(be16(&message[4]), 12) : be16(&message[4])) * kMillisecond;
  } else {
    const int64_t tenths = extended ? expanded(message[1], 4) : message[1] == 0 ? 100 : message[1];
    query.max_response = tenths * 100 * kMillisecond;
  }
  if (extended && message[interval_at] != 0) query.interval = expanded(message[interval_at], 4) * kSecond;
  return query;
}

}  // namespace

GroupMessage parse_group_message(const Packet& packet) {
  const Bytes message = packet.payload;
  const bool mld = packet.kind == Kind::mld;
  GroupMessage parsed;
  if (message.size() < 8) return parsed;
  const uint8_t type = message[0];
  if (type == (mld ? 143 : 0x22)) {
    read_records(message, mld ? 16 : 4, parsed.records);
    return parsed;
  }
  if (mld && message.size() < 24) return parsed;
  const Gid group = mld ? address_at(&message[8], 16) : address_at(&message[4], 4);
  if (type == (mld ? 130 : 0x11)) {
    parsed.query = read_query(message, mld, group);
  } else if (mld ? type == 131 : type == 0x12 || type == 0x16) {
    parsed.records.push_back({GroupRecord::Type::old_report, group, {}});
  } else if (type == (mld ? 132 : 0x17)) {
    parsed.records.push_back({GroupRecord::Type::to_include, group, {}});
  }
  return parsed;
}

}  // namespace mcscope::wire

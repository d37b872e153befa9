#include "wire/events/delivery.hpp"

namespace mcscope::wire {

void MessageBatch::add(const BatchEntry& entry) {
  entries.resize(entries.size() + BatchEntry::kSize);
  uint8_t* at = &entries[entries.size() - BatchEntry::kSize];
  put_be48(at, static_cast<uint64_t>(entry.age));
  put_be16(at + 6, entry.length);
  put_be16(at + 8, entry.ip_id);
  put_be32(at + 10, entry.fingerprint.body);
  put_be16(at + 14, entry.fingerprint.head);
  at[16] = entry.fingerprint.held;
}

BatchEntry MessageBatch::entry(size_t index) const {
  const uint8_t* at = &entries[index * BatchEntry::kSize];
  return {.age = static_cast<Duration>(be48(at)),
          .length = be16(at + 6),
          .ip_id = be16(at + 8),
          .fingerprint = {.body = be32(at + 10), .head = be16(at + 14), .held = at[16]}};
}

}  // namespace mcscope::wire

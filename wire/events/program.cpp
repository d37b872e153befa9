#include "wire/events/program.hpp"

namespace mcscope::wire {

void ReceiveQueue::add(const LateBuffer& buffer) {
  late.resize(late.size() + LateBuffer::kSize);
  uint8_t* at = &late[late.size() - LateBuffer::kSize];
  put_be48(at, static_cast<uint64_t>(buffer.earliest));
  put_be48(at + 6, static_cast<uint64_t>(buffer.previous));
  put_be48(at + 12, static_cast<uint64_t>(buffer.posted));
}

LateBuffer ReceiveQueue::late_buffer(size_t index) const {
  const uint8_t* at = &late[index * LateBuffer::kSize];
  return {.earliest = static_cast<Duration>(be48(at)),
          .previous = static_cast<Duration>(be48(at + 6)),
          .posted = static_cast<Duration>(be48(at + 12))};
}

}  // namespace mcscope::wire

// Where a ByteStream's bytes come from.
#pragma once

#include <cstdint>
#include <string>

namespace mcscope::wire {

class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // 0 at the end of what is there.
  virtual size_t read(uint8_t* into, size_t size) = 0;
  // Moves to `offset` or before it, and says where to.
  virtual uint64_t seek_towards(uint64_t offset) = 0;
  virtual uint64_t consumed() const = 0;
  virtual std::string fault() const { return {}; }
};

// Throws past ByteStream::kMaxExpansion.
void check_expansion(const std::string& name, uint64_t produced, uint64_t consumed);

}  // namespace mcscope::wire

// A source for a running capture, whose bytes are handed over as they come.
#pragma once

#include <algorithm>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "wire/byte_source.hpp"

namespace mcscope::wire {

class HandedBytes final : public ByteSource {
 public:
  // Reading shortens `rest`, and its owner refills it.
  explicit HandedBytes(Bytes& rest) : rest_(rest) {}

  size_t read(uint8_t* into, size_t size) override {
    size = std::min(size, rest_.size());
    std::copy_n(rest_.data(), size, into);
    rest_ = rest_.subspan(size);
    consumed_ += size;
    return size;
  }
  uint64_t seek_towards(uint64_t /*offset*/) override {
    throw Error("a running capture cannot be read again");
  }
  uint64_t consumed() const override { return consumed_; }

 private:
  Bytes& rest_;
  uint64_t consumed_ = 0;
};

}  // namespace mcscope::wire

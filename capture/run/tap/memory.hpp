// Reads the start of a program's buffers, where they are in the host's ordinary memory.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "base/bytes.hpp"

namespace mcscope::tap {

// A work request's scatter list.
struct Buffers {
  uint32_t context = 0;  // Context::number, as keys are a device's
  std::span<const ibv_sge> parts;
  bool is_inline = false;  // the provider reads them with the CPU, and their keys mean nothing

  uint32_t size() const {
    uint32_t sum = 0;
    for (const ibv_sge& part : parts) sum += part.length;
    return sum;
  }
  // The bytes from `offset`, as many as fit `scratch` and may be read. They are copied there only if
  // scattered.
  Bytes read(size_t offset, std::span<uint8_t> scratch) const;
};

// Goes up whenever a key loses its meaning.
extern constinit std::atomic<uint64_t> region_changes;

// A copy of what is known of a region that may be read, which saves looking it up for each buffer.
struct ReadableRegion {
  uint64_t as_of = 0;  // of region_changes
  uint32_t key = 0;
  uint64_t first_address = 0;  // as work requests name it
  uintptr_t start = 0;
  uint64_t length = 0;

  bool is_current() const { return as_of == region_changes.load(std::memory_order_relaxed); }
  bool holds(const ibv_sge& part) const {
    const uint64_t offset = part.addr - first_address;
    return part.lkey == key && offset < length && part.length <= length - offset;
  }
  const uint8_t* bytes_of(const ibv_sge& part) const {
    return reinterpret_cast<const uint8_t*>(start + (part.addr - first_address));
  }
};

// The start of ibv_reg_mr_ex's argument. A region that is given by a descriptor is a device's memory.
struct RegionRequest {
  static constexpr uint64_t kIova = 1, kAddress = 2, kDescriptor = 4;

  size_t length;
  int access;
  uint64_t given;
  uint64_t iova;
  void* start;
};

void add_region(uint32_t context, const ibv_mr& region, uint64_t first_address);
void remove_region(uint32_t context, uint32_t key);
// It holds nothing if the region must not be read. Finding that out takes some time once.
ReadableRegion readable_region(uint32_t context, uint32_t key);

}  // namespace mcscope::tap

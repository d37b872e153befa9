// Reads the start of a program's buffers, where they are in the host's ordinary memory.
#pragma once

#include <infiniband/verbs.h>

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
// Finds out now whether the region may be read, which takes some time once.
void examine_region(uint32_t context, uint32_t key);

}  // namespace mcscope::tap

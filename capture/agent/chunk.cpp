#include "capture/agent/chunk.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace mcscope::capture {

ChunkPool::ChunkPool(size_t count, size_t size)
    : count_(count),
      size_(size),
      stride_(size + kMaxSnapLength + 4096),
      memory_(mmap(nullptr, count * stride_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (memory_ == MAP_FAILED) throw std::bad_alloc();
  madvise(memory_, count * stride_, MADV_HUGEPAGE);
  // A disk that keeps up needs only the first few; the others cost no memory until it falls behind.
  std::memset(memory_, 0, std::min<size_t>(count, 4) * stride_);
  for (size_t index = count; index-- > 0;) free_.push_back(static_cast<uint8_t*>(memory_) + index * stride_);
}

ChunkPool::~ChunkPool() { munmap(memory_, count_ * stride_); }

Chunk ChunkPool::take() {
  uint8_t* begin = free_.back();
  free_.pop_back();
  return {.begin = begin, .end = begin, .limit = begin + size_};
}

}  // namespace mcscope::capture

#include "wire/feeds/heaps.hpp"

#include <algorithm>
#include <array>

namespace mcscope::wire::feeds {

std::optional<HeapPart> heap_part(const Datagram& datagram) {
  constexpr uint64_t kCounter = 1, kHeapSize = 2, kOffset = 3, kSize = 4, kControl = 6;
  constexpr int64_t kStop = 2;
  const Bytes held = datagram.held;
  const uint32_t value_bits = 8U * held[3];
  const size_t end = 8 + 8U * be16(&held[6]);
  std::array<std::optional<int64_t>, kControl + 1> values;
  size_t needed = 0;
  for (size_t at = 8; at < end && at + 8 <= held.size(); at += 8) {
    const uint64_t item = be64(&held[at]);
    const uint64_t id = item << 1 >> (value_bits + 1);
    if (item >> 63 == 0 || id == 0 || id > kControl) continue;
    values[id] = static_cast<int64_t>(item & ((uint64_t{1} << value_bits) - 1));
    needed = at + 8;
  }
  if (!values[kCounter] || !values[kOffset] || !values[kSize] || end + *values[kSize] != datagram.length)
    return std::nullopt;
  const HeapPart part{*values[kCounter],
                      values[kHeapSize].value_or(0),
                      *values[kOffset],
                      *values[kSize],
                      values[kControl].has_value(),
                      values[kControl] == kStop,
                      static_cast<uint32_t>(needed)};
  if (part.heap_size != 0 && part.offset + part.size > part.heap_size) return std::nullopt;
  return part;
}

void HeapOrder::preview(const HeapPart& part) {
  const int64_t step = part.heap - previewed_.value_or(part.heap);
  if (step > 0 && (heap_step_ == 0 || step < heap_step_)) heap_step_ = step;
  previewed_ = part.heap;
}

std::optional<int64_t> HeapOrder::step_to(const HeapPart& part) {
  packet_size_ = std::max(packet_size_, part.size);
  if (!top_) {
    top_ = part;
    return 1;
  }
  // A heap's first packet holds less, for its items take room; so the bytes between two packets are counted.
  const auto packets = [&](int64_t bytes) {
    return (std::max<int64_t>(bytes, 0) + packet_size_ - 1) / packet_size_;
  };
  const bool ahead = std::pair(part.heap, part.offset) > std::pair(top_->heap, top_->offset);
  const HeapPart first = ahead ? *top_ : part;
  const HeapPart second = ahead ? part : *top_;
  if (ahead) top_ = part;
  const int64_t first_end = first.offset + first.size;
  int64_t between = packets(second.offset - first_end);
  skipped_ = {first.heap, second.heap};
  if (const int64_t heaps = second.heap - first.heap; heaps != 0) {
    if (heap_step_ == 0) heap_step_ = heaps;
    constexpr int64_t kMost = 1 << 30;
    const int64_t per_heap = std::max<int64_t>(packets(std::min(first.heap_size, second.heap_size)), 1);
    if (heaps % heap_step_ != 0 || heaps / heap_step_ > kMost / per_heap) return std::nullopt;
    if (first_end >= first.heap_size) skipped_.first += heap_step_;
    if (second.offset == 0) skipped_.last -= heap_step_;
    between =
        packets(first.heap_size - first_end) + (heaps / heap_step_ - 1) * per_heap + packets(second.offset);
  } else if (first.offset == second.offset) {
    return 0;
  }
  if (between > INT32_MAX / 2) return std::nullopt;
  return ahead ? between + 1 : -between - 1;
}

}  // namespace mcscope::wire::feeds

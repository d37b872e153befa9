#include "analyzer/digest/stored/coder.hpp"

#include <zstd.h>

#include <memory>

#include "analyzer/core/time_bounds.hpp"
#include "base/error.hpp"

namespace mcscope::analyzer {
namespace {

// Ages that are not negative are stored 2 higher, which leaves these.
constexpr int64_t kCodedAlways = 0;
constexpr int64_t kCodedForever = 1;
constexpr size_t kLargestPacked = 4 << 20;

}  // namespace

void Encoder::time(Time time) {
  const Duration age = now_ - std::clamp<Time>(time, kEarliestCommon, kLatestStamp);
  put(time <= kAlways ? kCodedAlways : time >= kForever ? kCodedForever : age < 0 ? age : age + 2);
}

void Decoder::time(Time& time) {
  const auto coded = get<int64_t>();
  require(coded > 2 * kAlways && coded < 2 * kForever);
  const Duration age = std::clamp(coded < 0 ? coded : coded - 2, now_ - kLatestStamp, now_ - kEarliestCommon);
  time = coded == kCodedAlways ? kAlways : coded == kCodedForever ? kForever : now_ - age;
}

// After the size comes 0 for plain bytes, 1 for one byte that is repeated, or the size of a zstd frame.
void Encoder::packed(const Buffer& plain) {
  constexpr size_t kWorthTrying = 32;
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  number(plain.size());
  if (plain.empty()) return;
  if (std::ranges::count(plain, plain[0]) == std::ssize(plain)) return number(1), out.push_back(plain[0]);
  Buffer frame(plain.size() < kWorthTrying ? 0 : plain.size());
  const size_t size = frame.empty() ? 0
                                    : ZSTD_compressCCtx(context.get(), frame.data(), frame.size(),
                                                        plain.data(), plain.size(), 1);
  const bool smaller = size != 0 && ZSTD_isError(size) == 0;
  number(smaller ? size : 0);
  bytes(smaller ? Bytes(frame.data(), size) : plain);
}

void Decoder::packed(Buffer& plain) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
  const auto size = get<uint64_t>();
  require(size <= kLargestPacked);
  const auto form = size == 0 ? 0 : get<uint64_t>();
  if (form == 1) return plain.assign(size, byte());
  plain.resize(size);
  if (form == 0) return bytes(plain);
  require(form <= rest_.size() &&
          ZSTD_decompressDCtx(context.get(), plain.data(), size, rest_.data(), form) == size);
  rest_ = rest_.subspan(form);
}

// Each element takes a byte at least.
size_t Decoder::count(size_t /*size*/) {
  const auto size = get<uint64_t>();
  require(size <= rest_.size());
  return size;
}

void Decoder::bytes(std::span<uint8_t> into) {
  require(into.size() <= rest_.size());
  std::copy_n(rest_.begin(), into.size(), into.begin());
  rest_ = rest_.subspan(into.size());
}

void Decoder::refuse() { throw Error("its digest holds values that mcscope never writes"); }

}  // namespace mcscope::analyzer

// Packs and unpacks a piece of a log, and prints the nanoseconds and bytes for each arrival: ours, then
// zstd's.
#include <fmt/core.h>
#include <zstd.h>

#include <chrono>
#include <random>

#include "analyzer/digest/arrival.hpp"

namespace mcscope::analyzer {
namespace {

constexpr uint32_t kArrivals = 2048;
constexpr int kRounds = 500;

template <class RoundTrip>
void measure(RoundTrip round_trip) {
  size_t size = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < kRounds; ++round) size = round_trip();
  const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
  fmt::print("{} {}\n", spent.count() / kRounds / kArrivals, static_cast<double>(size) / kArrivals);
}

void run() {
  std::mt19937 random(1);
  std::vector<Arrival> arrivals;
  for (uint32_t index = 0; index < kArrivals; ++index) {
    const auto content = static_cast<uint32_t>(random());
    arrivals.push_back({.time = index * 2000 + content % 1000,
                        .frame_low = index,
                        .number = index,
                        .body = content,
                        .head = static_cast<uint16_t>(random()),
                        .held = 64,
                        .length = 64,
                        .ip_id = static_cast<uint16_t>(index)});
  }
  const std::span records(reinterpret_cast<uint8_t*>(arrivals.data()), kArrivals * sizeof(Arrival));
  Buffer packed(ZSTD_compressBound(records.size()));
  measure([&] {
    const size_t size = pack_records(records, packed.data());
    if (size != 0) unpack_records(packed.data(), records);
    return size != 0 ? size : records.size();
  });
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> in(ZSTD_createCCtx(), ZSTD_freeCCtx);
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> out(ZSTD_createDCtx(), ZSTD_freeDCtx);
  constexpr int kQuickLevel = -1;
  measure([&] {
    const size_t size = ZSTD_compressCCtx(in.get(), packed.data(), packed.size(), records.data(),
                                          records.size(), kQuickLevel);
    ZSTD_decompressDCtx(out.get(), records.data(), records.size(), packed.data(), size);
    return size;
  });
}

}  // namespace
}  // namespace mcscope::analyzer

int main() { mcscope::analyzer::run(); }

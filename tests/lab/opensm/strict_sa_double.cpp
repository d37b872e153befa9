// Preloaded before libumad2sim, this gives OpenSM's SA two habits of large subnets, and lets requests expire
// as the kernel does. To save time, a request that will expire comes back at once.
//   SA_NEEDS_KEY  tables of members and nodes are not sent without a key, as with sa_enhanced_trust_model
//   SA_TABLE_MS   the table of all groups takes this long
#include <dlfcn.h>
#include <infiniband/umad.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <set>
#include <thread>

#include "base/bytes.hpp"

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kFirstSimulatedDescriptor = 1024;
constexpr uint8_t kNodeRecord = 0x11, kMemberRecord = 0x38;

mcscope::Buffer expired;
std::set<uint64_t> half_received;  // the kernel keeps their segments, which spoils a repeat with the same ID
Clock::time_point table_ready;

bool expires(const uint8_t* mad, uint32_t timeout_ms) {
  if (mad[1] != 0x03 || mad[3] != 0x12 || (mad[17] != kMemberRecord && mad[17] != kNodeRecord)) return false;
  if (std::getenv("SA_NEEDS_KEY") != nullptr && mcscope::be64(mad + 36) == 0) return true;
  const char* slow = std::getenv("SA_TABLE_MS");
  if (slow == nullptr || mad[17] != kMemberRecord || mcscope::be64(mad + 48) != 0) return false;
  const unsigned long needed = std::strtoul(slow, nullptr, 10);
  if (!half_received.insert(mcscope::be64(mad + 8)).second || timeout_ms < needed) return true;
  table_ready = Clock::now() + std::chrono::milliseconds(needed);
  return false;
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" ssize_t write(int descriptor, const void* buffer, size_t size) {
  static const auto next = reinterpret_cast<decltype(&write)>(dlsym(RTLD_NEXT, "write"));
  if (descriptor < kFirstSimulatedDescriptor) return next(descriptor, buffer, size);
  const auto* bytes = static_cast<const uint8_t*>(buffer);
  if (!expires(bytes + umad_size(), static_cast<const ib_user_mad_t*>(buffer)->timeout_ms))
    return next(descriptor, buffer, size);
  expired.assign(bytes, bytes + size);
  reinterpret_cast<ib_user_mad_t*>(expired.data())->status = ETIMEDOUT;
  return static_cast<ssize_t>(size);
}

extern "C" ssize_t read(int descriptor, void* buffer, size_t size) {
  static const auto next = reinterpret_cast<decltype(&read)>(dlsym(RTLD_NEXT, "read"));
  if (descriptor < kFirstSimulatedDescriptor || expired.empty()) return next(descriptor, buffer, size);
  size = std::min(size, expired.size());
  std::memcpy(buffer, expired.data(), size);
  expired.clear();
  return static_cast<ssize_t>(size);
}

extern "C" int poll(pollfd* descriptors, nfds_t count, int timeout_ms) {
  static const auto next = reinterpret_cast<decltype(&poll)>(dlsym(RTLD_NEXT, "poll"));
  if (count != 1 || descriptors->fd < kFirstSimulatedDescriptor) return next(descriptors, count, timeout_ms);
  if (Clock::now() < table_ready) {
    std::this_thread::sleep_for(std::chrono::milliseconds(timeout_ms));
    return 0;
  }
  if (expired.empty()) return next(descriptors, count, timeout_ms);
  descriptors->revents = POLLIN;
  return 1;
}

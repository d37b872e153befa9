// ibsim has no RMPP, so it cannot deliver a table longer than one MAD. Preloaded before libumad2sim, this
// stretches the SA's table of all groups to 500 records and hands it over as the kernel's ib_umad does: the
// first read() gets the first segment, the needed length and ENOSPC, and the message stays queued.
#include <dlfcn.h>
#include <infiniband/umad.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>

#include "base/bytes.hpp"

namespace {

constexpr int kFirstSimulatedDescriptor = 1024;
constexpr size_t kSaHeader = 56;
constexpr size_t kRecord = 56;
constexpr uint16_t kGroups = 500;

mcscope::Buffer queued;

bool is_table_of_all_groups(const uint8_t* mad) {
  return mad[1] == 0x03 && mad[3] == 0x92 && mad[17] == 0x38 && mcscope::be64(mad + 48) == 0;
}

void stretch(const uint8_t* packet) {
  const uint8_t* first = packet + umad_size() + kSaHeader;
  queued.assign(packet, first + kRecord);
  for (uint16_t number = 1; number < kGroups; ++number) {
    mcscope::append(queued, {first, kRecord});
    uint8_t* record = &queued[queued.size() - kRecord];
    mcscope::put_be32(record + 12, number);
    mcscope::put_be16(record + 36, 0xc000 + number);
  }
  reinterpret_cast<ib_user_mad_t*>(queued.data())->length = static_cast<uint32_t>(queued.size());
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" ssize_t read(int descriptor, void* buffer, size_t size) {
  static const auto next = reinterpret_cast<decltype(&read)>(dlsym(RTLD_NEXT, "read"));
  if (descriptor < kFirstSimulatedDescriptor) return next(descriptor, buffer, size);
  if (queued.empty()) {
    const ssize_t length = next(descriptor, buffer, size);
    const auto* packet = static_cast<const uint8_t*>(buffer);
    if (length <= 0 || !is_table_of_all_groups(packet + umad_size())) return length;
    stretch(packet);
  }
  const size_t length = queued.size();
  std::memcpy(buffer, queued.data(), std::min(size, length));
  if (size < length) return errno = ENOSPC, -1;
  queued.clear();
  return static_cast<ssize_t>(length);
}

extern "C" int poll(pollfd* descriptors, nfds_t count, int timeout_ms) {
  static const auto next = reinterpret_cast<decltype(&poll)>(dlsym(RTLD_NEXT, "poll"));
  if (count != 1 || descriptors->fd < kFirstSimulatedDescriptor || queued.empty()) {
    return next(descriptors, count, timeout_ms);
  }
  descriptors->revents = POLLIN;
  return 1;
}

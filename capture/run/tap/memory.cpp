#include "capture/run/tap/memory.hpp"

#include <cinttypes>
#include <cstdio>
#include <memory>
#include <string_view>

#include "capture/run/tap/channel.hpp"
#include "capture/run/tap/table.hpp"

namespace mcscope::tap {
namespace {

enum class Access : uint8_t { unexamined, readable, forbidden };

struct Region {
  uint64_t first_address = 0;  // as work requests name it
  uintptr_t start = 0;
  uint64_t length = 0;
  std::atomic<Access> access = Access::unexamined;
};

constinit Table<Region> regions;

uint64_t key_of(uint32_t context, uint32_t key) { return uint64_t{context} << 32 | key; }

bool is_device(std::string_view path) {
  if (path.starts_with("/dev/"))
    return !path.starts_with("/dev/zero") && !path.starts_with("/dev/shm/") &&
           !path.starts_with("/dev/hugepages");
  return path.starts_with("/sys/") || path.starts_with("/dmabuf") || path.starts_with("anon_inode:");
}

// Asks the kernel's list, since even trying to read a GPU's memory can fault it in or move it.
__attribute__((noinline)) bool is_host_memory(uintptr_t start, uint64_t length) {
  const KeepErrno keep;
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"), std::fclose);
  if (!maps || length > UINTPTR_MAX - start) return false;
  const uintptr_t end = start + length;
  std::array<char, 512> line{};
  for (bool begins_line = true; start < end && std::fgets(line.data(), line.size(), maps.get()) != nullptr;) {
    const std::string_view text = line.data();
    if (!std::exchange(begins_line, text.ends_with('\n'))) continue;
    uintptr_t from = 0, to = 0;
    char readable = 0;
    int path = 0;
    if (std::sscanf(line.data(), "%" SCNxPTR "-%" SCNxPTR " %c%*s %*s %*s %*s %n", &from, &to, &readable,
                    &path) != 3)
      return false;
    if (to <= start) continue;
    if (from > start || readable != 'r' || is_device(text.substr(path))) return false;
    start = to;
  }
  return start >= end;
}

const uint8_t* bytes_of(const Buffers& buffers, const ibv_sge& part) {
  if (buffers.is_inline) return reinterpret_cast<const uint8_t*>(part.addr);
  const ReadableRegion region = readable_region(buffers.context, part.lkey);
  return region.holds(part) ? region.bytes_of(part) : nullptr;
}

}  // namespace

constinit std::atomic<uint64_t> region_changes = 0;

ReadableRegion readable_region(uint32_t context, uint32_t key) {
  const uint64_t as_of = region_changes.load(std::memory_order_acquire);
  Region* region = regions.find(key_of(context, key));
  if (region == nullptr) return {};
  if (region->access.load(std::memory_order_relaxed) == Access::unexamined) [[unlikely]]
    region->access = is_host_memory(region->start, region->length) ? Access::readable : Access::forbidden;
  if (region->access.load(std::memory_order_relaxed) != Access::readable) return {};
  return {as_of, key, region->first_address, region->start, region->length};
}

__attribute__((flatten)) Bytes Buffers::read(size_t offset, std::span<uint8_t> scratch) const {
  if (!parts.empty() && offset + scratch.size() <= parts[0].length) [[likely]] {
    const uint8_t* bytes = bytes_of(*this, parts[0]);
    return bytes != nullptr ? Bytes(bytes + offset, scratch.size()) : Bytes();
  }
  size_t held = 0;
  for (const ibv_sge& part : parts) {
    if (held == scratch.size()) break;
    if (offset >= part.length) {
      offset -= part.length;
      continue;
    }
    const uint8_t* bytes = bytes_of(*this, part);
    if (bytes == nullptr) break;
    const size_t size = std::min(scratch.size() - held, part.length - offset);
    if (size == scratch.size()) return {bytes + offset, size};
    std::memcpy(scratch.data() + held, bytes + std::exchange(offset, 0), size);
    held += size;
  }
  return scratch.first(held);
}

void add_region(uint32_t context, const ibv_mr& region, uint64_t first_address) {
  regions.set(key_of(context, region.lkey), [&](Region& added) {
    added.first_address = first_address;
    added.start = reinterpret_cast<uintptr_t>(region.addr);
    added.length = region.length;
    added.access = Access::unexamined;
  });
}

void remove_region(uint32_t context, uint32_t key) {
  regions.erase(key_of(context, key));
  ++region_changes;
}

}  // namespace mcscope::tap

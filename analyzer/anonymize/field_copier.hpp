// Copies the fields that are named into a message that starts as zeros, so that nothing else gets there.
#pragma once

#include <algorithm>

#include "analyzer/anonymize/aliases.hpp"

namespace mcscope::analyzer::anonymize {

using Blank = std::span<uint8_t>;

// Ones' complement arithmetic is modulo this.
constexpr uint32_t kSumModulus = 0xffff;

// The Internet checksum's sum of big-endian words.
inline uint32_t internet_sum(Bytes bytes) {
  uint64_t sum = 0;
  for (size_t at = 0; at < bytes.size(); ++at) sum += uint64_t{bytes[at]} << (at % 2 == 0 ? 8 : 0);
  return static_cast<uint32_t>(sum % kSumModulus);
}

// What completes a sum to zero. It is never 0 itself, which for UDP means no checksum.
inline uint16_t checksum_for(uint64_t sum) { return static_cast<uint16_t>(kSumModulus - sum % kSumModulus); }

// An address or key that is not wholly there stays zero.
class FieldCopier {
 public:
  // Both have the same size.
  FieldCopier(Bytes from, Blank to, Aliases& aliases) : from_(from), to_(to), aliases_(aliases) {}

  // For a part that counts its offsets from there. It may begin before these bytes.
  FieldCopier at(ptrdiff_t offset) const {
    FieldCopier part = *this;
    part.origin_ += offset;
    return part;
  }

  bool holds(ptrdiff_t at, ptrdiff_t size) const {
    return origin_ + at >= 0 && origin_ + at + size <= std::ssize(from_);
  }
  const uint8_t* from(ptrdiff_t at) const { return from_.data() + (origin_ + at); }
  uint8_t* to(ptrdiff_t at) const { return to_.data() + (origin_ + at); }
  Aliases& aliases() const { return aliases_; }

  void keep(ptrdiff_t at, ptrdiff_t size) const {
    const ptrdiff_t end = std::min(origin_ + at + size, std::ssize(from_));
    for (ptrdiff_t byte = std::max<ptrdiff_t>(origin_ + at, 0); byte < end; ++byte) to_[byte] = from_[byte];
  }
  // Of 4 or 16 bytes.
  void address(ptrdiff_t at, ptrdiff_t size = 16) const {
    if (!holds(at, size)) return;
    const Gid alias =
        aliases_.address(size == 4 ? Gid::from_ipv4(be32(from(at))) : Gid::from_bytes(from(at)));
    std::copy(alias.bytes.end() - size, alias.bytes.end(), to(at));
  }
  void prefix(ptrdiff_t at) const {
    if (holds(at, 8)) put_be64(to(at), aliases_.first_half(be64(from(at))));
  }
  void guid(ptrdiff_t at) const {
    if (holds(at, 8)) put_be64(to(at), aliases_.guid(be64(from(at))));
  }
  void opaque(ptrdiff_t at) const {
    if (holds(at, 8)) put_be64(to(at), aliases_.opaque(be64(from(at))));
  }
  void pkey(ptrdiff_t at) const {
    if (holds(at, 2)) put_be16(to(at), aliases_.pkey(be16(from(at))));
  }
  void qkey(ptrdiff_t at) const {
    if (holds(at, 4)) put_be32(to(at), aliases_.qkey(be32(from(at))));
  }

 private:
  Bytes from_;
  Blank to_;
  Aliases& aliases_;
  ptrdiff_t origin_ = 0;
};

}  // namespace mcscope::analyzer::anonymize

// Packs records of 32 bytes for the temporary file, whose fresh pages cost more than packing does. Each
// record is stored as its difference from the one before, less the byte columns in which all differences
// agree.
#pragma once

#include "base/bytes.hpp"

namespace mcscope::analyzer {

constexpr size_t kPackedRecordSize = 32;
// Both functions may touch this much beyond the packed bytes, which in turn never outgrow the records.
constexpr size_t kPackingSlack = 16;

// Differences are taken over two words of 64 bits and then eight of 16, which suits an Arrival. Returns the
// packed size, or 0 if the records are best left as they are.
size_t pack_records(Bytes records, uint8_t* packed);
void unpack_records(const uint8_t* packed, std::span<uint8_t> records);

}  // namespace mcscope::analyzer

// A stored digest travels as a row of updates, each in one or more of these records.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

struct DigestPart {
  static constexpr uint16_t kType = 150;
  static constexpr std::string_view kName = "digest";
  static constexpr size_t kMaxData = 60'000;

  uint32_t version = 0;
  uint32_t recording = 0;  // tells apart the recordings of one file
  uint64_t serial = 0;     // counts the recording's records from 0
  bool more = false;       // the update goes on in the next one
  uint32_t checksum = 0;   // the low half of XXH3-64 over `data`
  Buffer data;

  void fields(FieldVisitor& visit) {
    visit(1, "version", version), visit(2, "recording", recording), visit(3, "serial", serial);
    visit(4, "more", more), visit(5, "checksum", checksum), visit(6, "data", data);
  }
};

}  // namespace mcscope::wire

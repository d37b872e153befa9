// One captured frame, as files hold it.
#pragma once

#include <optional>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace mcscope::wire {

enum class LinkType : uint16_t {
  null = 0,
  ethernet = 1,
  raw_ip = 101,
  linux_cooked = 113,
  erf = 197,
  ipv4 = 228,
  ipv6 = 229,
  ipoib = 242,
  infiniband = 247,
  linux_cooked2 = 276,
};

// The values are those of pcapng's packet flags.
enum class Direction : uint8_t { unknown = 0, in = 1, out = 2 };

// Hashes of a payload's start (see fingerprint.hpp). The short one serves where snap lengths differ.
struct Fingerprint {
  static constexpr size_t kHeadBytes = 24;
  static constexpr size_t kBodyBytes = 128;

  uint32_t body = 0;
  uint16_t head = 0;
  uint8_t held = 0;  // how many bytes `body` covers

  bool operator==(const Fingerprint&) const = default;
};

enum class Icrc : uint8_t { unchecked, good, bad };

// What a headers-only capture keeps in place of the payload.
struct PayloadSummary {
  Fingerprint fingerprint;
  Icrc icrc = Icrc::unchecked;
};

struct Frame {
  Bytes bytes;
  uint32_t wire_length = 0;
  LinkType link = LinkType::ethernet;
  Direction direction = Direction::unknown;
  Time time = 0;
  std::optional<PayloadSummary> summary;
};

}  // namespace mcscope::wire

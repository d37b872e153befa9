// A seeded random fabric: the captures that its hosts would have made, and what truly happened at each.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "tests/support/frames.hpp"

namespace mcscope::test {

struct Counts {
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t missing = 0;
  uint64_t not_member = 0;
  uint64_t unknown = 0;
  uint64_t duplicated = 0;
  uint64_t reordered = 0;

  bool operator==(const Counts&) const = default;
};

// By group, sender's address, sender's QPN or port, and point.
using Truth = std::map<std::tuple<std::string, std::string, uint32_t, std::string>, Counts>;

enum class Traffic : uint8_t { roce, udp_with_ip_ids, udp_without_ip_ids };

// Writes a file for each point into `folder`.
Truth write_random_fabric(uint64_t seed, Traffic traffic, const std::filesystem::path& folder);

}  // namespace mcscope::test

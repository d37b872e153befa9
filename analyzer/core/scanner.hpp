#pragma once

#include <optional>
#include <string_view>

#include "wire/gid.hpp"

namespace mcscope::analyzer {

// Takes a line apart from the left. Each step skips blanks first, and takes nothing if it fails.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool take(std::string_view literal);
  // Moves behind the next occurrence.
  bool seek(std::string_view literal);
  std::optional<uint64_t> decimal(uint64_t most = UINT64_MAX) { return number(10, most); }
  // With or without 0x.
  std::optional<uint64_t> hex(uint64_t most = UINT64_MAX) { return number(16, most); }
  // As an IPv6 address, or as two halves: 0xfe80000000000000:0x0002c90300a10021.
  std::optional<Gid> gid();
  std::string_view word();
  // From `open`, which comes next, to the last `close`.
  std::optional<std::string_view> enclosed(char open, char close);
  std::string_view rest();

 private:
  std::optional<uint64_t> number(int base, uint64_t most);

  std::string_view rest_;
};

}  // namespace mcscope::analyzer

// Small text helpers that every part shares.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mcscope {

// Valid UTF-8 without control or direction-changing characters; the rest is written as \xNN.
// Text from a capture passes through here before it is shown.
std::string printable(std::string_view text);

// Decimal, or hexadecimal after 0x. The whole text must be the number.
std::optional<uint64_t> parse_number(std::string_view text);

std::string_view trim(std::string_view text);
// Keeps empty pieces.
std::vector<std::string_view> split(std::string_view text, char separator);

// "1 packet", "1,200 packets"
std::string counted(uint64_t count, std::string_view one, std::string_view many = {});
// "1,200"
std::string grouped(uint64_t count);
// "a", "a and b", "a, b and 3 more"
std::string listed(const std::vector<std::string>& items, size_t most = 4);

}  // namespace mcscope

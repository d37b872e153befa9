#include "base/host_ranges.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"

namespace mcscope {
namespace {

constexpr size_t kMostRanges = 12;
constexpr size_t kFewestInBrackets = 3;
constexpr size_t kMostDigits = 18;
constexpr const char* kDigits = "0123456789";

using Affixes = std::pair<std::string, std::string>;
using Numbers = std::set<std::pair<size_t, std::string>>;  // by length, so that 9 comes before 10

// Each way to read a name as a number between two fixed parts, the last number first.
std::vector<std::pair<Affixes, std::string>> readings_of(const std::string& name) {
  std::vector<std::pair<Affixes, std::string>> readings;
  for (size_t at = name.find_first_of(kDigits); at != std::string::npos;) {
    const size_t end = std::min(name.find_first_not_of(kDigits, at), name.size());
    if (end - at <= kMostDigits)
      readings.insert(readings.begin(), {{name.substr(0, at), name.substr(end)}, name.substr(at, end - at)});
    at = name.find_first_of(kDigits, end);
  }
  return readings;
}

bool follows(const std::string& number, const std::string& before) {
  return number == fmt::format("{:0{}}", std::stoull(before) + 1, before.size());
}

}  // namespace

std::string hosts_text(const std::vector<std::string>& names) {
  const std::set<std::string> distinct(names.begin(), names.end());
  std::map<Affixes, size_t> popularity;
  for (const std::string& name : distinct) {
    for (const auto& [affixes, number] : readings_of(name)) ++popularity[affixes];
  }
  std::map<Affixes, Numbers> families;
  for (const std::string& name : distinct) {
    auto readings = readings_of(name);
    if (readings.empty()) readings.push_back({{name, ""}, ""});
    const auto& [affixes, number] =
        *std::ranges::max_element(readings, {}, [&](const auto& one) { return popularity[one.first]; });
    families[affixes].emplace(number.size(), number);
  }

  std::vector<std::string> parts;
  size_t ranges = 0;
  size_t written = 0;
  for (const auto& [affixes, numbers] : families) {
    const bool brackets = numbers.size() >= kFewestInBrackets && !numbers.begin()->second.empty();
    std::string inside;
    for (auto next = numbers.begin(); next != numbers.end() && ranges < kMostRanges; ++ranges) {
      const auto first = next++;
      auto last = first;
      for (++written; brackets && next != numbers.end() && follows(next->second, last->second); ++written)
        last = next++;
      if (!brackets) parts.push_back(affixes.first + first->second + affixes.second);
      inside += (inside.empty() ? "" : ",") + first->second + (last == first ? "" : "-" + last->second);
    }
    if (brackets && !inside.empty()) parts.push_back(affixes.first + "[" + inside + "]" + affixes.second);
  }
  if (written < distinct.size()) parts.push_back(grouped(distinct.size() - written) + " more");
  return listed(parts, parts.size());
}

}  // namespace mcscope

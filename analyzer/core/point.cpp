#include "analyzer/core/point.hpp"

#include <algorithm>
#include <filesystem>

namespace mcscope::analyzer {

bool Input::comes_from(const std::string& file) const {
  std::error_code absent;
  std::filesystem::path outer = path;
  while (archive && outer.has_relative_path() && !std::filesystem::exists(outer, absent))
    outer = outer.parent_path();
  return std::filesystem::equivalent(outer, file, absent);
}

bool Place::was_blind(const Interval& when) const {
  return std::ranges::any_of(blind, [&](const BlindInterval& one) { return one.when.overlaps(when); });
}

}  // namespace mcscope::analyzer

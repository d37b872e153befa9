#include "analyzer/core/point.hpp"

#include <filesystem>

namespace mcscope::analyzer {

bool Input::comes_from(const std::string& file) const {
  std::error_code absent;
  std::filesystem::path outer = path;
  while (archive && outer.has_relative_path() && !std::filesystem::exists(outer, absent))
    outer = outer.parent_path();
  return std::filesystem::equivalent(outer, file, absent);
}

}  // namespace mcscope::analyzer

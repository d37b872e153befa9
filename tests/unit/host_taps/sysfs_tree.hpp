#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"

namespace mcscope::capture {

// Constructed files in a temporary folder.
class SysfsTree {
 public:
  SysfsTree() { std::filesystem::create_directories(root); }
  SysfsTree(const SysfsTree&) = delete;
  ~SysfsTree() { std::filesystem::remove_all(root); }

  void write(const std::string& path, std::string_view content) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path, std::ios::binary) << content;
  }

  const std::filesystem::path root = testing::TempDir() + "mcscope-sysfs-" + std::to_string(getpid());
};

inline auto Refuses(const std::string& words) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
}

}  // namespace mcscope::capture

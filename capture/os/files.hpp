// Reads small files and folders, such as those of /proc and /sys.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace mcscope::capture {

// Stays open between readings, as opening costs about as much as reading does.
class KernelFile {
 public:
  explicit KernelFile(std::filesystem::path path);

  // Its present content; nothing if it cannot be read.
  std::optional<std::string> read();
  // Throws Error if it cannot be read.
  std::string require();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

// The same for a single reading.
std::optional<std::string> read_text(const std::filesystem::path& path);
std::string require_text(const std::filesystem::path& path);
// Empty if the file cannot be read.
std::string first_line(const std::filesystem::path& path);
// The first word of the file.
std::optional<uint64_t> read_number(const std::filesystem::path& path);
// Empty if the folder cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& folder);

using Words = std::vector<std::string_view>;
Words words_of(std::string_view text, std::string_view separators = " \t\n");

}  // namespace mcscope::capture

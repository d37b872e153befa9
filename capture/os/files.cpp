#include "capture/os/files.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::capture {

KernelFile::KernelFile(std::filesystem::path path) : path_(std::move(path)) {}

std::optional<std::string> KernelFile::read() {
  if (!file_) file_.reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file_) return std::nullopt;
  std::string text;
  std::array<char, 8192> piece;
  while (const ssize_t size =
             pread(file_.get(), piece.data(), piece.size(), static_cast<off_t>(text.size()))) {
    if (size < 0 && errno != EINTR) return std::nullopt;
    if (size > 0) text.append(piece.data(), size);
  }
  return text;
}

std::string KernelFile::require() {
  auto text = read();
  if (!text) throw os_error(path_);
  return *std::move(text);
}

std::optional<std::string> read_text(const std::filesystem::path& path) { return KernelFile(path).read(); }

std::string require_text(const std::filesystem::path& path) { return KernelFile(path).require(); }

std::string first_line(const std::filesystem::path& path) {
  const std::string text = read_text(path).value_or("");
  return text.substr(0, text.find('\n'));
}

std::optional<uint64_t> read_number(const std::filesystem::path& path) {
  const std::string text = read_text(path).value_or("");
  const Words words = words_of(text);
  return words.empty() ? std::nullopt : parse_number(words[0]);
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename());
  return names;
}

Words words_of(std::string_view text, std::string_view separators) {
  // find_first_of() would call memchr for each character.
  std::array<bool, 256> separates{};
  for (const char separator : separators) separates[static_cast<uint8_t>(separator)] = true;
  const auto is_separator = [&](char one) { return separates[static_cast<uint8_t>(one)]; };
  Words words;
  words.reserve(32);
  for (const auto* at = text.begin(); (at = std::find_if_not(at, text.end(), is_separator)) != text.end();) {
    const auto* const start = std::exchange(at, std::find_if(at, text.end(), is_separator));
    words.emplace_back(start, at);
  }
  return words;
}

}  // namespace mcscope::capture

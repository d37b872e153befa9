#include "analyzer/input/inputs.hpp"

#include <fmt/core.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace fs = std::filesystem;

// `mcscope analyze . > report.txt` makes the file before the analysis starts.
bool is_own_output(const struct stat& status) {
  return std::ranges::any_of(std::array{STDOUT_FILENO, STDERR_FILENO}, [&](int stream) {
    struct stat own {};
    return fstat(stream, &own) == 0 && own.st_dev == status.st_dev && own.st_ino == status.st_ino;
  });
}

class Finder {
 public:
  void add(const std::string& argument) {
    std::error_code ignored;
    const size_t equals = argument.find('=');
    const bool named = equals != std::string::npos && equals > 0 && !fs::exists(argument, ignored);
    const std::string path = named ? argument.substr(equals + 1) : argument;
    const size_t first = files.size();
    add_path(path, false);
    for (size_t i = first; named && i < files.size(); ++i) files[i].given_name = argument.substr(0, equals);
  }

  std::vector<InputFile> files;

 private:
  void add_path(const std::string& path, bool from_folder) {
    struct stat status {};
    if ((path == "-" ? fstat(0, &status) : stat(path.c_str(), &status)) != 0 && !from_folder) {
      if (errno != ENOTDIR) throw os_error(path);
      return add_member(path);
    }
    if (from_folder && is_own_output(status)) return;
    if (status.st_ino != 0 && !seen_.emplace(status.st_dev, status.st_ino).second) return;
    if (S_ISDIR(status.st_mode)) return add_folder(path);
    // Opening a pipe or device that merely lies in a folder could wait for ever.
    if (from_folder && status.st_ino != 0 && !S_ISREG(status.st_mode)) return;
    files.push_back({.path = path,
                     .from_folder = from_folder,
                     .size = static_cast<uint64_t>(S_ISREG(status.st_mode) ? status.st_size : 0)});
  }

  // run1.tar.gz/h2.pcap
  void add_member(const fs::path& path) {
    std::error_code ignored;
    fs::path archive = path;
    while (archive.has_relative_path() && !fs::exists(archive, ignored)) archive = archive.parent_path();
    std::string member = path.lexically_relative(archive).lexically_normal();
    if (member.ends_with('/')) member.pop_back();
    files.push_back({.path = archive, .member = member == "." ? "" : member});
  }

  void add_folder(const std::string& folder) {
    std::error_code error;
    std::set<std::string> paths;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      if (!entry->path().filename().string().starts_with('.')) paths.insert(entry->path().string());
    }
    if (error) throw os_error(folder, error.value());
    for (const std::string& path : paths) add_path(path, true);
  }

  std::set<std::pair<dev_t, ino_t>> seen_;
};

std::string from_utf16(Bytes bytes) {
  const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open("UTF-8", "UTF-16"), iconv_close);
  std::string text(bytes.size() * 2, '\0');
  char* in = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter.get(), &in, &in_left, &out, &out_left);
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

std::vector<InputFile> find_inputs(const std::vector<std::string>& arguments) {
  Finder finder;
  for (const std::string& argument : arguments) finder.add(argument);
  return std::move(finder.files);
}

std::optional<TextInput> read_text(wire::ByteStream& stream) {
  constexpr size_t kMostText = 128 << 20;
  if (!wire::looks_like_text(stream.peek(4096))) return std::nullopt;
  const auto too_long = [&](const std::string& limit) {
    return Error(fmt::format("{}: text of more than the limit of {}", stream.name(), limit));
  };
  size_t asked = 4096;
  while (stream.peek(asked).size() >= asked) {
    if (asked >= kMostText) throw too_long(fmt::format("{} MiB", kMostText >> 20));
    asked *= 2;
  }
  const Bytes bytes = stream.peek(0);
  const bool wide = bytes.size() >= 2 && (be16(bytes.data()) == 0xfffe || be16(bytes.data()) == 0xfeff);
  const std::string converted = wide ? from_utf16(bytes) : "";
  std::string_view text =
      wide ? converted : std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);

  constexpr size_t kMostLines = 8 << 20;
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  if (static_cast<size_t>(std::count(text.begin(), text.end(), line_end)) > kMostLines)
    throw too_long(fmt::format("{} lines", kMostLines));
  TextInput input{.path = stream.name()};
  for (std::string_view line : split(text, line_end)) {
    while (line.ends_with('\r')) line.remove_suffix(1);
    input.lines.emplace_back(line);
  }
  if (input.lines.back().empty()) input.lines.pop_back();
  return input;
}

}  // namespace mcscope::analyzer

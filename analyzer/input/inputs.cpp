#include "analyzer/input/inputs.hpp"

#include <fmt/core.h>
#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace fs = std::filesystem;

std::string without_extensions(std::string name) {
  static const std::set<std::string_view> kKnown = {"gz",  "zst",  "zstd", "pcap", "pcapng",
                                                    "cap", "ntar", "erf",  "dump", "dmp"};
  bool stripped = false;
  for (size_t dot = name.rfind('.'); dot != std::string::npos && dot > 0; dot = name.rfind('.')) {
    // Host names and addresses have dots too, so an unknown ending counts only as the last.
    const std::string_view ending = std::string_view(name).substr(dot + 1);
    if (!kKnown.contains(ending) && (stripped || parse_number(ending))) break;
    name.resize(dot);
    stripped = true;
  }
  return name;
}

// NAME_00001_20261225120000
std::optional<uint32_t> take_part_number(std::string& name) {
  const auto pieces = split(name, '_');
  if (pieces.size() < 3) return std::nullopt;
  const std::string_view number = pieces[pieces.size() - 2];
  const auto part = parse_number(number);
  if (number.size() != 5 || !part || pieces.back().size() != 14 || !parse_number(pieces.back()))
    return std::nullopt;
  name.resize(name.size() - 21);
  return static_cast<uint32_t>(*part);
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
    for (size_t i = first; named && i < files.size(); ++i) {
      files[i].point = argument.substr(0, equals);
      files[i].named_by_hand = true;
    }
  }

  std::vector<InputFile> files;

 private:
  void add_path(const std::string& path, bool from_folder) {
    struct stat status {};
    if ((path == "-" ? fstat(0, &status) : stat(path.c_str(), &status)) != 0 && !from_folder)
      throw os_error(path);
    if (status.st_ino != 0 && !seen_.emplace(status.st_dev, status.st_ino).second) return;
    if (S_ISDIR(status.st_mode)) return add_folder(path);
    // Opening a pipe or device that merely lies in a folder could wait for ever.
    if (from_folder && status.st_ino != 0 && !S_ISREG(status.st_mode)) return;
    InputFile file = input_at(path);
    file.from_folder = from_folder;
    file.size = S_ISREG(status.st_mode) ? status.st_size : 0;
    files.push_back(std::move(file));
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

// Equal names in different folders gain as much of their folders' names as tells them apart.
void tell_apart(std::vector<InputFile>& files) {
  std::map<std::string, std::map<fs::path, std::vector<InputFile*>>> by_name;
  for (InputFile& file : files) {
    if (!file.named_by_hand)
      by_name[file.point][fs::absolute(file.path).lexically_normal().parent_path()].push_back(&file);
  }
  for (auto& [name, folders] : by_name) {
    std::set<std::string> names = {name};
    for (size_t depth = 1; names.size() < folders.size(); ++depth) {
      names.clear();
      for (const auto& [folder, members] : folders) {
        fs::path longer = name;
        fs::path rest = folder;
        for (size_t i = 0; i < depth; ++i, rest = rest.parent_path()) longer = rest.filename() / longer;
        for (InputFile* file : members) file->point = longer.string();
        names.insert(longer.string());
      }
    }
  }
}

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

InputFile input_at(const std::string& path) {
  InputFile file{.path = path,
                 .point = path == "-" ? "stdin" : without_extensions(fs::path(path).filename().string())};
  file.part = take_part_number(file.point);
  return file;
}

std::vector<InputFile> find_inputs(const std::vector<std::string>& arguments) {
  Finder finder;
  for (const std::string& argument : arguments) finder.add(argument);
  tell_apart(finder.files);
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

#include "analyzer/align/file_names.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr const char* kSeparators = "-_. :+@";
constexpr const char* kDigits = "0123456789";

bool all_digits(std::string_view word) {
  return !word.empty() && word.find_first_not_of(kDigits) == std::string::npos;
}

std::string without_known_endings(std::string name) {
  static const std::set<std::string_view> kKnown = {"gz",     "zst", "zstd", "xz",  "bz2",  "lz4", "pcap",
                                                    "pcapng", "cap", "ntar", "erf", "dump", "dmp", "digest"};
  for (size_t dot = name.rfind('.'); dot != std::string::npos && dot > 0; dot = name.rfind('.')) {
    if (!kKnown.contains(std::string_view(name).substr(dot + 1))) break;
    name.resize(dot);
  }
  return name;
}

// A host's number has fewer digits than a time or a date.
bool begins_stamp(std::string_view word) {
  if (word.starts_with("part")) return word.size() == 4 || all_digits(word.substr(4));
  return word.size() >= 4 && all_digits(word.substr(0, 4));
}

bool continues_stamp(std::string_view word) {
  return !word.empty() && all_digits(word.substr(0, 1)) &&
         word.find_first_not_of("0123456789TZhms") == std::string::npos;
}

}  // namespace

FileName::FileName(const std::string& path)
    : stem(path == "-" ? "stdin" : without_known_endings(std::filesystem::path(path).filename())) {
  const size_t digits = stem.find_last_not_of(kDigits) + 1;
  const auto pieces = split(stem, '_');
  if (std::string bare = without_known_endings(stem.substr(0, digits)); bare.size() < digits) {
    part = parse_number(std::string_view(stem).substr(digits));
    stem = std::move(bare);
  } else if (pieces.size() >= 3 && pieces.back().size() == 14 && all_digits(pieces.back()) &&
             pieces.end()[-2].size() >= 5 && all_digits(pieces.end()[-2])) {
    part = parse_number(pieces.end()[-2]);
    dumpcap = true;
    stem.resize(stem.size() - pieces.back().size() - pieces.end()[-2].size() - 2);
  }
}

std::string without_last_ending(const std::string& stem) {
  const size_t dot = stem.rfind('.');
  if (dot == std::string::npos || dot == 0 || all_digits(stem.substr(dot + 1))) return stem;
  return without_known_endings(stem.substr(0, dot));
}

std::string without_stamp(const std::string& stem) {
  std::string kept;
  bool in_stamp = false;
  for (size_t at = 0; at <= stem.size();) {
    const size_t end = std::min(stem.find_first_of(kSeparators, at), stem.size());
    const std::string_view word = std::string_view(stem).substr(at, end - at);
    in_stamp = (begins_stamp(word) && (word[0] == 'p' || continues_stamp(word))) ||
               (in_stamp && continues_stamp(word));
    if (!in_stamp) kept += kept.empty() ? std::string(word) : stem[at - 1] + std::string(word);
    at = end + 1;
  }
  return without_known_endings(kept);
}

std::string without_last_word(const std::string& stem) {
  const size_t separator = stem.find_last_of(kSeparators);
  if (separator == std::string::npos) return stem;
  return without_known_endings(stem.substr(0, stem.find_last_not_of(kSeparators, separator) + 1));
}

}  // namespace mcscope::analyzer

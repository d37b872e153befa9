#include "capture/collect/host_list.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::capture {
namespace {

using Names = std::vector<std::string>;

// It lacks the name of the option.
struct ListError : Error {
  using Error::Error;
};

[[noreturn]] void refuse(std::string_view part, std::string_view problem) {
  throw ListError(fmt::format("'{}' {}", printable(part), problem));
}

void check_count(size_t count, std::string_view part) {
  if (count > kMaxHosts) refuse(part, fmt::format("makes more than {} hosts", grouped(kMaxHosts)));
}

uint32_t bound_of(std::string_view digits, std::string_view range) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc{} || end != digits.data() + digits.size()) {
    refuse(range, "is not a number, or a range such as 01-16");
  }
  return value;
}

// "01-03,7" gives 01, 02, 03 and 7.
Names numbers_in(std::string_view ranges) {
  Names numbers;
  for (const std::string_view range : split(ranges, ',')) {
    const size_t dash = range.find('-');
    const std::string_view low = range.substr(0, dash);
    const uint64_t first = bound_of(low, range);
    const uint64_t last = dash == std::string_view::npos ? first : bound_of(range.substr(dash + 1), range);
    if (last < first) refuse(range, "runs backwards");
    check_count(numbers.size() + last - first + 1, range);
    for (uint64_t number = first; number <= last; ++number) {
      numbers.push_back(fmt::format("{:0{}}", number, low.size()));
    }
  }
  return numbers;
}

Names expand(std::string_view pattern) {
  Names names{""};
  for (std::string_view rest = pattern; !rest.empty();) {
    const size_t open = std::min(rest.find('['), rest.size());
    if (rest.find(']') < open) refuse(pattern, "has a ] without a [");
    for (std::string& name : names) name += rest.substr(0, open);
    if (open == rest.size()) break;
    const size_t close = rest.find(']');
    if (close == std::string_view::npos) refuse(pattern, "has a [ without a ]");
    const Names numbers = numbers_in(rest.substr(open + 1, close - open - 1));
    check_count(names.size() * numbers.size(), pattern);
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& number : numbers) longer.push_back(name + number);
    }
    names = std::move(longer);
    rest.remove_prefix(close + 1);
  }
  return names;
}

// Commas and white space part the patterns, except between brackets.
std::vector<std::string_view> patterns_in(std::string_view list) {
  std::vector<std::string_view> patterns;
  bool bracketed = false;
  size_t start = 0;
  for (size_t at = 0; at <= list.size(); ++at) {
    if (at < list.size()) {
      if (list[at] == '[' || list[at] == ']') bracketed = list[at] == '[';
      if (bracketed || (list[at] != ',' && std::isspace(static_cast<unsigned char>(list[at])) == 0)) continue;
    }
    if (at > start) patterns.push_back(list.substr(start, at - start));
    start = at + 1;
  }
  return patterns;
}

// ssh puts the name into ProxyCommand and its like unquoted, and the name becomes a file's.
Host host_of(const std::string& destination) {
  Host host{destination, destination.substr(destination.rfind('@') + 1)};
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("._-+:%@").find(letter) != std::string_view::npos;
  };
  if (host.name.empty() || destination[0] == '-' || host.name[0] == '-' || host.name[0] == '.' ||
      !std::all_of(destination.begin(), destination.end(), plain)) {
    refuse(destination, "is not a host name");
  }
  return host;
}

// A name that ends in a digit is a host's, even if a file has it too.
std::string text_of(const std::string& argument) {
  constexpr uintmax_t kLongestFile = 16 << 20;
  std::error_code absent;
  const bool path =
      argument.find('/') != std::string::npos && argument.find_first_of("\n#=") == std::string::npos;
  if (!path && (!std::filesystem::is_regular_file(argument, absent) ||
                std::isdigit(static_cast<unsigned char>(argument.back())) != 0))
    return argument;
  std::ifstream file(argument, std::ios::binary);
  if (!file) throw os_error("--hosts: " + argument);
  std::string text(kLongestFile, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (text.size() == kLongestFile || text.find('\0') != std::string::npos)
    refuse(argument, "is no list of hosts");
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

bool is_count(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string::npos;
}

// A hostfile's line says more than ssh needs: "n1 slots=4 # rack 2" for Open MPI, "n1:4" for MPICH and Intel
// MPI, and "n1 4 all.q@n1 UNDEFINED" for Grid Engine.
Names destinations_in(std::string_view line) {
  const std::vector<std::string_view> words = patterns_in(line.substr(0, line.find('#')));
  Names patterns;
  for (size_t at = 0; at < words.size(); ++at) {
    std::string_view word = words[at];
    const bool key = at + 1 < words.size() && words[at + 1].starts_with('=');
    const bool value = at > 0 && words[at - 1].ends_with('=');
    if (!patterns.empty() && (key || value || word.find('=') != std::string_view::npos)) {
      const bool user = word.starts_with("user=") || word.starts_with("username=");
      if (user) patterns.back().insert(0, std::string(word.substr(word.find('=') + 1)) + "@");
      continue;
    }
    if (!patterns.empty() && is_count(word)) break;
    if (const size_t colon = word.find(':');
        colon != std::string_view::npos && is_count(word.substr(colon + 1)))
      word = word.substr(0, colon);
    patterns.emplace_back(word);
  }
  return patterns;
}

Names patterns_of(const std::string& argument) {
  const std::string text = text_of(argument);
  Names patterns;
  for (const std::string_view line : split(text, '\n'))
    std::ranges::move(destinations_in(line), std::back_inserter(patterns));
  return patterns;
}

}  // namespace

std::vector<Host> expand_hosts(const std::vector<std::string>& lists) try {
  std::vector<Host> hosts;
  std::map<std::string, std::string> destinations;
  for (const std::string& list : lists) {
    for (const std::string& pattern : patterns_of(list)) {
      for (const std::string& destination : expand(pattern)) {
        Host host = host_of(destination);
        const auto [known, is_new] = destinations.emplace(host.name, destination);
        if (known->second != destination) refuse(destination, "is the same host as " + known->second);
        if (is_new) hosts.push_back(std::move(host));
      }
      check_count(hosts.size(), pattern);
    }
  }
  if (hosts.empty()) throw Error("--hosts names no host");
  return hosts;
} catch (const ListError& error) {
  throw Error(fmt::format("--hosts: {}", error.what()));
}

Names expand_names(std::string_view option, std::string_view list) try {
  Names names;
  for (const std::string_view pattern : patterns_in(list)) {
    for (const std::string& destination : expand(pattern)) names.push_back(host_of(destination).name);
    check_count(names.size(), pattern);
  }
  return names;
} catch (const ListError& error) {
  throw Error(fmt::format("{}: {}", option, error.what()));
}

}  // namespace mcscope::capture

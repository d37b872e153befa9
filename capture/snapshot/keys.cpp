#include <fmt/core.h>

#include <fstream>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/snapshot/snapshot.hpp"

namespace mcscope::capture {

FabricKeys read_keys(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw os_error(path);
  std::map<std::string, uint64_t> keys;
  size_t number = 0;
  for (std::string text; std::getline(file, text);) {
    if (++number == 1 && text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    const std::string_view line = trim(std::string_view(text).substr(0, text.find_first_of("#\r")));
    std::string name(line.substr(0, line.find_first_of(" \t=:")));
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name != "sa_key" && name != "sm_key" && name != "m_key") continue;
    const size_t value_at = std::min(line.find_first_not_of(" \t=:", name.size()), line.size());
    const auto value = parse_number(line.substr(value_at));
    if (!value) {
      throw Error(fmt::format("{}:{}: {} is not a 64-bit number (decimal, or hexadecimal after 0x)", path,
                              number, name));
    }
    keys[name] = *value;
  }
  if (file.bad()) throw os_error(path);
  if (keys.empty()) throw Error(path + ": no line such as \"sm_key 0x1234\" or \"m_key 0x1234\"");
  // OpenSM checks SA queries against sa_key, and keeps sm_key for talking to other SMs.
  return {.sa_key = keys.contains("sa_key") ? keys["sa_key"] : keys["sm_key"], .m_key = keys["m_key"]};
}

}  // namespace mcscope::capture

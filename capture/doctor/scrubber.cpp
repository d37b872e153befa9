#include "capture/doctor/scrubber.hpp"

#include <algorithm>
#include <cctype>
#include <regex>

#include "capture/agent/output_file.hpp"
#include "capture/os/port.hpp"

namespace mcscope::capture {
namespace {

void replace_word(std::string& text, const std::string& word, std::string_view with) {
  const auto in_word = [&](size_t at) {
    return at < text.size() && std::isalnum(static_cast<uint8_t>(text[at])) != 0;
  };
  for (size_t at = 0; (at = text.find(word, at)) != std::string::npos; ++at) {
    if (in_word(at - 1) || in_word(at + word.size())) continue;
    text.replace(at, word.size(), with);
    at += with.size() - 1;
  }
}

}  // namespace

Scrubber::Scrubber(const std::vector<std::string>& more_devices) {
  const std::string host = host_name();
  names_ = {{host, "[host]"}, {host.substr(0, host.find('.')), "[host]"}};
  for (const std::string& device : more_devices) names_.emplace_back(device, "[device]");
  for (const PortNames& port : all_rdma_ports()) names_.emplace_back(port.device, "[device]");
  for (const std::string& netdev : all_netdevs()) names_.emplace_back(netdev, "[netdev]");
  std::erase_if(names_, [](const auto& name) { return name.first.empty() || name.first == "lo"; });
  std::ranges::sort(names_, std::greater(), [](const auto& name) { return name.first.size(); });
}

std::string Scrubber::operator()(std::string text) const {
  static const std::regex kFolders(R"((^|[\s'"`(=])/(?!(sys|proc|dev(?!/shm/)|etc)/)[^:;,'"`]*/)");
  static const std::regex kLid(R"(LID \d+)");
  static const std::regex kAddress(
      R"([0-9a-f:]*::[0-9a-f:.]*|[0-9a-f]+(:[0-9a-f]+){2,}(\.\d+)*|\d+(\.\d+){3}|0x[0-9a-f]+|[0-9a-f]{12,})",
      std::regex::icase);
  // The library's matcher recurses, so a long text would overflow the stack.
  constexpr size_t kLongest = 1000;
  if (text.size() > kLongest) text.resize(text.rfind(' ', kLongest) + 1);
  text = std::regex_replace(text, kFolders, "$1[folder]/");
  for (const auto& [name, stand_in] : names_) replace_word(text, name, stand_in);
  return std::regex_replace(std::regex_replace(text, kLid, "LID [address]"), kAddress, "[address]");
}

}  // namespace mcscope::capture

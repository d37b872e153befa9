#include "analyzer/domains/qos/text/formats.hpp"

#include <fmt/core.h>

#include <charconv>

#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/qos/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

std::string plain_line(std::string_view line) {
  std::string plain = as_written(line.substr(0, line.find('#')));
  for (char& letter : plain) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return std::string(trim(plain));
}

std::optional<uint64_t> c_number(std::string_view text) {
  text = trim(text);
  if (text.size() < 2 || text[0] != '0' || text[1] == 'x') return parse_number(text);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, 8);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

void complain(Complaints& complaints, const TextInput& text, size_t index, std::string_view problem) {
  complaints.push_back(fmt::format("{}:{}: {}: \"{}\"", printable(text.path), index + 1, problem,
                                   printable(trim(text.lines[index]).substr(0, 120))));
}

std::string qos_text_format(const TextInput& text) {
  // A text that a reader complains about is of its format too, so that the complaint is heard.
  Complaints complaints;
  if (!read_mlnx_qos(text, complaints).empty() || !complaints.empty()) return "mlnx_qos";
  if (!read_show_gids(text, complaints).empty() || !complaints.empty()) return "show_gids";
  if (!read_qos_policy(text, complaints).empty() || !complaints.empty()) return "qos-policy.conf";
  if (!read_partitions(text, complaints).empty() || !complaints.empty()) return "partitions.conf";
  return {};
}

}  // namespace mcscope::analyzer

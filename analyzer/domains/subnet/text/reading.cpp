#include "analyzer/domains/subnet/text/reading.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "analyzer/core/domain.hpp"
#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/subnet/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace fabric_text {
namespace {

constexpr size_t kMostWarnings = 5;
constexpr size_t kHalfGidDigits = 18;  // with 0x

Reading read_all(const TextInput& text) {
  Reading reading(text);
  for (const auto read :
       {read_topology, read_sa_records, read_sa_dump, read_ipoib_groups, read_tables, read_log}) {
    read(reading);
  }
  return reading;
}

}  // namespace

bool Line::is_elision() const {
  const size_t first = text.find_first_not_of("[<(- ");
  if (first == std::string::npos) return false;
  const std::string_view inner =
      std::string_view(text).substr(first, text.find_last_not_of("]>)- ") + 1 - first);
  return inner.starts_with("...") || inner == "snip" || inner == "cut";
}

Reading::Reading(const TextInput& text) : path_(text.path) {
  for (size_t index = 0; index < text.lines.size(); ++index) {
    const std::string line = as_written(text.lines[index]);
    const size_t first = line.find_first_not_of("> \t");
    if (first == std::string::npos) continue;
    const size_t end = line.find_last_not_of(" \t") + 1;
    lines_.push_back({index + 1, line.substr(first, end - first), line.size() - end});
  }
}

void Reading::recognise(std::string_view format) {
  if (std::ranges::find(formats_, format) == formats_.end()) formats_.emplace_back(format);
}

void Reading::warn(uint64_t line, const std::string& cause) { warnings_.emplace_back(line, cause); }

FabricFacts Reading::take_facts() {
  std::ranges::sort(warnings_);
  for (const auto& [line, cause] : warnings_) {
    const bool enough = facts.warnings.size() == kMostWarnings;
    const uint64_t left = warnings_.size() - facts.warnings.size();
    facts.warnings.push_back(fmt::format("{}:{}: {}{}", path_, line, printable(cause),
                                         enough && left > 1 ? fmt::format(" (and {} more)", left - 1) : ""));
    if (enough) break;
  }
  return std::move(facts);
}

std::string_view Scanner::rest() { return rest_ = trim(rest_); }

bool Scanner::take(std::string_view literal) {
  if (!rest().starts_with(literal)) return false;
  rest_.remove_prefix(literal.size());
  return true;
}

bool Scanner::seek(std::string_view literal) {
  const size_t at = rest_.find(literal);
  if (at == std::string_view::npos) return false;
  rest_.remove_prefix(at + literal.size());
  return true;
}

std::optional<uint64_t> Scanner::number(int base, uint64_t most) {
  std::string_view digits = rest();
  if (base == 16 && (digits.starts_with("0x") || digits.starts_with("0X"))) digits.remove_prefix(2);
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
  if (error != std::errc{} || value > most) return std::nullopt;
  if (stop != end && std::isalnum(static_cast<unsigned char>(*stop)) != 0) return std::nullopt;
  rest_.remove_prefix(stop - rest_.data());
  return value;
}

std::optional<Gid> Scanner::gid() {
  if (rest().starts_with("0x")) {
    Scanner ahead = *this;
    const auto prefix = ahead.hex();
    if (!prefix || !ahead.take(":")) return std::nullopt;
    const size_t before = ahead.rest().size();
    const auto guid = ahead.hex();
    if (!guid || before - ahead.rest_.size() != kHalfGidDigits) return std::nullopt;
    *this = ahead;
    return Gid::from_halves(*prefix, *guid);
  }
  const std::string_view text = rest_.substr(0, rest_.find_first_of(" \t,()"));
  const auto found = text.find(':') == std::string_view::npos ? std::nullopt : Gid::parse(text);
  if (found) rest_.remove_prefix(text.size());
  return found;
}

std::string_view Scanner::word() {
  const size_t end = rest().find_first_of(" \t");
  const std::string_view found = rest_.substr(0, end);
  rest_.remove_prefix(found.size());
  return found;
}

std::optional<std::string_view> Scanner::enclosed(char open, char close) {
  const size_t end = rest().rfind(close);
  if (!rest_.starts_with(open) || end == 0 || end == std::string_view::npos) return std::nullopt;
  const std::string_view found = rest_.substr(1, end - 1);
  rest_.remove_prefix(end + 1);
  return found;
}

}  // namespace fabric_text

FabricFacts read_fabric_text(const TextInput& text) { return fabric_text::read_all(text).take_facts(); }

std::string fabric_text_format(const TextInput& text) {
  const fabric_text::Reading reading = fabric_text::read_all(text);
  return listed(reading.formats(), reading.formats().size());
}

}  // namespace mcscope::analyzer

#include "analyzer/core/scanner.hpp"

#include <cctype>
#include <charconv>

#include "base/text.hpp"

namespace mcscope::analyzer {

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
  constexpr size_t kHalfGidDigits = 18;  // with 0x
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

}  // namespace mcscope::analyzer

#include "analyzer/core/named_values.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

std::vector<std::string_view> csv_fields(std::string_view line) {
  std::vector<std::string_view> fields;
  bool quoted = false;
  size_t from = 0;
  for (size_t at = 0; at <= line.size(); ++at) {
    if (at < line.size() && line[at] == '"') quoted = !quoted;
    if (at < line.size() && (quoted || line[at] != ',')) continue;
    std::string_view field = trim(line.substr(from, at - from));
    if (field.size() >= 2 && field.starts_with('"') && field.ends_with('"'))
      field = field.substr(1, field.size() - 2);
    fields.push_back(field);
    from = at + 1;
  }
  return fields;
}

}  // namespace

std::optional<uint64_t> NamedValue::number() const {
  return parse_number(value.substr(0, value.find_first_of(" \t")));
}

std::optional<NamedValue> named_value(std::string_view line) {
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const size_t value = std::min(line.find_first_not_of(". \t", colon + 1), line.size());
    return NamedValue{trim(line.substr(0, colon)), line.substr(value)};
  }
  const size_t blank = line.find_first_of(" \t");
  if (blank == std::string_view::npos) return std::nullopt;
  const std::string_view first = line.substr(0, blank), rest = trim(line.substr(blank));
  const NamedValue found = parse_number(first) ? NamedValue{rest, first} : NamedValue{first, rest};
  return found.number() ? std::optional(found) : std::nullopt;
}

std::vector<NamedValue> bracketed_values(std::string_view text) {
  std::vector<NamedValue> values;
  for (const std::string_view piece : split(text, '[')) {
    const size_t equals = piece.find('='), close = piece.find(']');
    if (close == std::string_view::npos || equals > close) continue;
    const size_t value = piece.find_first_not_of('=', equals);
    values.push_back({trim(piece.substr(0, equals)), trim(piece.substr(value, close - value))});
  }
  return values;
}

std::string_view NamedRow::text(std::string_view name) const {
  const auto found = std::ranges::find(values, name, &NamedValue::name);
  return found == values.end() ? std::string_view() : found->value;
}

std::optional<uint64_t> NamedRow::number(std::string_view name) const { return parse_number(text(name)); }

CsvSection csv_section(std::span<const PastedLine> lines, std::string_view name) {
  const std::string start = "START_" + std::string(name);
  CsvSection section;
  std::vector<std::string_view> columns;
  bool inside = false;
  for (const PastedLine& line : lines) {
    if (line.text.starts_with("START_") || line.text.starts_with("END_") || line.prompt) {
      inside = line.text == start;
      columns.clear();
    } else if (inside && columns.empty()) {
      columns = csv_fields(line.text);
    } else if (inside) {
      const std::vector<std::string_view> fields = csv_fields(line.text);
      // A text that ends inside a section may end inside a number.
      if (fields.size() != columns.size() || &line == &lines.back()) {
        section.damaged.push_back(line.number);
        continue;
      }
      NamedRow& row = section.rows.emplace_back(NamedRow{line.number});
      for (size_t index = 0; index < fields.size(); ++index)
        row.values.push_back({columns[index], fields[index]});
    }
  }
  return section;
}

}  // namespace mcscope::analyzer

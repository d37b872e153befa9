// Names with values, in the few layouts that most tools' output has. The views point into the lines.
#pragma once

#include "analyzer/core/pasted.hpp"

namespace mcscope::analyzer {

struct NamedValue {
  std::string_view name;
  std::string_view value;

  // The value's first word, as in "343973 (335.911K)".
  std::optional<uint64_t> number() const;
};

// "rx_packets: 12", "PortRcvErrors:.....12", "12 packets received", or "UdpInErrors   12   0.0".
std::optional<NamedValue> named_value(std::string_view line);
// Each "[PortRcvErrors == 12]" or "[PortRcvErrors = 12]" that is whole.
std::vector<NamedValue> bracketed_values(std::string_view text);

struct NamedRow {
  uint64_t line = 0;
  std::vector<NamedValue> values;

  std::string_view text(std::string_view name) const;
  std::optional<uint64_t> number(std::string_view name) const;
};

struct CsvSection {
  std::vector<NamedRow> rows;
  std::vector<uint64_t> damaged;  // the lines that have too few or too many fields
};

// What stands between START_NAME and END_NAME, by the column names of its first row.
CsvSection csv_section(std::span<const PastedLine> lines, std::string_view name);

}  // namespace mcscope::analyzer

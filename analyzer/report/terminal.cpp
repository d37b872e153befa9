#include "analyzer/report/terminal.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

size_t width_of(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

Terminal& Terminal::put(std::string_view text, Ink ink) {
  constexpr std::array kCodes = {"", "1", "2", "1;31", "1;33", "1;32", "1;36"};
  const std::string safe = printable(text);
  const bool inked = style_.colour && ink != Ink::plain;
  text_ += inked ? fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(ink)], safe) : safe;
  column_ += width_of(safe);
  return *this;
}

Terminal& Terminal::wrap(std::string_view text, Ink ink, std::optional<size_t> indent) {
  const size_t margin = indent.value_or(column_);
  std::string line;
  for (const std::string_view word : split(text, ' ')) {
    if (!line.empty() && column_ + width_of(line) + 1 + width_of(word) > style_.width) {
      put(line, ink).end_line().put(std::string(margin, ' '));
      line.clear();
    }
    line += line.empty() ? "" : " ";
    line += word;
  }
  return put(line, ink).end_line();
}

Terminal& Terminal::end_line() {
  while (text_.ends_with(' ')) text_.pop_back();
  text_ += '\n';
  column_ = 0;
  return *this;
}

void Terminal::table(const Table& table, size_t most) {
  if (table.rows.empty()) return;
  const size_t shown = style_.everything ? table.rows.size() : std::min(most, table.rows.size());
  std::vector<size_t> widths;
  std::vector<bool> numeric(table.headings.size(), true);
  for (size_t column = 0; column < table.headings.size(); ++column) {
    widths.push_back(width_of(table.headings[column]));
    for (size_t row = 0; row < shown; ++row) {
      const std::string cell = column < table.rows[row].size() ? printable(table.rows[row][column]) : "";
      widths.back() = std::max(widths.back(), width_of(cell));
      if (cell.find_first_not_of("0123456789,-") != std::string::npos) numeric[column] = false;
    }
  }
  const auto line = [&](const std::vector<std::string>& cells, Ink ink) {
    for (size_t column = 0; column < std::min(cells.size(), widths.size()); ++column) {
      const std::string gap(widths[column] - width_of(printable(cells[column])), ' ');
      put("  ").put(numeric[column] ? gap : "").put(cells[column], ink).put(numeric[column] ? "" : gap);
    }
    end_line();
  };
  if (!table.title.empty()) end_line().put(table.title, Ink::bold).end_line();
  line(table.headings, Ink::faint);
  for (size_t row = 0; row < shown; ++row) line(table.rows[row], Ink::plain);
  omitted(table.rows.size() - shown, "row");
}

void Terminal::omitted(size_t count, std::string_view what) {
  if (count != 0)
    put(fmt::format("  ... and {}; --all lists everything", counted(count, fmt::format("more {}", what))),
        Ink::faint)
        .end_line();
}

std::string frame_text(const Analysis& analysis, const FrameRef& at) {
  if (at.input >= analysis.inputs.size()) return {};
  const Input& input = analysis.inputs[at.input];
  // The folder that all inputs share says nothing.
  size_t shared = input.path.rfind('/') + 1;
  for (const Input& other : analysis.inputs) {
    while (shared > 0 && other.path.compare(0, shared, input.path, 0, shared) != 0)
      shared = shared < 2 ? 0 : input.path.rfind('/', shared - 2) + 1;
  }
  const std::string name = input.path == "-" ? "standard input" : input.path.substr(shared);
  return at.frame == 0
             ? name
             : fmt::format("{} {} {}", name, input.text_format.empty() ? "frame" : "line", at.frame);
}

}  // namespace mcscope::analyzer

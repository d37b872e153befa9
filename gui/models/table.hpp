// The contents of lists and trees, as plain text. A table makes its cells only when they are asked for.
#pragma once

#include <functional>

#include "gui/models/selection.hpp"

namespace mcscope::gui {

// Each has a shape as well as a colour.
enum class Tone : uint8_t { plain, good, info, warning, bad, doubled, unknown, absent };

struct Cell {
  std::string text;
  Tone tone = Tone::plain;
  std::string detail;  // a second line
  std::string tip;
  std::optional<double> number;  // what it sorts by; such a cell is set to the right
};

struct Column {
  std::string heading;
  std::function<Cell(size_t row)> cell;
  std::string tip;  // of the heading
};

struct Table {
  size_t rows = 0;
  std::vector<Column> columns;
  std::function<Selection(size_t row)> link;           // what choosing the row selects
  std::function<std::string(size_t row)> row_heading;  // it stays in place while the columns scroll

  // Leaves out the columns in which no row has anything, unless there are too many rows to look.
  Table without_empty_columns() &&;
};

struct Node {
  std::vector<Cell> cells;
  std::optional<size_t> finding;
  std::optional<size_t> incident;
  size_t offset = 0;  // of a packet's field, the bytes that it covers
  size_t length = 0;
  std::vector<Node> children;
};

Cell count_cell(uint64_t count);
Cell time_cell(const Scene& scene, Time time);

}  // namespace mcscope::gui

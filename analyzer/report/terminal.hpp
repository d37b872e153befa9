// Laying out text for a terminal.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/frames/journey.hpp"
#include "analyzer/report/report.hpp"

namespace mcscope::analyzer {

// All text passes through printable() on its way in.
class Terminal {
 public:
  enum class Ink : uint8_t { plain, bold, faint, red, yellow, green, cyan };

  explicit Terminal(const TextStyle& style) : style_(style) {}

  Terminal& put(std::string_view text, Ink ink = Ink::plain);
  // Breaks lines between words, and indents them as far as the current line is long.
  Terminal& wrap(std::string_view text, Ink ink = Ink::plain, std::optional<size_t> indent = std::nullopt);
  Terminal& end_line();
  // Columns of numbers are aligned to the right. Unless the style asks for everything, it stops after `most`
  // rows.
  void table(const Table& table, size_t most);
  void omitted(size_t count, std::string_view what);

  const TextStyle& style() const { return style_; }
  std::string take() { return std::move(text_); }

 private:
  TextStyle style_;
  std::string text_;
  size_t column_ = 0;
};

// "h1.pcap frame 22", or "opensm.log line 7"
std::string frame_text(const Analysis& analysis, const FrameRef& at);

std::string journey_report(const Analysis& analysis, const std::vector<Journey>& journeys,
                           const TextStyle& style);
std::string journey_json(const Analysis& analysis, const std::vector<Journey>& journeys);
std::string_view name_of(Journey::Step::State state);

}  // namespace mcscope::analyzer

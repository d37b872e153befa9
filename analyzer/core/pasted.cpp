#include "analyzer/core/pasted.hpp"

#include <algorithm>
#include <array>

namespace mcscope::analyzer {

std::string as_written(std::string_view line) {
  using Mark = std::pair<std::string_view, std::string_view>;
  static constexpr std::array kMarks = {Mark{"\u00a0", " "},  Mark{"\u2018", "'"},  Mark{"\u2019", "'"},
                                        Mark{"\u201c", "\""}, Mark{"\u201d", "\""}, Mark{"\u2013", "-"},
                                        Mark{"\u2014", "-"},  Mark{"\u2026", "..."}};
  const auto is_special = [](char letter) { return letter == '\x1b' || (letter & 0x80) != 0; };
  std::string written;
  while (true) {
    const auto ordinary = static_cast<size_t>(std::ranges::find_if(line, is_special) - line.begin());
    written += line.substr(0, ordinary);
    line.remove_prefix(ordinary);
    if (line.empty()) return written;
    const auto* mark =
        std::ranges::find_if(kMarks, [&](const Mark& known) { return line.starts_with(known.first); });
    if (mark != kMarks.end()) {
      written += mark->second;
      line.remove_prefix(mark->first.size());
    } else if (line.starts_with("\x1b[")) {
      line.remove_prefix(std::min(line.find_first_not_of("0123456789;?", 2), line.size() - 1) + 1);
    } else {
      written += line.front();
      line.remove_prefix(1);
    }
  }
}

}  // namespace mcscope::analyzer

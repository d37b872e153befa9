// Tools' output as people paste it: quoted in a mail, between shell prompts, or gathered by pdsh.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/core/basics.hpp"

namespace mcscope::analyzer {

struct Analysis;
struct TextInput;

// A line as its tool wrote it. Mail and chat programs put in no-break spaces and typographic marks, and
// terminals add colours.
std::string as_written(std::string_view line);

// What the output of `date` says.
struct PastedTime {
  Time time = 0;
  bool zoned = false;  // else it serves only for comparing it with others of its kind
};

// Where some lines came from, as far as the text around them tells.
struct Origin {
  std::string host;  // printable
  std::string command;
  std::optional<PastedTime> time;
};

struct PastedLine {
  uint64_t number = 0;
  std::string text;     // without indentation, quote marks, pdsh's prefix and trailing blanks; never empty
  size_t trailing = 0;  // how many blanks there were
  bool prompt = false;
  std::shared_ptr<const Origin> origin;
  int quoted = 0;  // how many times

  // "...", "[...]" or "<snip>": what follows may belong to something else.
  bool is_elision() const;
};

// In the text's order, except that the lines of one pdsh command are sorted by host.
std::vector<PastedLine> pasted_lines(const TextInput& text);

// Whether any line holds one of these, which is far quicker to ask than pasted_lines().
bool mentions(const TextInput& text, std::initializer_list<std::string_view> words);

// The points on the host that some lines came from. Where the text names no host, its path may.
std::vector<PointId> points_of(const Analysis& analysis, const Origin& origin, std::string_view path);

// Text alone ends with the one command that would settle what it leaves open.
bool is_text_alone(const Analysis& analysis);
constexpr std::string_view kAskForSnapshot =
    "run `mcscope snapshot -w now.pcapng` on a host of that subnet, and analyse that file with this text";

std::vector<std::string_view> words_of(std::string_view line);

}  // namespace mcscope::analyzer

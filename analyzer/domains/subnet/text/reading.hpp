// What the readers of the InfiniBand tools' output share. Each reader passes over the whole text and takes
// the lines that are its own, so one file may hold several outputs between prompts and prose.
#pragma once

#include "analyzer/domains/subnet/text/facts.hpp"

namespace mcscope::analyzer::fabric_text {

constexpr size_t kGuidDigits = 16;

struct Line {
  uint64_t number = 0;
  std::string text;     // without indentation, a mail's quote marks and trailing blanks; never empty
  size_t trailing = 0;  // how many blanks there were

  // "...", "[...]" or "<snip>": what follows may belong to something else.
  bool is_elision() const;
};

class Reading {
 public:
  explicit Reading(const TextInput& text);

  const std::vector<Line>& lines() const { return lines_; }
  void recognise(std::string_view format);
  void warn(uint64_t line, const std::string& cause);

  const std::vector<std::string>& formats() const { return formats_; }
  FabricFacts take_facts();

  FabricFacts facts;

 private:
  std::string path_;
  std::vector<Line> lines_;
  std::vector<std::string> formats_;
  std::vector<std::pair<uint64_t, std::string>> warnings_;
};

// Takes a line apart from the left. Each step skips blanks first, and takes nothing if it fails.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool take(std::string_view literal);
  // Moves behind the next occurrence.
  bool seek(std::string_view literal);
  std::optional<uint64_t> decimal(uint64_t most = UINT64_MAX) { return number(10, most); }
  // With or without 0x.
  std::optional<uint64_t> hex(uint64_t most = UINT64_MAX) { return number(16, most); }
  // As an IPv6 address, or as two halves: 0xfe80000000000000:0x0002c90300a10021.
  std::optional<Gid> gid();
  std::string_view word();
  // From `open`, which comes next, to the last `close`.
  std::optional<std::string_view> enclosed(char open, char close);
  std::string_view rest();

 private:
  std::optional<uint64_t> number(int base, uint64_t most);

  std::string_view rest_;
};

void read_topology(Reading& reading);
void read_sa_records(Reading& reading);
void read_sa_dump(Reading& reading);
void read_ipoib_groups(Reading& reading);
void read_tables(Reading& reading);
void read_log(Reading& reading);

}  // namespace mcscope::analyzer::fabric_text

// Commands describe their options as data. The parser, the help, the man pages and the shell completion all
// come from that one description.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace mcscope::cli {

constexpr int kDone = 0;
constexpr int kFailOnMet = 1;
constexpr int kCouldNot = 2;

struct Option {
  // "-w,--write" for an option; a word without dashes for a positional argument.
  std::string names;
  // Where the value goes. A bool is a flag; a vector may be given several times.
  std::variant<bool*, std::string*, std::vector<std::string>*, std::optional<uint64_t>*,
               std::optional<double>*>
      target;
  std::string value_name;  // FILE and DIR complete as paths
  std::string help;
  bool required = false;
  std::vector<std::string> choices;
};

struct Command {
  std::string name;
  std::string summary;
  std::string details;  // follows the options in the help: examples and cautions
  std::vector<Option> options;
  // Returns the exit status, or throws Error. It keeps the options' targets alive.
  std::function<int()> run;
  bool hidden = false;
};

// In the order of the help.
std::vector<Command> all_commands();

}  // namespace mcscope::cli

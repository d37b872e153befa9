// Writes the man pages and the shell completion's tables from the commands' descriptions. The build runs it.
#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <memory>

#include "analyzer/core/finding.hpp"
#include "analyzer/domains/domains.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {
namespace {

std::string roff(std::string_view line) {
  std::string escaped = line.starts_with('.') ? "\\&" : "";
  for (const char letter : line) {
    switch (letter) {
      case '\\': escaped += "\\e"; break;
      case '-': escaped += "\\-"; break;
      case '\'': escaped += "\\(aq"; break;
      case '`': escaped += "\\(ga"; break;
      case '~': escaped += "\\(ti"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

// Indented lines are examples, and keep their shape.
std::string roff_paragraphs(std::string_view text) {
  std::string page;
  for (const std::string_view line : split(text, '\n')) {
    if (line.empty()) {
      page += ".PP\n";
    } else {
      page += line.starts_with(' ') ? ".nf\n" + roff(line) + "\n.fi\n" : roff(line) + "\n";
    }
  }
  return page;
}

bool is_positional(const Option& option) { return !option.names.starts_with('-'); }

std::string roff_value(const Option& option) {
  const bool many = is_positional(option) && std::holds_alternative<std::vector<std::string>*>(option.target);
  return "\\fI" + roff(option.value_name) + "\\fR" + (many ? "..." : "");
}

std::string roff_option(const Option& option) {
  if (is_positional(option)) return roff_value(option);
  std::string text;
  for (const std::string_view name : split(option.names, ','))
    text += (text.empty() ? "\\fB" : ", \\fB") + roff(name) + "\\fR";
  return option.value_name.empty() ? text : text + " " + roff_value(option);
}

std::string man_heading(std::string_view name, std::string_view summary) {
  return fmt::format(
      ".TH {0} 1 \"\" \"mcscope {1}\" \"mcscope manual\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n.SH SYNOPSIS\n",
      roff(name), MCSCOPE_VERSION, roff(summary));
}

std::string command_man_page(const Command& command) {
  std::string page = man_heading("mcscope-" + command.name, command.summary);
  page += ".B mcscope " + roff(command.name) + "\n[\\fIoptions\\fR]\n";
  std::string options = ".SH OPTIONS\n";
  for (const Option& option : command.options) {
    if (is_positional(option)) {
      page += option.required ? roff_value(option) + "\n" : "[" + roff_value(option) + "]\n";
    } else if (option.required) {
      page += "\\fB" + roff(split(option.names, ',').front()) + "\\fR " + roff_value(option) + "\n";
    }
    options += ".TP\n" + roff_option(option) + "\n" + roff(option.help) + ".\n";
    if (!option.choices.empty())
      options += "The choices are " + roff(listed(option.choices, option.choices.size())) + ".\n";
    if (!is_positional(option) && std::holds_alternative<std::vector<std::string>*>(option.target))
      options += "It may be repeated.\n";
  }
  page += ".SH DESCRIPTION\n" + roff(command.summary) + ".\n";
  if (!command.details.empty()) page += ".PP\n" + roff_paragraphs(command.details);
  return page + options + ".SH SEE ALSO\n.BR mcscope (1)\n";
}

std::string main_man_page(const std::vector<Command>& commands) {
  std::string page = man_heading("mcscope", "say why a receiver missed a multicast packet, or got it twice");
  page += ".B mcscope\n\\fIcommand\\fR [\\fIoptions\\fR]\n.SH COMMANDS\n";
  for (const Command& command : commands)
    page += fmt::format(".TP\n.BR mcscope\\-{} (1)\n{}.\n", roff(command.name), roff(command.summary));
  page += ".SH FINDINGS\n.B mcscope explain\n.I code\ntells the causes and remedies of each.\n";
  for (const analyzer::FindingKind* kind : analyzer::finding_kinds())
    page += fmt::format(".TP\n.B {}\n{}\n", roff(kind->code), roff(kind->title));
  return page +
         fmt::format(
             ".SH EXIT STATUS\n.TP\n{}\nThe job was done, whatever was found.\n"
             ".TP\n{}\nA finding met \\fB\\-\\-fail\\-on\\fR.\n.TP\n{}\nThe job could not be done.\n"
             ".PP\n.B mcscope run\nexits as its program does.\n"
             ".SH FILES\nUnder the prefix, such as /usr:\n.TP\n.I share/doc/mcscope\nThe full manual.\n"
             ".TP\n.I share/mcscope/samples\nCaptures to try, by finding.\n",
             kDone, kFailOnMet, kCouldNot);
}

std::string spaced(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + word;
  return text;
}

// A value's name, or "=" and its choices.
std::string completion_of(const Option& option) {
  std::vector<std::string> choices = option.choices;
  if (option.value_name == "CODE") {
    for (const analyzer::FindingKind* kind : analyzer::finding_kinds()) choices.emplace_back(kind->code);
  }
  return choices.empty() ? option.value_name : "=" + spaced(choices);
}

// packaging/completion.bash reads these.
std::string completion_tables(const std::vector<Command>& commands) {
  std::vector<std::string> names;
  std::string options;
  std::string values;
  for (const Command& command : commands) {
    names.push_back(command.name);
    std::vector<std::string> flags = {"--help"};
    for (const Option& option : command.options) {
      if (is_positional(option)) {
        values += fmt::format("  ['{}']='{}'\n", command.name, completion_of(option));
        continue;
      }
      for (const std::string_view name : split(option.names, ',')) {
        flags.emplace_back(name);
        if (!std::holds_alternative<bool*>(option.target))
          values += fmt::format("  ['{} {}']='{}'\n", command.name, name, completion_of(option));
      }
    }
    options += fmt::format("  ['{}']='{}'\n", command.name, spaced(flags));
  }
  return fmt::format(
      "declare -g _mcscope_commands='{}'\ndeclare -gA _mcscope_options=(\n{})\ndeclare -gA "
      "_mcscope_values=(\n{})\n",
      spaced(names), options, values);
}

void write_description(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path);
  if (!(file << text).flush()) throw os_error(path);
}

int write_descriptions(const std::filesystem::path& folder) {
  std::vector<Command> commands = all_commands();
  std::erase_if(commands, [](const Command& command) { return command.hidden; });
  write_description(folder / "man1/mcscope.1", main_man_page(commands));
  for (const Command& command : commands)
    write_description(folder / "man1" / ("mcscope-" + command.name + ".1"), command_man_page(command));
  write_description(folder / "tables.bash", completion_tables(commands));
  return kDone;
}

}  // namespace

Command describe_command() {
  const auto folder = std::make_shared<std::string>();
  return {.name = "describe",
          .summary = "Write the man pages and the completion's tables",
          .options = {{"folder", folder.get(), "DIR", "Where to write them", true}},
          .run = [folder] { return write_descriptions(*folder); },
          .hidden = true};
}

}  // namespace mcscope::cli

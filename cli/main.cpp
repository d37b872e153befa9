#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>

#include "base/text.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {
namespace {

CLI::Option* declare(CLI::App& app, const Option& option, bool* target) {
  return app.add_flag_callback(
      option.names, [target] { *target = true; }, option.help);
}

// Values arrive as text, so that numbers are read by one rule and refused with one wording.
CLI::Option* declare_text(CLI::App& app, const Option& option, std::function<bool(const std::string&)> take,
                          const char* expected) {
  const auto each = [take = std::move(take), expected, names = option.names](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (!take(value)) throw CLI::ValidationError(names, "'" + value + "' is not " + expected);
    }
    return true;
  };
  return app.add_option(option.names, each, option.help)->type_name(option.value_name);
}

CLI::Option* declare(CLI::App& app, const Option& option, std::string* target) {
  return declare_text(
      app, option, [target](const std::string& value) { return *target = value, true; }, "");
}

CLI::Option* declare(CLI::App& app, const Option& option, std::vector<std::string>* target) {
  CLI::Option* declared = declare_text(
      app, option, [target](const std::string& value) { return target->push_back(value), true; }, "");
  declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  return option.names.starts_with('-') ? declared : declared->expected(1, -1)->allow_extra_args();
}

CLI::Option* declare(CLI::App& app, const Option& option, std::optional<uint64_t>* target) {
  return declare_text(
      app, option, [target](const std::string& value) { return (*target = parse_number(value)).has_value(); },
      "a whole number");
}

CLI::Option* declare(CLI::App& app, const Option& option, std::optional<double>* target) {
  const auto take = [target](const std::string& value) {
    char* end = nullptr;
    *target = std::strtod(value.c_str(), &end);
    return !value.empty() && *end == '\0' && std::isfinite(**target) && **target >= 0;
  };
  return declare_text(app, option, take, "a number of zero or more");
}

void declare(CLI::App& app, const Command& command) {
  CLI::App* parser = app.add_subcommand(command.name, command.summary)->footer(command.details);
  parser->group(command.hidden ? "" : "Commands");
  for (const Option& option : command.options) {
    CLI::Option* declared =
        std::visit([&](auto* target) { return declare(*parser, option, target); }, option.target);
    declared->required(option.required);
    if (!option.choices.empty()) declared->check(CLI::IsMember(option.choices));
  }
}

void complain(const char* problem) {
  const char* prefix = "mcscope: ";
  for (const std::string_view line : split(problem, '\n')) {
    std::fprintf(stderr, "%s%s\n", std::exchange(prefix, ""), printable(line).c_str());
  }
}

int run(int count, char** arguments) {
  CLI::App app("Why did this receiver miss this multicast packet, or get it twice?", "mcscope");
  app.set_version_flag("--version", "mcscope " MCSCOPE_VERSION);
  app.require_subcommand(0, 1);
  const std::vector<Command> commands = all_commands();
  for (const Command& command : commands) declare(app, command);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    complain((std::string(error.what()) + "\nRun with --help for the options.").c_str());
    return kCouldNot;
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name)) return command.run();
  }
  std::fputs(app.help().c_str(), stderr);
  return kCouldNot;
}

}  // namespace
}  // namespace mcscope::cli

int main(int count, char** arguments) {
  try {
    const int status = mcscope::cli::run(count, arguments);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    std::perror("mcscope: standard output");
  } catch (const std::bad_alloc&) {
    mcscope::cli::complain("out of memory");
  } catch (const std::exception& error) {
    mcscope::cli::complain(error.what());
  }
  return mcscope::cli::kCouldNot;
}

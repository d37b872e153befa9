#include "capture/collect/remote_script.hpp"

#include <fmt/core.h>

namespace mcscope::capture {
namespace {

// The scripts are POSIX sh, and one line each: csh takes no line break between quotes.

// Running the file while it is empty finds a folder that is mounted noexec, and filling it one that is full.
// It lies in bin/ so that the ../lib where mcscope looks for modules is private too.
std::string receive_agent() {
  return fmt::format(
      R"sh(dir=; trap 'rm -rf "$dir"' EXIT; trap 'exit 2' HUP INT PIPE TERM; )sh"
      R"sh(echo " $(uname -m){}"; read -r size || exit 2; )sh"
      R"sh(for base in "$TMPDIR" /tmp /var/tmp /dev/shm "$HOME"; do [ -d "$base" ] && )sh"
      R"sh(dir=$(mktemp -d "$base/mcscope.XXXXXX") && copy=$dir/bin/mcscope && mkdir "$dir/bin" && )sh"
      R"sh(true >"$copy" && chmod 700 "$copy" && "$copy" && head -c $size /dev/zero >"$copy" && break; )sh"
      R"sh(rm -rf "$dir"; dir=; done 2>/dev/null; [ -n "$dir" ] || exit {}; )sh"
      R"sh(head -c $size >"$copy" && [ $(wc -c <"$copy") -eq $size ] && echo {} && read -r _ || exit 2; )sh",
      kWantsAgent, kNoFolderStatus, kHasAgent);
}

// Runs "$@" and ends it when standard input closes, which a lost connection does too.
std::string supervise(bool pushed) {
  return fmt::format(
      R"(exec 3<&0; {}"$@" </dev/null >&4 & agent=$!; {{ {}; kill $agent; }} <&3 >/dev/null 2>&1 4>&- & )"
      R"(watcher=$!; wait $agent; status=$?; kill $watcher 2>/dev/null; )",
      pushed ? R"("$copy" )" : "", pushed ? R"(while read -r _; do rm -rf "$dir"; done)" : "read -r _");
}

std::string script_for(const CollectPlan& plan) {
  const bool pushed = plan.pushed != nullptr;
  const std::string start = pushed ? receive_agent() : "";
  if (plan.spool.empty())
    return fmt::format("{}echo {}; exec 4>&1; {}exit $status", start, kCaptureFollows, supervise(pushed));
  return fmt::format(R"({}file=$(mktemp "$1/mcscope.XXXXXX") || exit 2; shift; echo {}; exec 4>"$file"; {})"
                     R"(cat "$file" && rm "$file"; exit $status)",
                     start, kCaptureFollows, supervise(pushed));
}

// One word for the user's login shell. csh expands ! and fish expands \ even between single quotes.
std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) {
    const bool special = letter == '\'' || letter == '!' || letter == '\\';
    word += special ? fmt::format("'\\{}'", letter) : std::string(1, letter);
  }
  return word + "'";
}

}  // namespace

std::vector<std::string> ssh_command(const Host& host, const CollectPlan& plan) {
  std::vector<std::string> remote = {"sh", "-c", script_for(plan), "sh"};
  if (plan.sudo) remote.insert(remote.begin(), {"sudo", "-n"});
  if (!plan.spool.empty()) remote.push_back(plan.spool);
  if (!plan.pushed) remote.push_back(plan.agent);
  remote.insert(remote.end(), {plan.verb, "-w", "-", "--name", host.name});
  const std::vector<std::string>& port =
      host.port_arguments.empty() ? plan.unnamed_port : host.port_arguments;
  remote.insert(remote.end(), port.begin(), port.end());
  remote.insert(remote.end(), plan.capture_arguments.begin(), plan.capture_arguments.end());
  std::string line = "exec";
  for (const std::string& word : remote) line += " " + shell_word(word);

  // Many prompts at once cannot be answered, and a terminal would mangle the file.
  std::vector<std::string> command = {"ssh", "-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none"};
  command.insert(command.end(), plan.ssh_arguments.begin(), plan.ssh_arguments.end());
  command.insert(command.end(), {"--", host.destination, line});
  return command;
}

}  // namespace mcscope::capture

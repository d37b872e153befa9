#include "capture/collect/remote_script.hpp"

#include <fmt/core.h>

#include "capture/agent/collector_clock.hpp"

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

std::string ask_time() {
  return fmt::format(
      R"sh(asked=$(date +%s%N); echo {}; read -r told; export {}="$asked $told $(date +%s%N)"; )sh",
      kAsksTime, kCollectorClockVariable);
}

int64_t whole_seconds(Duration duration) { return (duration + kSecond - 1) / kSecond; }

// The agent reads a watcher's requests from descriptor 6, and they are written to 5.
constexpr std::string_view kOpenRequests =
    R"sh(fifo=; for base in "$TMPDIR" /tmp /var/tmp /dev/shm "$HOME"; do [ -d "$base" ] && )sh"
    R"sh(fifo=$(mktemp -u "$base/mcscope.XXXXXX") && mkfifo -m 600 "$fifo" && break; fifo=; done 2>/dev/null; )sh"
    R"sh([ -n "$fifo" ] || { echo "no temporary folder can be written" >&2; exit 2; }; )sh"
    R"sh(exec 5<>"$fifo" 6<"$fifo"; rm "$fifo"; )sh";

// Returns when the agent is to end.
std::string follow_input(const CollectPlan& plan) {
  const std::string_view remove_copy = plan.pushed ? R"(rm -rf "$dir")" : ":";
  if (!plan.watching) return fmt::format("while read -r _; do {}; done", remove_copy);
  // sshd may take hours to notice that the network has fallen silent, and an agent whose output is not read
  // cannot end in good order. timeout's status is 124 if the time was up.
  return fmt::format(
      R"sh(while line=$(timeout {} sh -c 'read -r line && printf %s "$line"'); end=$?; )sh"
      R"sh([ $end = 0 ]; do case $line in "") {};; {}) ;; *) printf '%s\n' "$line" >&5;; esac; done; )sh"
      R"sh([ $end = 124 ] && kill -9 $agent)sh",
      whole_seconds(2 * plan.patience), remove_copy, kKeepAlive);
}

// Runs "$@" and ends it when standard input closes, which a lost connection does too.
std::string supervise(const CollectPlan& plan) {
  return fmt::format(
      R"(exec 3<&0; {}"$@" {} >&4 & agent=$!; {{ {}; kill $agent; }} <&3 >/dev/null 2>&1 4>&- & )"
      R"(watcher=$!; wait $agent; status=$?; kill $watcher 2>/dev/null; )",
      plan.pushed ? R"("$copy" )" : "", plan.watching ? "<&6 5>&- 6<&-" : "</dev/null", follow_input(plan));
}

std::string script_for(const CollectPlan& plan) {
  std::string start = plan.watching ? fmt::format("timeout 60 true || exit 2; {}", kOpenRequests) : "";
  if (plan.pushed) start += receive_agent();
  if (!plan.watching) start += ask_time();
  if (plan.spool.empty())
    return fmt::format("{}echo {}; exec 4>&1; {}exit $status", start, kCaptureFollows, supervise(plan));
  return fmt::format(R"({}file=$(mktemp "$1/mcscope.XXXXXX") || exit 2; shift; echo {}; exec 4>"$file"; {})"
                     R"(cat "$file" && rm "$file"; exit $status)",
                     start, kCaptureFollows, supervise(plan));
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
  if (plan.watching) {
    // With these, the ssh of a watcher that was killed ends even if its host never answers again.
    const int64_t seconds = std::min<int64_t>(whole_seconds(2 * plan.patience), 3600);
    command.insert(command.end(), {"-o", fmt::format("ConnectTimeout={}", seconds), "-o",
                                   fmt::format("ServerAliveInterval={}", seconds)});
  }
  command.insert(command.end(), {"--", host.destination, line});
  return command;
}

}  // namespace mcscope::capture

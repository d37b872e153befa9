#include "capture/collect/remote_agent.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::capture {
namespace {

// Login scripts may print anything; the capture starts after this line.
constexpr std::string_view kMarker = "mcscope-capture-follows";
constexpr size_t kMaxText = 1 << 16;

// Runs "$@" and ends it when standard input closes, which a lost connection does too.
constexpr std::string_view kSupervise =
    R"(exec 3<&0; "$@" </dev/null >&4 & agent=$!; { read -r _ <&3; kill $agent; } >/dev/null 2>&1 4>&- & )"
    R"(watcher=$!; wait $agent; status=$?; kill $watcher 2>/dev/null; )";

std::string supervisor(bool spooled) {
  if (!spooled) return fmt::format("echo {}; exec 4>&1; {}exit $status", kMarker, kSupervise);
  return fmt::format(R"(file=$(mktemp "$1/mcscope.XXXXXX") || exit 2; shift; echo {}; exec 4>"$file"; {})"
                     R"(cat "$file" && rm "$file"; exit $status)",
                     kMarker, kSupervise);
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

std::vector<std::string> ssh_command(const Host& host, const CollectPlan& plan) {
  std::vector<std::string> remote = {"sh", "-c", supervisor(!plan.spool.empty()), "sh"};
  if (plan.sudo) remote.insert(remote.begin(), {"sudo", "-n"});
  if (!plan.spool.empty()) remote.push_back(plan.spool);
  remote.insert(remote.end(), {plan.agent, plan.verb, "-w", "-", "--name", host.name});
  remote.insert(remote.end(), plan.capture_arguments.begin(), plan.capture_arguments.end());
  std::string line = "exec";
  for (const std::string& word : remote) line += " " + shell_word(word);

  // Many prompts at once cannot be answered, and a terminal would mangle the file.
  std::vector<std::string> command = {"ssh", "-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none"};
  command.insert(command.end(), plan.ssh_arguments.begin(), plan.ssh_arguments.end());
  command.insert(command.end(), {"--", host.destination, line});
  return command;
}

}  // namespace

std::filesystem::path file_of(const Host& host, const CollectPlan& plan) {
  return plan.folder / (host.name + plan.file_suffix + ".pcapng");
}

RemoteAgent::RemoteAgent(const Host& host, const CollectPlan& plan, Time now)
    : host_(host), plan_(plan), last_heard_(now) {
  try {
    ssh_.emplace(ssh_command(host, plan));
  } catch (const Error& error) {
    abandon(error.what());
  }
}

void RemoteAgent::advance(Time now) {
  if (!ssh_) return;
  try {
    const std::optional<int> status = ssh_->status();
    if (receive()) last_heard_ = now;
    if (status) return conclude(*status);
  } catch (const Error& error) {
    return abandon(error.what());
  }
  if (now < deadline().value_or(kForever)) return;
  abandon(fmt::format("{} for {}", state_ == State::connecting ? "no answer" : "silent",
                      duration_text(plan_.patience)));
}

// A streaming agent writes every second; a spooling one only when its capture has ended.
std::optional<Time> RemoteAgent::deadline() const {
  const bool spooling = state_ == State::capturing && !plan_.spool.empty() && bytes_ == 0;
  if (!spooling) return last_heard_ + plan_.patience;
  if (!plan_.duration) return std::nullopt;
  return last_heard_ + *plan_.duration + plan_.patience;
}

bool RemoteAgent::receive() {
  if (!ssh_) return false;
  read_waiting(ssh_->errors(), messages_);
  if (!read_waiting(ssh_->output(), received_) || !skip_greeting()) return false;
  store();
  return true;
}

bool RemoteAgent::skip_greeting() {
  if (state_ != State::connecting) return true;
  const size_t marker = received_.find(std::string(kMarker) + "\n");
  if (marker == std::string::npos) {
    if (received_.size() > kMaxText) received_.erase(0, received_.size() - kMarker.size());
    return false;
  }
  received_.erase(0, marker + kMarker.size() + 1);
  state_ = State::capturing;
  return true;
}

void RemoteAgent::store() {
  if (received_.empty()) return;
  if (!output_.file) {
    output_ = Output(file_of(host_, plan_), Holds::packets, plan_.force);
    output_.clear();
  }
  write_all(output_.file, {reinterpret_cast<const uint8_t*>(received_.data()), received_.size()},
            output_.path);
  bytes_ += received_.size();
  received_.clear();
}

void RemoteAgent::conclude(int status) {
  while (receive()) continue;
  constexpr int kNotFound = 127, kSshFailed = 255;
  if (status == kSshFailed) {
    abandon(state_ == State::connecting ? "ssh could not log in" : "the connection was lost");
  } else if (state_ == State::connecting) {
    abandon(fmt::format("the login ended with status {} before the agent started", status));
  } else if (status == kNotFound) {
    abandon(fmt::format("{} is not installed there; --agent gives its path", plan_.agent));
  } else if (status != 0) {
    abandon(fmt::format("the agent ended with status {}", status));
  } else if (bytes_ == 0) {
    had_nothing_ = true;
    abandon("the agent wrote nothing");
  } else {
    state_ = State::done;
    ssh_.reset();
  }
}

void RemoteAgent::stop(Time now) {
  if (!ssh_) return;
  if (state_ == State::connecting) return abandon("stopped before it answered");
  ssh_->close_input();
  state_ = State::stopping;
  last_heard_ = now;
}

void RemoteAgent::abandon(const std::string& why) {
  if (ended()) return;
  failure_ = why;
  if (!plan_.spool.empty() && state_ != State::connecting) {
    failure_ += fmt::format(" (what it did not send stays in {} there)", plan_.spool);
  }
  state_ = State::failed;
  ssh_.reset();
}

std::vector<std::string> RemoteAgent::take_messages() {
  const bool all = ended() || messages_.size() > kMaxText;
  const size_t end = all ? messages_.size() : messages_.rfind('\n') + 1;
  std::vector<std::string> lines;
  for (const std::string_view line : split(std::string_view(messages_).substr(0, end), '\n')) {
    if (!trim(line).empty()) lines.push_back(printable(trim(line)));
  }
  messages_.erase(0, end);
  return lines;
}

}  // namespace mcscope::capture

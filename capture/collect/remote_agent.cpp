#include "capture/collect/remote_agent.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/agent/collector_clock.hpp"
#include "capture/collect/remote_script.hpp"
#include "wire/events/failure_reasons.hpp"

namespace mcscope::capture {
namespace {

constexpr size_t kMaxText = 1 << 16;

}  // namespace

std::filesystem::path file_of(const Host& host, const CollectPlan& plan) {
  return plan.folder / (host.name + plan.file_suffix + ".pcapng");
}

void prepare_for_agents(const CollectPlan& plan) {
  if (!find_program("ssh")) throw Error("ssh is not installed: install OpenSSH's client");
  // Each host takes three pipes, and a file or both ends of another pipe.
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::clamp<rlim_t>(6 * plan.hosts.size() + 64, files.rlim_cur, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
}

RemoteAgent::RemoteAgent(const Host& host, const CollectPlan& plan, Time now)
    : host_(host), plan_(plan), last_heard_(now) {
  try {
    ssh_.emplace(ssh_command(host, plan));
    fcntl(ssh_->input().get(), F_SETFL, O_NONBLOCK);
  } catch (const Error& error) {
    abandon(error.what());
  }
}

void RemoteAgent::add_pipes(std::vector<pollfd>& pipes) {
  if (!ssh_) return;
  for (const Descriptor* pipe : {&ssh_->output(), &ssh_->errors()}) {
    if (*pipe) pipes.push_back({.fd = pipe->get(), .events = POLLIN});
  }
  if (ssh_->input() && !unsent_.empty()) pipes.push_back({.fd = ssh_->input().get(), .events = POLLOUT});
}

void RemoteAgent::advance(Time now) {
  if (!ssh_) return;
  try {
    const std::optional<int> status = ssh_->status();
    if (receive()) last_heard_ = now;
    if (send()) last_heard_ = now;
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
  if (state_ == State::ready) return std::nullopt;
  const bool spooling = state_ == State::capturing && !plan_.spool.empty() && bytes_ == 0;
  if (!spooling) return last_heard_ + plan_.patience;
  if (!plan_.duration) return std::nullopt;
  return last_heard_ + *plan_.duration + plan_.patience;
}

bool RemoteAgent::send() {
  if (unsent_.empty() || !ssh_->input()) return false;
  const ssize_t size = write(ssh_->input().get(), unsent_.data(), unsent_.size());
  if (size > 0) unsent_.remove_prefix(size);
  if (size < 0 && errno != EAGAIN && errno != EINTR) ssh_->close_input();
  return size > 0;
}

// The pipe is empty whenever a line is due. If ssh has gone, its status says why.
void RemoteAgent::send_line(const std::string& text) {
  const std::string line = text + "\n";
  if (ssh_->input() && write(ssh_->input().get(), line.data(), line.size()) < 0) ssh_->close_input();
}

bool RemoteAgent::receive() {
  if (!ssh_) return false;
  read_messages();
  if (!read_waiting(ssh_->output(), received_)) return false;
  if (!started_) return follow_script();
  store();
  return true;
}

// Takes all up to the end of a line that ends in the marker. Returns the word before the marker.
std::optional<std::string> RemoteAgent::skip_to(std::string_view marker) {
  const size_t at = received_.find(std::string(marker) + "\n");
  if (at == std::string::npos) {
    if (received_.size() > kMaxText) received_.erase(0, kMaxText / 2);
    return std::nullopt;
  }
  const std::string before = received_.substr(0, at);
  received_.erase(0, at + marker.size() + 1);
  return before.substr(before.rfind(' ') + 1);
}

bool RemoteAgent::follow_script() {
  if (state_ == State::connecting && plan_.pushed) {
    const std::optional<std::string> architecture = skip_to(kWantsAgent);
    if (!architecture) return false;
    unsent_ = plan_.pushed->content_for(*architecture);
    send_line(std::to_string(unsent_.size()));
    state_ = State::copying;
  } else if (state_ == State::copying) {
    if (!skip_to(kHasAgent)) return false;
    state_ = State::ready;
  } else if (!plan_.watching && !told_time_) {
    if (!skip_to(kAsksTime)) return false;
    send_line(collector_clock_answer());
    told_time_ = true;
  } else {
    if (!skip_to(kCaptureFollows)) return false;
    started_ = true;
    if (state_ == State::connecting) state_ = State::capturing;
    store();
  }
  return true;
}

void RemoteAgent::start(Time now) {
  if (state_ != State::ready) return;
  send_line("");
  state_ = State::capturing;
  last_heard_ = now;
}

void RemoteAgent::keep_alive(Time now) {
  if (state_ != State::capturing || now < next_keep_alive_) return;
  send_line(std::string(kKeepAlive));
  next_keep_alive_ = now + plan_.patience / 3;
}

void RemoteAgent::ask(const std::string& line) {
  if (state_ == State::capturing) send_line(line);
}

void RemoteAgent::read_messages() {
  read_waiting(ssh_->errors(), unfinished_message_);
  const size_t size = unfinished_message_.size();
  const size_t end = size > kMaxText ? size : unfinished_message_.rfind('\n') + 1;
  for (const std::string_view line : split(std::string_view(unfinished_message_).substr(0, end), '\n'))
    note_message(trim(line));
  unfinished_message_.erase(0, end);
}

void RemoteAgent::note_message(std::string_view line) {
  if (line.empty()) return;
  messages_.push_back(printable(line));
  // It has loaded all that it needs. Without its file, not even a crash of the host leaves anything.
  if (plan_.pushed && state_ == State::capturing && line.starts_with("Capturing on ")) send_line("");
  for (const std::string_view problem : {wire::kPortUnclear, wire::kPortMissed}) {
    if (const size_t at = line.find(problem); at != line.npos)
      port_problem_ = printable(line.substr(at, line.rfind("; name ") - at));
  }
}

void RemoteAgent::store() {
  if (received_.empty()) return;
  if (plan_.watching) {
    untaken_ += received_;
  } else {
    if (!output_.file) {
      output_ = Output(file_of(host_, plan_), Holds::packets, plan_.force);
      output_.clear();
    }
    write_all(output_.file, {reinterpret_cast<const uint8_t*>(received_.data()), received_.size()},
              output_.path);
  }
  bytes_ += received_.size();
  received_.clear();
}

std::string RemoteAgent::failure_for(int status) const {
  constexpr int kCannotRun = 126, kNotFound = 127, kSshFailed = 255;
  if (status == kSshFailed)
    return state_ == State::connecting ? "ssh could not log in" : "the connection was lost";
  if (!started_) {
    if (state_ == State::stopping) return "stopped before the agent started";
    if (state_ != State::copying)
      return fmt::format("the login ended with status {} before the agent started", status);
    if (status != kNoFolderStatus) return "the agent could not be copied there";
    return fmt::format("none of {} there has room for the agent and lets it run", kFoldersTried);
  }
  if (plan_.pushed && (status == kCannotRun || status == kNotFound))
    return "the pushed agent cannot run there; the portable build needs glibc 2.28 or later";
  if (status == kNotFound) {
    return fmt::format(
        "{} is not installed there; --push copies it there for this run, and --agent gives its path",
        plan_.agent);
  }
  if (status == 0) return bytes_ == 0 ? "the agent wrote nothing" : "";
  if (!port_problem_.empty()) return fmt::format("{}; give -i {}=INTERFACE", port_problem_, host_.name);
  return fmt::format("the agent ended with status {}", status);
}

void RemoteAgent::conclude(int status) {
  while (receive()) continue;
  had_nothing_ = started_ && status == 0 && bytes_ == 0;
  if (const std::string failure = failure_for(status); !failure.empty()) return abandon(failure);
  state_ = State::done;
  ssh_.reset();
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
  if (!plan_.spool.empty() && started_)
    failure_ += fmt::format(" (what it did not send stays in {} there)", plan_.spool);
  state_ = State::failed;
  ssh_.reset();
}

std::vector<std::string> RemoteAgent::take_messages() {
  if (ended()) note_message(trim(std::exchange(unfinished_message_, {})));
  return std::exchange(messages_, {});
}

}  // namespace mcscope::capture

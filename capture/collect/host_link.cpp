#include "capture/collect/host_link.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/collect/failure_file.hpp"

namespace mcscope::capture {

HostLink::HostLink(const Host& host, const CollectPlan& plan, const LinkListener& listener)
    : host_(host), plan_(plan), listener_(listener) {}

void HostLink::add_pipes(std::vector<pollfd>& pipes) {
  if (!unwritten_.empty()) return pipes.push_back({.fd = stream_.get(), .events = POLLOUT});
  if (agent_) agent_->add_pipes(pipes);
}

void HostLink::advance(Time now) {
  if (!agent_) {
    if (stopping_ || now < next_try_) return;
    agent_.emplace(host_, plan_, now);
  }
  try {
    if (unwritten_.empty()) {
      agent_->advance(now);
      agent_->start(now);
      unwritten_ = agent_->take_output();
      if (!unwritten_.empty() && !stream_) open_stream(now);
    }
    agent_->keep_alive(now);
    pass_output();
  } catch (const Error& error) {
    agent_->abandon(error.what());
    unwritten_.clear();
  }
  for (const std::string& line : agent_->take_messages()) say_once(host_.name + "| " + line);
  if (agent_->ended() && unwritten_.empty()) end_connection(now);
}

void HostLink::open_stream(Time now) {
  Pipe pipe;
  fcntl(pipe.write.get(), F_SETFL, O_NONBLOCK);
  listener_.stream(host_, std::move(pipe.read));
  stream_ = std::move(pipe.write);
  connected_at_ = now;
  if (std::exchange(failed_, false)) listener_.message(host_.name + ": connected");
  said_.clear();
}

void HostLink::pass_output() {
  if (unwritten_.empty()) return;
  const ssize_t size = write(stream_.get(), unwritten_.data(), unwritten_.size());
  if (size < 0 && errno != EAGAIN && errno != EINTR) throw Error("what the agent wrote could not be read");
  if (size > 0) unwritten_.erase(0, size);
}

void HostLink::end_connection(Time now) {
  // An agent that is stopped before it has begun is no failure of the host.
  const bool as_asked = stopping_ && (agent_->failure().empty() || !connected());
  if (connected() && now - connected_at_ >= kLongestPause) pause_ = kFirstPause;
  stream_.reset();  // first, or the host would seem to be back
  if (!as_asked)
    report_failure(agent_->failure().empty() ? "the agent was stopped there" : agent_->failure());
  agent_.reset();
  // Hosts that failed together should not all log in at once, as through a jump host.
  const auto spread = static_cast<Duration>(std::hash<std::string>()(host_.name) % (pause_ / 2));
  next_try_ = now + pause_ - spread;
  pause_ = std::min(2 * pause_, kLongestPause);
}

void HostLink::report_failure(const std::string& reason) {
  say_once(fmt::format("{}: {}{}", host_.name, printable(reason), stopping_ ? "" : "; trying again"));
  if (std::exchange(failed_, true)) return;
  try {
    Pipe pipe;
    const std::string recording = failure_recording(host_, reason.substr(0, PIPE_BUF / 2));
    write_all(pipe.write, {reinterpret_cast<const uint8_t*>(recording.data()), recording.size()}, "a pipe");
    listener_.stream(host_, std::move(pipe.read));
  } catch (const Error& error) {
    say_once(fmt::format("{}: {}", host_.name, error.what()));
    failed_ = false;  // so the next try records it
  }
}

// Each try of a night's outage says the same. Some lines differ each time, as by a process's number.
void HostLink::say_once(const std::string& line) {
  constexpr size_t kMostLines = 40;
  if (said_.size() < kMostLines && said_.insert(line).second) listener_.message(line);
}

void HostLink::ask(const std::string& line) {
  if (agent_) agent_->ask(line);
}

void HostLink::stop(Time now) {
  if (std::exchange(stopping_, true) || !agent_) return;
  agent_->stop(now);
}

}  // namespace mcscope::capture

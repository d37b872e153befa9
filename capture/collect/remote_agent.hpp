#pragma once

#include "base/output.hpp"
#include "capture/collect/collect.hpp"
#include "capture/os/child.hpp"

namespace mcscope::capture {

std::filesystem::path file_of(const Host& host, const CollectPlan& plan);

// One host's ssh, and the file that its output goes to. Times are of a steady clock.
class RemoteAgent {
 public:
  enum class State { connecting, capturing, stopping, done, failed };

  RemoteAgent(const Host& host, const CollectPlan& plan, Time now);

  // Takes in what has arrived, and notices an end or a silence.
  void advance(Time now);
  // Asks the agent to close its file.
  void stop(Time now);
  void abandon(const std::string& why);

  const Host& host() const { return host_; }
  State state() const { return state_; }
  bool ended() const { return state_ == State::done || state_ == State::failed; }
  uint64_t bytes() const { return bytes_; }
  // It failed only in that it ended well without a file.
  bool had_nothing() const { return had_nothing_; }
  const std::string& failure() const { return failure_; }
  // The whole lines that ssh and the agent have written to standard error since the last call.
  std::vector<std::string> take_messages();
  // For poll(); negative once closed.
  int output() { return ssh_ ? ssh_->output().get() : -1; }
  int errors() { return ssh_ ? ssh_->errors().get() : -1; }

 private:
  bool receive();
  bool skip_greeting();
  void store();
  void conclude(int status);
  std::optional<Time> deadline() const;

  const Host& host_;
  const CollectPlan& plan_;
  std::optional<Child> ssh_;
  State state_ = State::connecting;
  Time last_heard_;
  Output output_;
  uint64_t bytes_ = 0;
  bool had_nothing_ = false;
  std::string received_, messages_, failure_;
};

}  // namespace mcscope::capture

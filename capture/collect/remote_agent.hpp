#pragma once

#include <poll.h>

#include "base/output.hpp"
#include "capture/collect/collect.hpp"
#include "capture/os/child.hpp"

namespace mcscope::capture {

std::filesystem::path file_of(const Host& host, const CollectPlan& plan);

// Throws unless ssh is installed. Raises the limit on open files as far as these hosts need.
void prepare_for_agents(const CollectPlan& plan);

// One host's ssh, and the file that its output goes to. Times are of a steady clock.
class RemoteAgent {
 public:
  // Only a pushed agent is copying, and then ready until start().
  enum class State { connecting, copying, ready, capturing, stopping, done, failed };

  RemoteAgent(const Host& host, const CollectPlan& plan, Time now);

  // Takes in what has arrived, and notices an end or a silence.
  void advance(Time now);
  void start(Time now);
  // Asks the agent to close its file.
  void stop(Time now);
  void abandon(const std::string& why);
  // For a plan that is watching: tells the host, when that is due, that somebody still listens.
  void keep_alive(Time now);
  // For such a plan: a line for the agent's standard input, if it is running.
  void ask(const std::string& line);
  // For such a plan: what the agent has written since the last call.
  std::string take_output() { return std::exchange(untaken_, {}); }

  const Host& host() const { return host_; }
  State state() const { return state_; }
  bool ended() const { return state_ == State::done || state_ == State::failed; }
  uint64_t bytes() const { return bytes_; }
  // It failed only in that it ended well without a file.
  bool had_nothing() const { return had_nothing_; }
  const std::string& failure() const { return failure_; }
  // The whole lines that ssh and the agent have written to standard error since the last call.
  std::vector<std::string> take_messages();
  // Those that advance() has work for when they are ready.
  void add_pipes(std::vector<pollfd>& pipes);

 private:
  bool send();
  void send_line(const std::string& text);
  bool receive();
  std::optional<std::string> skip_to(std::string_view marker);
  bool follow_script();
  void read_messages();
  void note_message(std::string_view line);
  std::string failure_for(int status) const;
  void store();
  void conclude(int status);
  std::optional<Time> deadline() const;

  const Host& host_;
  const CollectPlan& plan_;
  std::optional<Child> ssh_;
  State state_ = State::connecting;
  Time last_heard_;
  Time next_keep_alive_ = 0;
  Output output_;
  uint64_t bytes_ = 0;
  bool had_nothing_ = false;
  bool told_time_ = false;
  bool started_ = false;     // all output from here on is the capture
  std::string_view unsent_;  // of the pushed agent
  std::vector<std::string> messages_;
  std::string received_, untaken_, unfinished_message_, port_problem_, failure_;
};

}  // namespace mcscope::capture

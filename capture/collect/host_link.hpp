#pragma once

#include <functional>
#include <set>

#include "capture/collect/remote_agent.hpp"

namespace mcscope::capture {

struct LinkListener {
  // A pipe with one agent's output, or with the record that tells why a host has none.
  std::function<void(const Host&, Descriptor)> stream;
  std::function<void(std::string)> message;  // a line for people
};

// Keeps an agent running on one host, whatever happens to the host. Times are of a steady clock.
class HostLink {
 public:
  HostLink(const Host& host, const CollectPlan& plan, const LinkListener& listener);

  // Never waits.
  void advance(Time now);
  // Asks the agent to end, and starts no other.
  void stop(Time now);
  // A line for the agent's standard input. It is lost if there is no agent.
  void ask(const std::string& line);
  void add_pipes(std::vector<pollfd>& pipes);

  bool connected() const { return static_cast<bool>(stream_); }
  bool stopped() const { return stopping_ && !agent_; }

 private:
  // Even the shortest outage outlasts a pass of the analysis, which so tells of it.
  static constexpr Duration kFirstPause = 2 * kSecond, kLongestPause = 30 * kSecond;

  void open_stream(Time now);
  void pass_output();
  void end_connection(Time now);
  void report_failure(const std::string& reason);
  void say_once(const std::string& line);

  const Host& host_;
  const CollectPlan& plan_;
  const LinkListener& listener_;
  std::optional<RemoteAgent> agent_;
  Descriptor stream_;
  std::string unwritten_;  // while the reader is behind, and nothing more is taken from ssh
  Time connected_at_ = 0;
  Time next_try_ = 0;
  Duration pause_ = kFirstPause;
  bool stopping_ = false;
  bool failed_ = false;
  std::set<std::string> said_;  // since it was last connected
};

}  // namespace mcscope::capture

// Keeps an agent running on each of many hosts, from a thread of its own.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "capture/collect/host_link.hpp"

namespace mcscope::capture {

class WatchedHosts {
 public:
  // The listener is called on that thread. Throws Error.
  WatchedHosts(CollectPlan plan, LinkListener listener);
  // Hangs up on the hosts that are still connected, which ends their agents.
  ~WatchedHosts();

  // Asks the agents to end, without waiting.
  void stop() { stopping_ = true; }
  // A line for the standard input of this host's agent.
  void ask(const std::string& host, const std::string& line);

  size_t size() const { return plan_.hosts.size(); }
  size_t connected() const { return connected_; }

 private:
  void run();
  void tend(std::deque<HostLink>& links);

  CollectPlan plan_;
  LinkListener listener_;
  std::atomic<bool> stopping_ = false, leaving_ = false;
  std::atomic<size_t> connected_ = 0;
  std::mutex mutex_;
  std::multimap<std::string, std::string> requests_;  // by host
  std::thread thread_;
};

}  // namespace mcscope::capture

#include "capture/collect/watched_hosts.hpp"

#include <algorithm>

#include "capture/os/clock.hpp"
#include "capture/os/thread.hpp"

namespace mcscope::capture {

WatchedHosts::WatchedHosts(CollectPlan plan, LinkListener listener)
    : plan_(std::move(plan)), listener_(std::move(listener)) {
  plan_.watching = true;
  prepare_for_agents(plan_);
  thread_ = start_thread("mcscope-hosts", [this] { run(); });
}

WatchedHosts::~WatchedHosts() {
  leaving_ = true;
  thread_.join();
}

void WatchedHosts::ask(const std::string& host, const std::string& line) {
  const std::lock_guard lock(mutex_);
  requests_.emplace(host, line);
}

void WatchedHosts::tend(std::deque<HostLink>& links) {
  std::unique_lock lock(mutex_);
  const bool stopping = stopping_;  // read first, so that no request from before the stop is left behind
  const auto requests = std::exchange(requests_, {});
  lock.unlock();
  for (size_t i = 0; i < links.size(); ++i) {
    for (auto [request, end] = requests.equal_range(plan_.hosts[i].name); request != end; ++request)
      links[i].ask(request->second);
    if (stopping) links[i].stop(steady_clock());
    links[i].advance(steady_clock());
  }
}

void WatchedHosts::run() {
  constexpr Duration kRound = 250 * kMillisecond;
  std::deque<HostLink> links;
  for (const Host& host : plan_.hosts) links.emplace_back(host, plan_, listener_);
  std::vector<pollfd> pipes;
  std::vector<HostLink*> owners;
  Time next_round = 0;
  while (!leaving_ && !std::ranges::all_of(links, &HostLink::stopped)) {
    // With a thousand hosts one always has output. The others need a look only for their timers.
    if (steady_clock() >= next_round) {
      tend(links);
      next_round = steady_clock() + kRound;
    }
    connected_ = std::ranges::count_if(links, &HostLink::connected);
    pipes.clear();
    owners.clear();
    for (HostLink& link : links) {
      link.add_pipes(pipes);
      owners.resize(pipes.size(), &link);
    }
    poll(pipes.data(), pipes.size(), kRound / kMillisecond / 5);
    for (size_t i = 0; i < pipes.size(); ++i) {
      if (pipes[i].revents != 0) owners[i]->advance(steady_clock());
    }
  }
  connected_ = 0;
}

}  // namespace mcscope::capture

#include "capture/collect/collect.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <deque>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "capture/collect/failure_file.hpp"
#include "capture/collect/remote_agent.hpp"
#include "capture/collect/snapshots.hpp"
#include "capture/os/clock.hpp"

namespace mcscope::capture {
namespace {

using Agents = std::deque<RemoteAgent>;
using State = RemoteAgent::State;

// Counts requests to stop for as long as it lives. Meanwhile a write to an ssh that has gone merely fails.
class Interrupts {
 public:
  Interrupts() {
    count_ = 0;
    struct sigaction action {};
    action.sa_handler = [](int) { ++count_; };
    for (size_t i = 0; i < kSignals.size(); ++i) {
      sigaction(kSignals[i], nullptr, &former_[i]);
      const bool under_nohup = kSignals[i] == SIGHUP && former_[i].sa_handler == SIG_IGN;
      if (!under_nohup) sigaction(kSignals[i], &action, nullptr);
    }
  }
  Interrupts(const Interrupts&) = delete;
  ~Interrupts() {
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &former_[i], nullptr);
    std::signal(SIGPIPE, former_pipe_);
  }
  int count() const { return count_; }

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};
  static inline std::atomic<int> count_;
  std::array<struct sigaction, kSignals.size()> former_{};
  sighandler_t former_pipe_ = std::signal(SIGPIPE, SIG_IGN);
};

std::string status_of(const RemoteAgent& agent) {
  const std::string size = counted(agent.bytes(), "byte");
  switch (agent.state()) {
    case State::connecting: return "connecting";
    case State::copying: return "copying the agent";
    case State::ready: return "waiting for the other hosts";
    case State::capturing: return agent.bytes() == 0 ? "capturing" : "capturing, " + size;
    case State::stopping: return "stopping, " + size;
    case State::done: return "done, " + size;
    case State::failed: break;
  }
  return "failed: " + printable(agent.failure()) + (agent.bytes() == 0 ? "" : "; kept " + size);
}

// Messages and changes of state scroll by. On a terminal, the hosts that are at work stay below them.
class Progress {
 public:
  explicit Progress(const Agents& agents) : agents_(agents), shown_(agents.size(), State::connecting) {}

  void say(const std::string& line) {
    erase_table();
    fmt::print(stderr, "{}\n", line);
  }

  void update(Time now) {
    for (size_t i = 0; i < agents_.size(); ++i) {
      const RemoteAgent& agent = agents_[i];
      const bool changed = std::exchange(shown_[i], agent.state()) != agent.state();
      if (changed && (agent.ended() || !terminal_)) say(agent.host().name + ": " + status_of(agent));
    }
    if (terminal_ && now >= next_table_) {
      draw_table();
      next_table_ = now + 250 * kMillisecond;
    }
  }

 private:
  void erase_table() {
    if (rows_ > 0) fmt::print(stderr, "\x1b[{}A\x1b[J", std::exchange(rows_, 0));
  }

  void draw_table() {
    winsize size{};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 4 || size.ws_col < 2) size = {24, 80};
    std::string table;
    size_t rows = 0, hidden = 0;
    for (const RemoteAgent& agent : agents_) {
      if (agent.ended()) continue;
      if (rows + 3 > size.ws_row) {
        ++hidden;
        continue;
      }
      table += (agent.host().name + ": " + status_of(agent)).substr(0, size.ws_col - 1) + "\n";
      ++rows;
    }
    if (hidden > 0) table += fmt::format("and {} more\n", grouped(hidden));
    erase_table();
    fmt::print(stderr, "{}", table);
    rows_ = rows + (hidden > 0 ? 1 : 0);
  }

  const Agents& agents_;
  std::vector<State> shown_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  size_t rows_ = 0;
  Time next_table_ = 0;
};

void prepare(const CollectPlan& plan) {
  prepare_for_agents(plan);
  make_folder(plan.folder);
  if (access(plan.folder.c_str(), W_OK) != 0) throw os_error(plan.folder.string());
  for (const Host& host : plan.hosts) {
    for (const std::filesystem::path& file : {file_of(host, plan), failure_file_of(host, plan)}) {
      if (!plan.force && std::filesystem::exists(file))
        throw Error(file.string() + " exists; --force overwrites it");
    }
  }
}

void wait_for_output(Agents& agents) {
  std::vector<pollfd> pipes;
  for (RemoteAgent& agent : agents) agent.add_pipes(pipes);
  poll(pipes.data(), pipes.size(), 100);
}

// Copies end at different times, and the captures should cover the same time. A slow login is not awaited
// for long.
void start_together(Agents& agents, Time began, Time now) {
  constexpr Duration kUsualLogin = 5 * kSecond;
  const auto awaited = [&](const RemoteAgent& agent) {
    return agent.state() == State::copying ||
           (agent.state() == State::connecting && now < began + kUsualLogin);
  };
  if (std::ranges::any_of(agents, awaited)) return;
  for (RemoteAgent& agent : agents) agent.start(now);
}

std::vector<std::string> gather(const Agents& agents, const CollectPlan& plan, Progress& progress) {
  std::vector<std::string> files, failed;
  for (const RemoteAgent& agent : agents) {
    const std::filesystem::path file = file_of(agent.host(), plan);
    if (agent.bytes() > 0) files.push_back(file.string());
    if (agent.state() == State::failed) failed.push_back(agent.host().name);
    if (agent.bytes() == 0 && std::filesystem::exists(file)) {
      progress.say(printable(file.string()) + " is from an earlier run, and is left out");
    }
  }
  progress.say(fmt::format("{} of {} finished{}", grouped(agents.size() - failed.size()),
                           counted(agents.size(), "host"),
                           failed.empty() ? "" : "; failed: " + listed(failed, 16)));
  if (files.empty()) return files;
  for (const RemoteAgent& agent : agents) {
    const std::filesystem::path file = failure_file_of(agent.host(), plan);
    if (agent.state() == State::failed) {
      write_failure_file(agent.host(), plan, agent.failure());
      files.push_back(file.string());
    } else if (plan.force) {
      unlink(file.c_str());
    }
  }
  return files;
}

}  // namespace

std::vector<std::string> collect(const CollectPlan& plan) {
  prepare(plan);
  const Interrupts interrupts;
  FabricSnapshots snapshots(plan, [&] { return interrupts.count(); });
  snapshots.take_before();
  if (interrupts.count() > 0) throw Error("interrupted before the capture began");
  Agents agents;
  for (const Host& host : plan.hosts) agents.emplace_back(host, plan, steady_clock());
  const Time began = steady_clock();
  Progress progress(agents);
  if (!plan.duration) progress.say("Ctrl-C ends the capture");

  bool stopping = false;
  do {
    wait_for_output(agents);
    const Time now = steady_clock();
    const bool stop_now = interrupts.count() > 0 && !std::exchange(stopping, true);
    if (stop_now) progress.say("stopping the agents; Ctrl-C again gives up on them");
    for (RemoteAgent& agent : agents) {
      agent.advance(now);
      if (stop_now) agent.stop(now);
      if (interrupts.count() > 1) agent.abandon("given up");
      for (const std::string& line : agent.take_messages()) progress.say(agent.host().name + "| " + line);
    }
    start_together(agents, began, now);
    progress.update(now);
  } while (
      !std::all_of(agents.begin(), agents.end(), [](const RemoteAgent& agent) { return agent.ended(); }));
  std::vector<std::string> files = gather(agents, plan, progress);
  if (files.empty()) return files;
  if (interrupts.count() <= 1) snapshots.take_after();
  files.insert(files.end(), snapshots.files().begin(), snapshots.files().end());
  return files;
}

}  // namespace mcscope::capture

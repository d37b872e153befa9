#include "capture/collect/snapshots.hpp"

#include <fmt/core.h>
#include <poll.h>

#include "base/text.hpp"
#include "capture/collect/remote_agent.hpp"
#include "capture/os/clock.hpp"

namespace mcscope::capture {
namespace {

// The first host may be the one that is broken. Each further try holds up the captures.
constexpr size_t kHostsToTry = 2;

}  // namespace

FabricSnapshots::FabricSnapshots(const CollectPlan& plan, std::function<int()> interrupts)
    : plan_(plan), interrupts_(std::move(interrupts)) {
  plan_.verb = "snapshot";
  plan_.spool.clear();
  // A quarter of the usual rate, since nobody has asked for these questions by name.
  plan_.capture_arguments = {"--if-infiniband", "--counters", "all", "--rate", "500", "--time-limit", "300"};
  plan_.unnamed_port = plan.unnamed_snapshot_port.value_or(std::vector<std::string>());
  if (!plan.unnamed_snapshot_port) plan_.hosts.clear();
}

void FabricSnapshots::take_before() {
  for (size_t index = 0;
       index < std::min(plan_.hosts.size(), kHostsToTry) && asker_ == nullptr && interrupts_() == 0;
       ++index) {
    if (take(plan_.hosts[index], "before")) asker_ = &plan_.hosts[index];
  }
}

void FabricSnapshots::take_after() {
  if (asker_ != nullptr) take(*asker_, "after");
}

bool FabricSnapshots::take(const Host& host, const std::string& moment) {
  plan_.file_suffix = "." + moment;
  RemoteAgent agent(host, plan_, steady_clock());
  const int earlier = interrupts_();
  bool announced = false, stopping = false;
  std::vector<std::string> messages;
  while (!agent.ended()) {
    std::vector<pollfd> pipes;
    agent.add_pipes(pipes);
    poll(pipes.data(), pipes.size(), 100);
    agent.advance(steady_clock());
    agent.start(steady_clock());
    if (interrupts_() > earlier && !std::exchange(stopping, true)) agent.stop(steady_clock());
    if (interrupts_() > earlier + 1) agent.abandon("given up");
    if (agent.bytes() > 0 && !std::exchange(announced, true)) {
      fmt::print(
          stderr,
          "{}: reading the fabric's tables and counters {} the capture; --no-snapshot leaves that out\n",
          host.name, moment);
    }
    for (std::string& line : agent.take_messages()) messages.push_back(std::move(line));
  }
  if (agent.had_nothing()) return false;
  for (const std::string& line : messages) {
    // A snapshot's table of what it found is of no use here.
    const bool remark = line.starts_with("warning") || line.starts_with("error") || line.starts_with("fix");
    if (remark || agent.state() == RemoteAgent::State::failed)
      fmt::print(stderr, "{}| {}\n", host.name, line);
  }
  if (agent.state() == RemoteAgent::State::failed)
    fmt::print(stderr, "{}: no snapshot {} the capture: {}\n", host.name, moment, printable(agent.failure()));
  if (agent.bytes() > 0) files_.push_back(file_of(host, plan_).string());
  return agent.bytes() > 0 && agent.state() == RemoteAgent::State::done;
}

}  // namespace mcscope::capture

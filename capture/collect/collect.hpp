// Runs `mcscope capture` on many hosts through ssh and brings the files back.
#pragma once

#include <filesystem>
#include <memory>

#include "base/time.hpp"
#include "capture/collect/host_list.hpp"
#include "capture/collect/pushed_agents.hpp"

namespace mcscope::capture {

struct CollectPlan {
  std::vector<Host> hosts;
  std::filesystem::path folder;
  bool force = false;
  std::vector<std::string> ssh_arguments;
  std::string agent = "mcscope";               // on the hosts
  std::shared_ptr<const PushedAgents> pushed;  // run in its place, if any
  std::string verb = "capture";
  std::string file_suffix;  // after the host's name
  std::vector<std::string> capture_arguments;
  std::vector<std::string> unnamed_port;  // the arguments for a host that has no port_arguments
  // Those for `mcscope snapshot`. Without them no snapshots are taken.
  std::optional<std::vector<std::string>> unnamed_snapshot_port;
  bool sudo = false;
  std::string spool;  // a folder on the hosts that holds the capture until it ends; empty to stream it
  std::optional<Duration> duration;
  Duration patience = 30 * kSecond;  // with a host that says nothing
  // The agents run for weeks. Their output goes to no file, and each is killed when keep_alive() stays away.
  bool watching = false;
};

// Shows progress and each host's failure on standard error. SIGINT, SIGTERM or SIGHUP stops the agents, and a
// second one stops waiting for them. Returns the files that hold something, in the order of the hosts, then
// the snapshots.
std::vector<std::string> collect(const CollectPlan& plan);

}  // namespace mcscope::capture

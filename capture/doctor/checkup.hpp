// What this host can capture, what it lacks, and how to get it.
#pragma once

#include "capture/sources/source.hpp"

namespace mcscope::capture {

struct Check {
  std::string name;  // scripts rely on it
  bool ok = false;
  std::string detail;
  std::string fix;  // where it is not ok, and something helps
};

struct GidReport {
  uint32_t index = 0;
  Gid gid;
  std::string type;
  std::string netdev;
};

struct PortReport {
  std::string device;
  uint8_t port = 0;
  std::string driver;
  std::string model;
  std::string firmware;
  bool ethernet = false;
  bool link_up = false;
  bool active = false;
  std::string netdev;
  uint32_t mtu = 0;
  uint16_t lid = 0;
  std::optional<int> numa_node;
  int max_mcast_grp = 0;
  int max_mcast_qp_attach = 0;
  std::vector<GidReport> gids;
  std::vector<Check> checks;
};

struct Checkup {
  std::vector<Check> host;
  std::vector<PortReport> ports;
};

// It only reads: no rule is installed and no group joined, and all that it sends is one question to each
// InfiniBand port's SA. -i or -d narrows it to one port.
Checkup examine_host(const SourceOptions& options);

constexpr const char* kSelfTestGroup = "239.255.77.67";
constexpr uint32_t kSelfTestMessages = 1000;  // in each of its two rounds

struct SelfTest {
  std::string port;
  std::string backend;
  std::string sniffer_refusal;  // why the mirror was tested instead
  Gid mgid;
  // Messages of each round: one without the capture, then one with it.
  uint32_t sent = 0;
  uint32_t heard_alone = 0;
  uint32_t heard = 0;
  uint32_t heard_again = 0;  // the listener's extra copies beside the capture
  uint32_t captured = 0;

  bool passed() const { return heard_alone == sent && heard == sent && heard_again == 0 && captured == sent; }
};

// Joins a group, sends to it from the port, and counts at a listener and in a capture there. Throws Error.
SelfTest run_self_test(const SourceOptions& options);

// The verbs module's part of examine_host().
using SurveyPorts = void(const SourceOptions& options, std::vector<PortReport>& ports,
                         std::vector<std::string>& problems);

}  // namespace mcscope::capture

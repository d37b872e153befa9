// The netdevs of this network namespace, and what stands between them and IP.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "capture/taps/socket/netlink.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::capture {

class Netdevs {
 public:
  // A netdev, and one that is built on it, however many lie between.
  struct Stacking {
    std::string lower, upper;
    bool partition = false;  // an IPoIB child lies between, whose packets do not pass its parent
  };

  Netdevs();

  void refresh();
  // It refreshes for an index that it does not know. Empty for 0.
  std::string name_of(uint32_t index);
  // Those that are up, apart from the loopback.
  std::vector<std::string> running() const;
  std::vector<Stacking> stackings() const;
  // The netdev and those above it. Empty where it cannot be told which of them a packet reaches.
  std::vector<wire::ReceivingNetdev> receiving(const std::string& netdev) const;
  // What tc has dropped at the ingress of these.
  int64_t ingress_drops(const std::vector<wire::ReceivingNetdev>& netdevs);

 private:
  struct Link {
    std::string name;
    std::string kind;
    uint32_t parent = 0;
    uint32_t master = 0;
    uint32_t mtu = 0;
    uint16_t tag = 0;  // VLAN ID or P_Key
    bool running = false;
    bool xdp = false;
    bool switches = false;  // it hands packets on by tables of its own
  };

  Netlink route_;
  std::map<uint32_t, Link> links_;
};

// Lists netfilter's tables, without making the kernel load nf_tables for the question.
class Firewall {
 public:
  Firewall();
  // Joined by commas; nothing if they cannot be listed.
  std::optional<std::string> tables();

 private:
  Netlink netfilter_;
  std::optional<bool> built_in_;
};

}  // namespace mcscope::capture

// What the kernel says about a port: its two names, its addresses and its link.
#pragma once

#include <filesystem>

#include "base/descriptor.hpp"
#include "capture/taps/tap.hpp"

namespace mcscope::capture {

struct PortNames {
  std::string netdev;
  std::string device;
  uint8_t port = 0;
};

constexpr std::string_view kAnyNetdev = "any";
inline bool names_one_netdev(std::string_view name) { return !name.empty() && name != kAnyNetdev; }

// Those of this network namespace.
std::vector<std::string> all_netdevs();

// In the order of their names, and without their netdevs.
std::vector<PortNames> all_rdma_ports();
// Those whose links are up.
std::vector<PortNames> rdma_ports();
// Every port that the netdev's packets may pass. A bond's ports that are on standby come last.
std::vector<PortNames> rdma_ports_under(const std::string& netdev);
// The netdevs that a port itself names; first the one that has its addresses.
std::vector<std::string> netdevs_of(const std::filesystem::path& device_folder, const std::string& device,
                                    unsigned port);

bool is_infiniband(const PortNames& names);

// Fills in the netdev from the RDMA device, or the reverse, where the port has both. A netdev that uses
// several ports at once gets none.
PortNames complete_names(PortNames names);

// The other members of the bond that a netdev, or an RDMA port, is only a part of.
std::vector<std::string> members_beside(const std::string& netdev);
std::vector<std::string> members_beside(const PortNames& port);
// Whether a bond's member is up and not on standby.
bool carries_traffic(const std::string& member);

// Whether the RDMA device is made in software, so that its packets pass through the kernel's network stack.
bool is_software_device(const std::string& device);

// Why something on this host may be receiving on the netdev; empty if nothing suggests that.
std::string sign_of_use(const std::string& netdev);

class Netdev {
 public:
  // Throws Error if there is none of that name.
  explicit Netdev(const std::string& name);

  bool exists() const;
  // False also if the link has been down and come back since the last call.
  bool link_up();
  int mtu() const;
  // The adapter's, such as 0000:3b:00.0; empty for a virtual device.
  std::string bus_address() const;

 private:
  Descriptor socket_;
  unsigned index_;
  Descriptor carrier_losses_;  // the kernel's count, once link_up() has been called
  std::optional<uint64_t> known_losses_;
};

// Records the port's MAC, IP addresses, GIDs and LID as PortAddress.
std::unique_ptr<Tap> open_address_tap(const TapOptions& options, Recorder& recorder);

}  // namespace mcscope::capture

// What /proc and /sys say of netdevs, their addresses and their groups.
#pragma once

#include "capture/os/files.hpp"
#include "wire/events/host.hpp"

namespace mcscope::capture {

std::filesystem::path rdma_port_folder(const std::string& device, unsigned port);
bool is_ipoib(const std::string& netdev);
// The VLANs, bonds and bridges directly on a netdev, and the netdevs directly under one.
std::vector<std::string> netdevs_above(const std::string& netdev);
std::vector<std::string> netdevs_below(const std::string& netdev);
// The netdev itself, then all that are above it, or under it, however many lie between.
std::vector<std::string> with_uppers(const std::string& netdev);
std::vector<std::string> with_lowers(const std::string& netdev);
// The ports under a VLAN, bond or bridge, which hold the settings and counters; else the netdev itself.
std::vector<std::string> lowest_netdevs(const std::string& netdev);
// One for each partition of an InfiniBand port, the parent first. Port 0 is any.
std::vector<std::string> ipoib_netdevs(const std::string& device, unsigned port);
// Empty if the process has gone.
std::string process_name(uint32_t pid);
// From the first 24 bytes of an AF_INET, AF_INET6 or AF_IB sockaddr. Nothing for a wildcard.
std::optional<Gid> address_in(Bytes socket_address);

std::optional<uint32_t> parse_hex(std::string_view text);
// How an address is printed: byte by byte, or as 32-bit numbers in the host's order.
enum class Order : uint8_t { bytes, host_words };
std::optional<Gid> parse_address(std::string_view digits, Order order);
bool is_wildcard(const Gid& address);

// The parsers skip lines that they do not understand.
std::vector<wire::HostGroup> parse_igmp(std::string_view text);
std::vector<wire::HostGroup> parse_igmp6(std::string_view text);
// The entries of /proc/net/dev_mcast that are IPoIB addresses.
std::vector<wire::HostGroup> parse_ipoib_groups(std::string_view text);
// The MGID in an IPoIB link address, with or without colons.
std::optional<Gid> ipoib_mgid(std::string_view address);

}  // namespace mcscope::capture

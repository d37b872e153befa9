#include "capture/taps/host/kernel_files.hpp"

#include <net/if_arp.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace mcscope::capture {
namespace {

uint32_t count_in(std::string_view word) { return static_cast<uint32_t>(parse_number(word).value_or(0)); }

std::vector<std::string> linked_netdevs(const std::string& netdev, std::string_view prefix) {
  std::vector<std::string> linked;
  for (const std::string& name : names_in("/sys/class/net/" + netdev)) {
    if (name.starts_with(prefix)) linked.push_back(name.substr(prefix.size()));
  }
  return linked;
}

std::vector<std::string> stack_from(const std::string& netdev, std::string_view prefix,
                                    std::vector<std::string> stack = {}) {
  if (std::ranges::count(stack, netdev) != 0) return stack;
  stack.push_back(netdev);
  for (const std::string& next : linked_netdevs(netdev, prefix))
    stack = stack_from(next, prefix, std::move(stack));
  return stack;
}

}  // namespace

std::optional<uint32_t> parse_hex(std::string_view text) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, 16);
  return error == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<Gid> parse_address(std::string_view digits, Order order) {
  if (digits.size() != 8 && digits.size() != 32) return std::nullopt;
  Gid address = Gid::from_ipv4(0);
  uint8_t* at = &address.bytes[address.bytes.size() - digits.size() / 2];
  for (; !digits.empty(); digits.remove_prefix(8), at += 4) {
    const auto word = parse_hex(digits.substr(0, 8));
    if (!word) return std::nullopt;
    order == Order::bytes ? put_be32(at, *word) : store(at, *word);
  }
  return address;
}

bool is_wildcard(const Gid& address) { return address.empty() || address == Gid::from_ipv4(0); }

std::filesystem::path rdma_port_folder(const std::string& device, unsigned port) {
  return "/sys/class/infiniband/" + device + "/ports/" + std::to_string(port);
}

bool is_ipoib(const std::string& netdev) {
  return read_number("/sys/class/net/" + netdev + "/type") == ARPHRD_INFINIBAND;
}

std::vector<std::string> netdevs_above(const std::string& netdev) { return linked_netdevs(netdev, "upper_"); }
std::vector<std::string> netdevs_below(const std::string& netdev) { return linked_netdevs(netdev, "lower_"); }
std::vector<std::string> with_uppers(const std::string& netdev) { return stack_from(netdev, "upper_"); }
std::vector<std::string> with_lowers(const std::string& netdev) { return stack_from(netdev, "lower_"); }

std::vector<std::string> lowest_netdevs(const std::string& netdev) {
  if (netdev.empty()) return {};
  std::vector<std::string> lowest = with_lowers(netdev);
  std::erase_if(lowest, [](const std::string& name) { return !netdevs_below(name).empty(); });
  std::ranges::sort(lowest);
  return lowest;
}

std::vector<std::string> ipoib_netdevs(const std::string& device, unsigned port) {
  std::vector<std::string> netdevs = names_in("/sys/class/infiniband/" + device + "/device/net");
  std::erase_if(netdevs, [&](const std::string& netdev) {
    const uint64_t own_port = read_number("/sys/class/net/" + netdev + "/dev_port").value_or(0) + 1;
    return !is_ipoib(netdev) || (port != 0 && port != own_port);
  });
  std::sort(netdevs.begin(), netdevs.end());
  // A partition's child, or a bond, hangs under no adapter. Its address ends in the port's GUID all the same.
  const auto gid = Gid::parse(first_line(rdma_port_folder(device, std::max(port, 1U)) / "gids/0"));
  std::vector<std::string> all = names_in("/sys/class/net");
  std::sort(all.begin(), all.end());
  for (const std::string& netdev : all) {
    if (!gid || !is_ipoib(netdev) || std::count(netdevs.begin(), netdevs.end(), netdev) != 0) continue;
    const auto own = ipoib_mgid(read_text("/sys/class/net/" + netdev + "/address").value_or(""));
    if (own && own->guid() == gid->guid()) netdevs.push_back(netdev);
  }
  return netdevs;
}

std::string process_name(uint32_t pid) {
  return std::string(trim(read_text("/proc/" + std::to_string(pid) + "/comm").value_or("")));
}

std::optional<Gid> address_in(Bytes socket_address) {
  if (socket_address.size() < 24) return std::nullopt;
  const auto family = load<sa_family_t>(socket_address.data());
  if (family != AF_INET && family != AF_INET6 && family != AF_IB) return std::nullopt;
  const Gid address =
      family == AF_INET ? Gid::from_ipv4(be32(&socket_address[4])) : Gid::from_bytes(&socket_address[8]);
  return is_wildcard(address) ? std::nullopt : std::optional(address);
}

// A line for each netdev, and below it an indented one for each of its groups.
std::vector<wire::HostGroup> parse_igmp(std::string_view text) {
  std::vector<wire::HostGroup> groups;
  std::string_view netdev;
  for (const std::string_view line : split(text, '\n')) {
    const Words words = words_of(line, " \t:");
    if (words.size() < 2) continue;
    if (!line.starts_with('\t')) {
      netdev = words[1];
    } else if (const auto group = parse_address(words[0], Order::host_words)) {
      groups.push_back({.netdev = std::string(netdev), .group = *group, .users = count_in(words[1])});
    }
  }
  return groups;
}

std::vector<wire::HostGroup> parse_igmp6(std::string_view text) {
  std::vector<wire::HostGroup> groups;
  for (const std::string_view line : split(text, '\n')) {
    const Words words = words_of(line);
    if (words.size() < 4) continue;
    if (const auto group = parse_address(words[2], Order::bytes))
      groups.push_back({.netdev = std::string(words[1]), .group = *group, .users = count_in(words[3])});
  }
  return groups;
}

std::optional<Gid> ipoib_mgid(std::string_view address) {
  std::string digits(trim(address));
  std::erase(digits, ':');
  // Flags and a QPN, then the GID.
  return digits.size() == 40 ? parse_address(std::string_view(digits).substr(8), Order::bytes) : std::nullopt;
}

std::vector<wire::HostGroup> parse_ipoib_groups(std::string_view text) {
  std::vector<wire::HostGroup> groups;
  for (const std::string_view line : split(text, '\n')) {
    const Words words = words_of(line);
    if (words.size() < 5) continue;
    if (const auto mgid = ipoib_mgid(words[4])) {
      groups.push_back({.table = wire::HostTable::ipoib_groups,
                        .netdev = std::string(words[1]),
                        .group = *mgid,
                        .users = count_in(words[2])});
    }
  }
  return groups;
}

}  // namespace mcscope::capture

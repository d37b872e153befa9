#include "capture/taps/socket/tables.hpp"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "capture/taps/host/kernel_files.hpp"

namespace mcscope::capture {
namespace {

Gid diag_address(uint8_t family, const void* words) {
  const auto* bytes = static_cast<const uint8_t*>(words);
  return family == AF_INET ? Gid::from_ipv4(be32(bytes)) : Gid::from_bytes(bytes);
}

// All hosts, the interface-local groups, and the solicited-node groups.
bool is_automatic(const Gid& group) {
  if (group.is_ipv4()) return group.ipv4() == 0xe0000001;
  const bool link_local = group.prefix() == 0xff02ULL << 48;
  return (group.bytes[1] & 0xf) == 1 || (link_local && (group.guid() == 1 || group.guid() >> 24 == 0x1ff));
}

void add_source(std::string& list, const Gid& source) {
  (list += list.empty() ? "" : ",") += source.short_text();
}

}  // namespace

std::vector<SocketReading> list_udp_sockets(Netlink& sock_diag, Netdevs& netdevs) {
  std::vector<SocketReading> sockets;
  const auto add = [&](Bytes body) {
    if (body.size() < sizeof(inet_diag_msg)) return;
    const auto entry = load<inet_diag_msg>(body.data());
    const NetlinkAttributes attributes(body.subspan(sizeof entry));
    const auto memory = [&](size_t index) { return attributes.number<uint32_t>(INET_DIAG_SKMEMINFO, index); };
    const Gid peer = diag_address(entry.idiag_family, entry.id.idiag_dst);
    sockets.push_back({.socket = {.inode = entry.idiag_inode,
                                  .address = diag_address(entry.idiag_family, entry.id.idiag_src),
                                  .port = ntohs(entry.id.idiag_sport),
                                  .ipv6_only = attributes.number<uint8_t>(INET_DIAG_SKV6ONLY) != 0,
                                  .netdev = netdevs.name_of(entry.id.idiag_if),
                                  .peer = is_wildcard(peer) ? std::nullopt : std::optional(peer),
                                  .peer_port = ntohs(entry.id.idiag_dport),
                                  .option_memory = memory(SK_MEMINFO_OPTMEM)},
                       .drops = memory(SK_MEMINFO_DROPS),
                       .queued = memory(SK_MEMINFO_RMEM_ALLOC)});
  };
  for (const auto& [family, file] : {std::pair(AF_INET, "/proc/net/udp"), {AF_INET6, "/proc/net/udp6"}}) {
    const inet_diag_req_v2 request{.sdiag_family = static_cast<uint8_t>(family),
                                   .sdiag_protocol = IPPROTO_UDP,
                                   .idiag_ext = 1 << (INET_DIAG_SKMEMINFO - 1),
                                   .idiag_states = UINT32_MAX};
    const size_t before = sockets.size();
    if (sock_diag.dump(SOCK_DIAG_BY_FAMILY, request, add) == 0) continue;
    sockets.resize(before);
    const std::string text = family == AF_INET ? require_text(file) : read_text(file).value_or("");
    std::ranges::move(parse_udp_sockets(text), std::back_inserter(sockets));
  }
  return sockets;
}

std::vector<SocketReading> parse_udp_sockets(std::string_view text) {
  enum Column : uint8_t { kAddress = 1, kPort, kPeer, kPeerPort, kQueued = 7, kInode = 13, kDrops = 16 };
  std::vector<SocketReading> sockets;
  for (const std::string_view line : split(text, '\n')) {
    const Words words = words_of(line, " :");
    if (words.size() <= kDrops) continue;
    const auto address = parse_address(words[kAddress], Order::host_words);
    const auto peer = parse_address(words[kPeer], Order::host_words);
    const auto port = parse_hex(words[kPort]);
    const auto drops = parse_number(words[kDrops]);
    if (!address || !peer || !port || !drops) continue;
    sockets.push_back(
        {.socket = {.inode = parse_number(words[kInode]).value_or(0),
                    .address = *address,
                    .port = static_cast<uint16_t>(*port),
                    .peer = is_wildcard(*peer) ? std::nullopt : peer,
                    .peer_port = static_cast<uint16_t>(parse_hex(words[kPeerPort]).value_or(0))},
         .drops = static_cast<uint32_t>(*drops),
         .queued = parse_hex(words[kQueued]).value_or(0)});
  }
  return sockets;
}

std::vector<wire::GroupJoin> parse_joins(std::string_view igmp, std::string_view igmp6,
                                         std::string_view filters,
                                         const std::function<std::string(uint32_t index)>& netdev_name) {
  struct Joined {
    wire::GroupJoin join;
    uint32_t users = 0;
  };
  std::map<std::pair<std::string, Gid>, Joined> table;
  for (const auto& groups : {parse_igmp(igmp), parse_igmp6(igmp6)}) {
    for (const wire::HostGroup& entry : groups) {
      if (!is_automatic(entry.group))
        table[{entry.netdev, entry.group}] = {{.netdev = entry.netdev, .group = entry.group}, entry.users};
    }
  }
  // Index, a name cut to six letters, group, source, and how many joins include and exclude the source.
  for (const std::string_view line : split(filters, '\n')) {
    const Words words = words_of(line);
    const auto index = words.size() == 6 ? parse_number(words[0]) : std::nullopt;
    if (!index) continue;
    const auto address = [](std::string_view word) {
      return parse_address(word.substr(word.starts_with("0x") ? 2 : 0), Order::bytes);
    };
    const auto group = address(words[2]);
    const auto source = address(words[3]);
    if (!group || !source) continue;
    const auto found = table.find({netdev_name(static_cast<uint32_t>(*index)), *group});
    if (found == table.end()) continue;
    auto& [join, users] = found->second;
    const uint64_t including = parse_number(words[4]).value_or(0);
    if (including != 0) add_source(join.included, *source);
    const uint64_t excluding = parse_number(words[5]).value_or(0);
    if (excluding != 0) add_source(excluding == users ? join.excluded : join.partly_excluded, *source);
    join.only_included |= including == users;
  }
  std::vector<wire::GroupJoin> joins;
  for (auto& [key, joined] : table) joins.push_back(std::move(joined.join));
  return joins;
}

std::vector<wire::Route> parse_routes(std::istream& text) {
  constexpr size_t kMostRoutes = 1000;
  std::vector<wire::Route> routes;
  for (std::string line; std::getline(text, line);) {
    const Words words = words_of(line);
    if (words.size() < 8) continue;
    const auto prefix = parse_address(words[1], Order::host_words);
    const auto mask = parse_hex(words[7]);
    if (!prefix || !mask) continue;
    if (routes.size() == kMostRoutes) return {};
    routes.push_back({*prefix, static_cast<uint8_t>(std::popcount(*mask)), std::string(words[0])});
  }
  return routes;
}

// snmp and netstat have a line of names and then one of values; in the others each value follows its name.
int64_t counter_in(std::string_view text, std::string_view section, std::string_view name) {
  const auto number = [](const Words& words, size_t index) {
    return static_cast<int64_t>(index < words.size() ? parse_number(words[index]).value_or(0) : 0);
  };
  const std::string start = section.empty() ? std::string(name) : std::string(section) + ":";
  std::optional<size_t> column;
  for (size_t at = 0; (at = text.find(start, at)) != std::string_view::npos; at += start.size()) {
    if (at != 0 && text[at - 1] != '\n') continue;
    const Words words = words_of(text.substr(at, text.find('\n', at) - at));
    if (column) return number(words, *column);
    const auto index = static_cast<size_t>(std::ranges::find(words, name) - words.begin());
    if (index == words.size()) continue;
    if (index + 1 < words.size() && parse_number(words[index + 1])) return number(words, index + 1);
    column = index;
  }
  return 0;
}

NetdevCounts parse_netdev_counts(std::string_view text, std::string_view netdev) {
  enum Column : uint8_t { kReceived = 2, kTransmitDrops = 12 };
  NetdevCounts counts;
  for (const std::string_view line : split(text, '\n')) {
    const Words words = words_of(line, " :");
    if (words.size() <= kTransmitDrops) continue;
    if (words[0] == netdev || netdev == "any") counts.received += parse_number(words[kReceived]).value_or(0);
    if (words[0] == netdev) counts.transmit_drops = parse_number(words[kTransmitDrops]).value_or(0);
  }
  return counts;
}

}  // namespace mcscope::capture

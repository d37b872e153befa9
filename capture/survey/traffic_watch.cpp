#include "capture/survey/traffic_watch.hpp"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/error.hpp"

namespace mcscope::capture {
namespace {

// A jump reaches 255 instructions, and a filter must fit into optmem_max. Past these limits the watch
// samples.
constexpr size_t kMostGroups = 64;
constexpr size_t kMostReported = 160;
constexpr int kBatch = 256;

constexpr uint32_t kIpv6Header = 40;
constexpr uint32_t kSpread = 0x9e3779b1;

// As the filter computes it.
uint32_t key_of(const TrafficWatch::Sighting& seen) {
  return (seen.netdev * 2 + (seen.sent ? 1 : 0)) * kSpread + seen.group.ipv4();
}

constexpr sock_filter load_word(int offset) {
  return {BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)};
}
constexpr sock_filter load_byte(uint32_t offset) { return {BPF_LD | BPF_B | BPF_ABS, 0, 0, offset}; }
constexpr sock_filter compute(uint16_t operation, uint32_t value = 0) {
  return {static_cast<uint16_t>(BPF_ALU | operation), 0, 0, value};
}
constexpr sock_filter skip_if(uint16_t test, uint32_t value, size_t then, size_t otherwise) {
  return {static_cast<uint16_t>(BPF_JMP | test), static_cast<uint8_t>(then), static_cast<uint8_t>(otherwise),
          value};
}
constexpr sock_filter kRefuse{BPF_RET | BPF_K, 0, 0, 0};
constexpr sock_filter kCopyToX{BPF_MISC | BPF_TAX, 0, 0, 0};

}  // namespace

TrafficWatch::TrafficWatch(std::vector<Gid> groups)
    : groups_(std::move(groups)), socket_(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
  if (!socket_ && errno == EPERM) throw Error("capturing needs root, or CAP_NET_RAW; run it with sudo");
  if (!socket_) throw os_error("cannot watch the netdevs");
  set_filter();
  const sockaddr_ll all{.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL)};
  if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&all), sizeof all) != 0)
    throw os_error("cannot watch the netdevs");
}

void TrafficWatch::set_filter() {
  // Only UDP counts: IGMP and MLD are addressed to the group too. This leaves the group's last word in A.
  std::vector<sock_filter> program = {load_word(SKF_AD_OFF + SKF_AD_PROTOCOL),
                                      skip_if(BPF_JEQ, ETH_P_IP, 0, 4),
                                      load_byte(9),
                                      skip_if(BPF_JEQ, IPPROTO_UDP, 0, 8),
                                      load_word(16),
                                      skip_if(BPF_JGE, 0xe000'0000, 8, 6),
                                      skip_if(BPF_JEQ, ETH_P_IPV6, 0, 5),
                                      load_byte(24),
                                      skip_if(BPF_JEQ, 0xff, 0, 3),
                                      load_byte(6),
                                      skip_if(BPF_JEQ, IPPROTO_UDP, 2, 0),
                                      skip_if(BPF_JEQ, IPPROTO_FRAGMENT, 1, 0),
                                      kRefuse,
                                      load_word(36)};
  if (!groups_.empty() && groups_.size() <= kMostGroups) {
    for (size_t at = 0; at < groups_.size(); ++at)
      program.push_back(skip_if(BPF_JEQ, groups_[at].ipv4(), groups_.size() - at, 0));
    program.push_back(kRefuse);
  }
  program.insert(
      program.end(),
      {kCopyToX, load_word(SKF_AD_OFF + SKF_AD_PKTTYPE), skip_if(BPF_JEQ, PACKET_OUTGOING, 0, 3),
       sock_filter{BPF_MISC | BPF_TXA, 0, 0, 0}, compute(BPF_ADD, kSpread), kCopyToX,
       load_word(SKF_AD_OFF + SKF_AD_IFINDEX), compute(BPF_MUL, 2 * kSpread), compute(BPF_ADD | BPF_X)});
  for (size_t at = 0; at < reported_.size(); ++at)
    program.push_back(skip_if(BPF_JEQ, reported_[at], reported_.size() - at, 0));
  program.insert(program.end(), {sock_filter{BPF_RET | BPF_K, 0, 0, kIpv6Header}, kRefuse});

  const sock_fprog filter{static_cast<uint16_t>(program.size()), program.data()};
  if (setsockopt(socket_.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0)
    throw os_error("cannot watch the netdevs");
}

std::vector<TrafficWatch::Sighting> TrafficWatch::take(Duration patience) {
  pollfd waiting{.fd = socket_.get(), .events = POLLIN};
  if (poll(&waiting, 1, static_cast<int>(patience / kMillisecond)) <= 0) return {};
  std::vector<Sighting> sightings;
  const size_t before = reported_.size();
  for (int taken = 0; taken < kBatch; ++taken) {
    sockaddr_ll from{};
    socklen_t size = sizeof from;
    std::array<uint8_t, kIpv6Header> header{};
    if (recvfrom(socket_.get(), header.data(), header.size(), MSG_DONTWAIT,
                 reinterpret_cast<sockaddr*>(&from), &size) < 0)
      break;
    const Sighting seen{.group = from.sll_protocol == htons(ETH_P_IP) ? Gid::from_ipv4(be32(&header[16]))
                                                                      : Gid::from_bytes(&header[24]),
                        .netdev = static_cast<uint32_t>(from.sll_ifindex),
                        .sent = from.sll_pkttype == PACKET_OUTGOING};
    if (std::ranges::count(reported_, key_of(seen)) != 0) continue;
    if (reported_.size() < kMostReported) reported_.push_back(key_of(seen));
    sightings.push_back(seen);
  }
  if (reported_.size() != before) set_filter();
  return sightings;
}

}  // namespace mcscope::capture

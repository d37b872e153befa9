#include <rte_ethdev.h>
#include <rte_flow.h>

#include <algorithm>
#include <numeric>

#include "capture/sources/dpdk/eal.hpp"

namespace mcscope::capture {
namespace {

// UDP to the addresses that share `group`'s first `bits`.
bool add_rule(uint16_t port, uint32_t priority, const Gid& group, int bits, const rte_flow_action& action) {
  Gid mask;
  for (int bit = 0; bit < bits; ++bit) mask.bytes[bit / 8] |= static_cast<uint8_t>(0x80 >> bit % 8);
  std::array<rte_flow_item_ipv4, 2> ipv4{};
  std::array<rte_flow_item_ipv6, 2> ipv6{};
  std::memcpy(&ipv4[0].hdr.dst_addr, &group.bytes[12], 4);
  std::memcpy(&ipv4[1].hdr.dst_addr, mask.bytes.data(), 4);
  std::memcpy(&ipv6[0].hdr.dst_addr, group.bytes.data(), 16);
  std::memcpy(&ipv6[1].hdr.dst_addr, mask.bytes.data(), 16);
  const rte_flow_item network = group.is_ipv4()
                                    ? rte_flow_item{RTE_FLOW_ITEM_TYPE_IPV4, ipv4.data(), nullptr, &ipv4[1]}
                                    : rte_flow_item{RTE_FLOW_ITEM_TYPE_IPV6, ipv6.data(), nullptr, &ipv6[1]};
  const std::array<rte_flow_item, 4> pattern = {
      {{RTE_FLOW_ITEM_TYPE_ETH}, network, {RTE_FLOW_ITEM_TYPE_UDP}, {RTE_FLOW_ITEM_TYPE_END}}};
  const std::array<rte_flow_action, 2> actions = {action, {RTE_FLOW_ACTION_TYPE_END}};
  const rte_flow_attr attributes{.priority = priority, .ingress = 1};
  rte_flow_error error{};
  return rte_flow_create(port, &attributes, pattern.data(), actions.data(), &error) != nullptr;
}

}  // namespace

// Dropping the other groups, rather than accepting only these, leaves IGMP, MADs and pauses to arrive as
// ever.
bool narrow_to_groups(uint16_t port, const wire::GroupFilter& groups, uint16_t queues) {
  std::vector<uint16_t> all_queues(queues);
  std::iota(all_queues.begin(), all_queues.end(), uint16_t{0});
  const rte_flow_action_queue first{.index = 0};
  const rte_flow_action_rss spread{.types = RTE_ETH_RSS_IP, .queue_num = queues, .queue = all_queues.data()};
  const rte_flow_action accept = queues == 1 ? rte_flow_action{RTE_FLOW_ACTION_TYPE_QUEUE, &first}
                                             : rte_flow_action{RTE_FLOW_ACTION_TYPE_RSS, &spread};
  const rte_flow_action drop{RTE_FLOW_ACTION_TYPE_DROP};
  // Some drivers take 0 for "any priority".
  constexpr uint32_t kFirst = 1, kSecondly = 2;
  const auto accepted = [&](const Gid& group) {
    return add_rule(port, kFirst, group, group.is_ipv4() ? 32 : 128, accept);
  };
  if (std::all_of(groups.addresses.begin(), groups.addresses.end(), accepted) &&
      add_rule(port, kSecondly, Gid::from_ipv4(0xe000'0000), 4, drop) &&
      add_rule(port, kSecondly, Gid::from_halves(uint64_t{0xff} << 56, 0), 8, drop)) {
    return true;
  }
  rte_flow_error error{};
  rte_flow_flush(port, &error);
  return false;
}

}  // namespace mcscope::capture

#include "capture/sources/pcap/filter.hpp"

#include <fmt/core.h>

namespace mcscope::capture {
namespace {

// Of RDMA that is not to a group: datagrams to QP 0 or 1, CNPs, and every eighth PSN for the sampler.
std::string unicast_rdma(std::string_view layer, int bth) {
  return fmt::format("({0}[{1}] = 0x81 or {0}[{2}:4] & 0xfffffe = 0 or {0}[{3}] & 7 = 0)", layer, bth,
                     bth + 4, bth + 11);
}

// An IPv4 group that is named by its MGID, or a long list, is left to the pipeline.
std::string ipv4_groups(const wire::GroupFilter& groups) {
  constexpr size_t kLongestList = 64;
  const char* any = "ip[16] & 0xf0 = 0xe0";
  if (groups.empty() || !groups.mlids.empty() || groups.addresses.size() > kLongestList) return any;
  std::string list;
  for (const Gid& group : groups.addresses) {
    if (!group.is_ipv4()) return any;
    list += fmt::format("{}ip[16:4] = {:#x}", list.empty() ? "" : " or ", group.ipv4());
  }
  return list;
}

}  // namespace

std::string kernel_filter(const SourceOptions& options, wire::LinkType link) {
  using wire::LinkType;
  const int header = link == LinkType::ethernet        ? 14
                     : link == LinkType::linux_cooked  ? 16
                     : link == LinkType::linux_cooked2 ? 20
                                                       : 0;
  if (options.all || header == 0) return {};
  // The kernel has taken off the outer VLAN tag by now. Frames with a further tag, and tunnels, which a
  // mirror session may use, are left to the pipeline.
  return fmt::format(
      "(ip and ({0} or ip[9] = 2 or ip[9] = 47 or ip[9] = 103 or (ip[9] = 17 and ip[6:2] & 0x1fff = 0 and "
      "(udp[2:2] = 4789 or udp[2:2] = 8472 or (udp[2:2] = 4791 and {1}))))) or "
      "(ip6 and (ip6[24] = 0xff or ip6[6] = 0 or ip6[6] = 47 or (ip6[6] = 17 and "
      "(ip6[42:2] = 4789 or ip6[42:2] = 8472 or (ip6[42:2] = 4791 and {2}))))) or "
      "(ether proto 0x8915 and (link[{4}] = 0xff or {3})) or ether proto 0x8808 or ether proto 0x88cc or "
      "ether proto 0x8100 or ether proto 0x88a8 or ether proto 0x9100",
      ipv4_groups(options.groups), unicast_rdma("udp", 8), unicast_rdma("ip6", 48),
      unicast_rdma("link", header + 40), header + 24);
}

}  // namespace mcscope::capture

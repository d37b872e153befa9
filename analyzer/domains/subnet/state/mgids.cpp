#include "analyzer/domains/subnet/state/mgids.hpp"

#include "analyzer/core/fabric_groups.hpp"

namespace mcscope::analyzer {

bool is_solicited_node(const Gid& mgid) {
  return (mgid.prefix() & 0xff00'ffff'0000'ffff) == 0xff00'601b'0000'0000 && mgid.guid() >> 24 == 0x1ff;
}

std::string_view group_kind(const Gid& mgid) {
  if (is_broadcast(mgid)) return "IPoIB broadcast";
  if (is_solicited_node(mgid)) return "IPv6 solicited-node";
  switch (be16(mgid.bytes.data() + 2)) {
    case 0x401b: return "IPoIB IPv4";
    case 0x601b: return "IPoIB IPv6";
    case 0x4001: return "rdma_cm IPv4";
    case 0x6001: return "rdma_cm IPv6";
    case 0xa01b: return "SA-assigned";
    default: return "other";
  }
}

bool is_link_control(const Gid& mgid) {
  const auto ip = ip_group_of(mgid);
  if (!pkey_of(mgid) || !ip) return false;
  return ip->is_ipv4() ? is_broadcast(mgid) || ip->ipv4() >> 8 == 0xe00000
                       : is_solicited_node(mgid) || mgid.guid() <= 0x1'0003;
}

bool is_for_routers(const Gid& mgid) {
  return is_link_control(mgid) && (mgid.guid() == 0x2 || mgid.guid() == 0x16);
}

Gid likeness_of(const Gid& mgid) {
  Gid like = mgid;
  like.bytes[1] = 0;
  if (pkey_of(mgid)) like.bytes[3] = like.bytes[4] = like.bytes[5] = 0;
  return like;
}

}  // namespace mcscope::analyzer

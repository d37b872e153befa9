// Hooks for what ties a QP to a group: attaches, flow rules and address handles.
#include <net/if.h>

#include <algorithm>

#include "capture/run/tap/objects.hpp"
#include "wire/events/program.hpp"

namespace mcscope::tap {
namespace {

struct Flow {
  uint32_t qpn = 0;
  uint32_t id = 0;
};

constinit Table<Flow> flows;

template <class Call>
int attach_or_detach(const ibv_qp* qp, const ibv_gid* group, uint16_t mlid, bool detach, const Call& call) {
  if (!recording()) return call();
  const uint64_t began = ring::monotonic_stamp();
  const int result = call();
  const KeepErrno keep;
  record(wire::ProgramAttach{.qpn = qp->qp_num,
                             .mgid = Gid::from_bytes(group->raw),
                             .mlid = mlid,
                             .detach = detach,
                             .error = static_cast<uint32_t>(result == -1 ? keep.value : std::abs(result)),
                             .took = static_cast<Duration>(ring::monotonic_stamp() - began)});
  return result;
}

void record_address(const ibv_ah* handle, const ibv_ah_attr& asked) {
  wire::AddressHandle address{.handle = reinterpret_cast<uintptr_t>(handle),
                              .device = handle->context->device->name,
                              .port = asked.port_num,
                              .mgid = Gid::from_bytes(asked.grh.dgid.raw),
                              .dlid = asked.dlid,
                              .sl = asked.sl,
                              .traffic_class = asked.grh.traffic_class,
                              .hop_limit = asked.grh.hop_limit,
                              .static_rate = asked.static_rate,
                              .gid_index = asked.grh.sgid_index};
  ibv_gid_entry entry{};
  const auto query = MCSCOPE_VERBS(_ibv_query_gid_ex);  // since rdma-core 32
  if (query != nullptr &&
      query(handle->context, address.port, address.gid_index, &entry, 0, sizeof entry) == 0) {
    address.gid_kind = static_cast<wire::GidType>(entry.gid_type);
    std::array<char, IF_NAMESIZE> name{};
    if (entry.ndev_ifindex != 0 && if_indextoname(entry.ndev_ifindex, name.data()) != nullptr)
      address.netdev = name.data();
  } else {
    MCSCOPE_VERBS(ibv_query_gid)(handle->context, address.port, address.gid_index, &entry.gid);
  }
  address.source = Gid::from_bytes(entry.gid.raw);
  record(address);
}

template <class Mask>
bool is_exact(const Mask& mask) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&mask);
  return std::all_of(bytes, bytes + sizeof mask, [](uint8_t byte) { return byte == 0xff; });
}

template <class Spec>
void read_ipv4(const Spec& spec, wire::FlowRule& rule) {
  if (is_exact(spec.mask.dst_ip)) rule.destination = Gid::from_ipv4(be32toh(spec.val.dst_ip));
  if (is_exact(spec.mask.src_ip)) rule.source = Gid::from_ipv4(be32toh(spec.val.src_ip));
}

void read_spec(const ibv_flow_spec& spec, wire::FlowRule& rule) {
  constexpr uint16_t kVlanId = 0x0fff;
  switch (spec.hdr.type) {
    case IBV_FLOW_SPEC_ETH:
      if (is_exact(spec.eth.mask.dst_mac)) rule.mac = be48(spec.eth.val.dst_mac);
      if ((be16toh(spec.eth.mask.vlan_tag) & kVlanId) == kVlanId)
        rule.vlan = be16toh(spec.eth.val.vlan_tag) & kVlanId;
      return;
    case IBV_FLOW_SPEC_IPV4: return read_ipv4(spec.ipv4, rule);
    case IBV_FLOW_SPEC_IPV4_EXT: return read_ipv4(spec.ipv4_ext, rule);
    case IBV_FLOW_SPEC_IPV6:
      if (is_exact(spec.ipv6.mask.dst_ip)) rule.destination = Gid::from_bytes(spec.ipv6.val.dst_ip);
      if (is_exact(spec.ipv6.mask.src_ip)) rule.source = Gid::from_bytes(spec.ipv6.val.src_ip);
      return;
    case IBV_FLOW_SPEC_UDP:
      if (is_exact(spec.tcp_udp.mask.dst_port)) rule.destination_port = be16toh(spec.tcp_udp.val.dst_port);
      if (is_exact(spec.tcp_udp.mask.src_port)) rule.source_port = be16toh(spec.tcp_udp.val.src_port);
      return;
    default: return;
  }
}

ibv_flow* create_flow(ibv_qp* qp, ibv_flow_attr* asked) {
  ibv_flow* handle = contexts.find(qp->context)->create_flow(qp, asked);
  const KeepErrno keep;
  wire::FlowRule rule{.qpn = qp->qp_num,
                      .id = next_number(),
                      .error = static_cast<uint32_t>(handle != nullptr ? 0
                                                     : keep.value != 0 ? keep.value
                                                                       : EINVAL),
                      .type = static_cast<uint8_t>(asked->type),
                      .priority = asked->priority,
                      .dont_trap = (asked->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0};
  const auto* at = reinterpret_cast<const uint8_t*>(asked + 1);
  for (int index = 0; index < asked->num_of_specs; ++index) {
    ibv_flow_spec spec{};
    std::memcpy(&spec, at, sizeof spec.hdr);
    if (spec.hdr.size < sizeof spec.hdr || spec.hdr.size > sizeof spec) break;
    std::memcpy(&spec, at, spec.hdr.size);
    read_spec(spec, rule);
    at += spec.hdr.size;
  }
  // A kernel-bypass TCP stack makes a rule for each connection.
  if (rule.destination ? !rule.destination->is_multicast() : rule.mac && (*rule.mac >> 40 & 1) == 0) {
    if (handle != nullptr) flows.erase(handle);
    return handle;
  }
  if (handle != nullptr) flows.set(flows.key_of(handle), [&](Flow& flow) { flow = {rule.qpn, rule.id}; });
  record(rule);
  return handle;
}

int destroy_flow(ibv_flow* handle) {
  if (const Flow* flow = flows.find(handle)) {
    const KeepErrno keep;
    record(wire::FlowRule{.qpn = flow->qpn, .id = flow->id, .removed = true});
    flows.erase(handle);
  }
  return contexts.find(handle->context)->destroy_flow(handle);
}

}  // namespace

void divert_flows(verbs_context& context, Context& original) {
  divert(context.ibv_create_flow, original.create_flow, create_flow);
  divert(context.ibv_destroy_flow, original.destroy_flow, destroy_flow);
}

MCSCOPE_HOOK int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t mlid) {
  return attach_or_detach(qp, group, mlid, false,
                          [&] { return MCSCOPE_VERBS(ibv_attach_mcast)(qp, group, mlid); });
}

MCSCOPE_HOOK int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t mlid) {
  return attach_or_detach(qp, group, mlid, true,
                          [&] { return MCSCOPE_VERBS(ibv_detach_mcast)(qp, group, mlid); });
}

MCSCOPE_HOOK ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* asked) {
  ibv_ah* handle = MCSCOPE_VERBS(ibv_create_ah)(pd, asked);
  const KeepErrno keep;
  if (handle != nullptr && asked->is_global != 0 && Gid::from_bytes(asked->grh.dgid.raw).is_multicast() &&
      recording())
    record_address(handle, *asked);
  return handle;
}

}  // namespace mcscope::tap

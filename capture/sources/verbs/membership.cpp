#include "capture/sources/verbs/membership.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <poll.h>

namespace mcscope::capture::verbs {
namespace {

constexpr Duration kJoinPatience = 15 * kSecond;

sockaddr_storage socket_address(const Gid& address) {
  sockaddr_storage storage{};
  if (address.is_ipv4()) {
    const sockaddr_in ipv4{.sin_family = AF_INET, .sin_addr = {htonl(address.ipv4())}};
    std::memcpy(&storage, &ipv4, sizeof ipv4);
  } else {
    const sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_addr = load<in6_addr>(address.bytes.data())};
    std::memcpy(&storage, &ipv6, sizeof ipv6);
  }
  return storage;
}

// Of the wanted family if the netdev has one.
sockaddr_storage address_of(const std::string& netdev, sa_family_t wanted) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw os_error("cannot list this host's addresses");
  const Handle<ifaddrs, freeifaddrs> list(first);
  sockaddr_storage found{};
  for (const ifaddrs* entry = first; entry != nullptr && found.ss_family != wanted; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_name != netdev) continue;
    const sa_family_t family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    std::memcpy(&found, entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  }
  if (found.ss_family != AF_UNSPEC) return found;
  throw Error(
      fmt::format("rdma_cm joins from an IP address, and {} has none; -i names another netdev of the port",
                  netdev.empty() ? "the port" : netdev));
}

}  // namespace

bool is_ipoib_group(const Gid& mgid) { return pkey_of(mgid) && mgid.bytes[3] == 0x1b; }

Membership::Membership(const Port& port, const std::string& netdev, const Gid& group)
    : group_(group), channel_(made(rdma_create_event_channel(), "open rdma_cm (is rdma_ucm loaded?)")) {
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel_.get(), &id, nullptr, is_ipoib_group(group) ? RDMA_PS_IPOIB : RDMA_PS_UDP),
        "create an rdma_cm ID");
  id_.reset(id);
  sockaddr_storage destination = socket_address(ip_group_of(group).value_or(group));
  sockaddr_storage source = address_of(netdev, destination.ss_family);
  check(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&source)), "bind an rdma_cm ID to the port's address");
  if (id->verbs == nullptr || id->verbs->device->name != port.device || id->port_num != port.number) {
    throw Error(fmt::format("the address of {} does not lead to {}", netdev, port.name()));
  }
  if (rdma_join_multicast(id, reinterpret_cast<sockaddr*>(&destination), nullptr) != 0) {
    throw os_error("cannot join " + group_text(group));
  }
  while (address_.mgid.empty()) {
    if (!take_event(kJoinPatience)) throw Error("the join of " + group_text(group) + " got no answer");
  }
  if (!stands_for(address_.mgid, group)) {
    throw Error(fmt::format("rdma_cm on {} joins {} rather than {}; -i names another netdev of the port",
                            netdev, address_.mgid.text(), group.text()));
  }
}

void Membership::check_events() {
  while (take_event(0)) continue;
}

bool Membership::take_event(Duration patience) {
  pollfd channel{.fd = channel_->fd, .events = POLLIN};
  rdma_cm_event* taken = nullptr;
  if (poll(&channel, 1, static_cast<int>(patience / kMillisecond)) <= 0) return false;
  check(rdma_get_cm_event(channel_.get(), &taken), "read an rdma_cm event");
  const Handle<rdma_cm_event, rdma_ack_cm_event> event(taken);
  if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN) {
    const rdma_ud_param& joined = event->param.ud;
    address_ = {Gid::from_bytes(joined.ah_attr.grh.dgid.raw), joined.ah_attr.dlid, joined.qkey,
                joined.ah_attr};
  } else if (event->event == RDMA_CM_EVENT_MULTICAST_ERROR || event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    const char* what = address_.mgid.empty() ? "cannot join " : "lost the membership of ";
    throw os_error(what + group_text(group_), event->status != 0 ? std::abs(event->status) : ENODEV);
  }
  return true;
}

// The kernel wants some multicast LID on InfiniBand; mlx4 and mlx5 then attach by the MGID alone.
Attachment::Attachment(const Port& port, ibv_qp* qp, const GroupAddress& group)
    : qp_(qp),
      mgid_(load<ibv_gid>(group.mgid.bytes.data())),
      mlid_(group.mlid == 0 && !port.ethernet() ? 0xc000 : group.mlid) {
  if (const int code = ibv_attach_mcast(qp_, &mgid_, mlid_)) {
    const ibv_device_attr& limits = port.limits.orig_attr;
    throw os_error(
        fmt::format("cannot attach to {} ({} takes {} groups, with {} QPs each)", group_text(group.mgid),
                    port.device, limits.max_mcast_grp, limits.max_mcast_qp_attach),
        code);
  }
}

}  // namespace mcscope::capture::verbs

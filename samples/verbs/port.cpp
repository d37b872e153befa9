#include "samples/verbs/port.hpp"

#include <netinet/in.h>

namespace mcscope::sample {
namespace {

constexpr int kResolveMilliseconds = 10'000;

class SocketAddress {
 public:
  explicit SocketAddress(const Gid& address, uint32_t scope = 0) {
    if (address.is_ipv4()) {
      const sockaddr_in v4{.sin_family = AF_INET, .sin_addr = {htonl(address.ipv4())}};
      std::memcpy(&storage, &v4, sizeof v4);
    } else {
      const sockaddr_in6 v6{
          .sin6_family = AF_INET6, .sin6_addr = load<in6_addr>(address.bytes.data()), .sin6_scope_id = scope};
      std::memcpy(&storage, &v6, sizeof v6);
    }
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
};

}  // namespace

Port::Port(const Options& options) : number_(static_cast<uint8_t>(options.port)) {
  std::string device = options.device;
  if (options.bind && device.empty()) {
    const CmId id = new_id();
    check(rdma_bind_addr(id.get(), SocketAddress(*options.bind).get()), "rdma_bind_addr");
    if (id->verbs == nullptr) throw Error(options.bind->short_text() + " is not on an RDMA device");
    device = ibv_get_device_name(id->verbs->device);
    number_ = id->port_num;
  }
  open_device(device);
  choose_gid(options);

  const bool infiniband = gid_.gid_type == IBV_GID_TYPE_IB;
  std::string join = options.join;
  if (join == "auto") join = infiniband || options.listen ? "cm" : "none";
  for (const Gid& name : options.groups) {
    Group group{.mgid = load<ibv_gid>(name.bytes.data())};
    if (join == "socket") {
      join_through_socket(name);
    } else if (join != "none") {
      if (infiniband && !options.bind) throw Error("on InfiniBand, give the IPoIB address with --bind");
      group = join_through_cm(name, options.bind.value_or(gid()), join == "send-only");
    }
    group.mlid = options.mlid.value_or(group.mlid);
    groups_.push_back(group);
  }
}

void Port::open_device(const std::string& name) {
  const Handle<ibv_device*, ibv_free_device_list> devices(
      made(ibv_get_device_list(nullptr), "no RDMA devices"));
  for (ibv_device** device = devices.get(); *device != nullptr; ++device) {
    if (!name.empty() && name != ibv_get_device_name(*device)) continue;
    context_.reset(made(ibv_open_device(*device), "ibv_open_device"));
    domain_.reset(made(ibv_alloc_pd(context()), "ibv_alloc_pd"));
    return;
  }
  throw Error(name.empty() ? "no RDMA devices" : "no RDMA device is called " + name);
}

void Port::choose_gid(const Options& options) {
  if (options.gid_index) {
    check(ibv_query_gid_ex(context(), number_, *options.gid_index, &gid_, 0), "--gid-index");
    return;
  }
  ibv_port_attr attributes{};
  check(ibv_query_port(context(), number_, &attributes), "ibv_query_port");
  for (int index = 0; index < attributes.gid_tbl_len; ++index) {
    if (ibv_query_gid_ex(context(), number_, index, &gid_, 0) != 0) continue;
    if (gid_.gid_type == IBV_GID_TYPE_IB) return;
    const bool suits = options.bind ? gid() == *options.bind : gid().is_ipv4() == options.groups[0].is_ipv4();
    if (suits && gid_.gid_type == IBV_GID_TYPE_ROCE_V2) return;
  }
  throw Error("no GID suits the group; choose one with --gid-index");
}

Port::CmId Port::new_id() {
  if (!channel_) channel_.reset(made(rdma_create_event_channel(), "rdma_create_event_channel"));
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_UDP), "rdma_create_id");
  return CmId(id);
}

rdma_ud_param Port::await(rdma_cm_event_type wanted) {
  rdma_cm_event* event = nullptr;
  check(rdma_get_cm_event(channel_.get(), &event), "rdma_get_cm_event");
  const Handle<rdma_cm_event, rdma_ack_cm_event> acknowledged(event);
  if (event->event != wanted) throw os_error(rdma_event_str(event->event), std::abs(event->status));
  return event->param.ud;
}

Group Port::join_through_cm(const Gid& group, const Gid& source, bool send_only) {
  rdma_cm_id* id = ids_.emplace_back(new_id()).get();
  SocketAddress destination(group, gid_.ndev_ifindex);
  check(rdma_resolve_addr(id, SocketAddress(source, gid_.ndev_ifindex).get(), destination.get(),
                          kResolveMilliseconds),
        "rdma_resolve_addr");
  await(RDMA_CM_EVENT_ADDR_RESOLVED);
  rdma_cm_join_mc_attr_ex request{
      .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
      .join_flags = send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
      .addr = destination.get()};
  check(rdma_join_multicast_ex(id, &request, nullptr), "rdma_join_multicast_ex");
  const ibv_ah_attr route = await(RDMA_CM_EVENT_MULTICAST_JOIN).ah_attr;
  return {.mgid = route.grh.dgid, .mlid = route.dlid};
}

void Port::join_through_socket(const Gid& group) {
  const group_req request{.gr_interface = gid_.ndev_ifindex, .gr_group = SocketAddress(group).storage};
  const int fd =
      sockets_.emplace_back(socket(request.gr_group.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)).get();
  check(
      setsockopt(fd, group.is_ipv4() ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, &request, sizeof request),
      "MCAST_JOIN_GROUP");
}

}  // namespace mcscope::sample

#include "capture/taps/host/rdma/resources.hpp"

#include <libmnl/libmnl.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_cm.h>

#include <memory>

#include "capture/taps/host/kernel_files.hpp"

namespace mcscope::capture {
namespace {

// The attributes of one resource.
class Entry {
 public:
  explicit Entry(const nlattr* nest) {
    mnl_attr_parse_nested(
        nest,
        [](const nlattr* attribute, void* self) {
          static_cast<Entry*>(self)->values_[mnl_attr_get_type(attribute)] = {
              static_cast<const uint8_t*>(mnl_attr_get_payload(attribute)),
              mnl_attr_get_payload_len(attribute)};
          return MNL_CB_OK;
        },
        this);
  }

  Bytes bytes(uint16_t type) const {
    const auto found = values_.find(type);
    return found == values_.end() ? Bytes{} : found->second;
  }

  template <class T>
  T number(uint16_t type) const {
    const Bytes value = bytes(type);
    return value.size() >= sizeof(T) ? load<T>(value.data()) : 0;
  }

  uint8_t port() const { return number<uint8_t>(RDMA_NLDEV_ATTR_PORT_INDEX); }
  bool may_be_on(uint8_t wanted) const { return port() == 0 || port() == wanted; }
  uint32_t pid() const { return number<uint32_t>(RDMA_NLDEV_ATTR_RES_PID); }

  std::string owner() const {
    const Bytes module = bytes(RDMA_NLDEV_ATTR_RES_KERN_NAME);
    return module.empty() ? process_name(pid()) : std::string(module.begin(), module.end() - 1);
  }

 private:
  std::map<uint16_t, Bytes> values_;
};

struct Dump {
  uint16_t command;
  uint16_t table;  // the attribute in which the entries are nested
  std::function<void(const Entry&)> visit;
};

int on_entry(const nlattr* attribute, void* dump) {
  static_cast<Dump*>(dump)->visit(Entry(attribute));
  return MNL_CB_OK;
}

int on_attribute(const nlattr* attribute, void* dump) {
  if (mnl_attr_get_type(attribute) == static_cast<Dump*>(dump)->table)
    mnl_attr_parse_nested(attribute, on_entry, dump);
  return MNL_CB_OK;
}

int on_message(const nlmsghdr* message, void* dump) { return mnl_attr_parse(message, 0, on_attribute, dump); }

bool run(Dump dump, uint32_t device_index) {
  const std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket(mnl_socket_open2(NETLINK_RDMA, SOCK_CLOEXEC),
                                                                 mnl_socket_close);
  if (!socket) return false;
  Buffer buffer(32768);
  nlmsghdr* request = mnl_nlmsg_put_header(buffer.data());
  request->nlmsg_type = static_cast<uint16_t>(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, dump.command));
  request->nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
  mnl_attr_put_u32(request, RDMA_NLDEV_ATTR_DEV_INDEX, device_index);
  if (mnl_socket_sendto(socket.get(), request, request->nlmsg_len) < 0) return false;
  int result = MNL_CB_OK;
  while (result == MNL_CB_OK) {
    const ssize_t size = mnl_socket_recvfrom(socket.get(), buffer.data(), buffer.size());
    if (size <= 0) return false;
    result = mnl_cb_run(buffer.data(), size, 0, 0, on_message, &dump);
  }
  return result == MNL_CB_STOP;
}

}  // namespace

std::optional<std::map<uint32_t, wire::HostQp>> list_qps(const PortName& name) {
  std::map<uint32_t, wire::HostQp> qps;
  const auto add = [&](const Entry& entry) {
    const auto type = entry.number<uint8_t>(RDMA_NLDEV_ATTR_RES_TYPE);
    if (!entry.may_be_on(name.port) || (type != wire::HostQp::kUd && type != wire::HostQp::kRawPacket))
      return;
    const auto qpn = entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_LQPN);
    qps[qpn] = {.device = name.device,
                .port = entry.port(),
                .qpn = qpn,
                .type = type,
                .state = entry.number<uint8_t>(RDMA_NLDEV_ATTR_RES_STATE),
                .pid = entry.pid(),
                .process = entry.owner()};
  };
  if (!run({RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_ATTR_RES_QP, add}, name.device_index)) return std::nullopt;
  return qps;
}

std::optional<std::map<uint32_t, wire::CmId>> list_cm_ids(const PortName& name) {
  std::map<uint32_t, wire::CmId> ids;
  const auto add = [&](const Entry& entry) {
    const auto space = entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_PS);
    const auto destination = address_in(entry.bytes(RDMA_NLDEV_ATTR_RES_DST_ADDR));
    const bool datagrams =
        space == RDMA_PS_UDP || space == RDMA_PS_IPOIB || (destination && destination->is_multicast());
    if (!entry.may_be_on(name.port) || !datagrams) return;
    const auto number = entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_CM_IDN);
    ids[number] = {.device = name.device,
                   .port = entry.port(),
                   .cm_id = number,
                   .pid = entry.pid(),
                   .process = entry.owner(),
                   .source = address_in(entry.bytes(RDMA_NLDEV_ATTR_RES_SRC_ADDR)),
                   .destination = destination};
  };
  if (!run({RDMA_NLDEV_CMD_RES_CM_ID_GET, RDMA_NLDEV_ATTR_RES_CM_ID, add}, name.device_index))
    return std::nullopt;
  return ids;
}

}  // namespace mcscope::capture

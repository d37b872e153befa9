#include "capture/taps/host/rdma/resources.hpp"

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_cm.h>

#include "base/error.hpp"
#include "capture/taps/host/kernel_files.hpp"

namespace mcscope::capture {
namespace {

struct NumberAttribute {
  NumberAttribute(uint16_t attribute, uint32_t number) : type(attribute), value(number) {}

  uint16_t length = sizeof(NumberAttribute);
  uint16_t type;
  uint32_t value;
};

// Has the QPs of a driver's own types counted too. Older kernels always count them, and ignore this.
struct DriverDetails {
  uint16_t length = sizeof(nlattr) + 1;
  uint16_t type = 97;  // RDMA_NLDEV_ATTR_DRIVER_DETAILS, which older headers lack
  std::array<uint8_t, 4> value{1};
};

using VisitAttributes = std::function<void(const NetlinkAttributes&)>;

constexpr uint16_t nldev(int command) {
  return static_cast<uint16_t>(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command));
}

std::function<void(Bytes)> whole_answer(VisitAttributes visit) {
  return [visit = std::move(visit)](Bytes answer) { visit(NetlinkAttributes(answer)); };
}

// `table` is the attribute in which the entries are nested.
std::function<void(Bytes)> each_entry(uint16_t table, const VisitAttributes& visit) {
  return [table, visit = whole_answer(visit)](Bytes answer) {
    NetlinkAttributes(NetlinkAttributes(answer)[table]).for_each(visit);
  };
}

NumberAttribute device_of(const RdmaPortId& name) { return {RDMA_NLDEV_ATTR_DEV_INDEX, name.device_index}; }
NumberAttribute on_port(uint32_t port) { return {RDMA_NLDEV_ATTR_PORT_INDEX, port}; }

uint8_t port_of(const NetlinkAttributes& entry) {
  return static_cast<uint8_t>(entry.number<uint32_t>(RDMA_NLDEV_ATTR_PORT_INDEX));
}

bool may_be_on(const RdmaPortId& name, const NetlinkAttributes& entry) {
  return port_of(entry) == 0 || port_of(entry) == name.port;
}

std::optional<uint32_t> number_in(const NetlinkAttributes& entry, int attribute) {
  return entry[attribute].empty() ? std::nullopt : std::optional(entry.number<uint32_t>(attribute));
}

int64_t context_of(const NetlinkAttributes& entry) {
  const std::optional<int64_t> context = number_in(entry, RDMA_NLDEV_ATTR_RES_CTXN);
  return context.value_or(RdmaResources::Contexts::kKernel);
}

uint32_t pid_of(const NetlinkAttributes& entry) { return entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_PID); }

std::string owner_of(const NetlinkAttributes& entry) {
  const std::string module = entry.text(RDMA_NLDEV_ATTR_RES_KERN_NAME);
  return module.empty() ? process_name(pid_of(entry)) : module;
}

std::optional<wire::HostQp> datagram_qp(const RdmaPortId& name, const NetlinkAttributes& entry) {
  const auto type = entry.number<uint8_t>(RDMA_NLDEV_ATTR_RES_TYPE);
  if (!may_be_on(name, entry) || (type != wire::HostQp::kUd && type != wire::HostQp::kRawPacket))
    return std::nullopt;
  return wire::HostQp{.device = name.device,
                      .port = port_of(entry),
                      .qpn = entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_LQPN),
                      .type = type,
                      .state = entry.number<uint8_t>(RDMA_NLDEV_ATTR_RES_STATE),
                      .pid = pid_of(entry),
                      .process = owner_of(entry)};
}

void require_answer(int error, const std::string& about, const std::string& device) {
  if (error != 0) throw os_error("RDMA netlink does not give " + about + " of " + device, error);
}

}  // namespace

RdmaPortId find_rdma_port(const std::string& device, uint8_t port) {
  std::optional<uint32_t> index;
  const auto look = whole_answer([&](const NetlinkAttributes& entry) {
    if (entry.text(RDMA_NLDEV_ATTR_DEV_NAME) == device)
      index = entry.number<uint32_t>(RDMA_NLDEV_ATTR_DEV_INDEX);
  });
  const int error = Netlink(NETLINK_RDMA).dump_bytes(nldev(RDMA_NLDEV_CMD_GET), Bytes{}, look);
  require_answer(error == 0 && !index ? ENODEV : error, "the index", device);
  return {device, index.value_or(0), port};
}

RdmaResources::RdmaResources(RdmaPortId name) : name_(std::move(name)), netlink_(NETLINK_RDMA) {}

wire::RdmaPort RdmaResources::port() {
  wire::RdmaPort port{.device = name_.device, .port = name_.port};
  const auto take = whole_answer([&](const NetlinkAttributes& answer) {
    port.state = answer.number<uint8_t>(RDMA_NLDEV_ATTR_PORT_STATE);
    port.physical_state = answer.number<uint8_t>(RDMA_NLDEV_ATTR_PORT_PHYS_STATE);
    port.lid = static_cast<uint16_t>(answer.number<uint32_t>(RDMA_NLDEV_ATTR_LID));
    port.sm_lid = static_cast<uint16_t>(answer.number<uint32_t>(RDMA_NLDEV_ATTR_SM_LID));
  });
  const std::array request{device_of(name_), on_port(name_.port)};
  require_answer(netlink_.get(nldev(RDMA_NLDEV_CMD_PORT_GET), request, take),
                 "port " + std::to_string(name_.port), name_.device);
  return port;
}

std::map<std::string, uint64_t> RdmaResources::counts() {
  std::map<std::string, uint64_t> counts;
  const auto add = each_entry(RDMA_NLDEV_ATTR_RES_SUMMARY, [&](const NetlinkAttributes& entry) {
    counts[entry.text(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME)] =
        entry.number<uint64_t>(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR);
  });
  const struct {
    NumberAttribute device;
    DriverDetails details;
  } request{device_of(name_), {}};
  require_answer(netlink_.get(nldev(RDMA_NLDEV_CMD_RES_GET), request, add), "the resources", name_.device);
  return counts;
}

RdmaResources::Contexts RdmaResources::contexts() {
  Contexts contexts;
  const auto add_pd = each_entry(RDMA_NLDEV_ATTR_RES_PD, [&](const NetlinkAttributes& entry) {
    contexts.of_pd[entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_PDN)] = context_of(entry);
  });
  const auto add_cq = each_entry(RDMA_NLDEV_ATTR_RES_CQ, [&](const NetlinkAttributes& entry) {
    contexts.cq_uses[context_of(entry)][entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_CQN)] =
        entry.number<uint64_t>(RDMA_NLDEV_ATTR_RES_USECNT);
  });
  require_answer(netlink_.dump(nldev(RDMA_NLDEV_CMD_RES_PD_GET), device_of(name_), add_pd), "the PDs",
                 name_.device);
  require_answer(netlink_.dump(nldev(RDMA_NLDEV_CMD_RES_CQ_GET), device_of(name_), add_cq), "the CQs",
                 name_.device);
  return contexts;
}

std::map<uint32_t, wire::CmId> RdmaResources::cm_ids() {
  std::map<uint32_t, wire::CmId> ids;
  const auto add = each_entry(RDMA_NLDEV_ATTR_RES_CM_ID, [&](const NetlinkAttributes& entry) {
    const auto space = entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_PS);
    const auto destination = address_in(entry[RDMA_NLDEV_ATTR_RES_DST_ADDR]);
    const bool datagrams =
        space == RDMA_PS_UDP || space == RDMA_PS_IPOIB || (destination && destination->is_multicast());
    if (!may_be_on(name_, entry) || !datagrams) return;
    const auto number = entry.number<uint32_t>(RDMA_NLDEV_ATTR_RES_CM_IDN);
    ids[number] = {.device = name_.device,
                   .port = port_of(entry),
                   .cm_id = number,
                   .pid = pid_of(entry),
                   .process = owner_of(entry),
                   .source = address_in(entry[RDMA_NLDEV_ATTR_RES_SRC_ADDR]),
                   .destination = destination};
  });
  require_answer(netlink_.dump(nldev(RDMA_NLDEV_CMD_RES_CM_ID_GET), device_of(name_), add), "the rdma_cm IDs",
                 name_.device);
  return ids;
}

std::map<uint32_t, wire::HostQp> RdmaResources::dump_qps() {
  std::map<uint32_t, wire::HostQp> qps;
  const auto add = each_entry(RDMA_NLDEV_ATTR_RES_QP, [&](const NetlinkAttributes& entry) {
    if (const auto qp = datagram_qp(name_, entry)) qps[qp->qpn] = *qp;
  });
  constexpr uint16_t kCommand = nldev(RDMA_NLDEV_CMD_RES_QP_GET);
  if (netlink_.dump(kCommand, device_of(name_), add) == 0) return qps;
  // A QP that its driver cannot query ends the dump. mlx5's RSS QPs are such, and they have no port.
  require_answer(netlink_.dump(kCommand, std::array{device_of(name_), on_port(name_.port)}, add), "the QPs",
                 name_.device);
  return qps;
}

RdmaResources::QpAnswer RdmaResources::find_qp(uint32_t qpn) {
  using Kind = QpAnswer::Kind;
  QpAnswer answer;
  const auto ask = [&](uint32_t port) {
    const std::array request{device_of(name_), on_port(port), NumberAttribute(RDMA_NLDEV_ATTR_RES_LQPN, qpn)};
    return netlink_.get(nldev(RDMA_NLDEV_CMD_RES_QP_GET), request,
                        whole_answer([&](const NetlinkAttributes& entry) {
                          const auto qp = datagram_qp(name_, entry);
                          answer = qp ? QpAnswer{Kind::datagram, *qp} : QpAnswer{Kind::other};
                          answer.pd = number_in(entry, RDMA_NLDEV_ATTR_RES_PDN);
                        }));
  };
  // The question must name a port. EAGAIN says that the QP is not on it, and EINVAL that there is no such
  // port.
  int error = ask(name_.port);
  for (uint32_t port = 1; error == EAGAIN; ++port) {
    error = ask(port);
    if (error == EINVAL) return {Kind::portless};
  }
  if (error != ENOENT) require_answer(error, "QP " + std::to_string(qpn), name_.device);
  return answer;
}

}  // namespace mcscope::capture

#include "tests/unit/host_taps/netlink_double.hpp"

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "capture/taps/socket/netlink.hpp"

namespace mcscope::capture {
namespace {

NetlinkDouble* living_double = nullptr;

template <class T>
Bytes bytes_in(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

void append(Buffer& into, Bytes bytes) {
  for (const uint8_t byte : bytes) into.push_back(byte);
}

void put_attribute(Buffer& into, uint16_t type, Bytes value) {
  append(into, bytes_in(nlattr{static_cast<uint16_t>(sizeof(nlattr) + value.size()), type}));
  append(into, value);
  into.resize(NLA_ALIGN(into.size()));
}

Buffer nested(uint16_t type, Bytes value) {
  Buffer attribute;
  put_attribute(attribute, type, value);
  return attribute;
}

}  // namespace

NetlinkDouble::NetlinkDouble() { living_double = this; }
NetlinkDouble::~NetlinkDouble() { living_double = nullptr; }

int NetlinkDouble::connect() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends.data()) != 0) throw os_error("socketpair");
  socket_.reset(ends[0]);
  return ends[1];
}

void NetlinkDouble::reply(uint16_t type, Bytes body) {
  Buffer message;
  append(message, bytes_in(nlmsghdr{.nlmsg_len = static_cast<uint32_t>(sizeof(nlmsghdr) + body.size()),
                                    .nlmsg_type = type,
                                    .nlmsg_seq = sequence_}));
  append(message, body);
  if (write(socket_.get(), message.data(), message.size()) < 0) throw os_error("the double's reply");
}

void NetlinkDouble::end(uint16_t type, int error) { reply(type, bytes_in(-error)); }

int NetlinkDouble::describe(uint32_t qpn, uint32_t port, Buffer& into) {
  if (!qps.contains(qpn)) return ENOENT;
  Qp& qp = qps[qpn];
  if (port != 0 && port != qp.port) return EAGAIN;
  ++qp.queries;
  if (qp.port != 0) put_attribute(into, RDMA_NLDEV_ATTR_PORT_INDEX, bytes_in(qp.port));
  put_attribute(into, RDMA_NLDEV_ATTR_RES_LQPN, bytes_in(qpn));
  put_attribute(into, RDMA_NLDEV_ATTR_RES_PDN, bytes_in(qp.program));
  put_attribute(into, RDMA_NLDEV_ATTR_RES_TYPE, bytes_in(qp.type));
  put_attribute(into, RDMA_NLDEV_ATTR_RES_STATE, bytes_in(qp.state));
  return qp.query_error;
}

void NetlinkDouble::dump(uint32_t port) {
  ++dumps;
  constexpr size_t kFullMessage = 4000;
  Buffer entries;
  const auto flush = [&] {
    reply(NLMSG_MIN_TYPE, nested(RDMA_NLDEV_ATTR_RES_QP, std::exchange(entries, {})));
  };
  for (const auto& [qpn, qp] : qps) {
    Buffer entry;
    const int error = describe(qpn, port, entry);
    if (error == EAGAIN) continue;
    if (error != 0) return end(NLMSG_DONE, error);
    put_attribute(entries, RDMA_NLDEV_ATTR_RES_QP_ENTRY, entry);
    if (entries.size() >= kFullMessage) flush();
  }
  flush();
  end(NLMSG_DONE, 0);
}

void NetlinkDouble::dump_programs(uint16_t table) {
  std::map<uint32_t, uint64_t> uses;
  for (const auto& [qpn, qp] : qps) uses[qp.program] += 2;
  for (const auto& [program, count] : uses) {
    Buffer entry;
    for (const uint16_t number : {RDMA_NLDEV_ATTR_RES_PDN, RDMA_NLDEV_ATTR_RES_CQN, RDMA_NLDEV_ATTR_RES_CTXN})
      put_attribute(entry, number, bytes_in(program));
    put_attribute(entry, RDMA_NLDEV_ATTR_RES_USECNT, bytes_in(count));
    reply(NLMSG_MIN_TYPE, nested(table, nested(table + 1, entry)));
  }
  end(NLMSG_DONE, 0);
}

void NetlinkDouble::answer(Bytes request) {
  const auto header = load<nlmsghdr>(request.data());
  const NetlinkAttributes asked(request.subspan(sizeof header));
  const auto port = asked.number<uint32_t>(RDMA_NLDEV_ATTR_PORT_INDEX);
  sequence_ = header.nlmsg_seq;
  Buffer entry;
  const int command = RDMA_NL_GET_OP(header.nlmsg_type);
  if (command == RDMA_NLDEV_CMD_RES_PD_GET) return dump_programs(RDMA_NLDEV_ATTR_RES_PD);
  if (command == RDMA_NLDEV_CMD_RES_CQ_GET) return dump_programs(RDMA_NLDEV_ATTR_RES_CQ);
  if (command == RDMA_NLDEV_CMD_RES_GET) {
    constexpr int kDriverDetails = 97;
    const bool all = asked.number<uint8_t>(kDriverDetails) != 0;
    const uint64_t count =
        std::ranges::count_if(qps, [&](const auto& qp) { return all || !qp.second.of_driver; });
    put_attribute(entry, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, bytes_in("qp"));
    put_attribute(entry, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, bytes_in(count));
    return reply(header.nlmsg_type,
                 nested(RDMA_NLDEV_ATTR_RES_SUMMARY, nested(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY, entry)));
  }
  if ((header.nlmsg_flags & NLM_F_DUMP) != 0) return dump(port);
  const int error = port == 0 || port > 2
                        ? EINVAL
                        : describe(asked.number<uint32_t>(RDMA_NLDEV_ATTR_RES_LQPN), port, entry);
  error == 0 ? reply(header.nlmsg_type, entry) : end(NLMSG_ERROR, error);
}

extern "C" {

int __real_socket(int domain, int type, int protocol);
ssize_t __real_send(int socket, const void* data, size_t size, int flags);

int __wrap_socket(int domain, int type, int protocol) {
  const bool ours = living_double != nullptr && domain == AF_NETLINK && protocol == NETLINK_RDMA;
  return ours ? living_double->connect() : __real_socket(domain, type, protocol);
}

ssize_t __wrap_send(int socket, const void* data, size_t size, int flags) {
  if (living_double == nullptr) return __real_send(socket, data, size, flags);
  living_double->answer({static_cast<const uint8_t*>(data), size});
  return static_cast<ssize_t>(size);
}
}

}  // namespace mcscope::capture

#include "capture/taps/socket/netlink.hpp"

#include <linux/netlink.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace mcscope::capture {

Netlink::Netlink(int protocol)
    : socket_(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol)), answer_(32 << 10) {}

int Netlink::dump_bytes(uint16_t type, Bytes request, const std::function<void(Bytes)>& visit) {
  if (!socket_) return EPROTONOSUPPORT;
  Buffer message(sizeof(nlmsghdr) + request.size());
  store(message.data(), nlmsghdr{.nlmsg_len = static_cast<uint32_t>(message.size()),
                                 .nlmsg_type = type,
                                 .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP,
                                 .nlmsg_seq = ++sequence_});
  std::ranges::copy(request, message.begin() + sizeof(nlmsghdr));
  if (send(socket_.get(), message.data(), message.size(), 0) < 0) return errno;
  for (;;) {
    // The kernel makes each part of the answer before the call for the last one returns.
    const ssize_t size = recv(socket_.get(), answer_.data(), answer_.size(), MSG_DONTWAIT);
    if (size < 0) return errno;
    for (Bytes rest(answer_.data(), static_cast<size_t>(size)); rest.size() >= sizeof(nlmsghdr);) {
      const auto header = load<nlmsghdr>(rest.data());
      if (header.nlmsg_len < sizeof header || header.nlmsg_len > rest.size()) return EBADMSG;
      const Bytes body = rest.subspan(sizeof header, header.nlmsg_len - sizeof header);
      rest = rest.subspan(std::min<size_t>(NLMSG_ALIGN(header.nlmsg_len), rest.size()));
      if (header.nlmsg_seq != sequence_) continue;
      if (header.nlmsg_type == NLMSG_DONE || header.nlmsg_type == NLMSG_ERROR)
        return body.size() < sizeof(int) ? 0 : -load<int>(body.data());
      visit(body);
    }
  }
}

NetlinkAttributes::NetlinkAttributes(Bytes bytes) : bytes_(bytes) {}

Bytes NetlinkAttributes::operator[](int type) const {
  for (Bytes rest = bytes_; rest.size() >= sizeof(nlattr);) {
    const auto header = load<nlattr>(rest.data());
    if (header.nla_len < sizeof header || header.nla_len > rest.size()) break;
    if ((header.nla_type & NLA_TYPE_MASK) == type)
      return rest.subspan(sizeof header, header.nla_len - sizeof header);
    rest = rest.subspan(std::min<size_t>(NLA_ALIGN(header.nla_len), rest.size()));
  }
  return {};
}

std::string NetlinkAttributes::text(int type) const {
  const Bytes value = (*this)[type];
  return {value.begin(), std::ranges::find(value, 0)};
}

}  // namespace mcscope::capture

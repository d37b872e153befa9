#include "capture/taps/socket/netlink.hpp"

#include <linux/netlink.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace mcscope::capture {
namespace {

// Takes the first attribute off `rest`, and gives its type and value.
std::optional<std::pair<int, Bytes>> next_attribute(Bytes& rest) {
  if (rest.size() < sizeof(nlattr)) return std::nullopt;
  const auto header = load<nlattr>(rest.data());
  if (header.nla_len < sizeof header || header.nla_len > rest.size()) return std::nullopt;
  const Bytes value = rest.subspan(sizeof header, header.nla_len - sizeof header);
  rest = rest.subspan(std::min<size_t>(NLA_ALIGN(header.nla_len), rest.size()));
  return std::pair(header.nla_type & NLA_TYPE_MASK, value);
}

}  // namespace

Netlink::Netlink(int protocol)
    : socket_(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol)), answer_(32 << 10) {}

int Netlink::ask(uint16_t type, bool dump, Bytes request, const std::function<void(Bytes)>& visit) {
  if (!socket_) return EPROTONOSUPPORT;
  Buffer message(sizeof(nlmsghdr) + request.size());
  store(message.data(),
        nlmsghdr{.nlmsg_len = static_cast<uint32_t>(message.size()),
                 .nlmsg_type = type,
                 .nlmsg_flags = static_cast<uint16_t>(NLM_F_REQUEST | (dump ? NLM_F_DUMP : 0)),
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
      if (!dump) return 0;
    }
  }
}

NetlinkAttributes::NetlinkAttributes(Bytes bytes) : bytes_(bytes) {}

Bytes NetlinkAttributes::operator[](int type) const {
  for (Bytes rest = bytes_; const auto attribute = next_attribute(rest);) {
    if (attribute->first == type) return attribute->second;
  }
  return {};
}

void NetlinkAttributes::for_each(const std::function<void(Bytes)>& visit) const {
  for (Bytes rest = bytes_; const auto attribute = next_attribute(rest);) visit(attribute->second);
}

std::string NetlinkAttributes::text(int type) const {
  const Bytes value = (*this)[type];
  return {value.begin(), std::ranges::find(value, 0)};
}

}  // namespace mcscope::capture

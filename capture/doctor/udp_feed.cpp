#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <array>

#include "base/error.hpp"
#include "capture/doctor/test_feed.hpp"

namespace mcscope::capture {
namespace {

constexpr const char* kLoopback = "lo";

Descriptor udp_socket() {
  Descriptor made(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!made) throw os_error("cannot open a UDP socket");
  return made;
}

template <class Value>
void set_option(const Descriptor& socket, int level, int option, const Value& value) {
  if (setsockopt(socket.get(), level, option, &value, sizeof value) != 0)
    throw os_error("cannot set up a multicast socket");
}

class UdpFeed final : public TestFeed {
 public:
  explicit UdpFeed(const Gid& address) {
    constexpr uint16_t kPort = 47767;
    port.netdev = kLoopback;
    group = address;
    listener = kPort;
    address_ = {.sin_family = AF_INET, .sin_port = htons(kPort), .sin_addr = {htonl(address.ipv4())}};
    const ip_mreqn membership{
        address_.sin_addr, {htonl(INADDR_LOOPBACK)}, static_cast<int>(if_nametoindex(kLoopback))};
    set_option(sender_, IPPROTO_IP, IP_MULTICAST_IF, membership);
    set_option(stalled_, SOL_SOCKET, SO_RCVBUF, 1);
    for (const Descriptor* member : {&reader_, &stalled_}) {
      set_option(*member, SOL_SOCKET, SO_REUSEADDR, 1);
      set_option(*member, IPPROTO_IP, IP_ADD_MEMBERSHIP, membership);
      if (bind(member->get(), reinterpret_cast<sockaddr*>(&address_), sizeof address_) != 0)
        throw os_error("cannot bind a UDP socket");
    }
  }

  void send(const TestMessage& message) override {
    if (sendto(sender_.get(), &message, sizeof message, 0, reinterpret_cast<sockaddr*>(&address_),
               sizeof address_) < 0)
      throw os_error("cannot send a datagram");
  }

  std::vector<Bytes> receive(Duration patience) override {
    pollfd readable{.fd = reader_.get(), .events = POLLIN};
    poll(&readable, 1, static_cast<int>(patience / kMillisecond));
    std::vector<Bytes> payloads;
    for (auto& buffer : buffers_) {
      const ssize_t size = recv(reader_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
      if (size < 0) break;
      payloads.emplace_back(buffer.data(), static_cast<size_t>(size));
    }
    return payloads;
  }

 private:
  Descriptor sender_ = udp_socket(), reader_ = udp_socket(), stalled_ = udp_socket();
  sockaddr_in address_{};
  std::array<std::array<uint8_t, 2 * sizeof(TestMessage)>, 64> buffers_{};
};

}  // namespace

void leave_the_hosts_network() {
  if (unshare(CLONE_NEWNET) != 0) throw os_error("cannot make a network namespace, which takes root");
  ifreq request{};
  std::strcpy(request.ifr_name, kLoopback);
  request.ifr_flags = IFF_UP | IFF_MULTICAST;
  if (ioctl(udp_socket().get(), SIOCSIFFLAGS, &request) != 0) throw os_error("cannot bring lo up");
}

std::unique_ptr<TestFeed> open_udp_feed(const Gid& group) { return std::make_unique<UdpFeed>(group); }

}  // namespace mcscope::capture

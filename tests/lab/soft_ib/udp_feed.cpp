// A numbered UDP multicast feed, which prints its own counts as JSON. In an emulated guest it starts far
// sooner than Python does.
//
//   udp-feed send GROUP NETDEV FIRST COUNT PER_SECOND    (SIGTERM ends it early)
//   udp-feed receive GROUP NETDEV BUFFER_BYTES           (until SIGTERM)
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace {

volatile std::sig_atomic_t stopped = 0;

void must(bool worked, const char* what) {
  if (worked) return;
  std::perror(what);
  std::exit(1);
}

void bind_shared(int handle, const sockaddr* address, socklen_t size) {
  const int on = 1;
  must(setsockopt(handle, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 && bind(handle, address, size) == 0,
       "bind");
}

void send_feed(int handle, const addrinfo& group, int netdev, uint32_t first, uint32_t count,
               int per_second) {
  // One port for every run, so that a feed can be sent in parts. IPv4 has its port in the same place.
  const sockaddr_in6 own{.sin6_family = static_cast<sa_family_t>(group.ai_family), .sin6_port = htons(4000)};
  bind_shared(handle, reinterpret_cast<const sockaddr*>(&own), group.ai_addrlen);
  const ip_mreqn ipv4{.imr_ifindex = netdev};
  must((group.ai_family == AF_INET
            ? setsockopt(handle, IPPROTO_IP, IP_MULTICAST_IF, &ipv4, sizeof ipv4)
            : setsockopt(handle, IPPROTO_IPV6, IPV6_MULTICAST_IF, &netdev, sizeof netdev)) == 0,
       "choose the netdev");
  std::vector<char> message(100, '.');
  uint32_t sent = 0;
  for (; stopped == 0 && sent < count; ++sent) {
    const uint32_t number = htonl(first + sent);
    std::memcpy(message.data(), &number, sizeof number);
    must(sendto(handle, message.data(), message.size(), 0, group.ai_addr, group.ai_addrlen) > 0, "send");
    usleep(1'000'000 / per_second);
  }
  std::printf("{\"sent\": %u}\n", sent);
}

void receive_feed(int handle, const addrinfo& group, int netdev, int buffer) {
  group_req join{.gr_interface = static_cast<uint32_t>(netdev)};
  std::memcpy(&join.gr_group, group.ai_addr, group.ai_addrlen);
  must(setsockopt(handle, SOL_SOCKET, SO_RCVBUFFORCE, &buffer, sizeof buffer) == 0, "size the buffer");
  bind_shared(handle, group.ai_addr, group.ai_addrlen);
  must(setsockopt(handle, group.ai_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, &join,
                  sizeof join) == 0,
       "join");
  std::fputs("ready: joined\n", stderr);
  std::string numbers;
  size_t received = 0;
  for (bool last = false; !last;) {
    last = stopped != 0;
    pollfd readable{.fd = handle, .events = POLLIN};
    poll(&readable, 1, last ? 0 : 500);
    for (uint32_t number = 0; recv(handle, &number, sizeof number, MSG_DONTWAIT) > 0; ++received) {
      numbers += numbers.empty() ? "" : ", ";
      numbers += std::to_string(ntohl(number));
    }
  }
  std::printf("{\"received\": %zu, \"numbers\": [%s]}\n", received, numbers.c_str());
}

}  // namespace

int main(int count, char** words) {
  const bool sends = count == 7 && std::strcmp(words[1], "send") == 0;
  if (!sends && count != 5) return 2;
  std::signal(SIGTERM, [](int) { stopped = 1; });
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
  addrinfo* group = nullptr;
  must(getaddrinfo(words[2], "5000", &hints, &group) == 0, words[2]);
  const auto netdev = static_cast<int>(if_nametoindex(words[3]));
  must(netdev != 0, words[3]);
  const int handle = socket(group->ai_family, SOCK_DGRAM, 0);
  if (sends) {
    send_feed(handle, *group, netdev, static_cast<uint32_t>(std::stoul(words[4])),
              static_cast<uint32_t>(std::stoul(words[5])), std::stoi(words[6]));
  } else {
    receive_feed(handle, *group, netdev, std::stoi(words[4]));
  }
  freeaddrinfo(group);
}

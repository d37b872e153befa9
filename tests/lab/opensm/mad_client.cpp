// The lab's client. Each input line is "DLID TRIES WAIT_MS HEX", a MAD to send; each output line is "SENT
// ENDED HEX": two times in nanoseconds and the reply, or "-" if none came. It shares no code with mcscope.
#include <infiniband/umad.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

constexpr int kMadSize = 256;
constexpr int kLowTransactionAt = 12;
constexpr int kGeneralQkey = static_cast<int>(0x80010000);

struct Request {
  int dlid = 0;
  int tries = 0;
  int wait_ms = 0;
  std::vector<uint8_t> mad = std::vector<uint8_t>(kMadSize);
};

bool read_request(Request& request) {
  std::string hex;
  if (!(std::cin >> request.dlid >> request.tries >> request.wait_ms >> hex)) return false;
  for (size_t at = 0; at < request.mad.size(); ++at) {
    request.mad[at] = static_cast<uint8_t>(std::stoi(hex.substr(2 * at, 2), nullptr, 16));
  }
  return true;
}

long long now() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

// Empty if no reply comes.
std::vector<uint8_t> exchange(int port, int agent, const Request& request) {
  std::vector<uint8_t> buffer(umad_size() + kMadSize);
  auto* mad = static_cast<uint8_t*>(umad_get_mad(buffer.data()));
  std::memcpy(mad, request.mad.data(), kMadSize);
  const bool subnet_management = (request.mad[1] & 0x7f) == 1;
  umad_set_addr(buffer.data(), request.dlid, subnet_management ? 0 : 1, 0,
                subnet_management ? 0 : kGeneralQkey);
  if (umad_send(port, agent, buffer.data(), kMadSize, request.wait_ms, 0) < 0) return {};

  int length = 0;
  do {
    length = kMadSize;
    if (umad_recv(port, buffer.data(), &length, request.wait_ms) < 0) return {};
  } while (std::memcmp(mad + kLowTransactionAt, &request.mad[kLowTransactionAt], 4) != 0);
  if (umad_status(buffer.data()) != 0) return {};
  return {mad, mad + length};
}

}  // namespace

int main() {
  const int port = umad_open_port(nullptr, 0);
  if (port < 0) {
    std::fputs("mad-client: no InfiniBand port\n", stderr);
    return 1;
  }
  std::map<int, int> agents;
  for (Request request; read_request(request);) {
    const int management_class = request.mad[1];
    if (!agents.contains(management_class)) {
      agents[management_class] = umad_register(port, management_class, request.mad[2], 0, nullptr);
    }
    const long long sent = now();
    std::vector<uint8_t> reply;
    while (reply.empty() && request.tries-- > 0) reply = exchange(port, agents[management_class], request);
    std::printf("%lld %lld ", sent, now());
    for (const uint8_t byte : reply) std::printf("%02x", byte);
    std::puts(reply.empty() ? "-" : "");
    std::fflush(stdout);
  }
  umad_close_port(port);
}

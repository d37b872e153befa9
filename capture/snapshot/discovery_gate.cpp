#include "capture/snapshot/discovery_gate.hpp"

#include <algorithm>

namespace mcscope::capture {
namespace {

uint32_t transaction_in(void* buffer) { return be32(static_cast<const uint8_t*>(umad_get_mad(buffer)) + 12); }

}  // namespace

int DiscoveryGate::send(int port, int agent, void* buffer, int length, int timeout_ms, int retries) {
  const auto* bytes = static_cast<const uint8_t*>(buffer);
  Request request{.agent = agent, .buffer = Buffer(bytes, bytes + umad_size() + length)};
  request.sent = client_.send(port, agent, buffer, length, timeout_ms, retries) >= 0;
  const auto place = request.sent ? open_.end() : open_.begin();
  open_.insert(place, std::move(request));
  return 0;
}

int DiscoveryGate::receive(int port, void* buffer, int* length, int timeout_ms) {
  if (open_.empty()) return -(errno = EINVAL);
  for (const int room = *length; open_.front().sent; *length = room) {
    const int agent = client_.receive(port, buffer, length, timeout_ms);
    if (agent < 0) break;
    // The library fails on a late answer to what we have handed back, too.
    const auto answered = std::find_if(open_.begin(), open_.end(), [&](Request& request) {
      return transaction_in(request.buffer.data()) == transaction_in(buffer);
    });
    if (answered == open_.end()) continue;
    open_.erase(answered);
    return agent;
  }
  const Request request = std::move(open_.front());
  open_.pop_front();
  client_.count_failure();
  std::memcpy(buffer, request.buffer.data(), request.buffer.size());
  static_cast<ib_user_mad_t*>(buffer)->status = ETIMEDOUT;
  *length = static_cast<int>(request.buffer.size() - umad_size());
  return request.agent;
}

}  // namespace mcscope::capture

#pragma once

#include <list>

#include "capture/snapshot/mad_client.hpp"

namespace mcscope::capture {

// Passes libibnetdisc's MADs through the MadClient, and never fails: the library frees its fabric twice once
// a send or a receive has. A request that cannot be sent or awaited comes back as timed out instead.
class DiscoveryGate final : public UmadGate {
 public:
  // It fills `slot` for as long as it lives.
  DiscoveryGate(MadClient& client, UmadGate*& slot) : client_(client), slot_(slot) { slot_ = this; }
  DiscoveryGate(const DiscoveryGate&) = delete;
  ~DiscoveryGate() override { slot_ = nullptr; }

  int send(int port, int agent, void* buffer, int length, int timeout_ms, int retries) override;
  int receive(int port, void* buffer, int* length, int timeout_ms) override;

 private:
  struct Request {
    int agent = 0;
    Buffer buffer;
    bool sent = false;
  };

  MadClient& client_;
  UmadGate*& slot_;
  std::list<Request> open_;  // those that were not sent come first
};

}  // namespace mcscope::capture

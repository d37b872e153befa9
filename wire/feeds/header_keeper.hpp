// Tells a headers-only capture how much of a payload is its feed's header.
#pragma once

#include "wire/feeds/protocol.hpp"

namespace mcscope::wire::feeds {

class HeaderKeeper {
 public:
  // 0 until the packet's stream has shown its protocol, so that no other payload is kept by chance.
  uint32_t header_of(const Packet& packet);

 private:
  struct Slot {
    uint64_t stream = 0;
    uint64_t used = 0;  // the count of packets when it last was
    uint64_t number = 0;
    uint64_t session = 0;
    const Protocol* protocol = nullptr;
    uint8_t tries = 0;
    bool sure = false;
  };

  Slot& slot_of(const Packet& packet);

  std::vector<Slot> slots_;
  uint64_t packets_ = 0;
};

}  // namespace mcscope::wire::feeds

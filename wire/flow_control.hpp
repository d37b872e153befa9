// Ethernet flow control on the wire: pause frames, and the DCBX settings that LLDP announces.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "base/bytes.hpp"

namespace mcscope::wire {

constexpr uint64_t kBitsPerPauseQuantum = 512;

struct PauseFrame {
  bool global = false;  // 802.3x, which stops every priority; its time is quanta[0]
  // By priority, for those that the frame addresses. 0 resumes.
  std::array<std::optional<uint16_t>, 8> quanta;
};

// `control` starts at the MAC control opcode. Nothing for other opcodes, or if it is cut.
std::optional<PauseFrame> decode_pause(Bytes control);

struct Dcbx {
  std::optional<uint8_t> pfc;  // bit N: priority N
  bool willing = false;        // the sender would adopt its neighbour's PFC setting
  std::map<uint8_t, uint8_t> dscp_priorities;
};

// Reads IEEE 802.1Qaz and the older CEE form, up to the first TLV that is cut.
Dcbx decode_dcbx(Bytes lldp);

}  // namespace mcscope::wire

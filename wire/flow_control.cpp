#include "wire/flow_control.hpp"

#include "wire/lldp.hpp"

namespace mcscope::wire {
namespace {

constexpr uint16_t kGlobalPauseOpcode = 0x0001;
constexpr uint16_t kPriorityPauseOpcode = 0x0101;

constexpr uint8_t kOrganisationTlv = 127;
// The organisation's OUI, then its subtype.
constexpr uint32_t kIeeePfc = 0x0080c2'0b;
constexpr uint32_t kIeeeApplications = 0x0080c2'0c;
constexpr uint32_t kCee = 0x001b21'02;
constexpr uint8_t kCeePfcTlv = 3;
constexpr uint8_t kDscpSelector = 5;

void read_applications(Bytes body, Dcbx& dcbx) {
  for (size_t at = 1; at + 3 <= body.size(); at += 3) {
    const uint16_t protocol = be16(&body[at + 1]);
    if ((body[at] & 7) == kDscpSelector && protocol < 64) {
      dcbx.dscp_priorities[static_cast<uint8_t>(protocol)] = body[at] >> 5;
    }
  }
}

void read_cee(Bytes body, Dcbx& dcbx) {
  for_each_tlv(body, [&](uint8_t type, Bytes feature) {
    if (type != kCeePfcTlv || feature.size() < 5 || dcbx.pfc) return;
    const bool enabled = (feature[2] & 0x80) != 0;
    dcbx.willing = (feature[2] & 0x40) != 0;
    dcbx.pfc = enabled ? feature[4] : uint8_t{0};
  });
}

}  // namespace

std::optional<PauseFrame> decode_pause(Bytes control) {
  if (control.size() < 4) return std::nullopt;
  const uint16_t opcode = be16(control.data());
  PauseFrame frame;
  if (opcode == kGlobalPauseOpcode) {
    frame.global = true;
    frame.quanta[0] = be16(&control[2]);
    return frame;
  }
  if (opcode != kPriorityPauseOpcode || control.size() < 4 + 2 * frame.quanta.size()) return std::nullopt;
  for (size_t priority = 0; priority < frame.quanta.size(); ++priority) {
    if ((control[3] >> priority & 1) != 0) frame.quanta[priority] = be16(&control[4 + 2 * priority]);
  }
  return frame;
}

Dcbx decode_dcbx(Bytes lldp) {
  Dcbx dcbx;
  for_each_tlv(lldp, [&](uint8_t type, Bytes value) {
    if (type != kOrganisationTlv || value.size() < 4) return;
    const uint32_t subtype = be32(value.data());
    const Bytes body = value.subspan(4);
    if (subtype == kIeeePfc && body.size() >= 2) {
      dcbx.willing = (body[0] & 0x80) != 0;
      dcbx.pfc = body[1];
    } else if (subtype == kIeeeApplications) {
      read_applications(body, dcbx);
    } else if (subtype == kCee) {
      read_cee(body, dcbx);
    }
  });
  return dcbx;
}

}  // namespace mcscope::wire

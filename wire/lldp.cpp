#include "wire/lldp.hpp"

#include <fmt/core.h>

namespace mcscope::wire {
namespace {

enum LldpTlv : uint8_t {
  chassis_id = 1,
  port_id = 2,
  port_description = 4,
  system_name = 5,
  capabilities = 7
};

// After the subtype. The two that are addresses follow each other, with MAC first.
bool is_address_id(Bytes id, uint8_t mac_subtype) { return id[0] == mac_subtype || id[0] == mac_subtype + 1; }

std::string lldp_id_text(Bytes id, uint8_t mac_subtype) {
  if (!is_address_id(id, mac_subtype)) return {id.begin() + 1, id.end()};
  std::string text;
  for (const uint8_t byte : id.subspan(1)) text += fmt::format("{}{:02x}", text.empty() ? "" : ":", byte);
  return text;
}

}  // namespace

std::optional<LldpSender> decode_lldp_sender(Bytes lldp) {
  constexpr uint8_t kChassisMac = 4, kPortMac = 3, kBridgeOrRouter = 0x14;
  LldpSender sender;
  bool port_is_address = false;
  for_each_tlv(lldp, [&](uint8_t type, Bytes value) {
    if (value.empty()) return;
    if (type == chassis_id) sender.chassis = lldp_id_text(value, kChassisMac);
    if (type == port_id)
      sender.port = lldp_id_text(value, kPortMac), port_is_address = is_address_id(value, kPortMac);
    if (type == port_description && port_is_address) sender.port.assign(value.begin(), value.end());
    if (type == system_name) sender.name.assign(value.begin(), value.end());
    if (type == capabilities && value.size() >= 4) sender.may_switch = (value[3] & kBridgeOrRouter) != 0;
  });
  if (sender.chassis.empty() || sender.port.empty()) return std::nullopt;
  if (sender.name.empty()) sender.name = sender.chassis;
  return sender;
}

}  // namespace mcscope::wire

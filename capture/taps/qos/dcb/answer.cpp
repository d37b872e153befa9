#include "capture/taps/qos/dcb/answer.hpp"

#include <libmnl/libmnl.h>
#include <linux/dcbnl.h>

#include <cerrno>
#include <cstddef>

#include "base/error.hpp"

namespace mcscope::capture {
namespace {

int read_application(const nlattr* attribute, void* state) {
  if (mnl_attr_get_type(attribute) != DCB_ATTR_IEEE_APP ||
      mnl_attr_get_payload_len(attribute) < sizeof(dcb_app))
    return MNL_CB_OK;
  const auto* entry = static_cast<const dcb_app*>(mnl_attr_get_payload(attribute));
  Buffer& pairs = static_cast<wire::DcbState*>(state)->dscp_priorities;
  if (entry->selector == IEEE_8021QAZ_APP_SEL_DSCP)
    pairs.insert(pairs.end(), {static_cast<uint8_t>(entry->protocol), entry->priority});
  return MNL_CB_OK;
}

int read_setting(const nlattr* attribute, void* state) {
  constexpr size_t kMaskAt = offsetof(ieee_pfc, pfc_en);
  const uint16_t type = mnl_attr_get_type(attribute);
  if (type == DCB_ATTR_IEEE_APP_TABLE) mnl_attr_parse_nested(attribute, read_application, state);
  if (type == DCB_ATTR_IEEE_PFC && mnl_attr_get_payload_len(attribute) > kMaskAt)
    static_cast<wire::DcbState*>(state)->pfc =
        static_cast<const uint8_t*>(mnl_attr_get_payload(attribute))[kMaskAt];
  return MNL_CB_OK;
}

int read_family(const nlattr* attribute, void* state) {
  if (mnl_attr_get_type(attribute) == DCB_ATTR_IEEE) mnl_attr_parse_nested(attribute, read_setting, state);
  return MNL_CB_OK;
}

int read_message(const nlmsghdr* message, void* state) {
  mnl_attr_parse(message, sizeof(dcbmsg), read_family, state);
  return MNL_CB_STOP;
}

}  // namespace

std::optional<wire::DcbState> read_dcb_answer(const std::string& netdev, Bytes answer) {
  wire::DcbState state{.netdev = netdev};
  const int result = mnl_cb_run(answer.data(), answer.size(), 0, 0, read_message, &state);
  if (result == MNL_CB_STOP) return state;
  if (result == MNL_CB_OK) throw Error("the kernel's DCB answer is cut short");
  if (errno == EOPNOTSUPP || errno == ENODEV) return std::nullopt;
  throw os_error(netdev + ": cannot read the DCB settings");
}

}  // namespace mcscope::capture

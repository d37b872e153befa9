#include "capture/taps/qos/dcb/answer.hpp"

#include <gtest/gtest.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>

#include "base/error.hpp"

namespace mcscope {
namespace {

template <class T>
Buffer bytes_of(const T& value) {
  Buffer bytes(sizeof value);
  store(bytes.data(), value);
  return bytes;
}

Buffer attribute(uint16_t type, const Buffer& value) {
  Buffer bytes = bytes_of(nlattr{static_cast<uint16_t>(sizeof(nlattr) + value.size()), type});
  append(bytes, value);
  return bytes;
}

TEST(DcbTap, ReadsPfcAndTheDscpTable) {
  Buffer settings = attribute(DCB_ATTR_IEEE_PFC, bytes_of(ieee_pfc{.pfc_cap = 8, .pfc_en = 0x08}));
  append(settings,
         attribute(DCB_ATTR_IEEE_APP_TABLE,
                   attribute(DCB_ATTR_IEEE_APP, bytes_of(dcb_app{IEEE_8021QAZ_APP_SEL_DSCP, 3, 26}))));
  Buffer answer(sizeof(nlmsghdr) + sizeof(dcbmsg));
  append(answer, attribute(DCB_ATTR_IEEE, settings));
  store(answer.data(), nlmsghdr{.nlmsg_len = static_cast<uint32_t>(answer.size()), .nlmsg_type = RTM_GETDCB});
  EXPECT_EQ(capture::read_dcb_answer("eth0", answer), (wire::DcbState{"eth0", 0x08, {26, 3}}));
  answer.pop_back();
  EXPECT_THROW(capture::read_dcb_answer("eth0", answer), Error);
}

TEST(DcbTap, ADriverWithoutDcbIsNoError) {
  const auto refusal = [](int code) {
    Buffer answer =
        bytes_of(nlmsghdr{.nlmsg_len = sizeof(nlmsghdr) + sizeof(nlmsgerr), .nlmsg_type = NLMSG_ERROR});
    append(answer, bytes_of(nlmsgerr{.error = -code}));
    return answer;
  };
  EXPECT_EQ(capture::read_dcb_answer("eth0", refusal(EOPNOTSUPP)), std::nullopt);
  EXPECT_THROW(capture::read_dcb_answer("eth0", refusal(EPERM)), Error);
}

}  // namespace
}  // namespace mcscope

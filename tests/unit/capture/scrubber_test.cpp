#include "capture/doctor/scrubber.hpp"

#include <gtest/gtest.h>

#include "capture/agent/output_file.hpp"

namespace mcscope::capture {
namespace {

TEST(Scrubber, TakesOutWhatIdentifiesAHost) {
  const Scrubber scrub({"rocex0002c90300a1", "node7_hca", "node7_hca.1"});
  for (const auto& [text, left] : std::initializer_list<std::pair<std::string, std::string>>{
           {"10.1.2.3 joins 239.1.1.1:5000", "[address] joins [address]:5000"},
           {"fe80::2:c903:a1:11 or ::ffff:10.0.0.7", "[address] or [address]"},
           {"FE80:0000:0000:0000:0002:C903:00A1:0011", "[address]"},
           {"52:54:00:00:00:07 and 0002:c903:00a1:0011", "[address] and [address]"},
           {"0002c90300a10011, partition 0x8001, LID 17", "[address], partition [address], LID [address]"},
           {"rocex0002c90300a1:1: no rule on node7_hca.1", "[device]:1: no rule on [device]"},
           {"on " + host_name(), "on [host]"},
           {"/home/a user/lib/dpdk.so: not found", "[folder]/dpdk.so: not found"},
           {"cannot open '/scratch/x/y'", "cannot open '[folder]/y'"},
           {"/sys/class/infiniband/node7_hca/ports", "/sys/class/infiniband/[device]/ports"},
       }) {
    EXPECT_EQ(scrub(text), left);
  }
}

TEST(Scrubber, KeepsWhatExplainsAFailure) {
  const std::string text = "firmware 2.32.5000 on 5.14.0-427.13.1.el9_4: 1,000 messages at 2 Gb/s; errno 95";
  EXPECT_EQ(Scrubber({})(text), text);
}

}  // namespace
}  // namespace mcscope::capture

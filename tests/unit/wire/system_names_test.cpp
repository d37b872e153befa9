#include "base/system_names.hpp"

#include <gtest/gtest.h>

#include <cstring>
#include <string>

namespace mcscope {
namespace {

TEST(SystemNames, AreThoseOfANewGlibc) {
  for (int number = 1; number < 200; ++number) {
    const char* error = strerrorname_np(number);
    const char* signal = sigabbrev_np(number);
    EXPECT_EQ(errno_name(number), error != nullptr ? error : "error " + std::to_string(number));
    EXPECT_EQ(signal_name(number),
              signal != nullptr ? "SIG" + std::string(signal) : "signal " + std::to_string(number));
  }
  EXPECT_EQ(errno_name(0), "error 0");
}

}  // namespace
}  // namespace mcscope

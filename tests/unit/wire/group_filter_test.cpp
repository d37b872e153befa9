#include "wire/group_filter.hpp"

#include <gtest/gtest.h>

namespace mcscope::wire {
namespace {

bool filter_names(const std::string& argument, const char* group) {
  return GroupFilter::parse({argument}).names(Gid::parse(group).value_or(Gid{}));
}

TEST(GroupFilter, AnIpoibMgidAndItsIpGroupNameEachOther) {
  EXPECT_TRUE(filter_names("239.1.1.1", "ff12:401b:8001::f01:101"));
  EXPECT_TRUE(filter_names("ff12:401b:8001::f01:101", "239.1.1.1"));
  EXPECT_TRUE(filter_names("ff12:601b:ffff::1:5", "ff05::1:5"));
  EXPECT_FALSE(filter_names("ff12:401b:8001::f01:101", "239.1.1.2"));
}

TEST(GroupFilter, AnMgidNamesNoOtherMgid) {
  EXPECT_FALSE(filter_names("ff12:401b:8001::f01:101", "ff12:401b:ffff::f01:101"));
  EXPECT_FALSE(filter_names("ff12:601b:8001::1:5", "ff12:601b:ffff::1:5"));
  // No socket's datagram travels in a group of rdma_cm's.
  EXPECT_FALSE(filter_names("ff12:4001:ffff::f01:101", "239.1.1.1"));
}

}  // namespace
}  // namespace mcscope::wire

#include "capture/taps/host/reported_devices.hpp"

#include "tests/unit/host_taps/sysfs_tree.hpp"

namespace mcscope::capture {
namespace {

class ReportedDevicesTest : public testing::Test {
 protected:
  ReportedDevicesTest() {
    add("mlx5_0");
    add("mlx5_1");
  }
  void add(const std::string& device) { sysfs.write("class/infiniband/" + device + "/fw_ver", ""); }
  void remove(const std::string& device) {
    std::filesystem::remove_all(sysfs.root / "class/infiniband" / device);
  }

  SysfsTree sysfs;
};

TEST_F(ReportedDevicesTest, OtherDevicesArePassedOverAlsoIfTheyComeOrGo) {
  ReportedDevices devices("mlx5_0", sysfs.root);
  add("mlx5_2");
  remove("mlx5_1");
  EXPECT_TRUE(devices.is_recorded("mlx5_0"));
  EXPECT_FALSE(devices.is_recorded("mlx5_1"));
  EXPECT_FALSE(devices.is_recorded("mlx5_2"));
}

TEST_F(ReportedDevicesTest, AGarbledNameEndsTheTap) {
  ReportedDevices devices("mlx5_0", sysfs.root);
  for (const char* name : {"", "\xa0\x31\x8c\xc0\xff\xff\xff\xff", "5_0", "."})
    EXPECT_THAT([&] { devices.is_recorded(name); }, Refuses("names no RDMA device")) << name;
}

TEST_F(ReportedDevicesTest, AnotherNamespaceMayHideADeviceButNotAGarbledOne) {
  sysfs.write("module/ib_core/parameters/netns_mode", "N\n");
  ReportedDevices devices("mlx5_0", sysfs.root);
  EXPECT_FALSE(devices.is_recorded("mlx5_7"));
  EXPECT_THAT([&] { devices.is_recorded("\xa0\x31"); }, Refuses("names no RDMA device"));
  EXPECT_THAT([&] { devices.is_recorded(""); }, Refuses("names no RDMA device"));
}

TEST_F(ReportedDevicesTest, ARenamedDeviceIsNotTakenForAnother) {
  ReportedDevices devices("mlx5_0", sysfs.root);
  remove("mlx5_0");
  add("rocep1s0");
  EXPECT_THAT([&] { devices.is_recorded("rocep1s0"); }, Refuses("mlx5_0 was renamed"));
}

}  // namespace
}  // namespace mcscope::capture

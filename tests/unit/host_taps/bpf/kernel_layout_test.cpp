#include "capture/taps/host/bpf/kernel_layout.hpp"

#include "capture/taps/host/bpf/libbpf.hpp"
#include "tests/unit/host_taps/sysfs_tree.hpp"

namespace mcscope::capture {
namespace {

class KernelLayoutTest : public testing::Test {
 protected:
  static constexpr int kNumber = 1;  // the ID of the kernel's first type

  KernelLayoutTest() {
    btf__add_int(kernel_.get(), "u32", 4, 0);
    add_device(kernel_.get(), 40);
    const int inner = btf__add_union(kernel_.get(), nullptr, 4);
    btf__add_field(kernel_.get(), "port", kNumber, 0, 0);
    btf__add_struct(kernel_.get(), "ib_qp", 12);
    btf__add_field(kernel_.get(), "device", kNumber, 0, 0);
    btf__add_field(kernel_.get(), "qp_num", kNumber, 32, 0);
    btf__add_field(kernel_.get(), nullptr, inner, 64, 0);
    write("vmlinux", kernel_.get());
  }

  // With one `ib_device` of its own for each offset of the name.
  void add_module_btf(std::initializer_list<int> offsets) {
    const std::unique_ptr<btf, Release> module(btf__new_empty_split(kernel_.get()));
    btf__add_struct(module.get(), "of_the_module", 0);
    for (const int offset : offsets) add_device(module.get(), offset);
    write("ib_core", module.get());
  }

  KernelLayout::Places places(std::string_view prefix = "qp_") const {
    return KernelLayout(sysfs.root).places_for(prefix);
  }

  SysfsTree sysfs;

 private:
  static void add_device(btf* types, int name_offset) {
    btf__add_struct(types, "ib_device", 200);
    btf__add_field(types, "name", kNumber, 8 * name_offset, 0);
  }

  void write(const std::string& name, const btf* types) const {
    uint32_t size = 0;
    const void* data = btf__raw_data(types, &size);
    sysfs.write("kernel/btf/" + name, {static_cast<const char*>(data), size});
  }

  std::unique_ptr<btf, Release> kernel_{btf__new_empty()};
};

TEST_F(KernelLayoutTest, AModulesOwnStructureComesBeforeTheKernels) {
  sysfs.write("module/ib_core/taint", "OE\n");
  add_module_btf({120, 120});
  EXPECT_EQ(places()[DEVICE_NAME].offset, 120);
  EXPECT_EQ(places()[QP_NUMBER].offset, 4);
  EXPECT_EQ(places()[QP_PORT].offset, 8);
  EXPECT_EQ(places()[QP_PORT].size, 4);
}

TEST_F(KernelLayoutTest, CopiesThatDisagreeAreRefused) {
  add_module_btf({120, 128});
  EXPECT_THAT([&] { places(); }, Refuses("does not tell where ib_device.name is"));
}

TEST_F(KernelLayoutTest, WithoutBtfOnlyAModuleOfTheKernelsTreeHasTheKernelsStructures) {
  sysfs.write("module/ib_core/taint", "\n");
  EXPECT_EQ(places()[DEVICE_NAME].offset, 40);
  EXPECT_THAT([&] { places("mad_"); }, Refuses("ib_core has no BTF"));
  sysfs.write("module/ib_core/taint", "OE\n");
  EXPECT_THAT([&] { places(); }, Refuses("ib_core was built outside the kernel's tree"));
}

TEST_F(KernelLayoutTest, AMissingModuleStopsOnlyItsOwnProbes) {
  add_module_btf({});
  EXPECT_EQ(places()[DEVICE_NAME].offset, 40);
  EXPECT_THAT([&] { places("cm_"); }, Refuses("rdma_cm is not loaded"));
}

}  // namespace
}  // namespace mcscope::capture

// Each file under tests/fuzz/cases/TARGET once caused a fault. Most of those show only under the sanitizers.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets.hpp"

namespace mcscope::fuzz {
namespace {

namespace fs = std::filesystem;

TEST(FuzzCases, NoneCausesAFault) {
  size_t replayed = 0;
  for (const auto& entry : fs::recursive_directory_iterator(MCSCOPE_SOURCE_DIR "/tests/fuzz/cases")) {
    if (!entry.is_regular_file()) continue;
    SCOPED_TRACE(entry.path().string());
    const Target target = target_named(entry.path().parent_path().filename().string());
    ASSERT_NE(target, nullptr);
    std::ifstream file(entry.path(), std::ios::binary);
    const Buffer input(std::istreambuf_iterator<char>(file), {});
    EXPECT_NO_THROW(target(input, Depth::reports));
    ++replayed;
  }
  EXPECT_GT(replayed, 0);
}

}  // namespace
}  // namespace mcscope::fuzz

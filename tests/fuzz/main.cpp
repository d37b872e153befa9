// libFuzzer's hooks. MCSCOPE_FUZZ names the target; MCSCOPE_FUZZ_DEPTH may stop inputs after the "parser" or
// the "analysis".
#include <sched.h>

#include <cstdio>
#include <cstdlib>

#include "tests/fuzz/targets.hpp"

namespace {

mcscope::fuzz::Target start() {
  const char* name = std::getenv("MCSCOPE_FUZZ");
  const auto target = mcscope::fuzz::target_named(name != nullptr ? name : "");
  if (target == nullptr) {
    std::fputs("MCSCOPE_FUZZ must name one of the targets in docs/limits.md\n", stderr);
    std::_Exit(2);
  }
  // On one core the analysis starts no threads, which are slow under ASan and make coverage vary.
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  sched_setaffinity(0, sizeof cores, &cores);
  return target;
}

mcscope::fuzz::Depth depth_asked_for() {
  using mcscope::fuzz::Depth;
  const char* asked = std::getenv("MCSCOPE_FUZZ_DEPTH");
  const std::string_view name = asked != nullptr ? asked : "";
  return name == "parser" ? Depth::parser : name == "analysis" ? Depth::analysis : Depth::reports;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const mcscope::fuzz::Target target = start();
  static const mcscope::fuzz::Depth depth = depth_asked_for();
  target({data, size}, depth);
  return 0;
}

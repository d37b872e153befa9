// libFuzzer's hooks. MCSCOPE_FUZZ names the target; with MCSCOPE_FUZZ_PARSER set, inputs stop after the
// parser.
#include <sched.h>

#include <cstdio>
#include <cstdlib>

#include "tests/fuzz/targets.hpp"

namespace {

mcscope::fuzz::Target start() {
  const char* name = std::getenv("MCSCOPE_FUZZ");
  const auto target = mcscope::fuzz::target_named(name != nullptr ? name : "");
  if (target == nullptr) {
    std::fputs("MCSCOPE_FUZZ must be files, packets, mads, events or text\n", stderr);
    std::_Exit(2);
  }
  // On one core the analysis starts no threads, which are slow under ASan and make coverage vary.
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  sched_setaffinity(0, sizeof cores, &cores);
  return target;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const mcscope::fuzz::Target target = start();
  using mcscope::fuzz::Depth;
  static const Depth depth = std::getenv("MCSCOPE_FUZZ_PARSER") != nullptr ? Depth::parser : Depth::analysis;
  target({data, size}, depth);
  return 0;
}

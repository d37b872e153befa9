// libFuzzer's hooks. MCSCOPE_FUZZ names the target; MCSCOPE_FUZZ_DEPTH may stop inputs after the "parser" or
// the "analysis", and MCSCOPE_FUZZ_SECONDS ends the run after that much CPU time. With MCSCOPE_FUZZ_DIGESTS,
// each input of `digesting` also leaves a seed for `digests` in that folder.
#include <sched.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>

#include "tests/fuzz/targets.hpp"

namespace {

// libFuzzer's own limits go by the wall clock, so they take a busy machine for a hang.
class CpuTimer {
 public:
  explicit CpuTimer(int signal) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = signal;
    if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer_) != 0) std::abort();
  }
  CpuTimer(const CpuTimer&) = delete;
  CpuTimer& operator=(const CpuTimer&) = delete;
  ~CpuTimer() { timer_delete(timer_); }

  // Zero stops it.
  void set(time_t seconds) const {
    const itimerspec when{.it_value = {.tv_sec = seconds}};
    timer_settime(timer_, 0, &when, nullptr);
  }

 private:
  timer_t timer_{};
};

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
  static const CpuTimer end(SIGUSR1);  // libFuzzer's signal to stop
  if (const char* seconds = std::getenv("MCSCOPE_FUZZ_SECONDS")) end.set(std::strtol(seconds, nullptr, 10));
  return target;
}

mcscope::fuzz::Depth depth_asked_for() {
  using mcscope::fuzz::Depth;
  const char* asked = std::getenv("MCSCOPE_FUZZ_DEPTH");
  const std::string_view name = asked != nullptr ? asked : "";
  return name == "parser" ? Depth::parser : name == "analysis" ? Depth::analysis : Depth::reports;
}

void keep_digest(mcscope::Bytes input, const std::string& folder) {
  const mcscope::Buffer seed = mcscope::fuzz::digests_input_of(input);
  const std::string_view text(reinterpret_cast<const char*>(seed.data()), seed.size());
  if (!text.empty())
    std::ofstream(folder + '/' + std::to_string(std::hash<std::string_view>()(text))) << text;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)

// With the table of addresses, libFuzzer spends milliseconds on each new input. Only -print_coverage needs
// it.
extern "C" void __real___sanitizer_cov_pcs_init(const uintptr_t* begin, const uintptr_t* end);
extern "C" void __wrap___sanitizer_cov_pcs_init(const uintptr_t* begin, const uintptr_t* end) {
  if (std::getenv("MCSCOPE_FUZZ_COVERAGE") != nullptr) __real___sanitizer_cov_pcs_init(begin, end);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const mcscope::fuzz::Target target = start();
  static const mcscope::fuzz::Depth depth = depth_asked_for();
  static const CpuTimer hang(SIGABRT);
  constexpr time_t kLongestRun = 10;
  hang.set(kLongestRun);
  target({data, size}, depth);
  static const char* const digests = std::getenv("MCSCOPE_FUZZ_DIGESTS");
  if (digests != nullptr) keep_digest({data, size}, digests);
  return 0;
}

// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

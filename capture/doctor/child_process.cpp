#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "capture/doctor/trials.hpp"
#include "capture/os/child.hpp"
#include "capture/os/clock.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kLongestTrial = 300 * kSecond;

// A line for each trial, with tabs between its result, name and detail.
[[noreturn]] void work_and_answer(const std::string& name, const std::function<Trials()>& work,
                                  const Descriptor& parent) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Trials trials;
  try {
    trials = work();
  } catch (const std::exception& error) {
    trials = {{name, Trial::Result::failed, error.what()}};
  }
  std::string text;
  for (const Trial& trial : trials)
    text += fmt::format("{}\t{}\t{}\n", static_cast<int>(trial.result), trial.name, printable(trial.detail));
  write_all(parent, {reinterpret_cast<const uint8_t*>(text.data()), text.size()}, "the self-test's pipe");
  std::_Exit(0);
}

}  // namespace

Trials in_child(const std::string& name, const std::function<Trials()>& work) {
  Pipe answer;
  std::signal(SIGCHLD, SIG_DFL);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw os_error("cannot start a process");
  if (child == 0) work_and_answer(name, work, answer.write);
  answer.write.reset();

  std::string text;
  for (const Duration deadline = steady_clock() + kLongestTrial; answer.read;) {
    pollfd readable{.fd = answer.read.get(), .events = POLLIN};
    if (poll(&readable, 1, 1000) > 0) read_waiting(answer.read, text);
    if (steady_clock() < deadline) continue;
    kill(child, SIGKILL);  // and no wait, as a driver may hold it for good
    return {{name, Trial::Result::failed, "it hung"}};
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status))
    return {{name, Trial::Result::failed, fmt::format("it crashed: {}", strsignal(WTERMSIG(status)))}};
  if (status != 0)
    return {{name, Trial::Result::failed, fmt::format("it exited with status {}", WEXITSTATUS(status))}};

  Trials trials;
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> fields = split(line, '\t');
    if (fields.size() != 3) continue;
    const auto result = static_cast<Trial::Result>(fields[0][0] - '0');
    trials.push_back({std::string(fields[1]), result, std::string(fields[2])});
  }
  return trials;
}

}  // namespace mcscope::capture

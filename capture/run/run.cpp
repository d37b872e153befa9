#include "capture/run/run.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <future>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/child.hpp"
#include "capture/os/module.hpp"
#include "capture/os/port.hpp"
#include "capture/run/translator.hpp"
#include "capture/taps/host/taps.hpp"
#include "wire/events/host.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kBusyPause = kMillisecond / 2;
constexpr Duration kIdlePause = 5 * kMillisecond;
constexpr Duration kWriteInterval = 50 * kMillisecond;
constexpr Duration kProgressInterval = kSecond / 2;
// How long a process that the program left behind has for its first RDMA call.
constexpr Duration kOrphanGrace = kSecond;

// Takes the signals that are meant for the program. Make it before any thread.
class Signals {
 public:
  Signals() {
    sigfillset(&taken_);
    // Faults are our own, and job control has to stop us too.
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGTSTP, SIGTTIN, SIGTTOU})
      sigdelset(&taken_, own);
    on_child_ = std::signal(SIGCHLD, SIG_DFL);  // ignoring it would discard the program's status
    sigprocmask(SIG_BLOCK, &taken_, &original_);
  }

  // Puts back what we were started with, for the program to inherit.
  void restore() const {
    std::signal(SIGCHLD, on_child_);
    sigprocmask(SIG_SETMASK, &original_, nullptr);
  }

  std::optional<siginfo_t> wait(Duration most) const {
    siginfo_t info{};
    const timespec timeout{.tv_nsec = most};
    return sigtimedwait(&taken_, &info, &timeout) > 0 ? std::optional(info) : std::nullopt;
  }

  // The terminal signals the whole foreground group, but hangs up on the session's leader alone.
  static bool missed_the_program(const siginfo_t& info) {
    if (info.si_code == SI_KERNEL) return info.si_signo == SIGHUP && getsid(0) == getpid();
    return info.si_code <= 0 && info.si_pid != getpid();
  }

 private:
  sigset_t taken_{}, original_{};
  sighandler_t on_child_ = SIG_DFL;
};

// The tap comes first, so that it sees the calls that other preloaded libraries answer.
std::vector<std::string> tapped_environment(const std::string& library, const std::string& ring) {
  const std::string preload = "LD_PRELOAD=", variable = std::string(ring::kVariable) + "=";
  std::vector<std::string> environment{preload + library, variable + ring};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with(preload)) {
      if (text != preload) environment[0] += ":" + std::string(text.substr(preload.size()));
    } else if (!text.starts_with(variable)) {
      environment.emplace_back(text);
    }
  }
  return environment;
}

// posix_spawn() cannot hand on an ignored SIGCHLD, and refuses a script without a #! line.
pid_t spawn(const std::vector<std::string>& program, const std::vector<std::string>& environment,
            const Signals& signals) {
  const std::vector<char*> words = exec_pointers(program), variables = exec_pointers(environment);
  Pipe failure;
  const pid_t pid = fork();
  if (pid < 0) throw os_error("cannot run " + program[0]);
  if (pid == 0) {
    signals.restore();
    execvpe(words[0], words.data(), variables.data());
    const int error = errno;
    _exit(write(failure.write.get(), &error, sizeof error) < 0 ? 126 : 127);
  }
  failure.write.reset();
  int error = 0;
  if (read(failure.read.get(), &error, sizeof error) <= 0) return pid;
  waitpid(pid, nullptr, 0);
  throw os_error("cannot run " + program[0], error);
}

std::string tap_library() {
  std::string path = lasting_module_path("tap");
  if (path.find_first_of(" :") != std::string::npos)
    throw Error(path + ": LD_PRELOAD cannot name a path with a space or a colon; install mcscope elsewhere");
  return path;
}

// What the kernel says about the program's port without privileges: its addresses, tables and IP groups.
std::unique_ptr<TapSet> open_port_taps(const Translator::Port& port, Recorder& recorder) {
  const PortNames names = complete_names({.device = port.device, .port = port.number});
  // The quick ones come first.
  const std::vector<TapKind> kinds = {{"addresses", open_address_tap},
                                      {wire::host_tap::kIpGroups, open_ip_groups_tap},
                                      {wire::host_tap::kCounters, open_counters_tap},
                                      {wire::host_tap::kTables, open_tables_tap}};
  return std::make_unique<TapSet>(
      TapOptions{.netdev = names.netdev, .device = names.device, .port = names.port}, recorder, kinds);
}

class Launcher {
 public:
  explicit Launcher(const RunOptions& options)
      : options_(options), ring_(options.ring_bytes), recording_(options.output), translator_(recording_) {}

  int run() {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    const Time start = wall_clock();
    program_ = spawn(options_.program, tapped_environment(tap_library(), ring_.path()), signals_);
    recording_.start(
        {.point = options_.point, .backend = "run", .clock = "system", .vantage = wire::Vantage::program},
        start);
    for (bool going = true; going;) going = wait(record() ? kBusyPause : kIdlePause);
    close_port_taps();
    record();
    record();  // closes the processes that the first pass met
    translator_.finish(ring_.drained_until());
    recording_.finish(ending(), ring_.drained_until());
    report();
    return status_.value_or(0);
  }

 private:
  // Returns whether there was much to do.
  bool record() {
    translator_.look_for_exits(wall_clock());
    const uint64_t entries = ring_.drain(translator_);
    const Time now = ring_.drained_until();
    translator_.close_exited(now);
    // Opening them takes long enough for a ring to fill.
    if (translator_.port() && !std::exchange(port_tapped_, true))
      port_taps_ = std::async(std::launch::async, open_port_taps, *translator_.port(), std::ref(recording_));
    if (std::abs(now - written_) >= kWriteInterval) {
      translator_.write(written_ = now);
      if (std::abs(now - vouched_) >= kProgressInterval) recording_.progress(vouched_ = now);
    }
    return entries > 256;
  }

  void close_port_taps() {
    port_tapped_ = true;
    try {
      if (port_taps_.valid()) port_taps_.get();
    } catch (const Error& error) {
      recording_.record(wire::TapStatus{.tap = std::string(wire::host_tap::kTables), .reason = error.what()});
    }
  }

  // Returns whether to go on.
  bool wait(Duration pause) {
    const auto signal = signals_.wait(pause);
    if (signal && !status_ && Signals::missed_the_program(*signal)) kill(program_, signal->si_signo);
    if (signal && status_) {
      const int number = signal->si_signo;
      if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT) return false;
    }
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
      if (ended == program_) status_ = status, ended_at_ = ring::monotonic_stamp();
    }
    orphans_ = ended == 0;
    if (!status_) return true;
    return orphans_ && (translator_.has_processes() || ring::monotonic_stamp() - ended_at_ < kOrphanGrace);
  }

  std::string ending() const {
    const int status = status_.value_or(0);
    return WIFSIGNALED(status) ? fmt::format("the program was ended by signal {}", WTERMSIG(status))
                               : fmt::format("the program exited with status {}", WEXITSTATUS(status));
  }

  void report() const {
    const Translator::Totals& totals = translator_.totals();
    const auto say = [](const std::string& text) {
      std::fprintf(stderr, "mcscope: %s\n", printable(text).c_str());
    };
    if (totals.blind_intervals != 0)
      say("the recording has " + counted(totals.blind_intervals, "blind interval") +
          "; try a larger --buffer-size");
    if (options_.quiet) return;
    if (orphans_) say("processes that the program left behind are no longer recorded");
    if (totals.qps == 0 && totals.mads == 0) {
      say(options_.program[0] +
          " made no UD or raw-packet QP and sent no MAD that could be seen; a statically " +
          "linked or set-user-ID program cannot be tapped");
    } else {
      say(fmt::format("recorded {}, {} and {} in {}", counted(totals.qps, "QP"),
                      counted(totals.messages, "multicast message"), counted(totals.mads, "MAD"),
                      recording_.path()));
    }
  }

  const RunOptions& options_;
  Signals signals_;
  RingReader ring_;
  Recording recording_;
  Translator translator_;
  std::future<std::unique_ptr<TapSet>> port_taps_;
  bool port_tapped_ = false;
  pid_t program_ = 0;
  std::optional<int> status_;
  uint64_t ended_at_ = 0;
  bool orphans_ = false;
  Time written_ = 0, vouched_ = 0;
};

}  // namespace

int run_program(const RunOptions& options) { return Launcher(options).run(); }

}  // namespace mcscope::capture

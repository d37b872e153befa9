#include "capture/doctor/trials.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>
#include <thread>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "capture/os/child.hpp"
#include "wire/capture_reader.hpp"
#include "wire/events/delivery.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture {
namespace {

using enum Trial::Result;
using OpenFeed = std::function<std::unique_ptr<TestFeed>()>;

constexpr uint32_t kTrialMessages = 200;

void extend(Trials& trials, const Trials& more) { trials.insert(trials.end(), more.begin(), more.end()); }

std::string listeners_count(const Round& round) {
  return fmt::format(
      "the listener got {} of {}{}", round.heard, counted(round.sent, "message"),
      round.heard_again == 0 ? "" : ", and " + counted(round.heard_again, "extra copy", "extra copies"));
}

Trials try_loopback(const OpenFeed& open_feed) {
  const Round round = run_round(*open_feed(), nullptr, kTrialMessages);
  return {{"loopback", round.undisturbed() ? passed : failed, listeners_count(round)}};
}

Trials try_source(const std::string& name, std::string_view backend, const OpenFeed& open_feed,
                  const SourceOptions& options, bool follows = false) {
  const std::unique_ptr<TestFeed> feed = open_feed();
  std::unique_ptr<Source> source;
  try {
    source = open_source_on(*feed, backend, options, follows);
  } catch (const Error& error) {
    return {{name, unavailable, error.what()}};
  }
  const Round round = run_round(*feed, source.get(), kTrialMessages);
  return {{name, round.undisturbed() && round.captured == round.sent ? passed : failed,
           fmt::format("{}; the capture got {}, on the {} clock", listeners_count(round), round.captured,
                       source->info().clock)}};
}

// A mirror does not follow mcscope's own QPs, so a process of another name listens for as long as this lasts.
class OtherProgram {
 public:
  explicit OtherProgram(const OpenFeed& open_feed) {
    Pipe ready;
    pid_ = fork();
    if (pid_ < 0) throw os_error("cannot start a process");
    if (pid_ == 0) listen(open_feed, ready.write);
    ready.write.reset();
    char sign = 0;
    if (read(ready.read.get(), &sign, 1) != 1) throw Error("a second listener could not join");
  }
  OtherProgram(const OtherProgram&) = delete;
  ~OtherProgram() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  [[noreturn]] static void listen(const OpenFeed& open_feed, const Descriptor& ready) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "self-test");
    try {
      const std::unique_ptr<TestFeed> feed = open_feed();
      if (write(ready.get(), "r", 1) != 1) std::_Exit(1);
      for (;;) feed->receive(kSecond);
    } catch (const std::exception&) {
      std::_Exit(1);
    }
  }

  pid_t pid_ = 0;
};

// The program that it records is the plain self-test, whose sender and listener are ordinary verbs code.
Trials try_run(const SourceOptions& options) {
  const Descriptor file = nameless_file();
  if (!file) throw os_error("cannot make a temporary file");
  const std::string path = fmt::format("/proc/{}/fd/{}", getpid(), file.get());
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> command{program, "run",   "-w",     path,         "--force",
                                   "--",    program, "doctor", "--self-test"};
  command.insert(command.end(), {"-d", fmt::format("{}:{}", options.device, options.port.value_or(1)),
                                 "--group", options.groups.addresses.at(0).short_text()});
  if (!options.netdev.empty()) command.insert(command.end(), {"-i", options.netdev});
  Child run(command);
  std::string shown, errors;
  while (!run.status()) {
    if (!read_waiting(run.output(), shown) && !read_waiting(run.errors(), errors))
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  while (read_waiting(run.errors(), errors)) continue;
  if (run.status() != 0)
    return {
        {"run", failed, fmt::format("it ended with status {}: {}", run.status().value_or(0), trim(errors))}};

  uint64_t sent = 0, received = 0;
  // The listener's QP gets the most. Other hosts may be sending to the group for the same purpose.
  std::map<std::tuple<uint32_t, Gid, uint32_t>, uint64_t> by_stream;
  wire::CaptureReader reader(path);
  while (const wire::ReadFrame* frame = reader.next()) {
    const auto event = wire::Event::in(wire::decode(*frame));
    const auto batch = event ? event->as<wire::MessageBatch>() : std::nullopt;
    if (!batch) continue;
    uint64_t& count = batch->sent ? sent : by_stream[{batch->qpn, batch->source, batch->source_qpn}];
    for (size_t index = 0; index < batch->size(); ++index)
      count += batch->entry(index).fingerprint.held != 0 ? 1 : 0;
    if (!batch->sent) received = std::max(received, count);
  }
  constexpr uint64_t kBothRounds = 2 * kSelfTestMessages;
  return {{"run", sent == kBothRounds && received == sent ? passed : failed,
           fmt::format("of a program's {}, it read {} as they were sent and {} as they were received",
                       counted(kBothRounds, "message"), grouped(sent), grouped(received))}};
}

}  // namespace

Trials try_host() {
  const OpenFeed open_feed = [] { return open_udp_feed(Gid::parse(kSelfTestGroup).value_or(Gid{})); };
  const auto in_namespace = [](const std::string& name, const std::function<Trials()>& work) {
    return in_child(name, [&]() -> Trials {
      try {
        leave_the_hosts_network();
      } catch (const Error& error) {
        return {{name, skipped, error.what()}};
      }
      return work();
    });
  };
  Trials trials = in_namespace("loopback", [&] { return try_loopback(open_feed); });
  if (trials.front().result != passed) return trials;
  extend(trials, in_namespace("pcap", [&] { return try_source("pcap", "pcap", open_feed, {}); }));
  extend(trials, in_namespace("dpdk", [&] {
           // DPDK would leave a folder in /run. It does without one where it cannot make it, and says so
           // among its chatter.
           setenv("RUNTIME_DIRECTORY", "/proc", 1);
           dup2(Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO);
           return try_source("dpdk", "dpdk", open_feed, {});
         }));
  extend(trials, in_namespace("taps", [&] { return try_taps({.netdev = "lo"}, false, open_feed); }));
  return trials;
}

Trials try_port(const PortReport& port, const SourceOptions& given) {
  if (!port.active) return {{"loopback", skipped, "the port is not active"}};
  SourceOptions options = given;
  options.device = port.device;
  options.port = port.port;
  const OpenFeed open_feed = [&] { return open_rdma_feed(options); };
  Trials trials = in_child("loopback", [&] { return try_loopback(open_feed); });
  if (trials.front().result != passed) return trials;

  for (const char* backend : {"verbs", "mirror"})
    extend(trials, in_child(backend, [&] { return try_source(backend, backend, open_feed, options); }));
  const bool sources_failed = std::ranges::count(trials, failed, &Trial::result) != 0;
  extend(trials, in_child("following-mirror", [&] {
           const OtherProgram program(open_feed);
           return try_source("following-mirror", "mirror", open_feed, options, true);
         }));
  if (is_software_device(port.device))
    extend(trials, in_child("pcap", [&] { return try_source("pcap", "pcap", open_feed, options); }));
  if (port.driver.starts_with("mlx"))
    trials.push_back({"ibdump", skipped, "it changes the firmware's state, and can stall a subnet manager"});
  extend(trials, in_child("taps", [&] {
           return try_taps({port.netdev, port.device, port.port}, !port.ethernet, open_feed);
         }));
  extend(trials, sources_failed ? Trials{{"run", skipped, "its test program uses a source that has failed"}}
                                : in_child("run", [&] { return try_run(options); }));
  return trials;
}

}  // namespace mcscope::capture

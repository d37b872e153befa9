#include "capture/agent/agent.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdio>

#include "base/error.hpp"
#include "base/system_names.hpp"
#include "base/text.hpp"
#include "capture/agent/collector_clock.hpp"
#include "capture/agent/keeper.hpp"
#include "capture/agent/pipeline.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/cpus.hpp"
#include "capture/os/port.hpp"
#include "capture/os/stop_signals.hpp"
#include "capture/survey/surveyor.hpp"
#include "wire/events/host.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::capture {
namespace {

// A closed standard error must not end a capture, so failures are ignored.
void tell(const std::string& text) {
  for (const std::string_view line : split(text, '\n')) std::fprintf(stderr, "%s\n", printable(line).c_str());
}

std::string size_text(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (bytes < 1 << 20) return fmt::format("{:.1f} KiB", size / (1 << 10));
  return bytes < 1 << 30 ? fmt::format("{:.1f} MiB", size / (1 << 20))
                         : fmt::format("{:.2f} GiB", size / (1 << 30));
}

std::string totals_text(const Totals& totals, bool counts_drops) {
  return fmt::format(
      "{}{}, {}, {}", counted(totals.packets, "packet"),
      totals.mads != 0 ? " and " + counted(totals.mads, "MAD") : "",
      counts_drops || totals.dropped != 0 ? grouped(totals.dropped) + " dropped" : "drops not counted",
      size_text(totals.bytes));
}

// Holds back the signals that end a capture, for wait() to take. Threads started later inherit that.
class StopSignals {
 public:
  explicit StopSignals(bool owned) {
    sigemptyset(&signals_);
    if (!owned) signals_ = stop_signals();
    sigaddset(&signals_, kWake);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
  }

  // The signal's name, if one comes in time.
  std::optional<std::string> wait(Duration longest) const {
    const timespec timeout{.tv_sec = longest / kSecond, .tv_nsec = longest % kSecond};
    const int signal = sigtimedwait(&signals_, nullptr, &timeout);
    if (signal <= 0 || signal == kWake) return std::nullopt;
    return signal_name(signal);
  }
  // Cuts a wait() short.
  void wake() const { pthread_kill(waiter_, kWake); }

 private:
  static constexpr int kWake = SIGURG;  // harmless if nobody takes it

  pthread_t waiter_ = pthread_self();
  sigset_t signals_{};
};

// Redrawn in place, on a terminal only.
class StatusLine {
 public:
  StatusLine(bool counts_drops, bool shown)
      : counts_drops_(counts_drops), terminal_(shown && isatty(STDERR_FILENO) != 0) {}
  StatusLine(const StatusLine&) = delete;
  ~StatusLine() {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }

  void update(const Totals& totals) {
    const Duration elapsed = steady_clock() - drawn_;
    if (!terminal_ || elapsed < kSecond / 2) return;
    const double rate =
        static_cast<double>(totals.packets - packets_) * kSecond / static_cast<double>(elapsed);
    std::fprintf(stderr, "\r%s packets/s, %s\033[K", grouped(static_cast<uint64_t>(rate)).c_str(),
                 totals_text(totals, counts_drops_).c_str());
    packets_ = totals.packets;
    drawn_ += elapsed;
  }

 private:
  bool counts_drops_;
  bool terminal_;
  Duration drawn_ = steady_clock();
  uint64_t packets_ = 0;
};

using TapSets = std::vector<std::unique_ptr<TapSet>>;  // one for each port

// The writer asks for the taps' state at each new file, also while they are being opened or closed.
class SharedTaps {
 public:
  // Returns the former sets.
  TapSets exchange(TapSets taps) {
    const std::lock_guard lock(mutex_);
    return std::exchange(taps_, std::move(taps));
  }
  void repeat_state() {
    const std::lock_guard lock(mutex_);
    for (const auto& taps : taps_) taps->repeat_state();
  }

 private:
  std::mutex mutex_;
  TapSets taps_;
};

struct Opened {
  std::unique_ptr<Source> source;
  std::string backend;
};

Opened open_best(const AgentOptions& options) {
  Opened best;
  std::string_view merit;
  std::vector<std::string> refusals;
  for (const Backend& backend : backends()) {
    if (backend.merit.empty()) continue;
    try {
      Opened opened{backend.open(options.source), std::string(backend.name)};
      if (best.source) refusals.push_back(best.backend + ": the adapter's RDMA packets bypass it");
      best = std::move(opened);
      merit = backend.merit;
      if (!options.prefers_rdma || best.source->info().sees_rdma) break;
    } catch (const Error& error) {
      refusals.push_back(fmt::format("{}: {}", backend.name, error.what()));
    }
  }
  if (!best.source) {
    std::string message = "no backend can capture here";
    for (const std::string& refusal : refusals) message += "\n  " + refusal;
    throw Error(message);
  }
  for (const std::string& refusal : refusals) tell("Not using " + refusal);
  tell(fmt::format("Using {}: {}", best.backend, merit));
  return best;
}

Opened open_source(const AgentOptions& options) {
  const std::string name = options.source.dpdk_arguments.empty() ? options.backend : "dpdk";
  for (const Backend& backend : backends()) {
    if (backend.name == name) return {backend.open(options.source), name};
  }
  return open_best(options);
}

std::vector<PortNames> tapped_ports(const AgentOptions& options, const SourceInfo& info) {
  if (info.port == info.netdev) {
    if (std::vector<PortNames> bonded = rdma_ports_under(info.netdev); bonded.size() > 1) return bonded;
  }
  if (!info.netdev.empty() || !info.device.empty())
    return {complete_names({info.netdev, info.device, info.device_port})};
  return info.port == kAnyNetdev && !options.source.dedicated ? rdma_ports() : std::vector<PortNames>();
}

bool is_netdevs_tap(const TapKind& kind) {
  namespace tap = wire::host_tap;
  return kind.open != open_address_tap && kind.name != tap::kAttach && kind.name != tap::kCmJoin &&
         kind.name != tap::kKernelMad && kind.name != tap::kTables && kind.name != tap::kCounters;
}

TapSets open_taps(const AgentOptions& options, const SourceInfo& info, Recorder& recorder) {
  std::vector<TapKind> kinds = options.taps ? tap_kinds() : std::vector<TapKind>();
  kinds.insert(kinds.begin(), {"addresses", open_address_tap});
  TapSets taps;
  for (const PortNames& names : tapped_ports(options, info)) {
    taps.push_back(std::make_unique<TapSet>(
        TapOptions{names.netdev, names.device, names.port, options.source.groups}, recorder, kinds));
    for (const std::string& reason : taps.back()->unavailable()) tell("Not recording " + reason);
    // Sockets are the host's, and no one port's.
    std::erase_if(kinds, [](const TapKind& kind) { return kind.name == wire::kSocketTap; });
    // The ports of a bond share its netdev, whose drops and groups are recorded once.
    if (info.port != kAnyNetdev) std::erase_if(kinds, is_netdevs_tap);
  }
  return taps;
}

// Where no port is named, it chooses one, and keeps an eye on the others while the capture runs.
class AutomaticPort {
 public:
  explicit AutomaticPort(AgentOptions& options) {
    SourceOptions& source = options.source;
    if (!source.netdev.empty() || !source.device.empty() || !source.dpdk_arguments.empty()) return;
    Surveyor& surveyor = surveyor_.emplace(source.groups, options.backend);
    const PortChoice choice = surveyor.choose();
    port_ = choice.port;
    source.netdev = port_.netdev;
    source.device = port_.device;
    if (!port_.device.empty()) source.port = port_.port;
    options.prefers_rdma = port_.netdev.empty() || surveyor.survey().rdma_only;
    tell(fmt::format("Chose {}: {}", port_.netdev.empty() ? port_.device : port_.netdev, choice.reason));
  }

  // A file that is never closed, and each file of a ring, must tell of a port that was left out too.
  void update(FileWriter& writer) {
    if (!surveyor_ || steady_clock() < next_update_) return;
    surveyor_->update();
    if (new_file_.exchange(false) || steady_clock() >= recorded_ + kSecond) record_missed(writer);
    next_update_ = steady_clock() + kSecond / 4;
  }
  // From any thread.
  void repeat_state() { new_file_ = true; }

  // If the feed has shown on another port, nothing that the file lacks counts as lost. Returns why.
  std::string conclude(FileWriter& writer) {
    if (!surveyor_) return {};
    surveyor_->update();
    std::string missed = record_missed(writer);
    if (!missed.empty()) writer.record(wire::CaptureFailure{missed});
    return missed;
  }

 private:
  std::string record_missed(FileWriter& writer) {
    std::string missed = missed_by(port_, surveyor_->survey());
    if (missed.empty()) return missed;
    // The clocks are read in this order so that each interval overlaps the last.
    const Duration since = std::exchange(recorded_, steady_clock());
    const Time now = wall_clock();
    writer.record_drops(now, {.age = steady_clock() - since, .reason = missed});
    return missed;
  }

  std::optional<Surveyor> surveyor_;
  PortNames port_;
  Duration recorded_ = steady_clock();
  std::atomic<bool> new_file_ = true;
  Duration next_update_ = 0;
};

// Returns why the capture ends.
std::string watch(const AgentOptions& options, const StopSignals& signals, const Pipeline& pipeline,
                  FileWriter& writer, AutomaticPort& choice, bool counts_drops) {
  const Duration deadline = options.duration ? steady_clock() + *options.duration : kForever;
  StatusLine status(counts_drops, !options.owner);
  while (!pipeline.ended() && writer.failure().empty()) {
    const Duration left = deadline - steady_clock();
    if (left <= 0) return "the duration was reached";
    if (options.owner && options.owner->stop.stop_requested()) return "the watch has ended";
    if (auto signal = signals.wait(std::min(left, 200 * kMillisecond))) return *signal;
    status.update(writer.totals());
    choice.update(writer);
  }
  return "the count was reached";
}

// Closing waits for the disk, which may never answer. Signals that arrive at once are taken for repeats of
// the first, as launchers send them; a later one gives up.
void close_patiently(const StopSignals& signals, const std::function<void()>& close) {
  std::atomic<bool> closed = false;
  std::thread closer([&] {
    close();
    closed = true;
    signals.wake();
  });
  const Duration patience = steady_clock() + 2 * kSecond;
  bool warned = false;
  while (!closed) {
    const auto signal = signals.wait(50 * kMillisecond);
    if (signal && warned) {
      tell("mcscope: gave up waiting; the file lacks its last packets");
      std::_Exit(2);
    }
    if (steady_clock() > patience && !std::exchange(warned, true)) {
      tell("Still writing what was captured; interrupt again to give up");
    }
  }
  closer.join();
}

}  // namespace

AgentResult run_agent(AgentOptions options) {
  // Memory goes to the node that first touches it, so this comes before anything is allocated.
  if (!options.source.cpus.empty()) pin_thread(options.source.cpus);
  SharedTaps taps;
  PacketRing ring(options.keep);
  if (options.keep != 0) options.output.copy = [&](Bytes blocks) { ring.add(blocks); };
  FileWriter writer(options.output);
  AutomaticPort choice(options);
  const StopSignals signals(options.owner.has_value());
  const Opened opened = open_source(options);
  const SourceInfo info = opened.source->info();
  for (const std::string& note : info.notes) tell("Note: " + note);
  if (!info.unseen_members.empty()) {
    tell(fmt::format(
        "Note: {} is one part of a bond; while that also uses {}, what the capture lacks counts as unknown",
        info.port, listed(info.unseen_members)));
  }

  const Duration began = steady_clock();
  Pipeline pipeline(*opened.source, writer,
                    {.point = options.point, .backend = opened.backend, .groups = options.groups},
                    {.selection = {options.source.groups, options.source.all, options.snap_length,
                                   options.headers_only, options.feed_header},
                     .count = options.count,
                     .cpus = options.source.cpus,
                     .rotates = options.output.ring_size != 0,
                     .new_file =
                         [&] {
                           opened.source->repeat_state();
                           taps.repeat_state();
                           choice.repeat_state();
                         },
                     .ending = [&] { signals.wake(); }});
  record_collector_clock(writer);
  taps.exchange(open_taps(options, info, writer));
  std::optional<Keeper> keeper;
  if (options.keep != 0) keeper.emplace(ring, options.requests, writer);
  if (options.owner) {
    tell(fmt::format("Watching {} with {}", info.port, opened.backend));
    options.owner->started();
  } else {
    tell(fmt::format("Capturing on {} with {} to {}", info.port, opened.backend,
                     writer.name() == "-" ? "standard output" : writer.name()));
  }

  const std::string reason = watch(options, signals, pipeline, writer, choice, info.counts_drops);
  std::string missed;
  close_patiently(signals, [&] {
    keeper.reset();
    pipeline.stop();
    writer.end_ring();
    missed = choice.conclude(writer);
    taps.exchange({});
    writer.finish(pipeline.failure().empty() ? reason : pipeline.failure());
  });
  AgentResult result{writer.totals(), pipeline.counted_all_drops(), steady_clock() - began, writer.failure()};
  if (result.failure.empty()) result.failure = pipeline.failure();
  if (result.failure.empty()) result.failure = missed;
  if (options.owner) return result;
  tell(fmt::format("Captured {} in {}", totals_text(result.totals, result.counts_drops),
                   duration_text(result.duration)));
  return result;
}

}  // namespace mcscope::capture

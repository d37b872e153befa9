#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/thread.hpp"
#include "capture/taps/tap.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::capture {

class TapSet::Poller {
 public:
  Poller(const TapOptions& options, Recorder& recorder, const std::vector<TapKind>& kinds)
      : recorder_(recorder), wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!wake_) throw os_error("eventfd");
    thread_ = start_thread("mcscope-taps", [&, this] {
      for (const TapKind& kind : kinds) open(kind, options);
      served(1);
      run();
      entries_.clear();
    });
    std::unique_lock lock(mutex_);
    done_.wait(lock, [&] { return served_ != 0; });
  }

  ~Poller() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    eventfd_write(wake_.get(), 1);
    thread_.join();
  }

  void repeat_state() {
    std::unique_lock lock(mutex_);
    const uint64_t request = ++requested_;
    eventfd_write(wake_.get(), 1);
    done_.wait_for(lock, std::chrono::milliseconds(200), [&] { return served_ >= request; });
  }

  const std::vector<std::string>& unavailable() const { return unavailable_; }

 private:
  struct Entry {
    wire::TapStatus status;
    std::unique_ptr<Tap> tap;
    Duration due = 0;
  };

  void open(const TapKind& kind, const TapOptions& options) {
    Entry entry{.status = {.tap = std::string(kind.name), .active = true}};
    guarded(entry, [&] { entry.tap = kind.open(options, recorder_); });
    if (entry.status.active && !entry.tap) return;
    if (entry.tap) record_state(entry);
    if (!entry.status.active) unavailable_.push_back(entry.status.tap + ": " + entry.status.reason);
    entries_.push_back(std::move(entry));
  }

  template <class Work>
  void guarded(Entry& entry, Work work) {
    try {
      work();
    } catch (const std::exception& error) {
      entry.tap.reset();
      entry.status.active = false;
      entry.status.reason = error.what();
      recorder_.record(entry.status);
    }
  }

  void record_state(Entry& entry) {
    recorder_.record(entry.status);
    if (!entry.tap) return;
    entry.due = steady_clock() + entry.tap->interval();
    guarded(entry, [&] { entry.tap->record_state(); });
  }

  void served(uint64_t request) {
    const std::lock_guard lock(mutex_);
    served_ = request;
    done_.notify_all();
  }

  // One result for each entry, then the wake-up's.
  std::vector<pollfd> wait() {
    std::vector<pollfd> waits;
    Duration pause = kSecond;
    for (const Entry& entry : entries_) {
      waits.push_back({.fd = entry.tap ? entry.tap->descriptor() : -1, .events = POLLIN});
      if (entry.tap) pause = std::clamp<Duration>(entry.due - steady_clock(), 0, pause);
    }
    waits.push_back({.fd = wake_.get(), .events = POLLIN});
    ::poll(waits.data(), waits.size(), static_cast<int>((pause + kMillisecond - 1) / kMillisecond));
    eventfd_t ignored = 0;
    if (waits.back().revents != 0) eventfd_read(wake_.get(), &ignored);
    return waits;
  }

  // Waking costs about as much as a tap's work, so those that are nearly due come along, and stay in step.
  static bool is_due(const Entry& entry, Duration now) {
    return entry.due - now <= std::min(entry.tap->interval() / 2, 50 * kMillisecond);
  }

  void run() {
    for (bool last = false; !last;) {
      const std::vector<pollfd> waits = wait();
      std::unique_lock lock(mutex_);
      last = stopping_;
      const uint64_t request = requested_;
      const bool repeat = request != served_;
      lock.unlock();
      const Duration now = steady_clock();
      for (size_t index = 0; index < entries_.size(); ++index) {
        Entry& entry = entries_[index];
        if (entry.tap && (last || repeat || waits[index].revents != 0 || is_due(entry, now))) {
          entry.due = now + entry.tap->interval();
          guarded(entry, [&] { entry.tap->poll(); });
        }
        if (repeat) record_state(entry);
      }
      if (repeat) served(request);
    }
  }

  Recorder& recorder_;
  Descriptor wake_;
  std::vector<Entry> entries_;
  std::vector<std::string> unavailable_;
  std::mutex mutex_;
  std::condition_variable done_;
  uint64_t requested_ = 1;
  uint64_t served_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

TapSet::TapSet(const TapOptions& options, Recorder& recorder, const std::vector<TapKind>& kinds)
    : poller_(std::make_unique<Poller>(options, recorder, kinds)) {}

TapSet::~TapSet() = default;

const std::vector<std::string>& TapSet::unavailable() const { return poller_->unavailable(); }

void TapSet::repeat_state() { poller_->repeat_state(); }

}  // namespace mcscope::capture

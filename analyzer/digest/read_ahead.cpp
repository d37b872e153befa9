#include "analyzer/digest/read_ahead.hpp"

#include <condition_variable>
#include <mutex>

#include "base/parallel.hpp"

namespace mcscope::analyzer {
namespace {

// Batches are read one after the other, decoded side by side, and added in the order in which they were read.
// Each stays with the worker that read it: fetching it from another core's cache costs as much as decoding
// it.
class ReadAhead {
 public:
  // Adding takes about half of the work, so a third worker would only wait.
  static constexpr size_t kWorkers = 2;

  ReadAhead(wire::CaptureReader& reader, FileDigester& digester, const std::function<void()>& after_read)
      : reader_(reader), digester_(digester), after_read_(after_read) {}

  // Goes on until that many frames have been added in all, or there are no more. Returns how many have been.
  uint64_t add_up_to(uint64_t frames) {
    most_ = frames;
    ended_ = false;
    workers_ = 0;
    in_parallel(kWorkers, [&](size_t worker) { work(batches_[worker]); });
    if (failure_) std::rethrow_exception(failure_);
    return added_;
  }

 private:
  // A worker that is alone keeps its batch in the first-level cache. Two must not wait for each other so
  // often.
  static constexpr uint64_t kBatchAlone = 32;

  struct Batch {
    wire::FrameBatch read;
    FlowCache flows;
    std::span<const DecodedFrame> frames;
    uint64_t turn = 0;  // how many frames come before it
  };

  void work(std::array<Batch, 2>& own) {
    std::unique_lock lock(mutex_);
    ++workers_;
    size_t pending = 0;  // the oldest comes first
    while (!stopped_ && !(ended_ && pending == 0)) {
      if (pending > 0 && own[0].turn == added_) {
        add(lock, own[0]);
        if (--pending > 0) std::swap(own[0], own[1]);
      } else if (pending < own.size() && !reading_ && !ended_) {
        pending += read(lock, own[pending]) ? 1 : 0;
      } else {
        changed_.wait(lock);
      }
    }
  }

  template <class Step>
  static std::exception_ptr unlocked(std::unique_lock<std::mutex>& lock, Step step) {
    std::exception_ptr failure;
    lock.unlock();
    try {
      step();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    return failure;
  }

  void stop_at(const std::exception_ptr& failure) {
    if (!failure) return;
    failure_ = failure;
    stopped_ = true;
    changed_.notify_all();
  }

  bool read(std::unique_lock<std::mutex>& lock, Batch& batch) {
    reading_ = true;
    const uint64_t most = workers_ == 1 ? std::min(most_ - read_, kBatchAlone) : most_ - read_;
    const std::exception_ptr failure = unlocked(lock, [&] {
      reader_.next_batch(batch.read, most);
      after_read_();
    });
    reading_ = false;
    // What was read before a failure is still added, since it may hold an earlier one.
    if (!failure_) failure_ = failure;
    const size_t count = failure ? 0 : batch.read.frames.size();
    batch.turn = std::exchange(read_, read_ + count);
    ended_ = count == 0 || read_ == most_;
    stop_at(unlocked(lock, [&] {
      changed_.notify_all();
      batch.frames = digester_.decode(batch.read.frames.first(count), batch.flows);
    }));
    return count != 0;
  }

  void add(std::unique_lock<std::mutex>& lock, const Batch& batch) {
    stop_at(unlocked(lock, [&] { digester_.add(batch.read.frames, batch.frames, *batch.read.interfaces); }));
    added_ += batch.read.frames.size();
    changed_.notify_all();
  }

  wire::CaptureReader& reader_;
  FileDigester& digester_;
  const std::function<void()>& after_read_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<std::array<Batch, 2>, kWorkers> batches_;  // they outlive the workers: none may go during a read
  size_t workers_ = 0;
  uint64_t most_ = 0;
  uint64_t read_ = 0;
  uint64_t added_ = 0;
  bool reading_ = false;
  bool ended_ = false;
  bool stopped_ = false;
  std::exception_ptr failure_;
};

}  // namespace

uint64_t digest_frames(wire::CaptureReader& reader, FileDigester& digester, uint64_t most,
                       const std::function<void()>& after_read) {
  // Each round asks for a core again, since other files may have ended meanwhile.
  constexpr uint64_t kRound = 1 << 17;
  ReadAhead ahead(reader, digester, after_read);
  digester.allow_staging(true);
  uint64_t added = 0;
  for (uint64_t wanted = 0; added == wanted && added < most;)
    added = ahead.add_up_to(wanted += std::min(kRound, most - added));
  digester.allow_staging(false);
  return added;
}

}  // namespace mcscope::analyzer

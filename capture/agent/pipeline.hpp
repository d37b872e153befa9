// Receive, select, copy once, hand to the writer: one thread for each of the source's queues.
#pragma once

#include <atomic>

#include "capture/agent/file_writer.hpp"
#include "capture/agent/selector.hpp"

namespace mcscope::capture {

struct PipelineOptions {
  Selection selection;
  std::optional<uint64_t> count;
  std::vector<int> cpus;  // for the queues in turn, then the writer
  bool rotates = false;
  std::function<void()> new_file;
  std::function<void()> ending;  // called once ended() is true, on any thread
};

class Pipeline final : private Recorder {
 public:
  // Starts the file, with what `start` and the source say, and the threads.
  Pipeline(Source& source, FileWriter& writer, wire::CaptureStart start, PipelineOptions options);
  ~Pipeline() override;

  // Whether it has its count, or the source has failed.
  bool ended() const { return stop_at_ != kForever; }
  // Returns once all that arrived before the call is with the writer, or reported as dropped.
  void stop();
  // After stop(): why the source ended, if it did.
  const std::string& failure() const { return failure_; }

  // After stop(): whether the count of drops is all that the source lost.
  bool counted_all_drops() const { return info_.counts_drops && !uncounted_drops_; }

 private:
  class Producer;

  // What the source records passes through here.
  void record_frame(Time time, Bytes frame) override;
  void record_mad(const TappedMad& mad) override { writer_.record_mad(mad); }

  void request_stop();
  void fail(const std::string& reason);
  bool status_is_due() const;
  void account_for_losses();

  Source& source_;
  FileWriter& writer_;
  const SourceInfo info_;
  const PipelineOptions options_;
  std::vector<std::unique_ptr<Producer>> producers_;
  std::vector<std::thread> threads_;

  std::atomic<Duration> stop_at_ = kForever;  // on the steady clock
  std::mutex mutex_;
  uint64_t wanted_;  // what is left of the count
  std::string failure_;

  // On the steady clock, and only for queue 0's thread.
  Duration last_status_;
  std::optional<Duration> last_loss_;
  SourceStatus status_;
  std::string bypass_;  // the bond's unseen member that carried traffic at the last look
  bool uncounted_drops_ = false;
};

}  // namespace mcscope::capture

// Follows one receive queue's posts and completions, to find the buffers that may have come too late.
#pragma once

#include <deque>

#include "capture/agent/recorder.hpp"
#include "capture/run/ring.hpp"
#include "wire/events/program.hpp"

namespace mcscope::capture {

class QueueHistory {
 public:
  QueueHistory(uint32_t pid, uint32_t queue, Time created);

  void post(Time time, const ring::Post& post);
  // `total` is the low half of the count of completions, so it heals after a blind interval.
  void complete(Time time, uint32_t total);
  void drain(Time time) { drained_ = time; }

  bool full() const { return late_.size() >= wire::ReceiveQueue::kMaxLate; }
  // Writes a record if there is news. That the program still polls is news once a second, and at the end.
  void write(Recorder& recorder, Time now, bool last);

 private:
  struct Posted {
    uint64_t total;
    Time time;
  };
  struct Late {
    Time earliest, previous, posted;
  };

  wire::ReceiveQueue totals_;
  std::deque<Posted> posts_;     // whose buffers have not all completed
  std::optional<Late> awaited_;  // the queue is empty
  std::vector<Late> late_;
  Time drained_ = 0;
  Time polled_ = 0;
  Time written_ = 0;
  bool changed_ = true;
};

}  // namespace mcscope::capture

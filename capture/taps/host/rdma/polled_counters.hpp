#pragma once

#include <map>

#include "capture/agent/recorder.hpp"

namespace mcscope::capture {

// Turns successive readings of a port's counters into records of their changes.
class PolledCounters {
 public:
  PolledCounters(std::string device, uint8_t port, Recorder& recorder)
      : device_(std::move(device)), port_(port), recorder_(recorder) {}

  // The reading has lasted since `began`. With `whole`, unchanged counters are recorded too.
  void update(const std::map<std::string, uint64_t>& readings, Time began, bool whole);

 private:
  std::string device_;
  uint8_t port_;
  Recorder& recorder_;
  std::map<std::string, uint64_t> last_;
  Time last_began_ = 0;
};

}  // namespace mcscope::capture

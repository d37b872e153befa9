#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "analyzer/live/update.hpp"

namespace mcscope::cli {

// Runs a program for each change of an incident, one at a time and from a thread of its own.
class Hook {
 public:
  static constexpr size_t kMostWaiting = 100;

  // Throws Error if the program cannot be run.
  Hook(const std::string& program, size_t runs_a_minute, Duration timeout);
  ~Hook();

  // Never waits.
  void add(const analyzer::IncidentChange& change);
  // Gives those that wait one more timeout in all, within the rate, and names the rest.
  void finish();
  // What went wrong or was held back since the last call.
  std::vector<std::string> take_messages();

 private:
  void work();
  void end_by(Time deadline);
  // Returns what went wrong, if anything.
  std::string run(const std::string& input) const;

  const std::string program_;
  const size_t runs_a_minute_;
  const Duration timeout_;
  std::atomic<Time> end_ = kForever;  // on the steady clock

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<analyzer::IncidentChange> waiting_;  // the most severe first, then the oldest
  std::vector<std::string> messages_;
  std::vector<std::string> left_out_;  // since the last message about them
  uint64_t skipped_ = 0;               // since the last run
  std::thread thread_;
};

}  // namespace mcscope::cli

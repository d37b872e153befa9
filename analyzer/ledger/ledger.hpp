#pragma once

#include <atomic>

#include "analyzer/ledger/interests.hpp"
#include "analyzer/ledger/judge.hpp"

namespace mcscope::analyzer {

// What an Analysis keeps so that single messages can be judged again.
struct Retained {
  std::shared_ptr<Spool> spool;
  std::vector<StreamLogs> streams;
  std::vector<bool> fill_gaps;  // by stream
  Trackers trackers;
};

// Fills the Analysis's rows, and its streams' totals. Throws Cancelled.
void make_ledger(Analysis& analysis, Gathered& gathered, Interests& interests, Retained& retained,
                 const std::atomic<bool>& cancel);

}  // namespace mcscope::analyzer

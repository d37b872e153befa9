#pragma once

#include <atomic>

#include "analyzer/ledger/classifier.hpp"
#include "analyzer/ledger/membership_table.hpp"

namespace mcscope::analyzer {

// What an Analysis keeps so that single messages can be judged again.
struct MessageLogs {
  std::shared_ptr<Spool> spool;
  std::vector<StreamLogs> streams;
  std::vector<bool> fill_gaps;  // by stream
};

// Fills the Analysis's rows, and its streams' totals. Throws Cancelled.
void make_ledger(Analysis& analysis, Alignment& alignment, MembershipTable& members, MessageLogs& logs_kept,
                 const std::atomic<bool>& cancel);

}  // namespace mcscope::analyzer

// The ledger counts what became of each message at each place. It knows no cause.
#pragma once

#include "analyzer/core/progress.hpp"
#include "analyzer/ledger/membership_table.hpp"
#include "analyzer/ledger/totals.hpp"

namespace mcscope::analyzer {

// What an Analysis keeps so that single messages can be looked at again.
struct MessageLogs {
  struct OfStream {
    StreamLogs logs;
    bool fill_gaps = false;
    Pass pass;
  };
  std::shared_ptr<Spool> spool;
  std::vector<OfStream> streams;
};

struct Ledger {
  std::unique_ptr<Spool> spool = std::make_unique<Spool>();  // of the misdeliveries
  std::vector<StreamLedger> streams;
  std::vector<bool> fill_gaps;
  std::vector<SilentGroup> silent_groups;
  std::vector<OpenQuestion> open_questions;
};

// Goes on from `earlier`, which is empty or by stream, up to the watermark. `members` gains the joins that
// only the traffic ties to a point. Throws Cancelled.
Ledger make_ledger(const Analysis& analysis, const Alignment& alignment, MembershipTable& members,
                   const std::vector<StreamLedger>& earlier, Time watermark, const Progress& progress);

}  // namespace mcscope::analyzer

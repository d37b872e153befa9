#pragma once

#include "analyzer/ledger/classifier.hpp"

namespace mcscope::analyzer {

// One stream's part of the ledger.
struct StreamLedger {
  StreamTotals totals;
  std::vector<Row> rows;
  Bookmark bookmark;
  // The series begin here, and their steps only ever double, so that many passes do not blur them.
  std::optional<Time> series_from;
  std::optional<MisdeliveryLog> misdeliveries;  // of the last pass
};

// Counts the messages from the ledger's bookmark up to the watermark into it. Missing and doubled ones get no
// cause.
StreamLedger add_up(const MatchInput& input, StreamLedger ledger, Time watermark, Spool& spool);

}  // namespace mcscope::analyzer

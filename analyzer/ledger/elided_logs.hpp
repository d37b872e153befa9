// What digests that keep only a stream's numbers cannot show.
#pragma once

#include "analyzer/ledger/totals.hpp"

namespace mcscope::analyzer {

// Both are by stream.
std::vector<OpenQuestion> ask_about_elided_logs(const Analysis& analysis, const std::vector<StreamLogs>& logs,
                                                const std::vector<StreamLedger>& ledgers);

}  // namespace mcscope::analyzer

// Two hosts with synchronised clocks and no loss, merged into one classic pcap file, leave the very bytes of
// one host that got everything twice.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// Whether the row's is the only capture of its stream, and nothing says that it is one host's.
bool is_lone_and_unvouched(const Analysis& analysis, const Row& row);

// Whether it has most messages twice, or a stretch of them at the stream's start or end.
bool is_doubled_as_by_merge(const Analysis& analysis, const Row& row);

}  // namespace mcscope::analyzer

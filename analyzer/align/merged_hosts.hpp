// A plain `mergecap` puts several hosts' captures on one interface, where each host's copy of a message looks
// like a duplicate, and fills the others' holes. A classic pcap file does not even say what wrote it.
#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// Finds the inputs whose frames show several hosts' captures, and sets `merged` in each stream that repeats
// in one of them. It needs no clocks.
void find_merged_hosts(const Analysis& analysis, const std::vector<PlacedDigest>& digests,
                       std::vector<StreamLogs>& streams);

OpenQuestion question_about(const Analysis& analysis, const StreamLogs::Merged& merged);

}  // namespace mcscope::analyzer

// Whose each point is.
#pragma once

#include <set>

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// Its port's addresses, and those that its program sent from.
std::set<Gid> sending_addresses(const Digest& digest);

// From the recordings' own word, the direction of their packets and --address. Throws if that names no point.
void learn_addresses(Analysis& analysis, const std::vector<PlacedDigest>& digests);

// Gives each stream its sender's point, once the points' addresses are known.
void find_senders(Analysis& analysis);

// Throws, listing the points, if there is none of that name.
PointId point_named(const Analysis& analysis, const std::string& name, std::string_view option);

}  // namespace mcscope::analyzer

// Which recordings are one point, and whose that point is.
#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

struct NamedDigest {
  const Digest* digest;
  std::string point;
};

// `files` is indexed by input, with null for the text inputs.
std::vector<NamedDigest> name_digests(const std::vector<const FileDigester*>& files);

// From the recordings' own word, the direction of their packets and --address. Throws if that names no point.
void learn_addresses(Analysis& analysis, const std::vector<PlacedDigest>& digests);

// Gives each stream its sender's point, once the points' addresses are known.
void find_senders(Analysis& analysis);

// Throws, listing the points, if there is none of that name.
PointId point_named(const Analysis& analysis, const std::string& name, std::string_view option);

}  // namespace mcscope::analyzer

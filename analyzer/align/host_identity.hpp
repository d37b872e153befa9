// Which of mcscope's own recordings are of one host and port. A host's name alone does not say: many are
// called localhost.
#pragma once

#include "analyzer/align/points.hpp"

namespace mcscope::analyzer {

// Gives a point to each of these recordings, whose first record has the name of a point or of a host.
// A program or a snapshot may join the point of a capture that was named by hand.
void name_by_hosts(const std::vector<NamedDigest*>& recordings,
                   const std::vector<NamedDigest*>& named_by_hand);

}  // namespace mcscope::analyzer

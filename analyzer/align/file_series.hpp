// Which of other tools' files are parts or copies of one capture. Names propose, and the frames decide.
#pragma once

#include "analyzer/align/points.hpp"

namespace mcscope::analyzer {

// Gives a point to each of these recordings, which come from other tools and have no name yet. Names that the
// options mention are the user's word that those files are points by themselves.
void name_by_files(const std::vector<NamedDigest*>& recordings, const Options& options);

}  // namespace mcscope::analyzer

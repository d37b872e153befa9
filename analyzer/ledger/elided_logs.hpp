// What digests that keep only a stream's numbers cannot show.
#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// `logs` is by stream.
std::vector<OpenQuestion> ask_about_elided_logs(const Analysis& analysis,
                                                const std::vector<StreamLogs>& logs);

}  // namespace mcscope::analyzer

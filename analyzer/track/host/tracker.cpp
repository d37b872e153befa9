#include "analyzer/track/trackers.hpp"

namespace mcscope::analyzer {

std::unique_ptr<Tracker> make_host_tracker(Analysis& /*analysis*/) { return nullptr; }

}  // namespace mcscope::analyzer

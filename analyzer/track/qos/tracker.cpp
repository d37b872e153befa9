#include "analyzer/track/trackers.hpp"

namespace mcscope::analyzer {

std::unique_ptr<Tracker> make_qos_tracker(Analysis& /*analysis*/) { return nullptr; }

}  // namespace mcscope::analyzer

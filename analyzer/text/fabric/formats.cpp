#include "analyzer/track/trackers.hpp"

namespace mcscope::analyzer {

std::string fabric_text_format(const TextInput& /*text*/) { return {}; }

}  // namespace mcscope::analyzer

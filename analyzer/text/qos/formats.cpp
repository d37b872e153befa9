#include "analyzer/track/trackers.hpp"

namespace mcscope::analyzer {

std::string qos_text_format(const TextInput& /*text*/) { return {}; }

}  // namespace mcscope::analyzer

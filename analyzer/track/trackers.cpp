#include "analyzer/track/trackers.hpp"

namespace mcscope::analyzer {

Trackers make_trackers(Analysis& analysis) {
  Trackers trackers;
  for (const auto make :
       {make_fabric_tracker, make_host_tracker, make_socket_tracker, make_ip_tracker, make_qos_tracker})
    trackers.push_back(make(analysis));
  return trackers;
}

std::string text_format_of(const TextInput& text) {
  const std::string format = fabric_text_format(text);
  return format.empty() ? qos_text_format(text) : format;
}

}  // namespace mcscope::analyzer

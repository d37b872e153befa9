// One tracker for each kind of evidence, each in the folder of its name.
#pragma once

#include "analyzer/track/tracker.hpp"

namespace mcscope::analyzer {

std::unique_ptr<Tracker> make_fabric_tracker(Analysis& analysis);
std::unique_ptr<Tracker> make_host_tracker(Analysis& analysis);
std::unique_ptr<Tracker> make_socket_tracker(Analysis& analysis);
std::unique_ptr<Tracker> make_ip_tracker(Analysis& analysis);
std::unique_ptr<Tracker> make_qos_tracker(Analysis& analysis);

std::string fabric_text_format(const TextInput& text);
std::string qos_text_format(const TextInput& text);

}  // namespace mcscope::analyzer

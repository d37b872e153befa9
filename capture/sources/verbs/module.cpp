#include "capture/os/module.hpp"

#include "capture/os/port.hpp"
#include "capture/sources/verbs/diagnostics.hpp"
#include "capture/sources/verbs/sources.hpp"

namespace mcscope::capture::verbs {

MCSCOPE_EXPORT void mcscope_open_verbs(const SourceOptions& options, std::unique_ptr<Source>& opened) {
  opened = open_sniffer(find_port(options), options);
}

MCSCOPE_EXPORT void mcscope_open_mirror(const SourceOptions& options, std::unique_ptr<Source>& opened) {
  opened = open_mirror(find_port(options), options);
}

MCSCOPE_EXPORT void mcscope_open_ibdump(const SourceOptions& options, std::unique_ptr<Source>& opened) {
  opened = open_ibdump(find_port(options), options);
}

MCSCOPE_EXPORT void mcscope_survey_ports(const SourceOptions& options, std::vector<PortReport>& ports,
                                         std::vector<std::string>& problems) {
  const bool named = !options.device.empty() || names_one_netdev(options.netdev);
  const auto add = [&](const Port& port) { ports.push_back(survey(port)); };
  named ? add(find_port(options)) : for_each_port(add, problems);
}

MCSCOPE_EXPORT void mcscope_open_rdma_feed(const SourceOptions& options, std::unique_ptr<TestFeed>& opened) {
  opened = open_feed(find_port(options), options);
}

}  // namespace mcscope::capture::verbs

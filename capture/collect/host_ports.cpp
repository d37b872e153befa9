#include "capture/collect/host_ports.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::capture {
namespace {

// By the host's name, which is empty for all hosts.
using PortsByHost = std::map<std::string, std::string>;

PortsByHost parse_ports(const char* option, const std::vector<std::string>& values,
                        const std::vector<Host>& hosts) {
  PortsByHost ports;
  const auto assign = [&](const std::string& host, std::string_view port) {
    const std::string& known = ports.emplace(host, port).first->second;
    if (known == port) return;
    throw Error(fmt::format("{}: both {} and {} are given for {}; a capture takes one port on each host",
                            option, printable(known), printable(port), host.empty() ? "all hosts" : host));
  };
  for (const std::string& value : values) {
    if (value.find('=') == std::string::npos) {
      if (!value.empty()) assign("", value);
      continue;
    }
    for (std::string_view rest = value; !rest.empty();) {
      const size_t equals = rest.find('=');
      const size_t end = std::min(rest.find(',', equals), rest.size());
      if (equals == 0 || equals == rest.npos || equals + 1 == end)
        throw Error(
            fmt::format("{}: '{}' is not HOSTS=NAME, such as 'node[01-04]=eth1'", option, printable(rest)));
      for (const std::string& name : expand_names(option, rest.substr(0, equals))) {
        if (std::ranges::find(hosts, name, &Host::name) == hosts.end())
          throw Error(fmt::format("{}: {} is not among --hosts", option, name));
        assign(name, rest.substr(equals + 1, end - equals - 1));
      }
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
  }
  return ports;
}

}  // namespace

void name_ports(std::vector<Host>& hosts, const std::vector<std::string>& netdevs,
                const std::vector<std::string>& devices) {
  const PortsByHost by_netdev = parse_ports("-i", netdevs, hosts);
  const PortsByHost by_device = parse_ports("-d", devices, hosts);
  for (Host& host : hosts) {
    const std::string key = by_netdev.contains(host.name) || by_device.contains(host.name) ? host.name : "";
    for (const auto& [option, ports] : {std::pair("-i", &by_netdev), std::pair("-d", &by_device)}) {
      if (const auto port = ports->find(key); port != ports->end())
        host.port_arguments.insert(host.port_arguments.end(), {option, port->second});
    }
  }
}

}  // namespace mcscope::capture

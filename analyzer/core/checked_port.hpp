// What `check` asks: whether the programs on its host get a group's datagrams to Options::port.
#pragma once

#include "analyzer/core/options.hpp"

namespace mcscope::analyzer {

// The port of a `check` that names none.
constexpr uint16_t kEveryUdpPort = 0;

inline bool is_check(const Options& options) { return options.port.has_value(); }

inline std::optional<uint16_t> named_port(const Options& options) {
  return options.port == kEveryUdpPort ? std::nullopt : options.port;
}

inline bool is_asked_about(const Options& options, uint16_t port) {
  return options.port == kEveryUdpPort || options.port == port;
}

}  // namespace mcscope::analyzer

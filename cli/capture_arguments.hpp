// What the commands that capture on this host have in common.
#pragma once

#include <fmt/core.h>

#include "base/error.hpp"
#include "capture/agent/agent.hpp"
#include "cli/command.hpp"

namespace mcscope::cli {

struct CaptureArguments {
  capture::AgentOptions given;  // those that need no parsing
  std::string device;
  std::vector<std::string> groups;
  std::string sequence;
  std::string buffer_size;
  std::string cpus;
  std::optional<uint64_t> snap_length;
  std::optional<uint64_t> queues;
  std::optional<uint64_t> qkey;
  std::optional<uint64_t> pkey;
  std::optional<double> duration;
  bool no_taps = false;
  bool digest = false;
  bool every_message = false;

  // What to capture, and not where to write it. They point into this object.
  std::vector<Option> options();
  // Throws, naming what is wrong.
  capture::AgentOptions parsed() const;
};

template <class T>
T within(std::string_view option, uint64_t value, uint64_t least, uint64_t most) {
  if (value < least || value > most)
    throw Error(fmt::format("{} must be from {} to {}", option, least, most));
  return static_cast<T>(value);
}

// "100M", in bytes. Throws, naming the option.
uint64_t parse_size(std::string_view option, const std::string& argument, uint64_t least, uint64_t most);

}  // namespace mcscope::cli

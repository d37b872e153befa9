// Files as people name, cut, merge and pack them.
#pragma once

#include "tests/unit/everyday/scene.hpp"

namespace mcscope::test {

struct Recording {
  struct Frame {
    Time time;
    Buffer bytes;
  };

  std::string name;
  wire::LinkType link = wire::LinkType::ethernet;
  uint32_t snap_length = 262'144;
  bool microseconds = false;
  std::vector<Frame> frames;
};

void file_carelessly(std::vector<Recording> recordings, Dice& dice, const std::filesystem::path& folder);

}  // namespace mcscope::test

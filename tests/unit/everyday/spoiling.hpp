// Captures of a scene as people really make them.
#pragma once

#include "tests/unit/everyday/scene.hpp"

namespace mcscope::test {

// The name of each file that it writes into `folder` holds its host's.
void write_spoilt_captures(const Scene& scene, Dice& dice, const std::filesystem::path& folder);

}  // namespace mcscope::test

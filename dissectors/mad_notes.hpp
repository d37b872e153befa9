// SPDX-License-Identifier: GPL-2.0-or-later
// What Wireshark leaves out of a MAD.
#pragma once

#include <functional>

#include "analyzer/core/fabric.hpp"
#include "dissectors/fields.hpp"
#include "dissectors/frame_links.hpp"

namespace mcscope::dissectors {

struct MadView {
  Bytes mad;
  uint64_t frame = 0;
  Time time = 0;
  const SaExchange* exchange = nullptr;
  const analyzer::FabricState* fabric = nullptr;  // for the ports' names, once the engine has concluded
  bool revisited = false;
  std::function<uint64_t(uint64_t)> shown_as;  // Wireshark's number for a frame
};

void add_mad_notes(const MadView& view, Items& items);

}  // namespace mcscope::dissectors

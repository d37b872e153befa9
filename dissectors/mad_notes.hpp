// SPDX-License-Identifier: GPL-2.0-or-later
// What Wireshark leaves out of a MAD.
#pragma once

#include "analyzer/frames/first_look.hpp"
#include "dissectors/fields.hpp"

namespace mcscope::dissectors {

struct MadView {
  Bytes mad;
  uint64_t frame = 0;
  Time time = 0;
  const analyzer::FirstLook::Exchange* exchange = nullptr;
  const analyzer::FabricState& fabric;
  bool revisited = false;
  std::function<uint64_t(uint64_t)> shown_as;  // Wireshark's number for a frame
};

void add_mad_notes(const MadView& view, Items& items);

}  // namespace mcscope::dissectors

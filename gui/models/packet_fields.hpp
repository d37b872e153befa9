// One frame in words: its line in the list, its fields and its Wireshark filter.
#pragma once

#include "gui/models/packet_file.hpp"
#include "gui/models/table.hpp"

namespace mcscope::gui {

struct PacketSummary {
  std::string source;
  std::string destination;
  std::string protocol;
  std::string info;
};

PacketSummary summarise(const wire::Frame& frame);
// Each node has a name and a value.
std::vector<Node> field_nodes(const StoredFrame& stored);
// Finds the same message in any point's capture; for other frames, only this one.
std::string display_filter(const StoredFrame& stored);
// Finds a finding's frames in one of its inputs.
std::string display_filter(const analyzer::Finding& finding, InputId input);
Selection selection_of_frame(const Scene& scene, InputId input, const StoredFrame& stored);

}  // namespace mcscope::gui

// Groups, joins, the MLID pool and multicast trees, ready to be shown.
#pragma once

#include "gui/models/table.hpp"

namespace mcscope::gui {

Table group_table(const ScenePtr& scene);
Table member_table(const ScenePtr& scene, const Gid& mgid);
Table join_table(const ScenePtr& scene);

// A join's request beside what the group and the port had.
struct JoinComparison {
  std::string outcome;
  Table fields;
};
JoinComparison compare_join(const Scene& scene, const analyzer::Join& join);

struct PoolPlot {
  struct Band {
    std::string name;
    std::vector<uint32_t> mlids;  // at each of `times`
  };

  std::string summary;  // empty without InfiniBand evidence
  std::optional<uint32_t> size;
  std::vector<Time> times;
  std::vector<Band> bands;  // they add up to the MLIDs in use
  Table holders;
};
// Reads all memberships many times, so it belongs on a worker.
PoolPlot pool_plot(const Scene& scene);

struct TreeDrawing {
  struct Box {
    std::string name;
    bool is_switch = false;
    int level = 0;    // from the top
    double slot = 0;  // from the left
    std::string label;
  };
  struct Cable {
    size_t from = 0;  // boxes
    size_t to = 0;
    std::string label;
    Tone tone = Tone::plain;  // bad if broken, doubled if looping
  };

  std::string summary;
  Tone tone = Tone::plain;
  int levels = 0;
  int slots = 0;
  std::vector<Box> boxes;
  std::vector<Cable> cables;
};
TreeDrawing tree_drawing(const Scene& scene, const Gid& mgid, std::optional<Time> time);

}  // namespace mcscope::gui

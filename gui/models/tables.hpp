// The findings, deliveries and priorities of a scene, put into words.
#pragma once

#include "analyzer/frames/journey.hpp"
#include "gui/models/table.hpp"

namespace mcscope::gui {

Tone tone_of(analyzer::Severity severity);
Tone tone_of(analyzer::Verdict verdict);
Tone tone_of(analyzer::Outcome outcome);
Tone tone_of(analyzer::Journey::Step::State state);

// The incidents, each with its findings beneath it if it has several.
std::vector<Node> finding_nodes(const Scene& scene);

// A column of the delivery matrix.
struct MatrixColumn {
  PlaceId place = 0;
  std::vector<PlaceId> inner;  // of a point: its QPs
  bool open = false;           // they, or the fold's points, have columns of their own
  std::optional<size_t> fold;  // it stands for all the points of this fold, of which `place` is the first
};

std::vector<MatrixColumn> matrix_columns(const Scene& scene,
                                         const std::function<bool(const MatrixColumn&)>& is_open);
Table matrix_table(const ScenePtr& scene, const std::vector<MatrixColumn>& columns);
// The place whose state the cell shows: the column's own, or one in it that fared worse.
PlaceId shown_place(const Scene& scene, StreamId stream, const MatrixColumn& column);
// "200 sent = 188 received + 12 missing (fabric-loss 12)"
std::string ledger_sum(const Scene& scene, size_t row);
// The runs of messages that did not plainly arrive.
Table span_table(const ScenePtr& scene, size_t row);
// What it means that there are none.
std::string no_spans_text(const Scene& scene, size_t row);

Table event_table(const ScenePtr& scene);

// Many steps that went alike become the first of them, in the name of all. The filter's point keeps its own.
analyzer::Journey folded(const Scene& scene, analyzer::Journey journey);
Table journey_table(const ScenePtr& scene, const analyzer::Journey& journey);
// One for each stage that the journey has: its name, worst state and where that was.
std::vector<Cell> journey_stages(const analyzer::Journey& journey);

struct TitledTable {
  std::string title;
  Table table;
};
// The report's own tables about one stage.
std::vector<TitledTable> report_tables(const ScenePtr& scene, analyzer::Stage stage);

}  // namespace mcscope::gui

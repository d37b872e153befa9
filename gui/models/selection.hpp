// The one selection that all views share, and what choosing something puts into it.
#pragma once

#include "gui/models/scene.hpp"

namespace mcscope::gui {

// What the user is looking at. Each view follows the parts that it can show.
struct Selection {
  std::optional<size_t> finding;
  std::optional<size_t> incident;  // if it is chosen as a whole; `finding` is then one of its own
  std::optional<Gid> group;
  std::optional<StreamId> stream;
  std::optional<PlaceId> place;
  std::optional<uint64_t> message;  // of `stream`, from 0
  std::optional<FrameRef> frame;
  std::optional<Time> time;

  bool operator==(const Selection&) const = default;
};

// A finding, with the stream, place and first message that it is about.
Selection selection_of_finding(const Scene& scene, size_t finding);
Selection selection_of_incident(const Scene& scene, size_t incident);
// The worst that befell the point's messages in that time, of the streams in the replication picture.
Selection selection_of_point(const Scene& scene, PointId point, const Interval& when);
Selection selection_of_span(const Scene& scene, size_t row, size_t span);
// The selected finding, in the words and with the evidence of its incident if that is selected.
std::optional<analyzer::Finding> chosen_fault(const Analysis& analysis, const Selection& selection);
// The same things in a later analysis of the same inputs, whose lists may be ordered differently.
Selection carry_over(const Selection& selection, const Analysis& from, const Analysis& to);

// The stream's nearest message after (or before) `message` at which a run of missing, duplicated or reordered
// messages starts. Without `message`, its first such.
std::optional<uint64_t> next_fault(const Scene& scene, StreamId stream, std::optional<uint64_t> message,
                                   bool forward);

}  // namespace mcscope::gui

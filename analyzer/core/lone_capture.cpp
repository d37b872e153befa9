#include "analyzer/core/lone_capture.hpp"

#include <algorithm>

namespace mcscope::analyzer {

bool is_lone_and_unvouched(const Analysis& analysis, const Row& row) {
  const std::vector<Stream::Sighting>& sightings = analysis.streams[row.stream].sightings;
  if (sightings.size() != 1 || sightings[0].place != row.place) return false;
  const Point& point = analysis.point_of(row.place);
  return point.backend.empty() && !analysis.places[row.place].counts_drops &&
         std::ranges::count(analysis.options.addresses, point.name, &Options::Address::point) == 0;
}

bool is_doubled_as_by_merge(const Analysis& analysis, const Row& row) {
  constexpr uint64_t kStretch = 8;
  const Stream& stream = analysis.streams[row.stream];
  const auto is_at_edge = [&](const Span& span) {
    return span.outcome == Outcome::duplicated && span.messages >= kStretch &&
           (span.first_message <= stream.first_message + 1 ||
            span.first_message + span.messages + 1 >= stream.first_message + stream.sent);
  };
  return row.duplicated != 0 &&
         (row.duplicated * 2 >= row.received || std::ranges::any_of(row.spans, is_at_edge));
}

}  // namespace mcscope::analyzer

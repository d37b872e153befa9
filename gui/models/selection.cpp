#include "gui/models/selection.hpp"

#include <algorithm>

namespace mcscope::gui {
namespace {

using analyzer::Outcome;

bool is_fault(Outcome outcome) {
  return outcome == Outcome::missing || outcome == Outcome::duplicated || outcome == Outcome::reordered;
}

template <class Item, class Key>
std::optional<uint32_t> index_by_key(const std::vector<Item>& items, const Item& like, const Key& key) {
  const auto found = std::ranges::find(items, key(like), key);
  if (found == items.end()) return std::nullopt;
  return static_cast<uint32_t>(found - items.begin());
}

}  // namespace

Selection selection_of_span(const Scene& scene, size_t row, size_t span) {
  const analyzer::Row& owner = scene.analysis->rows[row];
  const analyzer::Span& chosen = owner.spans[span];
  Selection selection{.group = scene.analysis->streams[owner.stream].mgid,
                      .stream = owner.stream,
                      .place = owner.place,
                      .message = chosen.first_message,
                      .time = chosen.when.from};
  if (chosen.frame.frame != 0) selection.frame = chosen.frame;
  return selection;
}

Selection selection_of_finding(const Scene& scene, size_t index) {
  const Analysis& analysis = *scene.analysis;
  const analyzer::Finding& finding = analysis.findings[index];
  Selection selection{.group = finding.mgid, .place = finding.point};
  if (finding.when && finding.when->from > kAlways) selection.time = finding.when->from;
  for (size_t id = 0; finding.mgid && id < analysis.rows.size() && !selection.message; ++id) {
    const analyzer::Row& row = analysis.rows[id];
    const analyzer::Place& place = analysis.places[row.place];
    if (!Filter{finding.mgid}.admits_group(analysis.streams[row.stream].mgid)) continue;
    if (!std::ranges::binary_search(scene.streams, row.stream)) continue;
    if (!selection.stream) selection.stream = row.stream;
    if (finding.point.value_or(place.point) != place.point) continue;
    if (finding.qpn && place.qpn && finding.qpn != place.qpn) continue;
    const auto span = std::ranges::find_if(row.spans, [&](const analyzer::Span& each) {
      return each.cause == finding.code && scene.filter.admits_time(each.when);
    });
    if (span != row.spans.end()) selection = selection_of_span(scene, id, span - row.spans.begin());
  }
  selection.finding = index;
  if (!finding.evidence.empty()) selection.frame = finding.evidence.front().at;
  return selection;
}

Selection selection_of_incident(const Scene& scene, size_t index) {
  const analyzer::Incident& incident = scene.analysis->incidents[index];
  const auto shown = std::ranges::find_if(
      incident.findings, [&](size_t id) { return std::ranges::binary_search(scene.findings, id); });
  const size_t finding = shown == incident.findings.end() ? incident.findings.front() : *shown;
  Selection selection = selection_of_finding(scene, finding);
  // The finding's first message may be another incident's.
  if (selection.place && !incident.evidence.empty()) {
    for (const StreamId stream : incident.streams) {
      const auto row = scene.row_at(stream, *selection.place);
      if (!row || !std::ranges::binary_search(scene.streams, stream)) continue;
      const auto& spans = scene.analysis->rows[*row].spans;
      const auto span = std::ranges::find(spans, incident.evidence.front().at, &analyzer::Span::frame);
      if (span != spans.end() && scene.filter.admits_time(span->when))
        selection = selection_of_span(scene, *row, span - spans.begin());
    }
  }
  selection.finding = finding;
  selection.incident = index;
  return selection;
}

Selection selection_of_point(const Scene& scene, PointId point, const Interval& when) {
  const Analysis& analysis = *scene.analysis;
  constexpr std::array kWorstFirst{Outcome::missing, Outcome::duplicated, Outcome::reordered,
                                   Outcome::unknown};
  Selection selection{.place = point, .time = when.from};
  auto worst = kWorstFirst.end();
  for (const StreamId stream : scene.replication.streams) {
    for (const analyzer::Row& row : rows_at(analysis, stream, point)) {
      if (!selection.stream)
        selection = {
            .group = analysis.streams[stream].mgid, .stream = stream, .place = row.place, .time = when.from};
      for (size_t index = 0; index < row.spans.size(); ++index) {
        const analyzer::Span& span = row.spans[index];
        const auto rank = std::ranges::find(kWorstFirst, span.outcome);
        if (rank >= worst || !span.when.overlaps(when)) continue;
        worst = rank;
        selection = selection_of_span(scene, scene.index_of(row), index);
        // Well inside a long run, the message meant is the one at that time.
        if (span.when.from < when.from)
          selection = {.group = selection.group, .stream = stream, .place = row.place, .time = when.from};
      }
    }
  }
  return selection;
}

std::optional<analyzer::Finding> chosen_fault(const Analysis& analysis, const Selection& selection) {
  if (!selection.finding) return std::nullopt;
  analyzer::Finding fault = analysis.findings[*selection.finding];
  if (!selection.incident) return fault;
  const analyzer::Incident& incident = analysis.incidents[*selection.incident];
  fault.severity = incident.severity;
  fault.confidence = incident.confidence;
  fault.summary = incident.summary;
  fault.fix = incident.fix;
  fault.evidence = incident.evidence;
  fault.details = incident.details;
  return fault;
}

Selection carry_over(const Selection& selection, const Analysis& from, const Analysis& to) {
  Selection carried{.group = selection.group, .time = selection.time};
  if (selection.finding) {
    carried.finding = index_by_key(to.findings, from.findings[*selection.finding], [](const auto& finding) {
      return std::tie(finding.code, finding.mgid, finding.point, finding.gid, finding.qpn, finding.fault);
    });
  }
  if (selection.incident && carried.finding) {
    // A finding may belong to several, which then differ in size.
    const auto distance = [&](size_t id) {
      return std::abs(std::ssize(to.incidents[id].points) -
                      std::ssize(from.incidents[*selection.incident].points));
    };
    for (size_t id = 0; id < to.incidents.size(); ++id) {
      if (std::ranges::count(to.incidents[id].findings, *carried.finding) != 0 &&
          (!carried.incident || distance(id) < distance(*carried.incident)))
        carried.incident = id;
    }
  }
  if (selection.stream) {
    carried.stream = index_by_key(to.streams, from.streams[*selection.stream], [](const auto& stream) {
      return std::tuple(stream.group, stream.group_port, Sender::of(stream));
    });
    if (carried.stream) carried.message = selection.message;
  }
  for (PlaceId place = 0; selection.place && !carried.place && place < to.places.size(); ++place) {
    if (to.place_name(place) == from.place_name(*selection.place)) carried.place = place;
  }
  if (selection.frame && selection.frame->input < from.inputs.size()) {
    const auto input = index_by_key(to.inputs, from.inputs[selection.frame->input],
                                    [](const auto& each) { return std::string_view(each.path); });
    if (input) carried.frame = FrameRef{*input, selection.frame->frame};
  }
  return carried;
}

std::optional<uint64_t> next_fault(const Scene& scene, StreamId stream, std::optional<uint64_t> message,
                                   bool forward) {
  std::optional<uint64_t> best;
  for (const analyzer::Row& row : rows_of(*scene.analysis, stream)) {
    if (!scene.filter.admits_point(scene.analysis->point_of(row.place).name)) continue;
    for (const analyzer::Span& span : row.spans) {
      const uint64_t start = span.first_message;
      if (!is_fault(span.outcome) || !scene.filter.admits_time(span.when)) continue;
      if (message && (forward ? start <= *message : start >= *message)) continue;
      if (!best || (forward ? start < *best : start > *best)) best = start;
      if (forward) break;
    }
  }
  return best;
}

}  // namespace mcscope::gui

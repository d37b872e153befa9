#include "gui/models/tables.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/domain.hpp"
#include "analyzer/overview/summary.hpp"
#include "base/text.hpp"

namespace mcscope::gui {
namespace {

using analyzer::Outcome;
using State = analyzer::Journey::Step::State;

constexpr size_t kMostRowsToInspect = 2000;
constexpr const char* kNotCompared = "No other point saw this stream, so a loss could not have shown.";

int badness(Tone tone) {
  constexpr std::array kLeastFirst{Tone::plain,   Tone::absent,  Tone::good,    Tone::info,
                                   Tone::unknown, Tone::warning, Tone::doubled, Tone::bad};
  return static_cast<int>(std::ranges::find(kLeastFirst, tone) - kLeastFirst.begin());
}

const char* word_for(State state) {
  switch (state) {
    case State::ok: return "ok";
    case State::failed: return "failed";
    case State::doubled: return "doubled";
    case State::unknown: return "unknown";
    case State::not_wanted: return "not wanted";
  }
  return "";
}

std::string capitalised(std::string_view text) {
  std::string title(text);
  if (!title.empty()) title[0] = static_cast<char>(std::toupper(title[0]));
  return title;
}

// The shortest are abbreviations.
std::string stage_title(std::string_view stage) {
  return stage.size() == 2 ? capitalised(stage.substr(0, 1)) + capitalised(stage.substr(1))
                           : capitalised(stage);
}

Cell delivery_cell(const Scene& scene, StreamId stream, PlaceId place) {
  const auto row = scene.row_at(stream, place);
  if (!row && scene.analysis->places[place].watched.empty()) return {.text = "not recorded"};
  if (!row) return {.text = "–", .tip = "Saw none of this stream, and is not known to want it"};
  const analyzer::Row& counts = scene.figures_of(*scene.analysis, scene.analysis->rows[*row]);
  const analyzer::Place& where = scene.analysis->places[place];
  const bool leaving = is_leaving(*scene.analysis, scene.analysis->rows[*row]);
  Cell cell{.tip = ledger_sum(scene, *row)};
  if (scene.filter.time && where.kind == analyzer::PlaceKind::socket)
    cell.tip += "; a socket is counted over the whole capture, whatever the filter";
  const auto mention = [&](uint64_t count, Outcome outcome, const char* word) {
    if (count == 0) return;
    cell.text += fmt::format("{}{} {}", cell.text.empty() ? "" : ", ", grouped(count), word);
    if (cell.tone == Tone::plain) cell.tone = tone_of(outcome);
  };
  mention(counts.missing, Outcome::missing, "missing");
  mention(counts.duplicated, Outcome::duplicated, "duplicated");
  mention(counts.reordered, Outcome::reordered, "reordered");
  mention(counts.unknown, Outcome::unknown, "unknown");
  if (cell.text.empty() && counts.received > 0 && !is_compared(*scene.analysis, scene.analysis->rows[*row]))
    return {grouped(counts.received) + " seen", Tone::unknown, "not compared", kNotCompared};
  if (cell.text.empty() && counts.received > 0) {
    cell.text = grouped(counts.received) + (leaving ? " sent" : " received");
    cell.tone = Tone::good;
    if (counts.not_member > 0) cell.detail = grouped(counts.not_member) + " while no member";
    return cell;
  }
  if (cell.text.empty()) cell = {counts.sent ? "not a member" : "nothing sent", Tone::absent, {}, cell.tip};
  cell.detail = fmt::format("{} of {} {}", grouped(counts.received), grouped(counts.sent),
                            leaving ? "left" : "arrived");
  return cell;
}

std::string matrix_heading(const Scene& scene, const MatrixColumn& column) {
  if (column.fold) {
    const std::vector<PointId>& points = scene.folds.points[*column.fold];
    const std::string names = printable(short_points_text(*scene.analysis, points, scene.labels));
    return fmt::format("{} {}\n{}", column.open ? "▾" : "▸", counted(points.size(), "point"), names);
  }
  const std::string point = printable(scene.labels.of(scene.analysis->point_of(column.place).name));
  if (scene.analysis->places[column.place].kind != analyzer::PlaceKind::wire) {
    return fmt::format("{} {}\n{}", point, place_title(scene, column.place),
                       place_process(scene, column.place));
  }
  if (column.inner.empty()) return point + "\nwire";
  if (column.open) return "▾ " + point + "\nwire";
  return fmt::format("▸ {}\nwire and {}", point, counted(column.inner.size(), "receiver"));
}

Cell finding_cell(const analyzer::Finding& finding) {
  return {.text = fmt::format("{} · {}", finding.code, name_of(finding.severity)),
          .tone = gui::tone_of(finding.severity),
          .detail = finding.summary,
          .tip = finding.summary};
}

void add_part(std::string& text, const std::string& part) { text += (text.empty() ? "" : ", ") + part; }

bool admits(const Scene& scene, const analyzer::Table::Subject& subject) {
  const Filter& filter = scene.filter;
  const auto is_shown = [&](PlaceId place) {
    return filter.admits_point(scene.analysis->point_of(place).name);
  };
  if (!std::ranges::any_of(subject.places, is_shown) || !filter.admits_time(subject.when)) return false;
  if (subject.stream) return std::ranges::binary_search(scene.streams, *subject.stream);
  return !filter.group && (!filter.sender || filter.sender->source == subject.source);
}

// Rows that say what they are about pass the filter, and lead to their stream and frame.
Table shown_table(const ScenePtr& scene, analyzer::Table made) {
  const auto source = std::make_shared<const analyzer::Table>(std::move(made));
  const auto rows = std::make_shared<std::vector<size_t>>();
  for (size_t row = 0; row < source->rows.size(); ++row) {
    if (source->subjects.empty() || admits(*scene, source->subjects[row])) rows->push_back(row);
  }
  Table table{.rows = rows->size()};
  for (size_t column = 0; column < source->headings.size(); ++column) {
    const auto cell = [source, rows, column](size_t shown) {
      const size_t row = (*rows)[shown];
      const auto& cells = source->rows[row];
      const bool warns =
          column + 1 == cells.size() && !source->subjects.empty() && source->subjects[row].at_risk;
      return Cell{column < cells.size() ? printable(cells[column]) : "", warns ? Tone::warning : Tone::plain};
    };
    table.columns.push_back({capitalised(source->headings[column]), cell});
  }
  if (source->subjects.empty()) return table;
  table.link = [scene, source, rows](size_t shown) {
    const analyzer::Table::Subject& subject = source->subjects[(*rows)[shown]];
    Selection selection{.stream = subject.stream, .place = subject.places.front(), .frame = subject.frame};
    if (subject.stream) selection.group = scene->analysis->streams[*subject.stream].mgid;
    return selection;
  };
  return table;
}

}  // namespace

Table Table::without_empty_columns() && {
  std::erase_if(columns, [&](const Column& column) {
    if (rows == 0 || rows > kMostRowsToInspect) return false;
    for (size_t row = 0; row < rows; ++row) {
      if (!column.cell(row).text.empty()) return false;
    }
    return true;
  });
  return std::move(*this);
}

Cell count_cell(uint64_t count) { return {.text = grouped(count), .number = static_cast<double>(count)}; }

Cell time_cell(const Scene& scene, Time time) {
  return {.text = scene.time_text(time),
          .tip = rfc3339(time),
          .number = static_cast<double>(time - scene.extent.from)};
}

Tone tone_of(analyzer::Severity severity) {
  if (severity == analyzer::Severity::error) return Tone::bad;
  return severity == analyzer::Severity::warning ? Tone::warning : Tone::info;
}

Tone tone_of(analyzer::Verdict verdict) {
  if (verdict == analyzer::Verdict::faults) return Tone::bad;
  return verdict == analyzer::Verdict::healthy ? Tone::good : Tone::unknown;
}

Tone tone_of(Outcome outcome) {
  switch (outcome) {
    case Outcome::received: return Tone::good;
    case Outcome::missing: return Tone::bad;
    case Outcome::not_member: return Tone::absent;
    case Outcome::unknown: return Tone::unknown;
    case Outcome::duplicated: return Tone::doubled;
    case Outcome::reordered: return Tone::warning;
  }
  return Tone::plain;
}

Tone tone_of(State state) {
  switch (state) {
    case State::ok: return Tone::good;
    case State::failed: return Tone::bad;
    case State::doubled: return Tone::doubled;
    case State::unknown: return Tone::unknown;
    case State::not_wanted: return Tone::absent;
  }
  return Tone::plain;
}

std::vector<Node> finding_nodes(const Scene& scene) {
  const Analysis& analysis = *scene.analysis;
  std::vector<Node> nodes;
  for (const uint32_t index : scene.incidents) {
    const analyzer::Incident& incident = analysis.incidents[index];
    Node node{.incident = index};
    for (const size_t id : incident.findings) {
      if (std::ranges::binary_search(scene.findings, id))
        node.children.push_back({.cells = {finding_cell(analysis.findings[id])}, .finding = id});
    }

    node.finding = node.children.front().finding;
    node.cells = {
        {.text = fmt::format("{} · {} · incident {}", incident.code, name_of(incident.severity), index + 1),
         .tone = tone_of(incident.severity),
         .detail = incident_title(analysis, incident),
         .tip = incident.summary}};
    if (incident.findings.size() == 1) node.children.clear();

    nodes.push_back(std::move(node));
  }
  return nodes;
}

std::vector<MatrixColumn> matrix_columns(const Scene& scene,
                                         const std::function<bool(const MatrixColumn&)>& is_open) {
  const Analysis& analysis = *scene.analysis;
  std::vector<bool> used(analysis.places.size());
  for (const StreamId stream : scene.streams) {
    for (const analyzer::Row& row : rows_of(analysis, stream))
      used[row.place] = used[analysis.places[row.place].point] = true;
  }
  const auto is_used = [&](PlaceId place) -> bool { return used[place]; };
  std::vector<MatrixColumn> columns;
  const auto add = [&](MatrixColumn column) {
    column.open = is_open(column);
    return columns.emplace_back(std::move(column)).open;
  };
  for (size_t fold = 0; fold < scene.folds.points.size(); ++fold) {
    const std::vector<PointId>& points = scene.folds.points[fold];
    if (std::ranges::none_of(points, is_used)) continue;
    if (points.size() > 1 && !add({.place = points.front(), .fold = fold})) continue;
    for (const PointId point : points) {
      std::vector<PlaceId> inner;
      std::ranges::copy_if(scene.places_at(point).subspan(1), std::back_inserter(inner), is_used);
      if (!used[point] || !add({point, inner})) continue;
      for (const PlaceId place : inner) columns.push_back({place});
    }
  }
  return columns;
}

PlaceId shown_place(const Scene& scene, StreamId stream, const MatrixColumn& column) {
  if (column.fold) {
    const analyzer::Row* row = fold_rows(*scene.analysis, scene, scene.folds, stream)[*column.fold].worst;
    return row != nullptr ? row->place : column.place;
  }
  if (column.open || column.inner.empty()) return column.place;
  const auto rows = rows_at(*scene.analysis, stream, column.place);
  return rows.empty() ? column.place : scene.worst_of(*scene.analysis, rows).place;
}

Table matrix_table(const ScenePtr& scene, const std::vector<MatrixColumn>& columns) {
  Table table{.rows = scene->streams.size()};
  table.row_heading = [scene](size_t row) {
    const auto& stream = scene->analysis->streams[scene->streams[row]];
    return analyzer::group_text(stream) + "\nfrom " + analyzer::sender_text(stream);
  };
  // A view asks for each cell several times in each frame.
  const auto folded = std::make_shared<std::vector<std::vector<analyzer::FoldedRow>>>(table.rows);
  const auto fold_cell = [scene, folded](size_t row, const MatrixColumn& column) {
    std::vector<analyzer::FoldedRow>& sums = (*folded)[row];
    if (sums.empty()) sums = fold_rows(*scene->analysis, *scene, scene->folds, scene->streams[row]);
    const analyzer::FoldedRow& sum = sums[*column.fold];
    Cell cell =
        delivery_cell(*scene, scene->streams[row], sum.worst != nullptr ? sum.worst->place : column.place);
    if (sum.worst == nullptr) return cell;
    cell.detail = sum.text();
    cell.tip = printable(scene->analysis->place_name(sum.worst->place)) + ": " + cell.tip;
    return cell;
  };
  for (const MatrixColumn& column : columns) {
    table.columns.push_back({matrix_heading(*scene, column), [scene, column, fold_cell](size_t row) {
                               if (column.fold) return fold_cell(row, column);
                               const PlaceId place = shown_place(*scene, scene->streams[row], column);
                               Cell cell = delivery_cell(*scene, scene->streams[row], place);
                               if (place != column.place) cell.detail = "at " + place_title(*scene, place);
                               return cell;
                             }});
    table.columns.back().tip =
        printable(column.fold ? short_points_text(*scene->analysis, scene->folds.points[*column.fold])
                              : scene->analysis->place_name(column.place));
  }
  return table;
}

std::string ledger_sum(const Scene& scene, size_t row) {
  const analyzer::Row& counts = scene.figures_of(*scene.analysis, scene.analysis->rows[row]);
  std::string text = fmt::format("{} sent = {} received", grouped(counts.sent), grouped(counts.received));
  const auto add = [&](const char* before, uint64_t count, const char* word) {
    if (count > 0) text += fmt::format("{}{} {}", before, grouped(count), word);
  };
  add(" + ", counts.missing, "missing");
  // Causes are counted over the whole recording only.
  std::string causes;
  for (const auto& [code, count] : scene.analysis->rows[row].causes) {
    add_part(causes, fmt::format("{} {}", code, grouped(count)));
  }
  if (!causes.empty() && !scene.filter.time) text += " (" + causes + ")";
  add(" + ", counts.not_member, "while no member");
  add(" + ", counts.unknown, "unknown");
  add("; ", counts.duplicated, "duplicated");
  add("; ", counts.reordered, "reordered");
  return text;
}

std::string no_spans_text(const Scene& scene, size_t row) {
  const analyzer::Row& owner = scene.analysis->rows[row];
  const analyzer::Row& counts = scene.figures_of(*scene.analysis, owner);
  if (scene.analysis->places[owner.place].kind == analyzer::PlaceKind::socket)
    return "A socket's counters do not say which messages it got.";
  if (counts.sent == 0) return "Nothing was sent in this time.";
  if (counts.received != counts.sent || faults_of(counts) != 0) return "Only the counts above are known.";
  return is_compared(*scene.analysis, owner) ? "Every message arrived here once, and in order."
                                             : kNotCompared;
}

Table span_table(const ScenePtr& scene, size_t row) {
  const analyzer::Row& owner = scene->analysis->rows[row];
  const analyzer::Stream& stream = scene->analysis->streams[owner.stream];
  auto shown = std::make_shared<std::vector<uint32_t>>();
  for (uint32_t id = 0; id < owner.spans.size(); ++id) {
    if (scene->filter.admits_time(owner.spans[id].when)) shown->push_back(id);
  }
  const auto at = [scene, shown, &owner](size_t index) -> const analyzer::Span& {
    return owner.spans[(*shown)[index]];
  };
  const auto numbers = [at, &stream](size_t index) {
    const analyzer::Span& span = at(index);
    if (!span.numbered) return Cell{};
    if (span.first_number == span.last_number) return Cell{std::to_string(stream.on_wire(span.first_number))};
    return Cell{fmt::format("{} to {}", stream.on_wire(span.first_number), stream.on_wire(span.last_number))};
  };
  return Table{
      shown->size(),
      {{"What",
        [at](size_t i) {
          return Cell{std::string(name_of(at(i).outcome)), tone_of(at(i).outcome)};
        }},
       {"Messages", [at](size_t i) { return count_cell(at(i).messages); }},
       {stream.numbering == analyzer::Numbering::psn ? "PSN" : "Sequence", numbers},
       {"Time", [at, scene](size_t i) { return time_cell(*scene, at(i).when.from); }},
       {"Cause", [at](size_t i) { return Cell{std::string(at(i).cause.text())}; }},
       {"Seen in",
        [at, scene](size_t i) { return Cell{at(i).frame.frame ? scene->frame_text(at(i).frame) : ""}; }}},
      [scene, shown, row](size_t i) { return selection_of_span(*scene, row, (*shown)[i]); }}
      .without_empty_columns();
}

Table event_table(const ScenePtr& scene) {
  const auto at = [scene](size_t row) -> const analyzer::TimelineEvent& {
    return scene->analysis->timeline[scene->events[row]];
  };
  const auto point = [at, scene](size_t row) {
    return Cell{at(row).point ? printable(scene->analysis->points[*at(row).point].name) : ""};
  };
  const auto link = [at](size_t row) {
    Selection selection{.group = at(row).mgid, .place = at(row).point, .time = at(row).time};
    if (at(row).at.frame != 0) selection.frame = at(row).at;
    return selection;
  };
  return Table{scene->events.size(),
               {{"Time", [at, scene](size_t row) { return time_cell(*scene, at(row).time); }},
                {"Event", [at](size_t row) { return Cell{std::string(at(row).kind)}; }},
                {"Point", point},
                {"What happened", [at](size_t row) { return Cell{printable(at(row).text)}; }}},
               link}
      .without_empty_columns();
}

analyzer::Journey folded(const Scene& scene, analyzer::Journey journey) {
  using Step = analyzer::Journey::Step;
  const auto likeness = [](const Step& step) { return std::tuple(step.stage, step.state, step.cause); };
  const auto is_chosen = [&](const Step& step) {
    return step.place && scene.filter.point == scene.analysis->point_of(*step.place).name;
  };
  std::map<decltype(likeness(Step{})), std::vector<std::string>> alike;
  for (const Step& step : journey.steps) {
    if (!is_chosen(step)) alike[likeness(step)].push_back(step.where);
  }
  for (Step& step : std::exchange(journey.steps, {})) {
    std::vector<std::string>& places = alike[likeness(step)];
    if (!is_chosen(step) && places.empty()) continue;
    if (!is_chosen(step) && places.size() > analyzer::kMostUnfolded) {
      step.text = fmt::format("{}: {}", step.where, step.text);
      step.where = analyzer::short_hosts_text(std::exchange(places, {}));
    }
    journey.steps.push_back(std::move(step));
  }
  return journey;
}

Table journey_table(const ScenePtr& scene, const analyzer::Journey& journey) {
  const auto kept = std::make_shared<analyzer::Journey>(journey);
  const auto at = [kept](size_t row) -> const analyzer::Journey::Step& { return kept->steps[row]; };
  const auto frames = [at, scene](size_t row) {
    std::vector<std::string> names;
    for (const FrameRef& frame : at(row).frames) names.push_back(scene->frame_text(frame));
    return Cell{names.empty() ? "" : listed(names, 2)};
  };
  const auto link = [at, kept, scene](size_t row) {
    Selection selection{.group = scene->analysis->streams[kept->stream].mgid,
                        .stream = kept->stream,
                        .place = at(row).place,
                        .message = kept->message.index,
                        .time = at(row).time.value_or(kept->message.time)};
    if (!at(row).frames.empty()) selection.frame = at(row).frames.front();
    return selection;
  };
  return Table{
      kept->steps.size(),
      {{"Step", [at](size_t row) { return Cell{stage_title(at(row).stage)}; }},
       {"Where", [at](size_t row) { return Cell{printable(at(row).where)}; }},
       {"Result",
        [at](size_t row) {
          return Cell{word_for(at(row).state), tone_of(at(row).state)};
        }},
       {"Cause", [at](size_t row) { return Cell{std::string(at(row).cause.text())}; }},
       {"Time", [at, scene](size_t row) { return at(row).time ? time_cell(*scene, *at(row).time) : Cell{}; }},
       {"Evidence", frames},
       {"What happened", [at](size_t row) { return Cell{printable(at(row).text)}; }}},
      link}
      .without_empty_columns();
}

std::vector<Cell> journey_stages(const analyzer::Journey& journey) {
  std::vector<Cell> stages;
  // A UDP datagram ends at a socket.
  const bool to_socket = std::ranges::count(journey.steps, "socket", &analyzer::Journey::Step::stage) != 0;
  for (const std::string_view stage : {"join", "route", "send", "wire", to_socket ? "socket" : "qp"}) {
    Cell cell{.text = stage_title(stage), .detail = "not recorded"};
    std::vector<std::string> places;
    for (const auto& step : journey.steps) {
      if (step.stage != stage || badness(tone_of(step.state)) < badness(cell.tone)) continue;
      if (tone_of(step.state) != cell.tone) places.clear();
      cell.tone = tone_of(step.state);
      places.push_back(printable(step.where));
      cell.detail = fmt::format("{} at {}", word_for(step.state),
                                places.size() <= 3 ? listed(places) : counted(places.size(), "place"));
    }
    stages.push_back(std::move(cell));
  }
  return stages;
}

std::vector<TitledTable> report_tables(const ScenePtr& scene, analyzer::Stage stage) {
  std::vector<TitledTable> tables;
  for (const auto& domain : scene->analysis->domains) {
    for (analyzer::Table& made : domain->tables()) {
      if (made.stage != stage || made.rows.empty()) continue;
      std::string title = made.title;
      tables.push_back({std::move(title), shown_table(scene, std::move(made))});
    }
  }
  return tables;
}

}  // namespace mcscope::gui

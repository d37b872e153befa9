#include "analyzer/domains/recording/missing_evidence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "analyzer/domains/recording/kinds.hpp"
#include "base/text.hpp"
#include "wire/events/failure_reasons.hpp"

namespace mcscope::analyzer {
namespace {

// Each host's copy of a message is in such a file, so it has most messages more than once.
bool mostly_doubled(const Row& row) { return row.received > 0 && row.duplicated * 2 >= row.received; }

const Input* input_of(const Analysis& analysis, const Stream& stream, PlaceId place) {
  const auto seen = std::ranges::find(stream.sightings, place, &Stream::Sighting::place);
  if (seen == stream.sightings.end() || seen->markings.empty()) return nullptr;
  return &analysis.inputs[seen->markings[0].first.input];
}

bool is_named_as_merged(const Input& input) {
  std::string name = std::filesystem::path(input.path).filename();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) {
    return std::isalpha(letter) != 0 ? std::tolower(letter) : ' ';
  });
  // A pcapng file says for itself what wrote it.
  if (name.find("pcapng") != std::string::npos) return false;
  return std::ranges::any_of(split(name, ' '), [](std::string_view word) {
    return word == "all" || word == "both" || word.starts_with("merge") || word.starts_with("combin");
  });
}

// A classic pcap file does not say what wrote it. But a second path brings two copies and no more, and a loop
// brings very many, or with many hop limits.
bool is_flattened(const Analysis& analysis, const Row& row, const Input& input) {
  constexpr uint64_t kStorm = 64;
  constexpr size_t kMostMarkings = 4;
  if (!mostly_doubled(row)) return false;
  if (input.flattened) return true;
  const Point& point = analysis.point_of(row.place);
  if (input.capture_drops || input.points.size() > 1 || !point.backend.empty() ||
      std::ranges::count(analysis.options.addresses, point.name, &Options::Address::point) != 0)
    return false;
  const std::vector<Stream::Sighting>& sightings = analysis.streams[row.stream].sightings;
  return is_named_as_merged(input) ||
         (sightings.size() == 1 && sightings[0].markings.size() <= kMostMarkings &&
          row.duplicated * 4 > row.received * 5 && row.duplicated < row.received * kStorm);
}

}  // namespace

void diagnose_missing_captures(const Analysis& analysis, const std::map<PointId, Evidence>& failures,
                               Conclusions& out) {
  for (PointId id = 0; id < analysis.points.size(); ++id) {
    const Point& point = analysis.points[id];
    const auto failure = failures.find(id);
    if (point.broken_off.empty() && failure == failures.end()) continue;
    Finding finding{.code = kCaptureMissing, .confidence = Confidence::proven, .point = id};
    for (const Row& row : analysis.rows) {
      if (analysis.places[row.place].point == id) finding.count += row.unknown;
    }
    const bool some = !point.broken_off.empty() || !analysis.places[id].watched.empty();
    const char* state = point.broken_off.empty() ? " is incomplete" : " stopped early";
    finding.summary = some ? "the capture at " + point.name + state : point.name + " delivered no capture";
    if (failure != failures.end()) {
      finding.summary += ": " + failure->second.note;
      finding.evidence.push_back({failure->second.at, failure->second.note});
      finding.fix = fmt::format("see that {} is up and that `ssh {} mcscope doctor` works, and collect again",
                                point.name, point.name);
      if (failure->second.note.starts_with(wire::kPortUnclear) ||
          failure->second.note.starts_with(wire::kPortMissed))
        finding.fix = fmt::format("name the port on {} with -i or -d, and capture again", point.name);
    } else {
      finding.summary += ": its agent was killed or is still running, or its file was cut";
      finding.fix =
          "capture again, end the agent with Ctrl-C, SIGTERM or --duration, and copy the file after that";
    }
    for (const Point::BrokenOff& end : point.broken_off) {
      const Time time = point.clock.to_common(end.local);
      finding.when = Interval{time, time}.with(finding.when.value_or(Interval{time, time}));
      if (finding.evidence.size() < 4)
        finding.evidence.push_back({end.at, "the recording ends here, without its final record"});
    }
    out.findings.push_back(std::move(finding));
  }
}

void ask_about_passed_over(const Analysis& analysis, Conclusions& out) {
  if (analysis.passed_over.empty()) return;
  std::vector<std::string> paths;
  paths.reserve(analysis.passed_over.size());
  for (const PassedOver& file : analysis.passed_over) paths.push_back(file.path);
  out.open_questions.push_back(
      {fmt::format("{} {} passed over, and may show a fault ({})", listed(paths),
                   paths.size() == 1 ? "was" : "were", analysis.passed_over[0].reason),
       "bring such a file into a form that mcscope reads; if it is no evidence, move it away or name the "
       "other files one by one"});
}

// Such a point has no row in the ledger, so nothing else speaks of it.
void ask_about_unreadable_points(const Analysis& analysis, Conclusions& out) {
  std::set<PointId> unreadable;
  for (const Input& input : analysis.inputs) {
    if (input.cut_short && !input.copy_of) unreadable.insert(input.points.begin(), input.points.end());
  }
  for (const Place& place : analysis.places) {
    if (std::ranges::any_of(place.blind, [](const BlindInterval& blind) { return !blind.count; }))
      unreadable.insert(place.point);
  }
  for (const Row& row : analysis.rows) unreadable.erase(analysis.places[row.place].point);
  std::erase_if(unreadable, [&](PointId point) { return !analysis.points[point].backend.empty(); });
  if (unreadable.empty() || analysis.streams.empty()) return;
  out.open_questions.push_back(
      {fmt::format(
           "the capture at {} shows no message, but it is cut, damaged or of a kind that cannot be read",
           points_text(analysis, {unreadable.begin(), unreadable.end()})),
       "the warnings say what is wrong with the file; copy it again, or capture there again"});
}

std::set<std::pair<StreamId, PlaceId>> flattened_rows(const Analysis& analysis) {
  std::set<std::pair<StreamId, PlaceId>> found;
  for (const Row& row : analysis.rows) {
    const Input* input =
        row.duplicated == 0 ? nullptr : input_of(analysis, analysis.streams[row.stream], row.place);
    if (input != nullptr && is_flattened(analysis, row, *input)) found.emplace(row.stream, row.place);
  }
  return found;
}

void ask_about_flattened_files(const Analysis& analysis, Conclusions& out) {
  std::set<const Input*> asked;
  for (const Row& row : analysis.rows) {
    const Stream& stream = analysis.streams[row.stream];
    const bool doubled = mostly_doubled(row);
    if ((!doubled && stream.runs.size() < 2) || !analysis.point_of(row.place).backend.empty()) continue;
    const Input* input = input_of(analysis, stream, row.place);
    if (input == nullptr || (!doubled && !input->flattened)) continue;
    const bool flattened = input->flattened || is_flattened(analysis, row, *input);
    const std::string& point = analysis.point_of(row.place).name;
    const bool told = std::ranges::count(analysis.options.addresses, point, &Options::Address::point) != 0;
    if ((!flattened && (stream.sightings.size() > 1 || told || input->capture_drops)) ||
        !asked.insert(input).second)
      continue;
    const std::string path = printable(input->path);
    const std::string remedy =
        "analyse the hosts' own files, or merge them with `mcscope merge` or `mergecap -I none`";
    if (input->flattened) {
      out.open_questions.push_back(
          {fmt::format("mergecap put several captures on one interface of {}, so nothing says which host saw "
                       "which copy",
                       path),
           remedy});
    } else {
      out.open_questions.push_back(
          {fmt::format(
               "{} has most messages more than once; if mergecap made it of several hosts' captures, the "
               "copies are those hosts' and no duplicates",
               path),
           fmt::format("{}; if it is one host's capture, say so with --address {}=IP", remedy, point)});
    }
  }
}

}  // namespace mcscope::analyzer

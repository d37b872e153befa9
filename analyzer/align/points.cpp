#include "analyzer/align/points.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "analyzer/align/file_names.hpp"
#include "analyzer/align/file_series.hpp"
#include "analyzer/align/host_identity.hpp"
#include "analyzer/align/shared_frames.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Recordings = std::vector<NamedDigest*>;

// A stored digest goes by the names of its captures, unless other digests were made of captures of those
// names.
std::vector<NamedDigest> recordings_of(const std::vector<const FileDigester*>& files) {
  std::vector<NamedDigest> all;
  std::map<std::string, std::set<InputId>> digests_by_capture;
  for (const FileDigester* file : files) {
    if (file == nullptr) continue;
    for (const auto& [capture, digest] : file->recordings()) {
      all.push_back({.file = capture,
                     .digest = digest,
                     .point = capture->file().given_name,
                     .path = capture->file().path});
      if (capture != file) digests_by_capture[all.back().path].insert(digest->input);
    }
  }
  for (NamedDigest& recording : all) {
    const FileDigester& input = *files[recording.digest->input];
    if (recording.file == &input || digests_by_capture[recording.path].size() == 1) continue;
    const auto recordings = input.recordings();
    const bool of_one_capture = recordings.front().first == recordings.back().first;
    recording.path = input.file().path +
                     (of_one_capture ? "" : "/" + std::filesystem::path(recording.path).filename().string());
  }
  return all;
}

void find_copies(Recordings recordings) {
  std::erase_if(recordings, [](const NamedDigest* each) { return each->copy_of != nullptr; });
  std::ranges::stable_sort(recordings, {}, [](const NamedDigest* each) {
    const Digest& digest = *each->digest;
    return std::tuple(digest.frames.from / 1000, -(digest.frames.to / 1000), ~message_count(digest),
                      !digest.closed);
  });
  Recordings running;
  for (NamedDigest* recording : recordings) {
    const Digest& part = *recording->digest;
    std::erase_if(
        running, [&](const NamedDigest* each) { return each->digest->frames.to + 1000 <= part.frames.from; });
    for (const NamedDigest* earlier : running) {
      const Digest& whole = *earlier->digest;
      // Within one file, a frame that comes twice is the capture's duplicate.
      if (earlier->file == recording->file || whole.vantage() != part.vantage()) continue;
      if (part.frames.to < whole.frames.to + 1000 && holds_frames(whole, part)) {
        recording->copy_of = &whole;
        break;
      }
      if (!part.start && holds_frames(whole, part, {.before = whole.frames.to + 1}))
        recording->repeats_until = std::max(recording->repeats_until, whole.frames.to);
    }
    if (recording->copy_of == nullptr) running.push_back(recording);
  }
}

bool was_written_by_merge(const Digest& digest) {
  return !digest.label.empty() && (!digest.start || digest.label.find(", recording ") != std::string::npos);
}

// `mcscope merge` moves all times to one point's clock. That point's frames show which files it was made of.
void find_sources_of_merge(const std::map<std::string, Recordings>& points) {
  std::map<InputId, bool> made_here;
  for (const bool first_round : {true, false}) {
    for (const auto& [name, recordings] : points) {
      for (const NamedDigest* merged : recordings) {
        if (!was_written_by_merge(*merged->digest)) continue;
        for (NamedDigest* source : recordings) {
          const Digest& digest = *source->digest;
          if (was_written_by_merge(digest) || digest.start.has_value() != merged->digest->start.has_value())
            continue;
          bool& known = made_here[merged->digest->input];
          if ((!first_round && !known) || source->copy_of != nullptr) continue;
          const bool empty = digest.streams.empty() && digest.control.size() == 0;
          if (!holds_frames(*merged->digest, digest, {.times = first_round, .control_bytes = false}) &&
              (first_round || !empty))
            continue;
          source->copy_of = merged->digest;
          known = true;
        }
      }
    }
  }
}

// mergecap's output beside the files that it was made of would be a point that got everything several times.
void find_mergecap_output(const Recordings& foreign) {
  if (foreign.size() < 3) return;
  NamedDigest& largest = **std::ranges::max_element(
      foreign, {}, [](const NamedDigest* each) { return message_count(*each->digest); });
  const uint64_t most = message_count(*largest.digest);
  const auto nearly_as_large = [&](const NamedDigest* each) {
    return each->point != largest.point && message_count(*each->digest) >= most - most / 16;
  };
  if (largest.copy_of != nullptr || std::ranges::any_of(foreign, nearly_as_large)) return;

  const NamedDigest* source = nullptr;
  uint64_t held = 0;
  SharedMessages messages;
  bool several_witnesses = false;
  for (const NamedDigest* each : foreign) {
    if (each->point == largest.point || each->copy_of != nullptr ||
        !holds_frames(*largest.digest, *each->digest))
      continue;
    source = each;
    held += message_count(*each->digest);
    several_witnesses = messages.add({each->digest}) || several_witnesses;
  }
  if (source == nullptr || !several_witnesses || held != most) return;
  largest.point = source->point;
  largest.copy_of = source->digest;
}

// `tcpdump -G` changes files between two packets, and no program starts again as quickly. So one such seam
// shows a rotation, and its period. Another gap is a seam too if it is too short for a lacking file or for
// someone to start tcpdump again, and the next file was not begun early.
std::vector<Interval> seams_of_rotation(std::vector<Interval> parts, Duration spacing) {
  std::ranges::sort(parts, {}, &Interval::from);
  Duration period = 0;
  for (size_t i = 1; i < parts.size(); ++i) {
    const Duration gap = parts[i].from - parts[i - 1].to;
    if (gap > 0 && gap < kQuickestStart && gap - spacing < spacing / 2)
      period = std::max(period, parts[i].from - parts[i - 1].from);
  }
  std::vector<Interval> seams;
  for (size_t i = 1; i < parts.size(); ++i) {
    const Duration gap = parts[i].from - parts[i - 1].to;
    if (gap > 0 && gap <= std::min(period / 4 * 3, kSecond) &&
        parts[i].from - parts[i - 1].from >= period - period / 20)
      seams.push_back({parts[i - 1].to, parts[i].from});
  }
  return seams;
}

}  // namespace

std::vector<NamedDigest> name_digests(const std::vector<const FileDigester*>& files, const Options& options) {
  std::vector<NamedDigest> all = recordings_of(files);
  Recordings by_hand;
  Recordings own;
  Recordings foreign;
  for (NamedDigest& recording : all) {
    const auto& start = recording.digest->start;
    if (!recording.point.empty()) {
      by_hand.push_back(&recording);
    } else if (start && (!start->point.empty() || !start->host.empty())) {
      own.push_back(&recording);
    } else if (start) {
      recording.point = FileName(recording.path).stem;
    } else if (!recording.digest->label.empty()) {
      recording.point = recording.digest->label;
    } else {
      foreign.push_back(&recording);
    }
  }
  name_by_hosts(own, by_hand);
  name_by_files(foreign, options);

  std::map<std::string, Recordings> points;
  for (NamedDigest& recording : all)
    points[recording.point = printable(recording.point)].push_back(&recording);
  find_sources_of_merge(points);
  for (const auto& [name, recordings] : points) {
    if (recordings.size() > 1) find_copies(recordings);
  }
  find_mergecap_output(foreign);
  return all;
}

std::vector<std::pair<std::string, Interval>> seams_between_parts(
    const std::vector<NamedDigest>& recordings) {
  std::map<std::tuple<std::string, std::string, bool, uint64_t>, Interval> parts;
  struct Rotation {
    std::vector<Interval> parts;
    Duration spacing = kForever;  // the mean, in its busiest part
  };
  std::map<std::string, Rotation> unnumbered;
  for (const NamedDigest& recording : recordings) {
    const FileName name(recording.path);
    const Interval watched = recording.digest->watched();
    if (recording.copy_of != nullptr || watched.to < watched.from) continue;
    if (recording.digest->vantage() != wire::Vantage::wire || (recording.digest->start && !name.dumpcap))
      continue;
    parts[{recording.point, name.stem, name.dumpcap, name.part.value_or(0)}] = watched;
    if (const uint64_t packets = recording.file->summary().packets; !name.part && packets > 1) {
      Rotation& series = unnumbered[recording.point];
      series.parts.push_back(watched);
      series.spacing =
          std::min(series.spacing, (watched.to - watched.from) / static_cast<Duration>(packets - 1));
    }
  }
  std::vector<std::pair<std::string, Interval>> seams;
  for (const auto& [point, series] : unnumbered) {
    for (const Interval& seam : seams_of_rotation(series.parts, series.spacing))
      seams.emplace_back(point, seam);
  }
  for (const auto& [key, watched] : parts) {
    const auto& [point, stem, dumpcap, number] = key;
    const auto next = parts.find({point, stem, dumpcap, number + 1});
    if (next == parts.end() || next->second.from < watched.to) continue;
    // People number their own runs as tcpdump -C does, and leave pauses between them.
    if (dumpcap || next->second.from - watched.to <= (watched.to - watched.from) / 10)
      seams.emplace_back(point, Interval{watched.to, next->second.from});
  }
  return seams;
}

}  // namespace mcscope::analyzer

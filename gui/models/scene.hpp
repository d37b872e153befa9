// What the views show: one analysis seen through one filter. A scene never changes once it is made.
#pragma once

#include <atomic>

#include "analyzer/overview/replication.hpp"
#include "gui/models/lanes.hpp"

namespace mcscope::gui {

using analyzer::Analysis;
using analyzer::FrameRef;
using analyzer::InputId;
using analyzer::Interval;
using analyzer::PlaceId;
using analyzer::PointId;
using analyzer::StreamId;

struct Sender {
  Gid source;
  std::optional<uint32_t> qpn;
  std::optional<uint16_t> port;

  static Sender of(const analyzer::Stream& stream) { return {stream.source, stream.qpn, stream.source_port}; }
  auto operator<=>(const Sender&) const = default;
};

// It holds no indexes, so it stays valid while a live analysis grows.
struct Filter {
  std::optional<Gid> group;
  std::optional<Sender> sender;
  std::optional<std::string> point;
  std::optional<std::pair<Time, Time>> time;

  bool operator==(const Filter&) const = default;
  bool empty() const { return *this == Filter{}; }
  bool admits_group(const Gid& mgid) const;
  bool admits_point(const std::string& name) const { return !point || *point == name; }
  bool admits_time(const Interval& when) const { return !time || when.overlaps({time->first, time->second}); }
};

struct Scene : analyzer::Scope {
  std::shared_ptr<const Analysis> analysis;
  Filter filter;
  std::vector<std::string> hosts;  // that a watch was asked for
  Interval extent{0, 0};           // all of the recorded time; times are shown as seconds after its start

  // Indexes of what else passes the filter.
  std::vector<PlaceId> places;  // by point, the wire first
  std::vector<uint32_t> groups;
  std::vector<uint32_t> joins;
  std::vector<uint32_t> events;

  analyzer::Folds folds;
  analyzer::Replication replication;
  std::vector<Lane> lanes;
  size_t hidden_lanes = 0;

  // What the filter can be set to, each with its name.
  std::vector<std::pair<Gid, std::string>> all_groups;
  std::vector<std::pair<Sender, std::string>> all_senders;

  // Of a point that passes the filter; its wire is the first.
  std::span<const PlaceId> places_at(PointId point) const;
  uint32_t index_of(const analyzer::Row& row) const {
    return static_cast<uint32_t>(&row - analysis->rows.data());
  }
  std::optional<size_t> row_at(StreamId stream, PlaceId place) const;
  // "1.250000 s"
  std::string time_text(Time time) const;
  // "h2.pcap frame 12", or "opensm.log line 3"
  std::string frame_text(const FrameRef& frame) const;
  std::string input_name(InputId input) const;
  // "239.1.1.1 from 10.0.0.1 QP 17"
  std::string stream_text(StreamId stream) const;
  // Why it has no streams.
  std::string no_streams_text() const;
  // What the watermark has taken, in a sentence.
  std::string forgotten_text() const;
  // How the recordings themselves lost data; empty if they did not.
  std::string capture_loss() const;
};

using ScenePtr = std::shared_ptr<const Scene>;

// Counting within a time takes its single messages, which are forgotten behind the watermark.
inline bool can_count(const Analysis& analysis, const Filter& filter) {
  return !filter.time || filter.time->first >= analysis.watermark;
}

// It ignores a time that it cannot count. With a time in the filter this replays the streams, so it belongs
// on a worker. Throws analyzer::Cancelled.
ScenePtr make_scene(std::shared_ptr<const Analysis> analysis, const Filter& filter,
                    const std::vector<std::string>& hosts = {}, const std::atomic<bool>& cancel = false);
const ScenePtr& empty_scene();

// "1.250 s", exact to the last digit.
std::string seconds_text(Duration duration, int decimals);

}  // namespace mcscope::gui

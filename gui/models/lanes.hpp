// The timeline's data, indexed so that drawing costs by the pixel and not by the event.
#pragma once

#include <array>
#include <optional>

#include "analyzer/core/basics.hpp"
#include "gui/models/lane_timing.hpp"

namespace mcscope::gui {

struct Scene;

// Maps a stretch of time to columns of pixels.
struct Axis {
  Time from = 0;
  Time to = 1;
  int width = 1;

  Duration span() const { return to - from; }
  // -1 before the axis, `width` after it.
  int column(Time time) const;
  // The first time that falls in the column or after it.
  Time time(int column) const;
  // Keeps `anchor` in its column. The result lies within `limits`.
  Axis zoomed(Time anchor, double factor, const analyzer::Interval& limits) const;
  Axis moved(Duration by, const analyzer::Interval& limits) const;
  // A round time between ticks that are at least `pixels` apart.
  Duration tick_step(int pixels) const;
};

struct Mark {
  analyzer::Interval when;
  uint64_t count = 1;
  uint32_t owner = 0;  // a ledger row, or for a blind interval a place
  uint32_t item = 0;   // the span, membership, blind interval, pushback or moment
};

// Marks that fall in the same or in touching columns. It is never less than one column wide.
struct Bucket {
  int first = 0;
  int last = 0;
  uint64_t count = 0;
};

class Track {
 public:
  void add(const Mark& mark) { marks_.push_back(mark); }
  // Called once, after the last add().
  void index();

  bool empty() const { return marks_.empty(); }
  const std::vector<Mark>& marks() const { return marks_; }
  // Buckets that lie within `gap` columns of each other are one.
  std::vector<Bucket> buckets(const Axis& axis, int gap = 1) const;
  // The first mark that touches the interval.
  const Mark* touching(const analyzer::Interval& when) const;
  // The nearest mark that starts after, or before, the time.
  const Mark* next(Time time, bool forward) const;

 private:
  size_t first_reaching(Time time) const;

  std::vector<Mark> marks_;       // by start
  std::vector<Time> reach_;       // the latest end among the marks up to each
  std::vector<uint64_t> before_;  // the sum of the counts before each, and then of all
};

// In the order in which they are drawn, so the worst lies on top.
enum class Layer : uint8_t {
  unwatched,
  blind,
  member,
  pause,
  not_member,
  unknown,
  reordered,
  duplicated,
  missing,
  event,
  join,
  leave,
  mlid,
  refused,
};
constexpr size_t kLayers = static_cast<size_t>(Layer::refused) + 1;

constexpr bool holds_spans(Layer layer) { return layer >= Layer::not_member && layer <= Layer::missing; }

// Payload bytes per second, in equal steps.
struct Throughput {
  Time start = 0;
  Duration step = 1;
  std::vector<float> rates;
  float peak = 0;

  // The highest rate in the interval.
  float within(const analyzer::Interval& when) const;
};

struct Lane {
  std::string title;
  std::string subtitle;
  std::optional<analyzer::PlaceId> place;  // none for events that belong to no point
  bool nested = false;                     // a QP under its point
  std::optional<size_t> fold;              // of several points, which show only while it is open
  bool heads_fold = false;                 // it stands for them all, and `place` is the one that fared worst
  Throughput throughput;
  LaneTiming timing;
  std::array<Track, kLayers> tracks;

  Track& operator[](Layer layer) { return tracks[static_cast<size_t>(layer)]; }
  const Track& operator[](Layer layer) const { return tracks[static_cast<size_t>(layer)]; }
};

// Fills Scene::lanes and hidden_lanes.
void add_lanes(Scene& scene);

// What its title and subtitle stand for, in full.
std::string full_name(const Scene& scene, const Lane& lane);
// What a lane holds in an interval, a line for each thing.
std::string describe(const Scene& scene, const Lane& lane, const analyzer::Interval& when);

// A place without its point's name: "wire", "QP 17".
std::string place_title(const Scene& scene, analyzer::PlaceId place);
// "mckey, pid 212"; empty for a wire.
std::string place_process(const Scene& scene, analyzer::PlaceId place);

}  // namespace mcscope::gui

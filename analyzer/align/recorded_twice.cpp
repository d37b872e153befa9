#include "analyzer/align/recorded_twice.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

constexpr size_t kLookBack = 64;

// Linux cooked headers: one frame may have been seen on a bridge and on its port.
bool is_cooked(const Marking& marking) {
  return !marking.ethernet && marking.direction != wire::Direction::unknown;
}

bool is_cooked_send(const MarkingUse& use) {
  return is_cooked(use.marking) && use.marking.direction == wire::Direction::out;
}

// The log in the order of time, if it is a few pieces that were joined end to end.
std::optional<ArrivalLog> with_pieces_interleaved(const ArrivalLog& log, Spool& spool) {
  constexpr size_t kMostPieces = 256;
  std::vector<uint64_t> starts = {0};
  std::array<Time, kLookBack / 2> recent{};
  recent.fill(INT64_MIN);  // a digest's times may be negative
  ArrivalReader arrivals(log);
  for (uint64_t index = 0; (index = arrivals.past_ranges(index)) < log.size(); ++index) {
    const Time time = arrivals.at(index).time;
    if (std::exchange(recent[index % recent.size()], time) <= time) continue;
    if (starts.size() == kMostPieces) return std::nullopt;
    starts.push_back(index);
    recent.fill(INT64_MIN);
  }
  if (starts.size() == 1) return std::nullopt;
  starts.push_back(log.size());
  std::deque<ArrivalLog> pieces;
  std::vector<const ArrivalLog*> all;
  for (size_t piece = 0; piece + 1 < starts.size(); ++piece) {
    all.push_back(&pieces.emplace_back(log.emptied(spool)));
    for (uint64_t index = starts[piece]; index < starts[piece + 1];)
      index = pieces.back().add_from(arrivals, index);
  }
  ArrivalLog joined = interleave(all, spool);
  joined.good_icrcs = log.good_icrcs;
  return joined;
}

class TwinFinder {
 public:
  explicit TwinFinder(const ArrivalLog& log) : log_(log) {
    ArrivalReader arrivals(log);
    for (uint64_t index = 0; (index = arrivals.past_ranges(index)) < log.size(); ++index) {
      if (!arrivals.at(index).continues_packet()) add(index, arrivals.at(index));
    }
  }

  // The indexes of the frames that the recording made, in order.
  std::vector<uint64_t> copies() const {
    // Where stamps are so coarse that a real duplicate may share one, only a whole stretch counts, and only
    // if no other duplicate comes a moment later, or every single frame has its twin.
    constexpr uint64_t kStretch = 4;
    const bool exact = nanoseconds_ && shared_stamps_ * 100 <= originals_;
    const bool real_ones_near = near_copies_ * 50 > twins_.size() && twins_.size() < originals_;
    std::vector<bool> doubled(originals_);
    for (const Twin& twin : twins_) doubled[twin.original] = true;
    const auto in_stretch = [&](uint64_t original) {
      uint64_t from = original;
      uint64_t to = original + 1;
      while (to - from < kStretch && to < originals_ && doubled[to]) ++to;
      while (to - from < kStretch && from > 0 && doubled[from - 1]) --from;
      return to - from >= std::min(kStretch, originals_);
    };
    std::vector<uint64_t> indexes;
    for (const Twin& twin : twins_) {
      if ((exact && !twin.of_copy) || twin.certain || (!real_ones_near && in_stretch(twin.original)))
        indexes.push_back(twin.index);
    }
    return indexes;
  }

 private:
  struct Twin {
    uint64_t index;
    uint64_t original;  // counts the frames that are no twins
    bool certain;
    bool of_copy;    // its original is the second of several copies, and the first has no twin
    uint64_t shift;  // in frames, from its original
    FrameRef at;
  };

  static bool same_frame(const Arrival& a, const Arrival& b) {
    return a.marking == b.marking && a.ip_id == b.ip_id && a.held == b.held && same_content(a, b) &&
           (a.number == b.number || ((a.flags | b.flags) & (Arrival::kSummed | Arrival::kHasWordBits)) != 0);
  }

  void add(uint64_t index, const Arrival& arrival) {
    const MarkingUse& use = log_.markings[arrival.marking];
    const bool labelled = arrival.ip_id != 0 || log_.number_bits != 0;
    // Each device stamps a frame anew on its way out.
    const Duration apart = labelled && is_cooked_send(use) ? kMillisecond : 0;
    nanoseconds_ = nanoseconds_ || arrival.time % kMicrosecond != 0;
    bool shared = false;
    bool near = false;
    uint64_t earlier = 0;
    for (uint64_t back = 1; back <= std::min<uint64_t>(originals_, kLookBack) && earlier < 4; ++back) {
      const Arrival& other = recent_[(originals_ - back) % kLookBack];
      const Duration age = arrival.time - other.time;
      earlier += age > 0;
      const bool same = std::abs(age) <= std::max(apart, 2 * kMicrosecond) && same_frame(arrival, other);
      if (same && std::abs(age) <= apart) {
        const uint64_t original = originals_ - back;
        // The last frame of an overlap has caught up with the clock again, but lies as far from its original.
        const uint64_t shift = arrival.at().frame - other.at().frame;
        const bool goes_on = !twins_.empty() && twins_.back().certain && twins_.back().shift == shift &&
                             twins_.back().original + 1 == original;
        const bool went_back = arrival.time < latest_ || arrival.input != other.input || goes_on;
        const bool of_copy = original > 0 && back < kLookBack &&
                             same_frame(other, recent_[(original - 1) % kLookBack]) &&
                             (twins_.empty() || twins_.back().original != original - 1);
        return twins_.push_back(
            {index, original, went_back || is_cooked(use.marking), of_copy, shift, arrival.at()});
      }
      shared = shared || age == 0;
      near = near || same;
    }
    // A log that was sorted by time shows in its frames' numbers that the file went back.
    if (!twins_.empty() && twins_.back().at.input == arrival.input && arrival.at() < twins_.back().at &&
        arrival.time > latest_)
      twins_.back().certain = true;
    shared_stamps_ += shared;
    near_copies_ += near;
    latest_ = std::max(latest_, arrival.time);
    recent_[originals_++ % kLookBack] = arrival;
  }

  const ArrivalLog& log_;
  std::array<Arrival, kLookBack> recent_{};
  std::vector<Twin> twins_;
  uint64_t originals_ = 0;
  uint64_t shared_stamps_ = 0;  // frames with the stamp of a different one
  uint64_t near_copies_ = 0;
  Time latest_ = kAlways;
  bool nanoseconds_ = false;
};

// Whether `log`, which is the entry's or a rearrangement of it, had any.
bool drop_twins(const ArrivalLog& log, PlaceLog& entry, Spool& spool) {
  const std::vector<uint64_t> copies = TwinFinder(log).copies();
  if (copies.empty()) return false;
  ArrivalLog kept = log.emptied(spool);
  ArrivalReader arrivals(log);
  auto copy = copies.begin();
  bool dropping = false;
  for (uint64_t index = 0; index < log.size();) {
    const Arrival arrival = arrivals[index];
    if (!arrival.continues_packet()) {
      dropping = copy != copies.end() && *copy == index;
      copy += dropping;
    }
    index = dropping ? index + 1 : kept.add_from(arrivals, index);
  }
  entry.recorded_twice = copies.size();
  entry.first_recorded_twice = arrivals[copies[0]].at();
  entry.log = std::move(kept);
  return true;
}

}  // namespace

void drop_recorded_twice(const Analysis& analysis, std::vector<StreamLogs>& streams, Spool& spool) {
  for (StreamLogs& stream : streams) {
    for (PlaceLog& entry : stream.places) {
      const ArrivalLog& log = entry.log;
      if (log.stamps_stalled == 0 && (log.repeats == 0 || std::ranges::none_of(log.markings, is_cooked_send)))
        continue;
      // The other backends, and programs, stamp a whole poll alike.
      const std::string& backend = analysis.point_of(entry.place).backend;
      if (analysis.places[entry.place].kind != PlaceKind::wire || (!backend.empty() && backend != "pcap"))
        continue;
      const std::optional<ArrivalLog> sorted = with_pieces_interleaved(log, spool);
      if (!sorted || !drop_twins(*sorted, entry, spool)) drop_twins(log, entry, spool);
    }
  }
}

}  // namespace mcscope::analyzer

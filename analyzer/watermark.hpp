// An input without an end is counted in passes. What lies behind the watermark is final: its counts and
// causes are kept here, and its arrivals are dropped.
#pragma once

#include <set>

#include "analyzer/ledger/ledger.hpp"

namespace mcscope::analyzer {

// What one pass hands to the next.
class FinalResults {
 public:
  // They are told in the numbering of a later pass, which may know more points, places and streams.
  struct Carried {
    std::vector<StreamLedger> streams;
    std::vector<Incident> shared_faults;
  };

  FinalResults() = default;
  // `analysis` holds the rows with their causes, `bookmarks` is by stream, and `late` is of late_inputs().
  FinalResults(const FinalResults& earlier, const Analysis& analysis, const std::vector<Bookmark>& bookmarks,
               std::vector<Incident> shared_faults, Time watermark, std::set<InputId> late);

  Time watermark() const { return watermark_; }
  // The point whose clock must stay the common one.
  std::optional<PointId> reference(const Analysis& analysis) const;
  // Joins that the traffic tied to a point, which later traffic no longer shows.
  std::vector<AddressClaim> ties(const Analysis& analysis) const;
  Carried carry(const Analysis& analysis, const Alignment& alignment) const;
  // Those with packets that came when their time was already final, so far.
  std::set<InputId> late_inputs(const Analysis& analysis, const Alignment& alignment) const;
  // Drops the arrivals that no later pass needs. It keeps those within `context` of what is not final.
  // `latest` is of the stream's last arrival at any place.
  void forget(StreamDigest& stream, const Clock& clock, Duration context, Time latest = kForever) const;

  // The rest is for a watch.
  struct Watch {
    Time since = kAlways;              // where its streams' series begin
    std::optional<InputId> reference;  // whose clock is the common one
    // By input: about how far its clock is ahead of one that all share, where that is known.
    std::vector<std::optional<Duration>> leads;
  };
  void watch(Watch watch) { watch_ = std::move(watch); }
  // A point that has lately shared no message, as in an outage, is aligned roughly by its input's lead.
  void join_clocks(Analysis& analysis) const;
  // Clears all faults from the rows, as if those messages had not been wanted, but for silences that go on.
  void forget_faults();
  // The input's number may now go to another.
  void forget_input(InputId input);
  // An outage must not pass for a stream's usual pause. It is one if it cost messages or the sender
  // restarted. Without numbers nothing shows that, so then any pause of the `overdue` groups is one.
  void keep_pauses_of(const FinalResults& earlier, const std::set<Gid>& overdue);

 private:
  struct KnownPoint {
    std::optional<InputId> input;
    size_t interface = 0;
    std::string name;
  };
  using PlaceKey = std::tuple<PointId, PlaceKind, uint32_t, std::optional<uint32_t>>;
  std::optional<PointId> point_in(const Analysis& analysis, PointId point) const;

  Time watermark_ = kAlways;
  std::optional<Watch> watch_;
  std::vector<KnownPoint> points_;
  std::vector<PlaceKey> places_;
  std::vector<StreamKey> keys_;
  std::map<StreamKey, StreamLedger> streams_;
  // Young streams of a watch, with no feed's numbers and no fault so far. If they turn out to be feeds, they
  // are counted again from their start, since only the numbers show their gaps.
  std::set<StreamKey> provisional_;
  std::vector<Incident> shared_faults_;
  std::optional<PointId> reference_;
  std::vector<AddressClaim> ties_;
  std::set<InputId> late_;
  std::set<StreamKey> interrupted_;  // of these, no place got the last messages that were counted
};

}  // namespace mcscope::analyzer

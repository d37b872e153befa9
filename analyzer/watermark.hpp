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
  FinalResults(const Analysis& analysis, const std::vector<Bookmark>& bookmarks,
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
  void forget(Digest& digest, const Clock& clock, Duration context) const;

 private:
  using PlaceKey = std::tuple<PointId, PlaceKind, uint32_t, std::optional<uint32_t>>;
  std::optional<PointId> point_in(const Analysis& analysis, PointId point) const;

  Time watermark_ = kAlways;
  std::vector<std::pair<InputId, size_t>> points_;  // each by one of its interfaces
  std::vector<PlaceKey> places_;
  std::vector<StreamKey> keys_;
  std::map<StreamKey, StreamLedger> streams_;
  std::vector<Incident> shared_faults_;
  std::optional<PointId> reference_;
  std::vector<AddressClaim> ties_;
  std::set<InputId> late_;
};

}  // namespace mcscope::analyzer

// Sums the ledger by cause, so that a diagnosis can report one finding per cause and place.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// The messages of one group to which one thing happened at one place, over all senders.
struct Tally {
  PlaceId place = 0;
  Gid mgid;
  uint64_t count = 0;  // messages; for Outcome::duplicated, extra copies
  uint64_t sent = 0;   // by the streams concerned
  uint64_t spans = 0;
  Interval when{kForever, kAlways};
  std::vector<const Row*> rows;
  std::vector<Evidence> evidence;  // the first few spans: "PSN 50-57 seen here, absent at h3"
};

// In the order of the ledger.
std::vector<Tally> tally(const Analysis& analysis, Outcome outcome, Code cause);

// A finding with its group, point, port, QPN, count, time and evidence taken from the tally.
Finding finding_from(const Analysis& analysis, const Tally& tally, Code code, Confidence confidence);

// Whether this place's findings are its own. A QP merely inherits what happened at its port, and a mirror
// stands in for the wire only where that was not captured.
bool speaks_for_itself(const Analysis& analysis, const Row& row);

// "PSN 50-57", "sequence number 9", or "messages 3-4" (from 1)
std::string numbers_text(const Stream& stream, const Span& span);

bool is_seen_at_sender(const Analysis& analysis, const Stream& stream);
// Those to each group and port.
std::vector<std::vector<StreamId>> streams_by_destination(const Analysis& analysis);

}  // namespace mcscope::analyzer

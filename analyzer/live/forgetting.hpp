// What keeps a watch's digests small for weeks.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/watermark.hpp"

namespace mcscope::analyzer {

// A count of what a host dropped after the wire. The domains see it only once the ledger has got that far, so
// that each belongs to one period.
bool counts_host_drops(const wire::Event& event);

// Leaves a few recent ones, so that fitting the clocks costs little and follows their drift.
void thin_clock_samples(Digest& digest);

// After a pass: drops the arrivals that the next one does not need.
void forget_arrivals(const std::vector<std::pair<Digest*, const Clock*>>& digests, const FinalResults& final);

// When a period ends: of what is older than the watermark, only the state stays, and what may yet explain a
// silence that began at `silent_since`.
void forget_records(Digest& digest, const Clock& clock, Time watermark, Time silent_since);

// By point: its earliest last arrival of any stream that it wants, and at the latest the watermark.
std::vector<Time> silences_since(const Analysis& analysis, Time watermark);

}  // namespace mcscope::analyzer

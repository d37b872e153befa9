#pragma once

#include <map>

#include "capture/agent/recorder.hpp"
#include "wire/events/host.hpp"

namespace mcscope::capture {

// Turns successive listings of a table into records of its changes.
template <class Key, class Record>
class PolledTable {
 public:
  using Listing = std::map<Key, Record>;

  PolledTable(wire::HostTable table, Duration interval, Recorder& recorder)
      : listed_{table, interval}, recorder_(recorder) {}

  // With `whole`, unchanged entries are recorded too, and then that the table is complete.
  void update(Listing listing, bool whole) {
    const Time now = wall_clock();
    for (auto& [key, entry] : last_) {
      if (listing.contains(key)) continue;
      entry.present = false;
      recorder_.record(now, entry);
    }
    for (const auto& [key, entry] : listing) {
      const Buffer frame = wire::event_frame(entry);
      const auto before = last_.find(key);
      if (whole || before == last_.end() || wire::event_frame(before->second) != frame)
        recorder_.record_frame(now, frame);
    }
    if (whole) recorder_.record(now, listed_);
    last_ = std::move(listing);
  }

 private:
  wire::TableListed listed_;
  Recorder& recorder_;
  Listing last_;
};

}  // namespace mcscope::capture

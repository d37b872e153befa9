#pragma once

#include <map>

#include "capture/agent/recorder.hpp"
#include "capture/os/clock.hpp"
#include "wire/events/host.hpp"

namespace mcscope::capture {

// Turns successive listings of a table into records of its changes.
template <class Key, class Record>
class PolledTable {
 public:
  using Listing = std::map<Key, Record>;

  PolledTable(wire::HostTable table, Duration interval, Recorder& recorder)
      : listed_{table, interval}, recorder_(recorder) {}

  // With `whole`, unchanged entries are recorded too, and then that the table is complete. The reading of
  // `listing` began at `began` on the steady clock.
  void update(Listing listing, Duration began, bool whole) {
    const Time now = wall_clock();
    const Duration age = last_began_ ? steady_clock() - *last_began_ : 0;
    const auto record_change = [&](Record entry) {
      if constexpr (requires { entry.age; }) entry.age = age;
      recorder_.record(now, std::move(entry));
    };
    for (auto& [key, entry] : last_) {
      if (listing.contains(key)) continue;
      entry.present = false;
      record_change(entry);
    }
    for (const auto& [key, entry] : listing) {
      const auto before = last_.find(key);
      if (before == last_.end() || wire::event_frame(before->second) != wire::event_frame(entry)) {
        record_change(entry);
      } else if (whole) {
        recorder_.record(now, entry);
      }
    }
    if (whole) recorder_.record(now, listed_);
    last_ = std::move(listing);
    last_began_ = began;
  }

 private:
  wire::TableListed listed_;
  Recorder& recorder_;
  Listing last_;
  std::optional<Duration> last_began_;
};

}  // namespace mcscope::capture

#pragma once

#include <map>

#include "capture/agent/recorder.hpp"

namespace mcscope::capture {

// Turns successive listings into records of their changes, each with the time in which it can have happened.
template <class Key, class Record>
class AgedTable {
 public:
  using Listing = std::map<Key, Record>;

  // With `whole`, unchanged entries are recorded too, with no age.
  void update(Recorder& recorder, Listing listing, Time now, Duration age, bool whole) {
    for (auto& [key, entry] : last_) {
      if (listing.contains(key)) continue;
      entry.present = false;
      entry.age = age;
      recorder.record(now, entry);
    }
    for (auto [key, entry] : listing) {
      const auto before = last_.find(key);
      const bool changed =
          before == last_.end() || wire::event_frame(before->second) != wire::event_frame(entry);
      entry.age = changed ? age : 0;
      if (changed || whole) recorder.record(now, std::move(entry));
    }
    last_ = std::move(listing);
  }

  const Listing& last() const { return last_; }

 private:
  Listing last_;
};

}  // namespace mcscope::capture

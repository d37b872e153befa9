// What a stream's own headers say, where its protocol was recognised or named.
#pragma once

#include <string_view>

#include "analyzer/core/timing.hpp"
#include "wire/feeds/tracker.hpp"

namespace mcscope::analyzer {

struct Feed {
  // A choice of packets that depends only on the packets, so that two lines of one feed choose the same.
  struct Sample {
    uint64_t number = 0;
    uint32_t content = 0;
    uint32_t message = 0;  // a hash of its first message; 0 if there is none
    Time time = 0;
  };

  struct AtPlace {
    PlaceId place = 0;
    Time last_packet = kAlways;  // of any kind, heartbeats too
    bool ended = false;
    // The numbers that this place alone shows to be absent. They count where messages are matched by content.
    uint64_t skipped = 0;
    uint32_t most_in_packet = 1;
    FrameRef first_gap;                     // the packet after it
    std::optional<DelayPercentiles> delay;  // since the time of sending in the header
    std::vector<Sample> samples;
    std::vector<wire::feeds::HeapGap> heap_gaps;
    std::vector<wire::feeds::Pause>
        suspected_outages;  // that the counters cannot show; on its point's own clock
  };

  std::string_view protocol;  // as in --sequence, or "custom"
  std::string_view title;
  std::string_view unit;        // what its numbers count
  bool has_numbers = true;      // else they are made up from its counters, and mean nothing to people
  bool given = false;           // by --sequence
  bool has_heartbeats = false;  // by its protocol, an idle sender is never silent
  bool has_count = false;       // else a heartbeat may repeat the last number
  bool has_session = false;
  bool starts_at_one = false;      // each session does
  bool loops = false;              // it may start again as a matter of course
  bool ended = false;              // the sender's last word was that it ends
  Time last_packet = kAlways;      // of any kind, at any place
  uint64_t repairs = 0;            // packets, at the place with the most
  uint64_t heartbeats = 0;         // likewise
  uint64_t announced_runs = 0;     // resets and new sessions
  Duration longest_silence = 0;    // between two packets of any kind, at the place with the longest
  std::vector<uint64_t> sessions;  // a hash of the first and the last in each capture
  std::vector<AtPlace> places;

  bool is_custom() const { return protocol == "custom"; }
  const AtPlace* at(PlaceId place) const {
    const auto found = std::ranges::find(places, place, &AtPlace::place);
    return found == places.end() ? nullptr : &*found;
  }
};

// A field of an unknown protocol that looks like a sequence number.
struct PossibleCounter {
  std::string field;  // as --sequence takes it
  bool skips = false;
};

}  // namespace mcscope::analyzer

// Follows one stream's sequence numbers, packet by packet, and judges whether they behave as such.
#pragma once

#include <optional>

#include "wire/feeds/heaps.hpp"
#include "wire/feeds/protocol.hpp"
#include "wire/feeds/transport_stream.hpp"

namespace mcscope::wire::feeds {

// What one packet means to the sequence.
struct Step {
  enum class Kind : uint8_t {
    messages,
    repair,
    announcement,  // `number` has been sent
    control,       // it says nothing of numbers
    outside,       // a message without a number
  };

  Kind kind = Kind::messages;
  bool new_run = false;
  bool from_one = false;  // of a new run: the numbers from 1 up to this one were sent too
  uint32_t count = 1;
  uint64_t number = 0;
  uint64_t skipped = 0;  // numbers between the highest so far and this one; it may be more than a wrap
  Time sent = 0;
};

struct Tally {
  uint64_t packets = 0;
  uint64_t data = 0;
  uint64_t repairs = 0;  // of the data
  uint64_t announcements = 0;
  uint64_t unsequenced = 0;
  uint64_t foreign = 0;
  uint64_t cut = 0;
  uint64_t merged = 0;    // several datagrams that an offload handed over as one
  uint64_t in_order = 0;  // packets with the very next number
  uint64_t gaps = 0;
  uint64_t disorder = 0;  // steps back that are neither copies nor a second path
  uint64_t new_runs = 0;
  uint64_t returns = 0;  // to the session before
  uint64_t skipped = 0;  // numbers, less those that may have come late
  uint32_t most_in_packet = 1;
  uint64_t first_session = 0;
  uint64_t session = 0;
  bool ended = false;
};

// Packets of SPEAD that were passed over, by the numbers that the tracker makes up.
struct HeapGap {
  uint64_t first = 0;
  uint64_t last = 0;
  HeapRange heaps;
};

class Tracker {
 public:
  explicit Tracker(const Protocol& protocol) : protocol_(&protocol), bits_(protocol.number_bits()) {}

  // Shows it a packet that it will follow later.
  void preview(const Datagram& datagram);
  // `content` is a hash of the payload.
  Step follow(const Datagram& datagram, Time time, uint32_t content);

  const Protocol& protocol() const { return *protocol_; }
  const Tally& tally() const { return tally_; }
  // The first few.
  const std::vector<HeapGap>& heap_gaps() const { return heap_gaps_; }
  std::vector<Pause> suspected_outages() const { return outages_.suspected(); }
  const ContinuityCounters& counters() const { return counters_; }
  // Whether the numbers can be used, if the protocol is known to be the right one.
  bool counts_up() const;
  // Whether the packets so far show it to be the right one.
  bool convincing() const;

 private:
  struct Recent {
    uint32_t content = 0;
    uint64_t number = 0;
  };

  int64_t distance(uint64_t from, uint64_t to) const {
    return static_cast<int64_t>((to - from) << (64 - bits_)) >> (64 - bits_);
  }
  Step follow_unusual(const Datagram& datagram, const Reading& read, Time time, uint32_t content);
  Step place(const Datagram& datagram, const Reading& reading, Time time, uint32_t content);
  Step begin_run(const Datagram& datagram, const Reading& reading, Step step, Time time);
  void advance(const Datagram& datagram, const Reading& reading, uint64_t next, Time time);
  void number_by_counters(const Datagram& datagram, Reading& reading, Time time, uint32_t content);
  void number_by_heaps(const Datagram& datagram, Reading& reading);
  bool unmerge(const Datagram& datagram, Reading& reading);
  std::optional<int64_t> rtp_gap(const Datagram& datagram, int64_t gap, Time time) const;
  bool has_media_clock() const;

  const Protocol* protocol_;
  uint32_t bits_;
  Tally tally_;
  bool started_ = false;
  bool after_cut_ = false;  // packets since the highest number may have had any
  uint64_t next_ = 0;       // the number after the highest
  uint64_t behind_ = 0;     // the number after the last that came late
  uint32_t last_content_ = 0;
  uint32_t longest_single_ = 0;
  uint32_t segment_ = 0;
  std::optional<uint64_t> old_session_;
  Time top_sent_ = 0;
  Time top_time_ = 0;
  // Of the run, for RTP's rates.
  Time run_start_ = 0;
  int64_t run_numbers_ = 0;
  int64_t run_ticks_ = 0;
  int64_t run_travel_ = 0;  // of the timestamp, forth and back
  uint64_t tick_steps_ = 0;
  uint64_t wild_ticks_ = 0;
  uint32_t top_ticks_ = 0;
  bool had_media_clock_ = false;
  ContinuityCounters counters_;
  SilentOutages outages_;
  std::vector<Recent> recent_;
  uint64_t uncounted_ = 0;  // datagrams without a counter to go by
  HeapOrder heaps_;
  std::vector<HeapGap> heap_gaps_;
  uint64_t patternless_ = 0;
};

}  // namespace mcscope::wire::feeds

#include "analyzer/align/join_probe.hpp"

#include <algorithm>
#include <numeric>

#include "analyzer/align/log_search.hpp"

namespace mcscope::analyzer {
namespace {

constexpr uint64_t kProbed = 1024;

class JoinProbe {
 public:
  JoinProbe(TimedLog own, const Witness& witness, uint16_t plain_longest)
      : own_(own), witness_{witness.log, witness.clock}, plain_longest_(plain_longest), finder_(witness) {}

  Joins run(bool thorough) {
    const ArrivalLog& other = witness_.log;
    const bool suspicious = own_.log.longest >= other.longest + other.longest / 4;
    const uint64_t begin = index_at(own_, witness_.clock.to_common(other.when.from) - kMillisecond);
    for_each_packet(own_.log, begin, [&](const Arrival& datagram, const Arrival* next) {
      const Time time = own_.clock.to_common(datagram.time);
      if (time > witness_.clock.to_common(other.when.to) + kMillisecond) return false;
      when_ = when_.with({time, time});
      look_up(datagram, next, true);
      return ++packets_ < kProbed || (suspicious && !has_enough());
    });
    if (thorough && !suspicious && packets_ == kProbed && own_.log.longest > other.shortest * 3 / 2)
      search_on(index_at(own_, when_.to + 1));
    const bool only_multiples =
        joins_.divisor >= kLeastSegment && (suspicious || joins_.divisor == other.shortest);
    joins_.shown = ((certain_ > 0 || (untiled_ >= 3 && untiled_ * 100 >= packets_)) && !by_chance()) ||
                   (hidden_ != 0 && (suspicious || only_multiples) && witness_has_more());
    joins_.untiled = untiled_ > 0;
    return joins_;
  }

 private:
  static uint64_t index_at(TimedLog timed, Time time) {
    ArrivalReader arrivals(timed.log);
    return first_from(arrivals, timed.clock, time);
  }

  // An offload may first join in a late burst, and only short datagrams. Where the logs keep in step, none
  // did.
  void search_on(uint64_t begin) {
    ArrivalReader own(own_.log);
    ArrivalReader theirs(witness_.log);
    uint64_t reached = 0;
    const auto lead_at = [&](uint64_t index) {
      reached = first_from(theirs, witness_.clock, own_.clock.to_common(own.at(index).time), reached);
      return static_cast<int64_t>(reached) - static_cast<int64_t>(index);
    };
    if (begin >= own.size()) return;
    for (int64_t last = lead_at(begin); begin < own.size() && !has_enough(); begin += kProbed) {
      const int64_t lead = lead_at(std::min(begin + kProbed, own.size() - 1));
      if (std::exchange(last, lead) == lead) continue;
      finder_.skip_ahead();
      uint64_t left = kProbed;
      for_each_packet(own_.log, begin, [&](const Arrival& datagram, const Arrival* next) {
        look_up(datagram, next, false);
        return --left > 0;
      });
    }
  }

  void look_up(const Arrival& datagram, const Arrival* next, bool in_part) {
    const auto found = finder_.find(datagram, own_.clock.to_common(datagram.time), next);
    if (found && found->first.length < datagram.length && found->first.length >= kLeastSegment)
      weigh(datagram, *found, in_part);
  }

  void weigh(const Arrival& datagram, const SegmentFinder::Found& found, bool in_part) {
    // Heads or sums would have told.
    if (!found.sure &&
        (finder_.heads_differ() || (datagram.flags & found.first.flags & Arrival::kSummed) != 0))
      return;
    const bool varied =
        found.fits && (finder_.heads_differ() || !same_content(finder_.segments()[0], finder_.segments()[1]));
    if (!in_part && !(found.sure && varied)) return;
    if (found.sure && (varied || !found.fits)) {
      ++(varied ? certain_ : untiled_);
      weak_ += found.weak ? 1 : 0;
    } else {
      hidden_ += (datagram.length - 1) / found.first.length;
    }
    joins_.tiled_by_longest |= found.fits && found.first.length == plain_longest_;
    joins_.size = std::min(joins_.size, found.first.length);
    joins_.largest = std::max(joins_.largest, found.first.length);
    joins_.divisor = std::gcd(joins_.divisor, std::gcd(datagram.length, found.first.length));
  }

  bool by_chance() const { return weak_ == certain_ + untiled_ && !finder_.beyond_chance(weak_); }

  bool has_enough() const { return certain_ >= 16 && !by_chance(); }

  // Among equal starts, a lost long datagram looks the same as a joined one; but then the witness has no more
  // packets.
  bool witness_has_more() const {
    // In a fast stream, a wide margin would hold more packets than are in question.
    const Duration margin =
        std::clamp((when_.to - when_.from) / static_cast<Duration>(packets_), kMicrosecond, kMillisecond);
    // Where both logs begin or end together, segments that waited for the wire blur that edge.
    const Interval whole{witness_.clock.to_common(witness_.log.when.from),
                         witness_.clock.to_common(witness_.log.when.to)};
    const bool both_begin =
        own_.clock.to_common(own_.log.when.from) >= when_.from && whole.from >= when_.from - kMillisecond;
    const bool both_end =
        own_.clock.to_common(own_.log.when.to) <= when_.to && whole.to <= when_.to + kMillisecond;
    const Time begin = when_.from - (both_begin && both_end ? kMillisecond : margin);
    const Time end = when_.to + (both_end ? kMillisecond + 1 : margin);
    const uint64_t own = packets_ + index_at(own_, end) - index_at(own_, when_.to + 1);
    return witness_.log.size() == witness_.log.packets() &&
           index_at(witness_, end) >= index_at(witness_, begin) + own + (hidden_ + 1) / 2;
  }

  TimedLog own_;
  TimedLog witness_;
  uint16_t plain_longest_;
  SegmentFinder finder_;
  Joins joins_;
  Interval when_{kForever, kAlways};  // of the part that was probed
  uint64_t packets_ = 0;              // in that part
  uint64_t certain_ = 0;
  uint64_t untiled_ = 0;
  uint64_t weak_ = 0;    // of those two
  uint64_t hidden_ = 0;  // the further segments of the datagrams that merely may be joined
};

}  // namespace

Joins probe_joins(TimedLog own, const Witness& witness, uint16_t plain_longest, bool thorough) {
  return JoinProbe(own, witness, plain_longest).run(thorough);
}

}  // namespace mcscope::analyzer

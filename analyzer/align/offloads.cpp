#include "analyzer/align/offloads.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "analyzer/align/join_probe.hpp"
#include "analyzer/align/segment_finder.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kWitnesses = 3;

class OffloadSplitter {
 public:
  OffloadSplitter(const Analysis& analysis, StreamLogs& stream, Spool& spool)
      : analysis_(analysis),
        logs_(stream.places),
        spool_(spool),
        witnesses_(logs_.size()),
        segment_(logs_.size()) {
    // Those with the most packets show the datagrams apart, and lack the fewest.
    std::iota(witnesses_.begin(), witnesses_.end(), 0);
    std::ranges::stable_sort(witnesses_, std::greater{}, [&](size_t log) { return logs_[log].log.size(); });
    witnesses_.resize(std::min(witnesses_.size(), kWitnesses));
    for (const size_t log : witnesses_) sampled_.try_emplace(log, TimedLog{logs_[log].log, clock(log)});
    for (const PlaceLog& entry : logs_) plain_longest_ = std::min(plain_longest_, entry.log.longest);
  }

  void run(StreamLogs& stream) {
    for (size_t log = 0; log < logs_.size(); ++log) {
      bool first = true;
      for (const size_t witness : witnesses_) {
        if (comparable(log, witness)) probe(log, witness, std::exchange(first, false));
      }
    }
    if (least_segment_ == 0) return;
    // Where every log has joined datagrams, only their lengths tell the segments' size.
    const auto is_multiple = [&](const PlaceLog& entry) { return entry.log.longest % common_divisor_ == 0; };
    const auto joins = [&](size_t log) { return segment_[log] != 0; };
    // A witness that shows only the least segments is plain, however many it lacks.
    const bool none_plain =
        std::ranges::all_of(witnesses_, joins) ||
        (largest_segment_ > common_divisor_ && (joins(witnesses_[0]) || (untiled_ && !tiled_by_longest_)));
    if (!none_plain || common_divisor_ < kLeastSegment || !std::ranges::all_of(logs_, is_multiple))
      common_divisor_ = 0;
    std::vector<ArrivalLog> split;
    for (size_t log = 0; log < logs_.size(); ++log) split.push_back(split_log(log));
    for (size_t log = 0; log < logs_.size(); ++log) logs_[log].log = std::move(split[log]);
    stream.split = true;
    stream.indistinct = indistinct_;
  }

 private:
  const Clock& clock(size_t log) const { return analysis_.point_of(logs_[log].place).clock; }
  bool comparable(size_t log, size_t witness) const {
    return log != witness && clock(log).domain == clock(witness).domain &&
           logs_[log].log.longest > std::max<uint16_t>(logs_[witness].log.shortest, kLeastSegment);
  }

  void probe(size_t log, size_t witness, bool thorough) {
    const Joins joins =
        probe_joins({logs_[log].log, clock(log)}, sampled_.at(witness), plain_longest_, thorough);
    tiled_by_longest_ = tiled_by_longest_ || joins.tiled_by_longest;
    if (!joins.shown) return;
    segment_[log] = segment_[log] == 0 ? joins.size : std::min(segment_[log], joins.size);
    least_segment_ = least_segment_ == 0 ? joins.size : std::min(least_segment_, joins.size);
    largest_segment_ = std::max(largest_segment_, joins.largest);
    common_divisor_ = std::gcd(common_divisor_, joins.divisor);
    untiled_ = untiled_ || joins.untiled;
  }

  ArrivalLog split_log(size_t log) {
    const ArrivalLog& joined = logs_[log].log;
    ArrivalLog split = joined.emptied(spool_);
    split.number_bits = 0;
    const bool joins = segment_[log] != 0 || common_divisor_ != 0 || joined.longest >= 2 * plain_longest_;
    std::vector<SegmentFinder> finders;
    for (const size_t witness : witnesses_) {
      if (joins && comparable(log, witness)) finders.emplace_back(sampled_.at(witness));
    }
    const bool heads_differ = std::ranges::all_of(finders, &SegmentFinder::heads_differ);
    uint16_t usual = segment_[log] != 0 ? segment_[log] : least_segment_;
    uint64_t cut = 0;
    uint64_t nameless = 0;
    for_each_packet(joined, 0, [&](Arrival datagram, const Arrival* next) {
      std::array<std::optional<SegmentFinder::Found>, kWitnesses> found;
      uint16_t size = datagram.length;
      for (size_t i = 0; i < finders.size(); ++i) {
        found[i] = finders[i].find(datagram, clock(log).to_common(datagram.time), next);
        if (found[i] && found[i]->sure && found[i]->first.length >= kLeastSegment)
          size = std::min(size, found[i]->first.length);
      }
      const bool seen = std::ranges::any_of(found, [](const auto& each) { return each && each->sure; });
      if (common_divisor_ != 0) {
        size = common_divisor_;
      } else if (joins && (size > plain_longest_ || (!seen && log != witnesses_[0] && size % usual == 0))) {
        size = usual;  // its first segment arrived nowhere by itself
      } else if (size < datagram.length) {
        usual = size;
      }
      if (size >= datagram.length) {
        split.add(plain(datagram));
        return true;
      }
      std::span<const Arrival> known;
      for (size_t i = 0; i < finders.size(); ++i) {
        if (!found[i] || !found[i]->sure || found[i]->first.length != size) continue;
        if (found[i]->whole) known = finders[i].segments();
        if (known.empty()) known = {&found[i]->first, 1};
      }
      const bool start_tells = heads_differ || (size >= datagram.held &&
                                                std::ranges::all_of(finders, &SegmentFinder::bodies_differ));
      ++cut;
      nameless += known.empty() && !start_tells;
      add_segments(split, datagram, size, known, start_tells, joined.ip_ids_changed > 0);
      return true;
    });
    indistinct_ = indistinct_ || nameless * 3 > cut;
    return split;
  }

  // Without what a feed's numbering left in it.
  static Arrival plain(Arrival arrival) {
    constexpr uint8_t kChecks = Arrival::kSummed | Arrival::kHasWordBits;
    arrival.flags &= Arrival::kBadIcrc | kChecks;
    if ((arrival.flags & kChecks) == 0) arrival.number = 0;
    return arrival;
  }

  // Those that are `known` from a witness take its digests.
  static void add_segments(ArrivalLog& log, const Arrival& datagram, uint16_t size,
                           std::span<const Arrival> known, bool start_tells, bool ip_ids_count) {
    Arrival segment = plain(datagram);
    for (uint32_t index = 0, left = datagram.length; left > 0; ++index, left -= segment.length) {
      segment.ip_id = static_cast<uint16_t>(datagram.ip_id + (ip_ids_count ? index : 0));
      segment.length = static_cast<uint16_t>(std::min<uint32_t>(left, size));
      if (index < known.size()) {
        const Arrival theirs = plain(known[index]);
        segment.number = theirs.number;
        segment.body = theirs.body;
        segment.head = theirs.head;
        segment.held = theirs.held;
        segment.flags = theirs.flags & static_cast<uint8_t>(~Arrival::kBadIcrc);
      } else if (index > 0 || !start_tells) {
        segment.held = Arrival::kInnerSegment;
        segment.flags =
            Arrival::kSummed;  // it has no digest at all, and must not deprive the log of that one
        ++segment.body;        // nor count as a repeat
      } else if (size < segment.held) {
        segment.held = Arrival::kFirstSegment;
        segment.body = segment.head;
        segment.flags = 0;
      } else {
        segment.flags &= Arrival::kHasWordBits;
      }
      log.add(segment);
    }
  }

  const Analysis& analysis_;
  std::vector<PlaceLog>& logs_;
  Spool& spool_;
  std::vector<size_t> witnesses_;
  std::map<size_t, Witness> sampled_;  // those, by log
  std::vector<uint16_t> segment_;      // by log: the least segment size that was found, or 0
  uint16_t least_segment_ = 0;
  uint16_t largest_segment_ = 0;
  bool indistinct_ = false;
  uint16_t plain_longest_ = UINT16_MAX;
  uint16_t common_divisor_ = 0;
  bool tiled_by_longest_ = false;
  bool untiled_ = false;  // some joined datagram is not made of a witness's whole ones
};

}  // namespace

void split_offloads(const Analysis& analysis, StreamLogs& stream, Spool& spool) {
  const uint16_t length = stream.places[0].log.longest;
  const auto uniform = [&](const PlaceLog& entry) {
    return entry.log.shortest == length && entry.log.longest == length;
  };
  if (stream.key.kind != StreamKey::Kind::udp || stream.places.size() < 2 ||
      std::ranges::all_of(stream.places, uniform) || stream.has_elided_log())
    return;
  OffloadSplitter(analysis, stream, spool).run(stream);
}

}  // namespace mcscope::analyzer

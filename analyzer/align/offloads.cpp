#include "analyzer/align/offloads.hpp"

#include <algorithm>
#include <numeric>

#include "analyzer/align/log_search.hpp"
#include "analyzer/align/segment_finder.hpp"

namespace mcscope::analyzer {
namespace {

// A segment is recognised by its head.
constexpr uint16_t kLeastSegment = wire::Fingerprint::kHeadBytes;
constexpr size_t kWitnesses = 3;

// Calls `visit` with each packet from `begin` on and the one after it, until that returns false.
template <class Visit>
void for_each_packet(const ArrivalLog& log, uint64_t begin, Visit visit) {
  ArrivalReader arrivals(log);
  std::optional<Arrival> held;
  for (uint64_t index = begin; index < log.size(); ++index) {
    const Arrival arrival = arrivals[index];
    if (arrival.continues_packet()) continue;
    if (held && !visit(*held, &arrival)) return;
    held = arrival;
  }
  if (held) visit(*held, nullptr);
}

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
    for (const PlaceLog& entry : logs_) plain_longest_ = std::min(plain_longest_, entry.log.longest);
  }

  void run(StreamLogs& stream) {
    for (size_t log = 0; log < logs_.size(); ++log) {
      for (const size_t witness : witnesses_) {
        if (comparable(log, witness)) probe(log, witness);
      }
    }
    if (least_segment_ == 0) return;
    // Where even the fullest log has joined datagrams, only their lengths tell the segments' size.
    const auto is_multiple = [&](const PlaceLog& entry) { return entry.log.longest % common_divisor_ == 0; };
    const bool none_plain = segment_[witnesses_[0]] != 0 || (untiled_ && !tiled_by_longest_);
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

  // Whether the log joins what the witness shows apart: a part of it tells, unless its lengths are
  // suspicious.
  void probe(size_t log, size_t witness) {
    constexpr uint64_t kProbed = 1024;
    const ArrivalLog& own = logs_[log].log;
    const ArrivalLog& other = logs_[witness].log;
    ArrivalReader arrivals(own);
    const uint64_t begin =
        first_from(arrivals, clock(log), clock(witness).to_common(other.when.from) - kMillisecond);
    const bool suspicious = own.longest >= other.longest + other.longest / 4;
    SegmentFinder finder(other, clock(witness));
    uint16_t size = UINT16_MAX;
    uint16_t divisor = 0;
    uint64_t packets = 0;
    uint64_t certain = 0;
    uint64_t untiled = 0;
    uint64_t alike = 0;
    Interval when{kForever, kAlways};
    for_each_packet(own, begin, [&](const Arrival& datagram, const Arrival* next) {
      const Time time = clock(log).to_common(datagram.time);
      if (time > clock(witness).to_common(other.when.to) + kMillisecond) return false;
      when = when.with({time, time});
      const auto found = finder.find(datagram, time, next);
      if (found && found->first.length < datagram.length && found->first.length >= kLeastSegment) {
        const bool varied = found->fits && (finder.heads_differ() ||
                                            !same_content(finder.segments()[0], finder.segments()[1]));
        ++(found->sure && varied ? certain : found->sure && !found->fits ? untiled : alike);
        tiled_by_longest_ = tiled_by_longest_ || (found->fits && found->first.length == plain_longest_);
        size = std::min(size, found->first.length);
        divisor = std::gcd(divisor, std::gcd(datagram.length, found->first.length));
      }
      return ++packets < kProbed || (suspicious && certain < 16);
    });
    // Heads have 16 bits, and in a long log some agree by chance. Among equal starts, a lost long datagram
    // looks the same as a joined one; but then the witness has no more packets.
    const auto witness_has_more = [&] {
      ArrivalReader theirs(other);
      const uint64_t first = first_from(theirs, clock(witness), when.from - kMillisecond);
      return other.size() == other.packets() &&
             first_from(theirs, clock(witness), when.to + kMillisecond, first) - first >=
                 packets + (alike + 1) / 2;
    };
    const bool only_multiples = divisor >= kLeastSegment && (suspicious || divisor == other.shortest);
    if (certain == 0 && (untiled < 3 || untiled * 100 < packets) &&
        (alike == 0 || !(suspicious || only_multiples) || !witness_has_more()))
      return;
    segment_[log] = segment_[log] == 0 ? size : std::min(segment_[log], size);
    least_segment_ = least_segment_ == 0 ? size : std::min(least_segment_, size);
    common_divisor_ = std::gcd(common_divisor_, divisor);
    untiled_ = untiled_ || untiled > 0;
  }

  ArrivalLog split_log(size_t log) {
    const ArrivalLog& joined = logs_[log].log;
    ArrivalLog split = joined.emptied(spool_);
    split.number_bits = 0;
    const bool joins = segment_[log] != 0 || common_divisor_ != 0 || joined.longest >= 2 * plain_longest_;
    std::vector<SegmentFinder> finders;
    for (const size_t witness : witnesses_) {
      if (joins && comparable(log, witness)) finders.emplace_back(logs_[witness].log, clock(witness));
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
  std::vector<uint16_t> segment_;  // by log: the least segment size that was found, or 0
  uint16_t least_segment_ = 0;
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

#include "analyzer/digest/arrival.hpp"

#include <algorithm>
#include <queue>

namespace mcscope::analyzer {

uint8_t ArrivalLog::marking_index(const Marking& marking, Time time, FrameRef at) {
  const auto found = std::find_if(markings.begin(), markings.end(),
                                  [&](const MarkingUse& use) { return use.marking == marking; });
  const size_t index = std::min<size_t>(found - markings.begin(), kMaxMarkings - 1);
  if (index == markings.size()) markings.push_back({marking, 0, {time, time}, at});
  return static_cast<uint8_t>(index);
}

void ArrivalLog::note_size(uint16_t length, uint8_t held) {
  shortest = std::min(shortest, length);
  longest = std::max(longest, length);
  if (held == Arrival::kInnerSegment) return;
  most_held = std::max(most_held, held);
  if (held == Arrival::kFirstSegment) {
    least_cut = std::min<uint8_t>(least_cut, wire::Fingerprint::kHeadBytes);
  } else if (held < length && (held != 0 || size() == 0)) {
    least_cut = std::min(least_cut, held);
  }
}

ArrivalLog ArrivalLog::emptied(Spool& spool) const {
  ArrivalLog empty(spool);
  empty.markings = markings;
  for (MarkingUse& use : empty.markings) use.packets = 0;
  empty.forgotten_ = forgotten_;
  empty.number_bits = number_bits;
  empty.first_number = first_number;
  empty.good_icrcs = good_icrcs;
  empty.bad_icrcs = bad_icrcs;
  return empty;
}

void ArrivalLog::forget_before(uint64_t index) {
  ArrivalLog rest = emptied(chunks_.spool());
  rest.forgotten_ += index;
  rest.bad_icrcs = 0;
  ArrivalReader arrivals(*this);
  if (number_bits != 0 && size() != 0) {
    const uint32_t number = arrivals[std::min(index, size() - 1)].number;
    rest.first_number += number_step(static_cast<int64_t>(first_number), number, number_bits);
  }
  for (; index < size(); ++index) {
    rest.add(arrivals.at(index));
    rest.bad_icrcs += (arrivals.at(index).flags & Arrival::kBadIcrc) != 0;
  }
  rest.markings = markings;
  *this = std::move(rest);
}

ArrivalLog interleave(const std::vector<const ArrivalLog*>& logs, Spool& spool) {
  struct Source {
    ArrivalReader reader;
    std::vector<uint8_t> markings;
    uint64_t next = 0;
  };
  const ArrivalLog& earliest = **std::min_element(
      logs.begin(), logs.end(), [](auto* a, auto* b) { return a->when.from < b->when.from; });
  ArrivalLog joined(spool);
  joined.number_bits = earliest.number_bits;
  joined.first_number = earliest.first_number;

  std::vector<Source> sources;
  std::priority_queue<std::pair<Time, size_t>, std::vector<std::pair<Time, size_t>>, std::greater<>> heads;
  for (const ArrivalLog* log : logs) {
    heads.emplace(log->when.from, sources.size());
    Source& source = sources.emplace_back(Source{ArrivalReader(*log)});
    for (const MarkingUse& use : log->markings)
      source.markings.push_back(joined.marking_index(use.marking, use.when.from, use.first));
    joined.good_icrcs += log->good_icrcs;
    joined.bad_icrcs += log->bad_icrcs;
    if (log->number_bits == 0) joined.number_bits = 0;
  }
  while (!heads.empty()) {
    const size_t index = heads.top().second;
    heads.pop();
    Source& source = sources[index];
    Arrival arrival = source.reader[source.next++];
    arrival.marking = source.markings[arrival.marking];
    joined.add(arrival);
    if (source.next < logs[index]->size()) {
      heads.emplace(source.reader[source.next].time, index);
    } else {
      source.reader = ArrivalReader(*logs[index]);  // frees its piece
    }
  }
  return joined;
}

}  // namespace mcscope::analyzer

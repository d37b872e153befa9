#include "analyzer/align/held_datagrams.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>

namespace mcscope::analyzer {
namespace {

struct HeldRepeat {
  uint64_t index = 0;
  Arrival arrival;
  bool again = false;  // the sender has it more than twice
  uint64_t most_received = 0;
};

// Empty where repeats are the rule, since then the program makes them.
std::vector<HeldRepeat> repeats_in(const ArrivalLog& log) {
  constexpr size_t kMostRepeats = 1024;  // the kernel holds 64 for each join
  constexpr Duration kLongestJoin = 20 * kSecond;
  struct Slot {
    Arrival arrival{.time = kAlways};
    size_t repeat = SIZE_MAX;
  };
  // Of datagrams with one slot the older stays for the length of a join, as it is the one that is held.
  std::vector<Slot> slots(std::bit_ceil(std::min<uint64_t>(log.size() * 64, 1 << 16)));
  std::vector<HeldRepeat> repeats;
  ArrivalReader arrivals(log);
  for (uint64_t index = 0; index < log.size(); ++index) {
    const Arrival arrival = arrivals[index];
    const uint64_t hash =
        (uint64_t{arrival.body} << 32 | (arrival.sum() ^ arrival.length)) * 0x9e37'79b9'7f4a'7c15;
    for (size_t probe = 0; probe < 4; ++probe) {
      Slot& slot = slots[((hash >> 40) + probe) % slots.size()];
      if (slot.arrival.time < arrival.time - kLongestJoin) {
        slot = {arrival};
      } else if (!same_content(slot.arrival, arrival)) {
        continue;
      } else if (slot.repeat != SIZE_MAX) {
        repeats[slot.repeat].again = true;
      } else {
        slot.repeat = repeats.size();
        repeats.push_back({index, arrival});
      }
      break;
    }
    if (repeats.size() > kMostRepeats) return {};
  }
  std::erase_if(repeats, [](const HeldRepeat& repeat) { return repeat.again; });
  return repeats;
}

void count_received(const ArrivalLog& log, std::vector<HeldRepeat>& repeats) {
  // A capture of headers alone has no head to go by.
  const bool by_head = std::min(log.least_cut, repeats[0].arrival.held) >= wire::Fingerprint::kHeadBytes;
  const auto key = [&](const Arrival& one) { return std::pair(one.length, by_head ? one.head : one.sum()); };
  absl::flat_hash_map<std::pair<uint16_t, uint16_t>, std::vector<size_t>> alike;
  for (size_t repeat = 0; repeat < repeats.size(); ++repeat)
    alike[key(repeats[repeat].arrival)].push_back(repeat);
  std::vector<uint64_t> counts(repeats.size());
  ArrivalReader arrivals(log);
  for (uint64_t index = 0; index < log.size(); ++index) {
    const Arrival arrival = arrivals[index];
    const auto found = alike.find(key(arrival));
    if (found == alike.end()) continue;
    for (const size_t repeat : found->second)
      counts[repeat] += same_content(arrival, repeats[repeat].arrival);
  }
  for (size_t repeat = 0; repeat < repeats.size(); ++repeat)
    repeats[repeat].most_received = std::max(repeats[repeat].most_received, counts[repeat]);
}

bool is_unlabelled_send(const ArrivalLog& log) {
  const auto outgoing = [](const MarkingUse& use) {
    return !use.marking.ethernet && use.marking.direction == wire::Direction::out;
  };
  return log.size() > 1 && log.number_bits == 0 && log.ip_ids_changed == 0 &&
         std::ranges::all_of(log.markings, outgoing);
}

}  // namespace

void drop_held_repeats(const Analysis& analysis, const std::vector<bool>& udp_only,
                       std::vector<StreamLogs>& streams, Spool& spool) {
  for (StreamLogs& stream : streams) {
    const auto sender = std::ranges::find_if(stream.places, [&](const PlaceLog& entry) {
      return udp_only[analysis.places[entry.place].point] && is_unlabelled_send(entry.log);
    });
    if (sender == stream.places.end() || stream.places.size() < 2) continue;
    std::vector<HeldRepeat> repeats = repeats_in(sender->log);
    if (repeats.empty()) continue;
    for (const PlaceLog& entry : stream.places) {
      if (&entry != &*sender) count_received(entry.log, repeats);
    }
    // A program that sends everything twice may have lost a few of those copies.
    const size_t real =
        std::erase_if(repeats, [](const HeldRepeat& repeat) { return repeat.most_received > 1; });
    if (real >= repeats.size()) continue;
    ArrivalLog kept = sender->log.emptied(spool);
    {
      ArrivalReader arrivals(sender->log);
      auto repeat = repeats.begin();
      for (uint64_t index = 0; index < sender->log.size(); ++index) {
        if (repeat != repeats.end() && repeat->index == index) {
          ++repeat;
        } else {
          kept.add(arrivals[index]);
        }
      }
    }
    sender->log = std::move(kept);
  }
}

}  // namespace mcscope::analyzer

#include "analyzer/align/held_datagrams.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>

namespace mcscope::analyzer {
namespace {

constexpr Duration kLongestJoin = 20 * kSecond;

struct HeldRepeat {
  uint64_t index = 0;
  Arrival arrival;
  bool again = false;  // the sender has it more than twice
  uint64_t most_received = 0;
};

// Empty where repeats are the rule, since then the program makes them.
std::vector<HeldRepeat> repeats_in(const ArrivalLog& log) {
  constexpr size_t kMostRepeats = 1024;  // the kernel holds 64 for each join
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
    const uint64_t hash = (uint64_t{arrival.body} << 32 | arrival.length) * 0x9e37'79b9'7f4a'7c15;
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
  const auto key = [&](const Arrival& one) {
    return std::pair(one.length, by_head ? one.head : uint16_t{0});
  };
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

bool is_interfaces_output(const ArrivalLog& log) {
  return log.size() > 1 && std::ranges::all_of(log.markings, [](const MarkingUse& use) {
           return !use.marking.ethernet && use.marking.direction == wire::Direction::out;
         });
}

// The log begins with so many datagrams, and then has the first few of them again.
std::optional<Stream::JoinOverflow> overflow_in(const ArrivalLog& log) {
  constexpr uint64_t kShortestQueue = 3;
  constexpr uint64_t kMostScanned = 1 << 18;
  const auto same = [](const Arrival& a, const Arrival& b) {
    return a.ip_id == b.ip_id && same_content(a, b) && (!a.is_elided() || a.number == b.number);
  };
  ArrivalReader early(log);
  ArrivalReader late(log);
  const Arrival first = early[0];
  uint64_t before = 1;
  for (; before < log.size() && !same(first, late[before]); ++before) {
    if (before == kMostScanned || late[before].time - first.time > kLongestJoin) return std::nullopt;
  }
  uint64_t held = 0;
  while (held < before && before + held < log.size() && same(early[held], late[before + held])) ++held;
  if (held < kShortestQueue || held == before) return std::nullopt;
  const FrameRef first_repeat = late[before].at();
  return Stream::JoinOverflow{{early[held].time, late[before + held - 1].time}, first_repeat};
}

}  // namespace

void drop_held_repeats(const Analysis& analysis, const std::vector<bool>& udp_only,
                       std::vector<StreamLogs>& streams, Spool& spool) {
  for (StreamLogs& stream : streams) {
    const auto sender = std::ranges::find_if(stream.places, [&](const PlaceLog& entry) {
      return udp_only[analysis.places[entry.place].point] && is_interfaces_output(entry.log);
    });
    if (sender == stream.places.end() || stream.places.size() < 2) continue;
    sender->join_overflow = overflow_in(sender->log);
    if (sender->log.number_bits != 0 || sender->log.ip_ids_changed != 0) continue;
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

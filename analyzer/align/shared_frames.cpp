#include "analyzer/align/shared_frames.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "analyzer/digest/control_log.hpp"

namespace mcscope::analyzer {
namespace {

// No capture's stamps are further out of order than this.
constexpr Duration kStampDisorder = 100 * kMillisecond;

bool one_stamp(Time a, Time b) { return a == b || (std::min(a, b) == std::max(a, b) / 1000 * 1000); }

// These count the frames that they found.
bool holds_arrivals(const ArrivalLog* whole, const ArrivalLog& part, const Comparison& how, uint64_t& found) {
  if (part.size() == 0 || part.when.from >= how.before || part.when.to < how.from) return true;
  if (whole == nullptr) return false;
  ArrivalReader wholes(*whole);
  ArrivalReader parts(part);
  for (uint64_t index = 0, next = 0; index < part.size() && parts.at(index).time < how.before;
       ++index, ++found) {
    const Arrival& wanted = parts.at(index);
    if (wanted.continues_packet() || wanted.time < how.from) continue;
    for (bool same = false; !same;) {
      if (next == whole->size()) return false;
      const Arrival& held = wholes.at(next++);
      if (how.times && held.time > wanted.time + kStampDisorder) return false;
      same = (!how.times || one_stamp(held.time, wanted.time)) && same_content(held, wanted) &&
             (part.number_bits == 0 || whole->number_bits == 0 || held.number == wanted.number);
    }
  }
  return true;
}

bool holds_control(const Digest& whole, const Digest& part, const Comparison& how, uint64_t& found) {
  ControlReader wholes(whole.control);
  for (ControlReader parts(part.control); parts.next() && parts.header().time < how.before;) {
    // Only a unicast flow's first frames are kept, and those differ from cut to cut.
    const wire::Kind kind = wire::decode(parts.frame()).kind;
    if (kind == wire::Kind::rdma_unicast || kind == wire::Kind::other || parts.header().time < how.from)
      continue;
    const Bytes wanted = parts.frame().bytes;
    for (bool same = false; !same;) {
      if (!wholes.next() || (how.times && wholes.header().time > parts.header().time + kSecond)) return false;
      const Bytes held = wholes.frame().bytes;
      same = (!how.times || one_stamp(wholes.header().time, parts.header().time)) &&
             (!how.control_bytes ||
              std::ranges::equal(held.first(std::min(held.size(), wanted.size())), wanted));
    }
    ++found;
  }
  return true;
}

bool is_exact(const Digest& digest) {
  return std::ranges::all_of(digest.streams,
                             [](const StreamDigest& stream) { return stream.log.detail.is_exact(); });
}

// From the first to the last sighting of each.
std::map<uint64_t, Interval> sampled_messages(const std::vector<const Digest*>& witness) {
  std::map<uint64_t, Interval> messages;
  for (const Digest* digest : witness) {
    for (const auto& [id, arrival] : digest->data_samples.samples()) {
      const Interval now{arrival.time, arrival.time};
      Interval& seen = messages.try_emplace(id, now).first->second;
      seen = seen.with(now);
    }
  }
  return messages;
}

auto place_key(const StreamDigest& stream) {
  return std::tuple(stream.stream, stream.kind, stream.pid, stream.qpn);
}

}  // namespace

bool holds_frames(const Digest& whole, const Digest& part, const Comparison& how) {
  // Without the single frames, only the same capture can be recognised.
  if (!is_exact(whole) || !is_exact(part))
    return whole.frames == part.frames && message_count(whole) == message_count(part) &&
           share_a_stream(whole, part);
  std::map<std::tuple<StreamKey, PlaceKind, uint32_t, uint32_t>, const ArrivalLog*> logs;
  for (const StreamDigest& stream : whole.streams) logs[place_key(stream)] = &stream.log;
  uint64_t found = 0;
  for (const StreamDigest& stream : part.streams) {
    if (!holds_arrivals(logs[place_key(stream)], stream.log, how, found)) return false;
  }
  return holds_control(whole, part, how, found) && found > 0;
}

uint64_t message_count(const Digest& digest) {
  uint64_t count = 0;
  for (const StreamDigest& stream : digest.streams) count += stream.log.size();
  return count;
}

bool share_a_stream(const Digest& a, const Digest& b) {
  std::set<std::pair<Gid, Gid>> flows;
  for (const StreamDigest& stream : a.streams) flows.emplace(stream.stream.group, stream.stream.source);
  return std::ranges::any_of(b.streams, [&](const StreamDigest& stream) {
    return flows.contains({stream.stream.group, stream.stream.source});
  });
}

bool share_most_messages(const std::vector<const Digest*>& a, const std::vector<const Digest*>& b) {
  const auto first = sampled_messages(a);
  const auto second = sampled_messages(b);
  const auto common = static_cast<size_t>(std::ranges::count_if(first, [&](const auto& message) {
    const auto found = second.find(message.first);
    return found != second.end() && !one_stamp(found->second.from, message.second.from);
  }));
  // One sampler may keep half as much as the other.
  return common >= 4 && common * 4 >= std::min(first.size(), second.size()) * 3 &&
         common * 3 >= std::max(first.size(), second.size());
}

bool has_second_run(const std::vector<const Digest*>& witness) {
  const auto messages = sampled_messages(witness);
  const auto again = static_cast<size_t>(std::ranges::count_if(messages, [](const auto& message) {
    return message.second.to - message.second.from > 100 * kMicrosecond;
  }));
  return again >= 4 && again * 3 >= messages.size();
}

bool SharedMessages::add(const std::vector<const Digest*>& witness, bool even_at_one_time) {
  // A message that one witness saw more than once may be a heartbeat, which any stretch of time has.
  std::map<std::pair<uint64_t, uint32_t>, std::optional<Time>> own;
  for (const Digest* digest : witness) {
    for (const ClockSampler* sampler : {&digest->data_samples, &digest->control_samples}) {
      for (const auto& [id, arrival] : sampler->samples()) {
        const auto [entry, is_new] = own.try_emplace({id, arrival.head}, arrival.time);
        if (!is_new && entry->second && arrival.time - *entry->second > 10 * kMillisecond)
          entry->second.reset();
      }
    }
  }
  // There may be thousands of witnesses. The samplers all keep the identities that end in most zeros.
  constexpr size_t kMostKept = 256;
  std::vector<std::tuple<int, std::pair<uint64_t, uint32_t>, Time>> kept;
  for (const auto& [message, time] : own) {
    if (time) kept.emplace_back(-std::countr_zero(message.first), message, *time);
  }
  std::ranges::sort(kept);
  kept.resize(std::min(kept.size(), kMostKept));
  std::vector<Time> shared;  // when the earlier witness saw them
  for (const auto& [rank, message, time] : kept) {
    const auto earlier = seen_.find(message);
    if (earlier != seen_.end() && (even_at_one_time || !one_stamp(earlier->second, time)))
      shared.push_back(earlier->second);
  }
  bool much = shared.size() * 10 > std::min(kept.size(), seen_.size());
  if (much) {
    // Late copies are a scattered few of the messages of their time.
    const Interval then{std::ranges::min(shared), std::ranges::max(shared)};
    const auto of_then =
        std::ranges::count_if(seen_, [&](const auto& entry) { return then.contains(entry.second); });
    much = shared.size() * 3 > std::max(static_cast<size_t>(of_then), std::min<size_t>(seen_.size(), 8));
  }
  for (const auto& [rank, message, time] : kept) seen_.try_emplace(message, time);
  return much;
}

}  // namespace mcscope::analyzer

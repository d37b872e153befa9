#include "analyzer/digest/digest.hpp"

#include <algorithm>

#include "analyzer/core/bisect.hpp"
#include "wire/fingerprint.hpp"
#include "wire/mad/mad.hpp"

namespace mcscope::analyzer {
namespace {

// What two points' copies of a join or an SA MAD have in common, or nothing for other frames.
std::optional<uint64_t> control_identity(const wire::Packet& packet) {
  const Bytes payload = packet.payload;
  if (packet.kind == wire::Kind::igmp || packet.kind == wire::Kind::mld) {
    return mix(mix(packet.source.guid(), packet.ip_id),
               wire::fingerprint_of(payload.first(std::min<size_t>(payload.size(), 28))).body);
  }
  if (packet.kind != wire::Kind::mad || payload.size() < 96 || payload[1] != wire::mad::kSaClass)
    return std::nullopt;
  // The kernel rewrites the upper half of a transaction ID.
  return mix(uint64_t{payload[3]} << 32 | be32(&payload[12]),
             wire::fingerprint_of(payload.subspan(56, 40)).body);
}

}  // namespace

[[gnu::noinline]] void ClockSampler::keep(uint64_t id, const Arrival& arrival) {
  samples_.push_back({id, arrival});
  while (samples_.size() >= kMost) thin_to_one_in(2 * (mask_ + 1));
}

void ClockSampler::thin_to_one_in(uint64_t count) {
  if (count - 1 <= mask_) return;
  mask_ = count - 1;
  std::erase_if(samples_, [&](const Sample& sample) { return (sample.id & mask_) != 0; });
  samples_.shrink_to_fit();
}

void Digest::sample_control(const wire::Packet& packet, Time time) {
  if (const auto id = control_identity(packet))
    control_samples.offer(*id, {.time = time, .flags = packet.kind == wire::Kind::mad});
}

Interval Digest::watched() const { return start ? vouched : frames.with(vouched); }

bool Digest::has_recorded(const wire::Packet& packet, Time time) const {
  if (time == frames.from) return true;
  return std::ranges::any_of(streams, [&](const StreamDigest& each) {
    if (each.stream.source != packet.source || each.log.size() == 0 || !each.log.when.contains(time))
      return false;
    ArrivalReader arrivals(each.log);
    uint64_t index =
        partition_index(0, arrivals.size(), [&](uint64_t at) { return arrivals.at(at).time < time; });
    for (; index < arrivals.size() && arrivals.at(index).time == time; ++index) {
      const Arrival& arrival = arrivals.at(index);
      if (arrival.length == packet.payload_length && arrival.ip_id == static_cast<uint16_t>(packet.ip_id) &&
          (arrival.held > packet.payload.size() || arrival.body == wire::fingerprint_of(packet.payload).body))
        return true;
    }
    return false;
  });
}

}  // namespace mcscope::analyzer

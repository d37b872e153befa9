#include "analyzer/digest/digest.hpp"

#include <algorithm>

#include "wire/fingerprint.hpp"

namespace mcscope::analyzer {

void ClockSampler::keep(uint64_t id, Arrival arrival) {
  samples_.push_back({id, arrival});
  while (samples_.size() >= kMost) {
    mask_ = mask_ << 1 | 1;
    std::erase_if(samples_, [&](const Sample& sample) { return (sample.id & mask_) != 0; });
  }
}

Interval Digest::watched() const { return start ? vouched : frames.with(vouched); }

bool Digest::has_recorded(const wire::Packet& packet, Time time) const {
  if (time == frames.from) return true;
  return std::ranges::any_of(streams, [&](const StreamDigest& each) {
    if (each.stream.source != packet.source || each.log.size() == 0 || !each.log.when.contains(time))
      return false;
    ArrivalReader arrivals(each.log);
    uint64_t index = 0;
    for (uint64_t end = arrivals.size(); index < end;) {
      const uint64_t middle = index + (end - index) / 2;
      if (arrivals.at(middle).time < time) {
        index = middle + 1;
      } else {
        end = middle;
      }
    }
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

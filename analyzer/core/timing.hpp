// Delays and bursts: what the single packets' times come to.
#pragma once

#include <algorithm>
#include <optional>

#include "analyzer/core/basics.hpp"

namespace mcscope::analyzer {

// Above the least delay, which the clocks' offset hides.
struct DelayPercentiles {
  Duration p50 = 0;
  Duration p90 = 0;
  Duration p99 = 0;
  Duration most = 0;
  // The greatest sampled delay in each of up to 100 stretches, by the time at which the stretch starts.
  std::vector<std::pair<Time, Duration>> course;
};

// Keeps the least and the greatest delay, and an even choice of the others.
class DelaySampler {
 public:
  void add(Time time, Duration delay) {
    least_ = std::min(least_, delay);
    most_ = std::max(most_, delay);
    if (--until_next_ == 0) keep(time, delay);
  }
  void merge(const DelaySampler& other);
  // Nothing for too few delays, or if all are the same.
  std::optional<DelayPercentiles> percentiles() const;
  void thin_to(size_t most) {
    while (kept_.size() > most) thin();
  }

  // For a stored digest.
  template <class Coder>
  friend void code(Coder& coder, DelaySampler& sampler) {
    coder(sampler.least_, sampler.most_, sampler.stride_);
    coder.list(sampler.kept_, [&](auto& kept) { coder.time(kept.first), coder(kept.second); });
    coder.require(sampler.stride_ != 0 && sampler.stride_ <= 1U << 30);
    coder.require(sampler.kept_.empty() || (kAlways <= sampler.least_ && sampler.most_ <= kForever));
    for (const auto& kept : sampler.kept_)
      coder.require(sampler.least_ <= kept.second && kept.second <= sampler.most_);
  }

 private:
  void keep(Time time, Duration delay);
  void thin();

  Duration least_ = kForever;
  Duration most_ = kAlways;
  uint32_t until_next_ = 1;
  uint32_t stride_ = 1;
  std::vector<std::pair<Time, Duration>> kept_;
};

// Of all the multicast at one port, in bits a second on the wire.
struct PeakRates {
  double over_100us = 0;
  double over_1ms = 0;
  bool burst = false;  // many packets, at several times the usual rate
};

// Of one stream at one place.
struct Timing {
  struct Loss {
    Time time = 0;  // of the last arrival before it
    uint64_t first_message = 0;
    uint64_t messages = 0;
    PeakRates before;
  };

  std::vector<Loss> losses;  // an even choice, where there are very many
  double usual_rate = 0;
  double burst_share = 0;  // of the packets that arrived, those that followed a burst
  // From the sender's port if that was captured, else from wherever a message was seen first.
  std::optional<DelayPercentiles> delay;
  DelaySampler delays;  // kept while the ledger may go on
};

struct Row;
struct Stream;

// Since the time in the feed's header if it has one, for that covers the whole way; else between the
// captures.
const DelayPercentiles* delay_of(const Stream& stream, const Row& row);

// "9.41 Gbit/s"
std::string bit_rate_text(double bits_per_second);

}  // namespace mcscope::analyzer

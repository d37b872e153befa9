#include "analyzer/domains/socket/balance.hpp"

namespace mcscope::analyzer {

DeliveryBalance::DeliveryBalance(const HostAccount& account, std::vector<const Inflow*> feeds)
    : feeds_(std::move(feeds)) {
  using Counters = wire::ReceiveCounters;
  const Interval& window = account.analysis->window;
  const Place& port = account.analysis->places[account.point];
  std::vector<std::pair<Interval, int64_t>> overhangs;
  for (const StackReading& reading : account.stack->counters) {
    if (!reading.when.overlaps(window)) continue;
    for (const auto counter : {&Counters::no_socket, &Counters::overflows, &Counters::bad_checksums,
                               &Counters::reverse_path, &Counters::unassembled, &Counters::tc_drops})
      rises_.*counter += reading.*counter;
    const int64_t taken = reading.delivered - reading.tcp_and_icmp - reading.no_socket;
    taken_ += taken;
    // The counters are not read at one instant, and TCP's may move by about this much meanwhile.
    blur_ = std::max(blur_, reading.tcp_and_icmp / 50);
    if (reading.when.from < window.from || reading.when.to > window.to || !port.watched.covers(reading.when))
      overhangs.emplace_back(reading.when, taken);
  }
  for (const auto& [when, taken] : overhangs) trim_overhang(when, taken);
  for (const BlindInterval& blind : port.blind) beyond_ledger_ += signed_count(blind.count.value_or(0));
  for (const Inflow* feed : feeds_) beyond_ledger_ += signed_count(feed->others);
  igmp_ = std::ranges::count_if(account.stack->igmp_arrivals,
                                [&](Time time) { return account.watched.contains(time); });
}

template <class Measure>
int64_t DeliveryBalance::sum(const Measure& measure) const {
  int64_t total = -lost_of_several_;
  for (const Inflow* feed : feeds_)
    total +=
        std::max<int64_t>(signed_count(measure(feed->offer)) - (has_losses(*feed) ? lost_.at(feed) : 0), 0);
  return total;
}

// A reading that reaches beyond the capture also counts what a running feed brought then. The excess is put
// down to that, unless the reading holds much of the feed and could hide its losses.
void DeliveryBalance::trim_overhang(const Interval& reading, int64_t taken) {
  int64_t least = 0;
  int64_t most = 0;
  for (const Inflow* feed : feeds_) {
    least += signed_count(feed->arrivals(reading, true).datagrams);
    most += signed_count(feed->arrivals(reading).datagrams);
  }
  if (most * 3 > due()) return;
  const int64_t excess = std::max<int64_t>(taken - most, 0);
  taken_ -= excess;
  beyond_ledger_ += std::max<int64_t>(taken - excess - least, 0);
}

void DeliveryBalance::deduct(const KernelLoss& loss) {
  (loss.feeds.size() == 1 ? lost_[loss.feeds[0]] : lost_of_several_) += signed_count(loss.count());
}

int64_t DeliveryBalance::due(const Inflow& feed) const {
  return signed_count(feed.offer.sure + feed.offer.edge) - (has_losses(feed) ? lost_.at(&feed) : 0);
}

int64_t DeliveryBalance::due() const {
  return sum([](const Inflow::Offer& offer) { return offer.sure + offer.edge; });
}

int64_t DeliveryBalance::surely_due() const {
  return sum([](const Inflow::Offer& offer) { return offer.sure; });
}

int64_t DeliveryBalance::surplus() const {
  const int64_t most = sum([](const Inflow::Offer& offer) { return offer.most(); });
  return std::max<int64_t>(taken_ - igmp_ - most - beyond_ledger_ - blur_, 0);
}

}  // namespace mcscope::analyzer

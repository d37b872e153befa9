// Weighs the datagrams that reached a host's port against those that its IP counted as delivered.
#pragma once

#include <algorithm>

#include "analyzer/domains/socket/account.hpp"

namespace mcscope::analyzer {

inline int64_t signed_count(uint64_t count) {
  return static_cast<int64_t>(std::min<uint64_t>(count, 1ULL << 40));
}

class DeliveryBalance {
 public:
  // `feeds` are those that have readers.
  DeliveryBalance(const HostAccount& account, std::vector<const Inflow*> feeds);

  // Datagrams that are known not to have reached UDP.
  void deduct(const KernelLoss& loss);
  bool has_losses(const Inflow& feed) const { return lost_.contains(&feed); }
  // How many should have been delivered while the counters were read: of one feed, of all, and at least.
  int64_t due(const Inflow& feed) const;
  int64_t due() const;
  int64_t surely_due() const;

  // How many were not, at least and at most.
  int64_t sure_shortfall() const { return std::max<int64_t>(surely_due() - taken_ - blur_, 0); }
  int64_t shortfall() const { return std::max<int64_t>(due() - (taken_ - igmp_), 0); }
  // What sockets got from elsewhere. While that is none, whatever the host counted of UDP was the feeds'.
  int64_t surplus() const;
  bool agrees() const { return surplus() == 0 && shortfall() <= blur_; }

  // The counters' rises.
  const wire::ReceiveCounters& rises() const { return rises_; }

 private:
  template <class Measure>
  int64_t sum(const Measure& measure) const;
  void trim_overhang(const Interval& reading, int64_t taken);

  std::vector<const Inflow*> feeds_;
  wire::ReceiveCounters rises_;
  int64_t taken_ = 0;  // datagrams that UDP had a socket for, and IGMP
  int64_t igmp_ = 0;
  int64_t blur_ = 0;
  int64_t beyond_ledger_ = 0;  // the most that the counters may hold of the feeds and the ledger not
  std::map<const Inflow*, int64_t> lost_;
  int64_t lost_of_several_ = 0;
};

}  // namespace mcscope::analyzer

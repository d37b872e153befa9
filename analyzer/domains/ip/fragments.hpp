// Datagrams that reached a port without all their fragments.
#pragma once

#include "analyzer/domains/ip/neighbours.hpp"
#include "analyzer/domains/ip/state.hpp"

namespace mcscope::analyzer::ip {

class Fragments {
 public:
  Fragments(const Analysis& analysis, const Neighbours& neighbours);

  Code cause_of_missing(const Misdelivery& message) const;
  void diagnose(Conclusions& out) const;

 private:
  struct Damage {
    std::vector<const PartialDatagram*> datagrams;  // by time
    bool only_first = true;                         // of each, no other fragment came
    bool only_last = true;
    bool filtered = false;  // by the capture, it seems
  };

  bool accounts_for(const Damage& damage, std::span<const PartialDatagram* const> inside,
                    const Misdelivery& message) const;
  uint64_t count_alone(PlaceId place, const Damage& damage) const;

  const Analysis& analysis_;
  std::map<std::tuple<PlaceId, Gid, Gid>, Damage> damage_;  // by place, group and source
};

}  // namespace mcscope::analyzer::ip

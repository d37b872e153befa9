// Finds a device's QPs by asking for one number after another, until they add up to the device's count.
// Unlike a dump, it passes over those that it knows, and the adapter hears nothing of a number that no QP
// has.
#pragma once

#include <set>

#include "capture/taps/host/rdma/resources.hpp"

namespace mcscope::capture {

class QpSearch {
 public:
  using Found = std::map<uint32_t, RdmaResources::QpAnswer>;

  explicit QpSearch(RdmaResources& resources) : resources_(resources) {}

  // The datagram and portless QPs other than `followed`, which the caller knows to exist. Throws Error if
  // some QP cannot be queried, or its number is out of reach.
  Found find_new(const std::set<uint32_t>& followed);
  // Takes note of a QP of the kind `other`.
  void pass_over(uint32_t qpn, std::optional<uint32_t> pd) { others_[qpn] = pd; }

 private:
  // Forgets the QPs of the programs that have made or destroyed any, as their numbers may be other QPs' by
  // now. Returns those numbers.
  std::vector<uint32_t> forget_changed();

  RdmaResources& resources_;
  std::map<uint32_t, std::optional<uint32_t>> others_;  // their PDs, by number
  RdmaResources::Contexts contexts_;                    // as the last search found them
  uint32_t last_found_ = 0;
};

}  // namespace mcscope::capture

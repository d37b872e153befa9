// What the subnet's faults cost in the ledger. Each diagnosis takes its own part as it makes a finding.
#pragma once

#include <functional>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/subnet/causes.hpp"

namespace mcscope::analyzer {

// What one place missed of one group, or got twice, for one cause.
struct Cost {
  Tally sum;
  const FabricGroup* group = nullptr;
  std::vector<Gid> ports;       // whose fault it is: the sender's port, or the receiver's addresses
  std::optional<RouteGap> gap;  // of route-missing
  bool counts = true;           // a point's QPs miss what its wire misses, and that is counted once
  bool taken = false;

  bool is_at(const Gid& port) const;
  bool is_of(const Gid& port, const Gid& mgid) const {
    return group != nullptr && group->mgid == mgid && is_at(port);
  }
};

class Costs {
 public:
  using Test = std::function<bool(const Cost&)>;
  enum class Count : uint8_t { packets, as_it_is };

  Costs(const Analysis& analysis, const FabricCauses& causes);

  // Those that no finding has taken yet.
  std::vector<const Cost*> open(Code code) const;
  bool any(Code code, const Test& test) const;
  // Makes it an error, and adds those of its code that pass the test.
  void charge(Finding& finding, const Test& test, Count count = Count::packets);
  // A plain finding for each cost that no diagnosis could place, so that none goes unreported.
  void report_rest(std::vector<Finding>& findings);

 private:
  const Analysis& analysis_;
  std::map<Code, std::vector<Cost>> costs_;
};

}  // namespace mcscope::analyzer

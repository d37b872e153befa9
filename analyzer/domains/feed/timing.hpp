// Bursts before losses, and delays, in findings and reports.
#pragma once

#include <map>

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

class LinkSpeeds {
 public:
  void observe(const Analysis& analysis, const Observation& seen);
  // In bits a second, by the point's own records or else by the fabric's.
  std::optional<double> of(const Analysis& analysis, PointId point) const;

 private:
  std::map<PointId, uint64_t> recorded_;
};

// Says of each finding of loss, the earlier domains' and those in `out`, what the rate was before it.
void relate_to_bursts(const Analysis& analysis, const LinkSpeeds& speeds, Conclusions& out);

Table bursts_table(const Analysis& analysis, const LinkSpeeds& speeds);
Table delays_table(const Analysis& analysis);
void add_timing_json(const Analysis& analysis, const LinkSpeeds& speeds, JsonWriter& report);

}  // namespace mcscope::analyzer

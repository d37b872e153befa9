// When the agents found their ports without a link, and what that cost.
#pragma once

#include <map>

#include "analyzer/core/domain.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::analyzer {

class LinkOutages {
 public:
  explicit LinkOutages(const Analysis& analysis) : analysis_(analysis) {}

  void observe(const Observation& seen, const wire::CaptureDrops& record);
  void add_to(std::vector<TimelineEvent>& timeline) const;
  bool explain(const Misdelivery& message) const;
  void diagnose(Conclusions& out) const;

 private:
  struct LinkOutage {
    Interval when;
    FrameRef at;
  };

  bool near(PointId point, const Interval& when, const Interval& gap) const;
  void describe(Finding& finding, PointId point) const;
  bool may_have_missed(PointId point) const;

  const Analysis& analysis_;
  std::map<PointId, std::vector<LinkOutage>> outages_;
};

}  // namespace mcscope::analyzer

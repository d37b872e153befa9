// What a lane of the timeline shows of bursts and delay.
#pragma once

#include "analyzer/core/timing.hpp"

namespace mcscope::gui {

struct LaneTiming {
  struct Peak {
    Time time = 0;
    analyzer::PeakRates rates;
    double usual = 0;
  };

  std::vector<Peak> peaks;                            // before losses, by time
  const analyzer::DelayPercentiles* delay = nullptr;  // of the stream with the highest 99th percentile

  void add(const analyzer::Stream& stream, const analyzer::Row& row);
  // Lines that each start with a line break.
  std::string describe(const analyzer::Interval& when) const;
};

}  // namespace mcscope::gui

// An SVG figure: line plots and lanes of bars, stacked over one time axis.
#pragma once

#include <functional>

#include "analyzer/core/basics.hpp"
#include "analyzer/report/html/markup.hpp"

namespace mcscope::analyzer::html {

// A round time that goes into `length` at most so often.
Duration round_step(Duration length, int most);

class Chart {
 public:
  // A value that holds from its time until the next one's.
  struct Level {
    Time from = 0;
    double value = 0;
  };
  struct Line {
    std::string style;
    std::vector<Level> levels;
    Time until = kForever;
  };
  struct Bar {
    Interval when;
    std::string style;
    std::string tip;
  };

  explicit Chart(Interval when);

  // The scale runs from 0 to a round number; `label` writes its values.
  void add_plot(const std::string& title, const std::vector<Line>& lines,
                const std::function<std::string(double)>& label);
  // Later bars cover earlier ones. None is thinner than two pixels, so one lost message stays visible.
  // Pointing at the title shows `name`, if that is a longer form of it.
  void add_lane(const std::string& title, const std::vector<Bar>& bars, const std::string& name = {});

  Markup finish(const std::string& description) const;

 private:
  double x_of(Time time) const;

  Interval when_;
  double height_ = 4;
  Markup content_;
};

}  // namespace mcscope::analyzer::html

// Draws the timeline's ruler, lanes and legend.
#pragma once

#include <QPainter>

#include "gui/models/scene.hpp"

namespace mcscope::gui {

// Seconds after `origin`, at round times that lie at least `apart` pixels from each other.
void draw_ticks(QPainter& painter, const QPalette& palette, const Axis& axis, Time origin, int height,
                int apart);

class TimelinePainter {
 public:
  // The axis starts `left` pixels from the edge; the lanes' names lie before it.
  TimelinePainter(QPainter& painter, const QWidget& widget, const Scene& scene, const Axis& axis, int left);

  void ruler(int height);
  void lane(const Lane& lane, int top, int height, bool selected, bool open);
  // Explains the kinds of mark that the scene has.
  void legend(int top, int height);

 private:
  void throughput(const Throughput& throughput, const QRect& area);
  void timing(const LaneTiming& shown, const QRect& area);
  void mark(Layer layer, const QRect& box);
  void spans(Layer layer, const std::vector<Bucket>& buckets, const QRect& area);
  void names(const Lane& lane, const QRect& box, bool selected, bool open);

  QPainter& painter_;
  const QPalette& palette_;
  QFont font_;
  QFontMetrics metrics_;
  const Scene& scene_;
  Axis axis_;
  int left_;
  // All lanes share these scales.
  float peak_ = 0;
  double highest_burst_ = 0;
  Duration longest_delay_ = 0;
};

}  // namespace mcscope::gui

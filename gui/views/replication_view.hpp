// The replication tree and its heat map: opening folds, and choosing incidents, points and times.
#pragma once

#include <QAbstractScrollArea>

#include "gui/models/selection.hpp"
#include "gui/models/tree_layout.hpp"

namespace mcscope::gui {

class TreePicture : public QAbstractScrollArea {
 public:
  std::function<void(const Selection&)> on_chosen;
  std::function<void()> on_activated;

  TreePicture();
  void set_scene(ScenePtr scene);
  void set_selection(const Selection& selection);
  void close_folds() { open_.clear(); }
  const TreeLayout& tree() const { return tree_; }

 private:
  // The point that fared worst at a spot of the heat map, and the time there.
  struct Spot {
    PointId point = 0;
    Interval when;
    analyzer::Heat heat = analyzer::Heat::idle;
  };

  int margin() const { return fontMetrics().height() + 9; }  // the ruler's and the legend's height
  void lay_out();
  std::optional<size_t> item_at(QPoint at) const;
  bool has_spot(const TreeLayout::Item& item, QPoint at) const;
  Spot spot_at(const TreeLayout::Item& item, QPoint at) const;
  std::string tip_at(QPoint at) const;
  void choose_item(size_t index);
  void toggle(size_t index);

  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void scrollContentsBy(int across, int down) override;
  bool viewportEvent(QEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

  ScenePtr scene_ = empty_scene();
  Selection selection_;
  std::set<TreeLayout::FoldKey> open_;
  TreeLayout tree_;
  std::optional<size_t> current_;
};

}  // namespace mcscope::gui

// Draws the replication tree and its heat map.
#pragma once

#include <QPainter>

#include "gui/models/selection.hpp"
#include "gui/models/tree_layout.hpp"

namespace mcscope::gui {

QBrush brush_of(analyzer::Heat heat, const QPalette& palette);

class TreePainter {
 public:
  TreePainter(QPainter& painter, const QWidget& widget, const Scene& scene, const TreeLayout& layout,
              const Selection& selection);

  void item(const TreeLayout::Item& item, bool current);
  // The title and the ruler lie above the layout's area, and the legend beneath it.
  void heading(int height);
  void legend(int height);

 private:
  void stem(const TreeLayout::Item& item);
  void link(const TreeLayout::Item& item);
  void node(const TreeLayout::Item& item, bool current);
  void band(const TreeLayout::Item& item);
  // Draws the incidents' numbers from `right` leftwards, and returns where they end.
  int numbers(const analyzer::Branch& branch, bool on_link, int right, int middle);
  void text(const QRect& box, const std::string& words, const QColor& colour, bool bold = false,
            Qt::TextElideMode cut = Qt::ElideRight);

  QPainter& painter_;
  const QPalette& palette_;
  QFont font_;
  QFontMetrics metrics_;
  int width_;
  const Scene& scene_;
  const TreeLayout& layout_;
  const Selection& selection_;
};

}  // namespace mcscope::gui

#include "gui/views/tree_painter.hpp"

#include <QWidget>

#include "gui/models/session.hpp"
#include "gui/models/tables.hpp"
#include "gui/views/theme.hpp"
#include "gui/views/timeline_painter.hpp"

namespace mcscope::gui {
namespace {

using analyzer::Branch;
using analyzer::Heat;
using analyzer::HeatMap;

constexpr int kMostNumbers = 3;

void fill_heat(QPainter& painter, const QRect& box, Heat heat, const QPalette& palette) {
  if (heat == Heat::unknown) painter.fillRect(box, brush_of(Heat::idle, palette));
  painter.fillRect(box, brush_of(heat, palette));
}

}  // namespace

QBrush brush_of(Heat heat, const QPalette& palette) {
  const auto shade = [&](Tone tone, double amount) {
    return blend(colour_of(tone, palette), palette.color(QPalette::Base), amount);
  };
  switch (heat) {
    case Heat::idle: return shade(Tone::absent, 0.06);
    case Heat::not_member: return shade(Tone::absent, 0.24);
    case Heat::received: return shade(Tone::good, 0.26);
    case Heat::unknown: return {faint(palette), Qt::BDiagPattern};
    case Heat::reordered: return shade(Tone::warning, 1);
    case Heat::duplicated: return shade(Tone::doubled, 1);
    case Heat::few_missing: return shade(Tone::bad, 0.55);
    case Heat::some_missing: return shade(Tone::bad, 0.78);
    case Heat::most_missing: break;
  }
  return shade(Tone::bad, 1);
}

TreePainter::TreePainter(QPainter& painter, const QWidget& widget, const Scene& scene,
                         const TreeLayout& layout, const Selection& selection)
    : painter_(painter),
      palette_(widget.palette()),
      font_(widget.font()),
      metrics_(font_),
      width_(widget.width()),
      scene_(scene),
      layout_(layout),
      selection_(selection) {}

void TreePainter::text(const QRect& box, const std::string& words, const QColor& colour, bool bold,
                       Qt::TextElideMode cut) {
  painter_.setFont(scaled(font_, 1, bold));
  painter_.setPen(colour);
  painter_.drawText(box, Qt::AlignVCenter, painter_.fontMetrics().elidedText(qs(words), cut, box.width()));
}

int TreePainter::numbers(const Branch& branch, bool on_link, int right, int middle) {
  const int size = metrics_.height() + 2;
  int count = 0;
  for (const Branch::Fault& fault : branch.faults) {
    if (fault.on_link != on_link || ++count > kMostNumbers) continue;
    const QString number = QString::number(fault.incident + 1) + (fault.certain ? "" : "?");
    painter_.setFont(scaled(font_, 1, true));
    const int width = std::max(size, painter_.fontMetrics().horizontalAdvance(number) + 8);
    const QRectF badge(right - width, middle + 0.5 - size / 2.0, width, size);
    painter_.setRenderHint(QPainter::Antialiasing);
    painter_.setPen(selection_.incident == fault.incident ? QPen(palette_.color(QPalette::Text), 2)
                                                          : Qt::NoPen);
    painter_.setBrush(colour_of(tone_of(scene_.analysis->incidents[fault.incident].severity), palette_));
    painter_.drawRoundedRect(badge, size / 2.0, size / 2.0);
    painter_.setRenderHint(QPainter::Antialiasing, false);
    painter_.setPen(palette_.color(QPalette::Base));
    painter_.drawText(badge, Qt::AlignCenter, number);
    right -= width + 2;
  }
  return right;
}

void TreePainter::stem(const TreeLayout::Item& item) {
  if (item.below.empty()) return;
  const QRect own = layout_.node_box(item);
  const QRect first = layout_.link_box(layout_.items()[item.below.front()]);
  const QRect last = layout_.link_box(layout_.items()[item.below.back()]);
  const int middle = own.top() + own.height() / 2;
  painter_.setPen(faint(palette_));
  painter_.drawLine(own.right(), middle, first.left(), middle);
  painter_.drawLine(first.left(), std::max(first.center().y(), 0), first.left(),
                    std::min(last.center().y(), layout_.area().bottom()));
}

void TreePainter::link(const TreeLayout::Item& item) {
  const QRect box = layout_.link_box(item);
  if (box.isNull()) return;
  const Branch& branch = *item.branch;
  const bool failed = branch.link_failed();
  const QColor colour = failed ? colour_of(Tone::bad, palette_) : faint(palette_);
  const int middle = box.center().y();
  painter_.setPen(QPen(colour, failed ? 3 : 1, branch.cabled ? Qt::SolidLine : Qt::DashLine, Qt::FlatCap));
  painter_.drawLine(box.left(), middle, box.right() + 1, middle);
  // Several numbers reach back beneath the port's name.
  const int lift =
      std::ranges::count_if(branch.faults, &Branch::Fault::on_link) > 1 ? metrics_.height() / 2 : 2;
  text({box.left() + 4, middle - metrics_.height() - lift, box.width() - 4, metrics_.height()}, branch.port,
       colour, failed);
  numbers(branch, true, box.right() - 2, middle);
}

void TreePainter::node(const TreeLayout::Item& item, bool current) {
  const Branch& branch = *item.branch;
  const QRect box = layout_.node_box(item);
  const QColor base = palette_.color(QPalette::Base);
  const QColor ink = palette_.color(QPalette::Text);
  const Tone tone = item.has_heat() ? tone_of(branch.outcome) : Tone::plain;
  const QColor colour = tone == Tone::plain ? faint(palette_) : colour_of(tone, palette_);
  painter_.setRenderHint(QPainter::Antialiasing);
  painter_.setPen(
      current ? QPen(palette_.color(QPalette::Highlight), 2)
              : QPen(colour, 1, branch.kind == Branch::Kind::inferred ? Qt::DashLine : Qt::SolidLine));
  painter_.setBrush(blend(colour, base, item.open ? 0.25 : 0.1));
  painter_.drawRoundedRect(QRectF(box).adjusted(0.5, 0.5, -0.5, -0.5), 4, 4);
  painter_.setRenderHint(QPainter::Antialiasing, false);

  const int line = metrics_.height();
  QRect words(box.left() + 5, box.top() + 2, box.width() - 8, line);
  if (tone != Tone::plain) {
    draw_glyph(painter_, QRectF(words.left(), box.center().y() + 1 - line / 2.0, line, line), tone, palette_);
    words.setLeft(words.left() + line + 5);
  }
  QRect name = words;
  if (!item.open)
    name.setRight(numbers(branch, false, words.right(), words.center().y() + (item.one_line() ? 0 : 2)));
  QRect detail = words.translated(0, line);
  if (item.one_line() && !item.open) {
    detail = name;
    detail.setLeft(name.left() + name.width() * 2 / 5 + 4);
    name.setRight(detail.left() - 4);
  }
  text(name,
       (branch.folded.empty() ? ""
        : item.open           ? "▾ "
                              : "▸ ") +
           branch.label,
       ink, !item.one_line() || item.open, branch.folded.empty() ? Qt::ElideMiddle : Qt::ElideRight);
  if (!item.open) text(detail, branch.detail, faint(palette_));
}

// Its ground is that of unknown, which is all that is not painted over.
void TreePainter::band(const TreeLayout::Item& item) {
  const QRect box = layout_.heat_box(item);
  if (scene_.replication.heat.holds(Heat::unknown)) fill_heat(painter_, box, Heat::unknown, palette_);
  if (item.branch->points.empty()) return;
  std::array<QRgb, analyzer::kHeats> colours{};
  for (size_t heat = 0; heat < colours.size(); ++heat) {
    if (static_cast<Heat>(heat) != Heat::unknown)
      colours[heat] = brush_of(static_cast<Heat>(heat), palette_).color().rgb();
  }
  const std::vector<HeatMap::Line> lines =
      scene_.replication.heat.band(item.branch->points, layout_.heat_lines(item));
  QImage cells(HeatMap::kColumns, static_cast<int>(lines.size()), QImage::Format_ARGB32_Premultiplied);
  for (int line = 0; line < cells.height(); ++line) {
    std::ranges::transform(lines[line], reinterpret_cast<QRgb*>(cells.scanLine(line)),
                           [&](Heat heat) { return colours[static_cast<size_t>(heat)]; });
  }
  painter_.drawImage(box, cells);
}

void TreePainter::item(const TreeLayout::Item& item, bool current) {
  stem(item);
  link(item);
  node(item, current);
  if (item.has_heat()) band(item);
}

void TreePainter::heading(int height) {
  const analyzer::Replication& picture = scene_.replication;
  const int left = layout_.heat_left();
  const Axis axis{picture.heat.when().from, picture.heat.when().to + 1, layout_.heat_width()};
  painter_.fillRect(0, 0, width_, height, palette_.window());
  text({layout_.area().left(), 0, left - 16, height}, picture.title, palette_.color(QPalette::Text), true);
  painter_.setFont(font_);
  painter_.translate(left, 0);
  draw_ticks(painter_, palette_, axis, scene_.extent.from, height,
             metrics_.horizontalAdvance("000.000 s") + 12);
  painter_.translate(-left, 0);
  if (const int column = selection_.time ? axis.column(*selection_.time) : -1;
      column >= 0 && column < axis.width)
    painter_.fillRect(left + column - 2, height - 5, 5, 5, palette_.highlight());
}

void TreePainter::legend(int height) {
  const int top = layout_.area().bottom() + 1;
  painter_.fillRect(0, top, width_, height, palette_.window());
  int right = layout_.area().right();
  for (size_t index = 0; index < analyzer::kHeats; ++index) {
    const auto heat = static_cast<Heat>(index);
    if (!scene_.replication.heat.holds(heat)) continue;
    const std::string name(name_of(heat));
    const int width = metrics_.horizontalAdvance(qs(name)) + 2;
    text({right - width, top, width, height}, name, faint(palette_));
    const QRect swatch(right - width - 18, top + height / 2 - 6, 13, 13);
    fill_heat(painter_, swatch, heat, palette_);
    painter_.setPen(blend(faint(palette_), palette_.color(QPalette::Base), 0.5));
    painter_.setBrush(Qt::NoBrush);
    painter_.drawRect(swatch.adjusted(0, 0, -1, -1));
    right = swatch.left() - 12;
  }
  text({layout_.area().left(), top, right - layout_.area().left(), height}, scene_.replication.basis,
       faint(palette_));
}

}  // namespace mcscope::gui

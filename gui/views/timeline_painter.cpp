#include "gui/views/timeline_painter.hpp"

#include <QPixmapCache>
#include <QWidget>
#include <utility>

#include "analyzer/domains/qos/state/qos.hpp"
#include "base/text.hpp"
#include "gui/models/session.hpp"
#include "gui/views/theme.hpp"

namespace mcscope::gui {
namespace {

constexpr int kGlyph = 11;
constexpr int kMemberBar = 4;
// Marks this close together are drawn as one, which leaves room for their symbols.
constexpr int kCrowded = 3;
constexpr size_t kMostTallMarks = 24;

constexpr std::array<const char*, kLayers> kLayerNames{
    "not recorded", "blind",   "member", "paused",         "not a member",    "unknown",     "reordered",
    "duplicated",   "missing", "event",  "join or attach", "leave or detach", "MLID change", "refused"};

Tone tone_of(Layer layer) {
  switch (layer) {
    case Layer::missing: return Tone::bad;
    case Layer::duplicated: return Tone::doubled;
    case Layer::reordered: return Tone::warning;
    case Layer::unknown: return Tone::unknown;
    default: return Tone::absent;
  }
}

// Drawing a glyph's shapes for each mark would take most of a frame.
QPixmap glyph_picture(Tone tone, const QPalette& palette, double scale) {
  const QString key = "glyph " + QString::number(static_cast<int>(tone)) +
                      palette.color(QPalette::Base).name() + QString::number(scale);
  QPixmap picture;
  if (QPixmapCache::find(key, &picture)) return picture;
  picture = QPixmap(QSize(kGlyph, kGlyph) * scale);
  picture.setDevicePixelRatio(scale);
  picture.fill(Qt::transparent);
  QPainter painter(&picture);
  draw_glyph(painter, QRectF(0, 0, kGlyph, kGlyph), tone, palette);
  painter.end();
  QPixmapCache::insert(key, picture);
  return picture;
}

}  // namespace

TimelinePainter::TimelinePainter(QPainter& painter, const QWidget& widget, const Scene& scene,
                                 const Axis& axis, int left)
    : painter_(painter),
      palette_(widget.palette()),
      font_(widget.font()),
      metrics_(font_),
      scene_(scene),
      axis_(axis),
      left_(left) {
  for (const Lane& each : scene.lanes) {
    peak_ = std::max(peak_, each.throughput.peak);
    for (const LaneTiming::Peak& peak : each.timing.peaks)
      highest_burst_ = std::max(highest_burst_, peak.rates.over_100us);
    if (each.timing.delay != nullptr) longest_delay_ = std::max(longest_delay_, each.timing.delay->most);
  }
}

void draw_ticks(QPainter& painter, const QPalette& palette, const Axis& axis, Time origin, int height,
                int apart) {
  const Duration step = axis.tick_step(apart);
  int decimals = 0;
  for (Duration unit = kSecond; unit > step; unit /= 10) ++decimals;
  painter.setPen(faint(palette));
  for (Duration tick = (axis.from - origin) / step * step; tick < axis.to - origin; tick += step) {
    const int column = axis.column(origin + tick);
    if (column < 0) continue;
    painter.drawLine(column, height - 7, column, height - 1);
    const QString text = qs(seconds_text(tick, decimals));
    if (column + 4 + painter.fontMetrics().horizontalAdvance(text) < axis.width)
      painter.drawText(column + 4, height - 6, text);
  }
}

void TimelinePainter::ruler(int height) {
  painter_.fillRect(0, 0, left_ + axis_.width, height, palette_.window());
  painter_.translate(left_, 0);
  draw_ticks(painter_, palette_, axis_, scene_.extent.from, height,
             metrics_.horizontalAdvance("0000.000000 s") + 20);
  painter_.translate(-left_, 0);
}

void TimelinePainter::throughput(const Throughput& throughput, const QRect& area) {
  if (throughput.peak <= 0) return;
  const QColor line = colour_of(Tone::info, palette_);
  const QColor body = blend(line, palette_.color(QPalette::Base), 0.2);
  const QColor edge = blend(line, palette_.color(QPalette::Base), 0.7);
  int start = 0;
  int level = 0;
  Time from = axis_.from;
  for (int column = 0; column <= axis_.width; ++column) {
    const Time to = axis_.time(column + 1);
    const float rate = column < axis_.width ? throughput.within({from, std::max(from, to - 1)}) : 0;
    const int next = rate > 0 ? std::max(1, qRound(rate / peak_ * static_cast<float>(area.height()))) : 0;
    from = to;
    // A change of one pixel is noise, and would double the number of rectangles.
    if (next == level || (next > 0 && level > 0 && std::abs(next - level) < 2)) continue;
    if (level > 0) {
      painter_.fillRect(left_ + start, area.bottom() + 1 - level, column - start, level, body);
      painter_.fillRect(left_ + start, area.bottom() + 1 - level, column - start, 1, edge);
    }
    start = column;
    level = next;
  }
}

void TimelinePainter::timing(const LaneTiming& shown, const QRect& area) {
  const auto y_of = [&](double share) { return area.bottom() - qRound(share * (area.height() - 1)); };
  if (shown.delay != nullptr) {
    const auto& course = shown.delay->course;
    for (size_t at = 0; at < course.size(); ++at) {
      const int from = std::max(axis_.column(course[at].first), 0);
      const int to = at + 1 < course.size() ? axis_.column(course[at + 1].first) : from + 2;
      if (to <= from || from >= axis_.width) continue;
      painter_.fillRect(left_ + from,
                        y_of(static_cast<double>(course[at].second) / static_cast<double>(longest_delay_)),
                        to - from, 1, palette_.color(QPalette::Text));
    }
  }
  // A bar to the left of its loss: light up to the peak over 100 µs, and solid up to that over 1 ms.
  const QColor colour = colour_of(Tone::warning, palette_);
  int last = -1;
  for (const LaneTiming::Peak& peak : shown.peaks) {
    const int column = axis_.column(peak.time);
    if (column < 4 || column >= axis_.width || std::exchange(last, column) == column) continue;
    for (const auto& [rate, share] :
         {std::pair(peak.rates.over_100us, 0.5), std::pair(peak.rates.over_1ms, 1.0)}) {
      const int top = y_of(rate / highest_burst_);
      painter_.fillRect(left_ + column - 4, top, 3, area.bottom() + 1 - top,
                        blend(colour, palette_.color(QPalette::Base), share));
    }
  }
}

void TimelinePainter::mark(Layer layer, const QRect& box) {
  const QColor base = palette_.color(QPalette::Base);
  const auto hatch = [&](const QColor& colour, Qt::BrushStyle pattern) {
    const QRect wide(box.left(), box.top(), std::max(box.width(), 2), box.height());
    painter_.fillRect(wide, blend(colour, base, 0.14));
    painter_.fillRect(wide, QBrush(blend(colour, base, 0.55), pattern));
  };
  const auto symbol = [&](Tone tone, std::initializer_list<QPointF> corners) {
    painter_.setRenderHint(QPainter::Antialiasing);
    painter_.setPen(base);
    painter_.setBrush(colour_of(tone, palette_));
    // A crowd of them is a row of symbols.
    for (int x = box.left(); x <= box.right(); x += kGlyph + 1) {
      painter_.drawPolygon(QPolygonF(corners).translated(x + 0.5, box.bottom() + 1));
    }
    painter_.setRenderHint(QPainter::Antialiasing, false);
  };
  switch (layer) {
    case Layer::unwatched: return painter_.fillRect(box, blend(faint(palette_), base, 0.2));
    case Layer::blind: return hatch(colour_of(Tone::warning, palette_), Qt::BDiagPattern);
    case Layer::member:
      return painter_.fillRect(box.left(), box.bottom() + 1 - kMemberBar, box.width(), kMemberBar,
                               colour_of(Tone::good, palette_));
    case Layer::pause:
      return painter_.fillRect(box.left(), box.top(), std::max(box.width(), 2), 4,
                               colour_of(Tone::warning, palette_));
    case Layer::join: return symbol(Tone::good, {{-6, 0}, {6, 0}, {0, -12}});
    case Layer::leave: return symbol(Tone::plain, {{-6, -12}, {6, -12}, {0, 0}});
    case Layer::mlid: return symbol(Tone::info, {{0, -24}, {5, -18}, {0, -12}, {-5, -18}});
    case Layer::refused:
      return symbol(Tone::bad, {{-7, -14},
                                {-4, -14},
                                {0, -9},
                                {4, -14},
                                {7, -14},
                                {2, -7},
                                {7, 0},
                                {4, 0},
                                {0, -5},
                                {-4, 0},
                                {-7, 0},
                                {-2, -7}});
    case Layer::event: return symbol(Tone::unknown, {{-4, -8}, {4, -8}, {4, 0}, {-4, 0}});
    default: break;
  }
}

void TimelinePainter::spans(Layer layer, const std::vector<Bucket>& buckets, const QRect& area) {
  if (buckets.empty()) return;
  const QColor colour = colour_of(tone_of(layer), palette_);
  const QColor wash(colour.red(), colour.green(), colour.blue(), layer == Layer::not_member ? 30 : 70);
  QRect row = area.adjusted(0, 0, 0, -kMemberBar - 1);
  // Where faults abound, each kind keeps to a third of the lane, so that none buries another.
  const bool abound = buckets.size() > kMostTallMarks && layer >= Layer::reordered;
  if (abound) {
    row.setHeight(row.height() / 3);
    row.translate(0, row.height() * (static_cast<int>(Layer::missing) - static_cast<int>(layer)));
  }
  for (const Bucket& bucket : buckets) {
    const int width = bucket.last - bucket.first + 1;
    if (width > 2) painter_.fillRect(row.left() + bucket.first, row.top(), width, row.height(), wash);
    if (width <= 2 || layer != Layer::not_member) {
      painter_.fillRect(row.left() + bucket.first, row.top(), 2, row.height(), colour);
    }
  }

  // The symbol and the count stand where no later mark of the kind would be covered by them.
  const QPixmap glyph = glyph_picture(tone_of(layer), palette_, painter_.device()->devicePixelRatio());
  const int y = abound ? row.top() : row.top() + 4;
  painter_.setPen(palette_.color(QPalette::Text));
  int free_from = 0;
  for (size_t at = 0; at < buckets.size(); ++at) {
    const int x = buckets[at].first + 4;
    const int room = (at + 1 < buckets.size() ? buckets[at + 1].first : axis_.width) - x;
    if (room < kGlyph || x < free_from) continue;
    painter_.drawPixmap(row.left() + x, y, glyph);
    if (abound) free_from = x + axis_.width / 8;
    if (abound || buckets[at].count < 2) continue;
    const QString count = qs(grouped(buckets[at].count));
    if (room > kGlyph + 6 + metrics_.horizontalAdvance(count)) {
      painter_.drawText(row.left() + x + kGlyph + 3, y + kGlyph - 1, count);
    }
  }
}

void TimelinePainter::names(const Lane& lane, const QRect& box, bool selected, bool open) {
  painter_.fillRect(
      box, selected ? blend(palette_.color(QPalette::Highlight), palette_.color(QPalette::Window), 0.25)
                    : palette_.color(QPalette::Window));
  QRect text(box.left() + (lane.nested ? 20 : 8) + (lane.fold && !lane.heads_fold ? 12 : 0),
             box.center().y() - metrics_.height() + 1, 0, metrics_.height());
  text.setRight(box.right() - 6);
  const QString peak =
      lane.throughput.peak > 0 ? qs(analyzer::throughput_text(lane.throughput.peak)) : QString();
  const QString title = qs((!lane.heads_fold ? "" : open ? "▾ " : "▸ ") + lane.title);
  const QFont title_font = scaled(font_, 1, !lane.nested);
  const int beside = text.width() - metrics_.horizontalAdvance(peak) - 4;
  // The rate gives way to a name.
  const bool rate_above = QFontMetrics(title_font).horizontalAdvance(title) <= beside;
  const QRect below = text.translated(0, metrics_.height());
  painter_.setPen(faint(palette_));
  painter_.drawText(rate_above ? text : below, Qt::AlignRight, peak);
  painter_.drawText(
      below, Qt::AlignLeft,
      metrics_.elidedText(qs(lane.subtitle), Qt::ElideRight, rate_above ? text.width() : beside));
  painter_.setPen(palette_.color(QPalette::Text));
  painter_.setFont(title_font);
  painter_.drawText(text, Qt::AlignLeft,
                    painter_.fontMetrics().elidedText(title, Qt::ElideMiddle, text.width()));
  painter_.setFont(font_);
}

void TimelinePainter::lane(const Lane& lane, int top, int height, bool selected, bool open) {
  names(lane, {0, top, left_, height}, selected, open);
  for (size_t index = 0; index < kLayers; ++index) {
    const auto layer = static_cast<Layer>(index);
    if (layer == Layer::member) {
      const QRect plot(left_, top + 6, axis_.width, height - 8 - kMemberBar);
      throughput(lane.throughput, plot);
      timing(lane.timing, plot);
    }
    const std::vector<Bucket> buckets = lane[layer].buckets(axis_, layer > Layer::missing ? 4 * kCrowded
                                                                   : holds_spans(layer)   ? kCrowded
                                                                                          : 1);

    const QRect area(left_, top, axis_.width, height - 1);
    if (holds_spans(layer)) {
      spans(layer, buckets, area);
      continue;
    }
    for (const Bucket& bucket : buckets) {
      mark(layer, {left_ + bucket.first, top, bucket.last - bucket.first + 1, area.height()});
    }
  }
  painter_.fillRect(0, top + height - 1, left_ + axis_.width, 1,
                    blend(faint(palette_), palette_.color(QPalette::Base), 0.25));
}

void TimelinePainter::legend(int top, int height) {
  painter_.fillRect(0, top, left_ + axis_.width, height, palette_.window());
  int x = 8;
  const auto name = [&](const char* text) {
    painter_.setPen(faint(palette_));
    painter_.drawText(QRect(x + 18, top, 200, height), Qt::AlignVCenter, text);
    x += 32 + metrics_.horizontalAdvance(text);
  };
  const int middle = top + height / 2;
  if (peak_ > 0) {
    painter_.fillRect(x, middle - 6, 13, 12,
                      blend(colour_of(Tone::info, palette_), palette_.color(QPalette::Base), 0.35));
    name("throughput");
  }
  if (longest_delay_ > 0) {
    painter_.fillRect(x, middle, 13, 1, palette_.color(QPalette::Text));
    name(("delay, up to " + duration_text(longest_delay_)).c_str());
  }
  if (highest_burst_ > 0) {
    painter_.fillRect(x + 5, middle - 6, 3, 12, colour_of(Tone::warning, palette_));
    name("peak before loss");
  }
  for (size_t index = kLayers; index-- > 0;) {
    const auto layer = static_cast<Layer>(index);
    if (std::ranges::all_of(scene_.lanes, [&](const Lane& lane) { return lane[layer].empty(); })) continue;
    if (holds_spans(layer)) {
      draw_glyph(painter_, QRectF(x, middle - 6, 13, 13), tone_of(layer), palette_);
    } else if (layer > Layer::missing) {
      mark(layer, {x + 6, middle - 6 + (layer == Layer::mlid ? 12 : 0), 1, 12});
    } else {
      mark(layer, {x, middle - 6 + (layer == Layer::member ? -4 : layer == Layer::pause ? 4 : 0), 13, 12});
    }
    name(kLayerNames[index]);
  }
}

}  // namespace mcscope::gui

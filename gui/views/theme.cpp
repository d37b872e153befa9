#include "gui/views/theme.hpp"

#include <QApplication>
#include <QPainter>
#include <QStyle>

namespace mcscope::gui {
namespace {

bool is_dark(const QPalette& palette) { return palette.color(QPalette::Base).lightness() < 128; }

QPalette palette_of(bool dark) {
  QPalette palette(QColor(dark ? 0x353940 : 0xf2f3f5), QColor(dark ? 0x2a2d32 : 0xf2f3f5));
  const QColor text(dark ? 0xe4e6ea : 0x1c1f24);
  const QColor base(dark ? 0x1e2024 : 0xffffff);
  for (const auto role :
       {QPalette::Text, QPalette::WindowText, QPalette::ButtonText, QPalette::ToolTipText}) {
    palette.setColor(role, text);
    palette.setColor(QPalette::Disabled, role, blend(text, base, 0.4));
  }
  palette.setColor(QPalette::Base, base);
  palette.setColor(QPalette::ToolTipBase, base);
  palette.setColor(QPalette::AlternateBase, blend(text, base, 0.035));
  palette.setColor(QPalette::PlaceholderText, blend(text, base, 0.5));
  palette.setColor(QPalette::Highlight, QColor(dark ? 0x3b6ea8 : 0x2f6fc2));
  palette.setColor(QPalette::HighlightedText, Qt::white);
  palette.setColor(QPalette::Link, QColor(dark ? 0x7db7ff : 0x1659b5));
  return palette;
}

QPen stroke(const QColor& colour, double width) {
  return {colour, width, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin};
}

}  // namespace

void apply_theme(const QString& name) {
  static const QString system_style = QApplication::style()->name();
  const bool own = name == "light" || name == "dark";
  // Only Fusion takes all of its colours from the palette.
  const QString style = own ? "fusion" : system_style;
  if (QApplication::style()->name() != style) QApplication::setStyle(style);
  QApplication::setPalette(own ? palette_of(name == "dark") : QPalette());
}

QColor colour_of(Tone tone, const QPalette& palette) {
  const bool dark = is_dark(palette);
  switch (tone) {
    case Tone::good: return {dark ? 0x52c584U : 0x1d8147U};
    case Tone::info: return {dark ? 0x6aaaf5U : 0x2868c0U};
    case Tone::warning: return {dark ? 0xf0b73fU : 0xb26a00U};
    case Tone::bad: return {dark ? 0xff6b6bU : 0xcf222eU};
    case Tone::doubled: return {dark ? 0xc792f5U : 0x8a3fd1U};
    case Tone::unknown:
    case Tone::absent: return faint(palette);
    case Tone::plain: break;
  }
  return palette.color(QPalette::Text);
}

QColor blend(const QColor& colour, const QColor& ground, double amount) {
  const auto mix = [amount](int over, int under) { return qRound(over * amount + under * (1 - amount)); };
  return {mix(colour.red(), ground.red()), mix(colour.green(), ground.green()),
          mix(colour.blue(), ground.blue())};
}

QColor faint(const QPalette& palette) {
  return blend(palette.color(QPalette::Text), palette.color(QPalette::Base), 0.66);
}

QColor series_colour(size_t index, const QPalette& palette) {
  // Okabe and Ito's set, which stays distinct for the colour-blind.
  constexpr std::array<QRgb, 4> kColours{0xe69f00, 0x56b4e9, 0x009e73, 0xcc79a7};
  return index < kColours.size() ? QColor(kColours[index])
                                 : blend(faint(palette), palette.color(QPalette::Base), 0.5);
}

void draw_glyph(QPainter& painter, const QRectF& square, Tone tone, const QPalette& palette) {
  if (tone == Tone::plain) return;
  const QColor colour = colour_of(tone, palette);
  const QPen ink = stroke(palette.color(QPalette::Base), 1.9);
  painter.save();
  painter.setRenderHint(QPainter::Antialiasing);
  painter.translate(square.topLeft());
  painter.scale(square.width() / 16, square.height() / 16);
  painter.setPen(Qt::NoPen);
  painter.setBrush(colour);
  if (tone == Tone::warning) {
    painter.drawPolygon(QPolygonF({{8, 0.5}, {16, 15}, {0, 15}}));
  } else if (tone == Tone::bad || tone == Tone::doubled) {
    painter.drawRoundedRect(QRectF(1, 1, 14, 14), 3, 3);
  } else if (tone != Tone::absent) {
    painter.drawEllipse(QRectF(0.5, 0.5, 15, 15));
  }
  painter.setPen(tone == Tone::absent ? stroke(colour, 1.5) : ink);
  painter.setBrush(Qt::NoBrush);
  switch (tone) {
    case Tone::good: painter.drawPolyline(QPolygonF({{4.5, 8.3}, {7, 10.8}, {11.5, 5.6}})); break;
    case Tone::info: painter.drawLines({QLineF(8, 4.4, 8, 4.5), QLineF(8, 7.5, 8, 11.7)}); break;
    case Tone::warning: painter.drawLines({QLineF(8, 5.8, 8, 9.5), QLineF(8, 12.3, 8, 12.4)}); break;
    case Tone::bad: painter.drawLines({QLineF(5, 5, 11, 11), QLineF(11, 5, 5, 11)}); break;
    case Tone::doubled: painter.drawLines({QLineF(6, 4.5, 6, 11.5), QLineF(10, 4.5, 10, 11.5)}); break;
    case Tone::unknown:
      painter.drawArc(QRectF(5.6, 3.7, 4.8, 4.8), -90 * 16, 260 * 16);
      painter.drawLines({QLineF(8, 8.5, 8, 9.2), QLineF(8, 12, 8, 12.1)});
      break;
    default: painter.drawEllipse(QRectF(2.5, 2.5, 11, 11));
  }
  painter.restore();
}

// As mcscope.svg, which would need Qt's SVG plugin.
QIcon application_icon() {
  QIcon icon;
  for (const int size : {32, 64, 128}) {
    QPixmap picture(size, size);
    picture.fill(Qt::transparent);
    QPainter painter(&picture);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.scale(size / 64.0, size / 64.0);
    painter.setPen(Qt::NoPen);
    painter.setBrush(QColor(0x1d3557));
    painter.drawRoundedRect(QRectF(2, 2, 60, 60), 13, 13);
    painter.setPen(stroke(Qt::white, 3.5));
    painter.drawLines({QLineF(15, 32, 48, 16), QLineF(15, 32, 48, 32), QLineF(15, 32, 33, 41)});
    painter.setPen(Qt::NoPen);
    painter.setBrush(Qt::white);
    painter.drawEllipse(QPointF(15, 32), 7, 7);
    for (const int y : {16, 32, 48}) {
      painter.setBrush(QColor(y == 48 ? 0xff6b6b : 0x52d18b));
      painter.drawEllipse(QPointF(48, y), 6, 6);
    }
    painter.end();
    icon.addPixmap(picture);
  }
  return icon;
}

QFont scaled(QFont font, double factor, bool bold) {
  if (font.pointSizeF() > 0) font.setPointSizeF(font.pointSizeF() * factor);
  font.setBold(bold);
  return font;
}

}  // namespace mcscope::gui

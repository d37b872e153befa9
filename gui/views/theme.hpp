// Colours and shapes. Everything is drawn, so it is sharp at any scale and follows the palette.
#pragma once

#include <QIcon>
#include <QPalette>

#include "gui/models/table.hpp"

namespace mcscope::gui {

// "system", "light" or "dark"; anything else is the system's.
void apply_theme(const QString& name);

QColor colour_of(Tone tone, const QPalette& palette);
// `amount` of `colour` over `ground`.
QColor blend(const QColor& colour, const QColor& ground, double amount);
// For text of less weight.
QColor faint(const QPalette& palette);
// For the parts of a plot.
QColor series_colour(size_t index, const QPalette& palette);

void draw_glyph(QPainter& painter, const QRectF& square, Tone tone, const QPalette& palette);
QIcon application_icon();

QFont scaled(QFont font, double factor, bool bold = false);

}  // namespace mcscope::gui

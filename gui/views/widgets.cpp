#include "gui/views/widgets.hpp"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QScopedValueRollback>
#include <QScrollBar>

namespace mcscope::gui {
namespace {

constexpr int kPadding = 6;

}  // namespace

QLabel* label(const QString& text, double scale, bool bold) {
  auto* made = new QLabel;
  made->setTextFormat(Qt::PlainText);
  made->setText(text);
  if (scale != 1 || bold) made->setFont(scaled(made->font(), scale, bold));
  return made;
}

QLabel* paragraph(const QString& name, const QString& text) {
  QLabel* made = label(text);
  made->setObjectName(name);
  made->setWordWrap(true);
  made->setMinimumWidth(40);
  made->setTextInteractionFlags(Qt::TextSelectableByMouse);
  return made;
}

QPushButton* button(const QString& name, const QString& text, const std::function<void()>& pressed) {
  auto* made = new QPushButton(text);
  made->setObjectName(name);
  QObject::connect(made, &QPushButton::clicked, made, pressed);
  return made;
}

QWidget* row_of(std::initializer_list<QWidget*> widgets) {
  auto* row = new QWidget;
  auto* layout = new QHBoxLayout(row);
  layout->setContentsMargins({});
  for (QWidget* widget : widgets) {
    const auto* text = qobject_cast<QLabel*>(widget);
    widget ? layout->addWidget(widget, text && text->wordWrap() ? 1 : 0) : layout->addStretch(1);
  }
  return row;
}

QWidget* column_of(std::initializer_list<QWidget*> widgets, QWidget* grows) {
  auto* column = new QWidget;
  auto* layout = new QVBoxLayout(column);
  layout->setContentsMargins({});
  for (QWidget* widget : widgets) layout->addWidget(widget, widget == grows ? 1 : 0);
  return column;
}

QSplitter* splitter(const QString& name, Qt::Orientation orientation,
                    std::initializer_list<std::pair<QWidget*, int>> shares) {
  auto* made = new QSplitter(orientation);
  made->setObjectName(name);
  made->setChildrenCollapsible(false);
  made->setHandleWidth(8);
  QList<int> sizes;
  for (const auto& [widget, share] : shares) {
    made->addWidget(widget);
    // Sizes beyond the room that there is are scaled down in proportion.
    sizes.append(share * 1000);
  }
  made->setSizes(sizes);
  return made;
}

void fill(QWidget* parent, QWidget* child, int margin) {
  auto* layout = new QVBoxLayout(parent);
  layout->setContentsMargins(margin, margin, margin, margin);
  layout->addWidget(child);
}

void fit_columns(QTableView& view) {
  QHeaderView* header = view.horizontalHeader();
  if (header->count() == 0 || header->sectionResizeMode(0) == QHeaderView::Stretch) return;
  // Resizing the last column ends its stretch.
  const bool stretches = header->stretchLastSection();
  header->setStretchLastSection(false);
  view.resizeColumnsToContents();
  header->setStretchLastSection(stretches);
}

void Canvas::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.setRenderHint(QPainter::Antialiasing);
  draw_(painter, *this);
}

Banner::Banner(const QString& name) : message_(paragraph(name)) {
  auto* layout = new QHBoxLayout(this);
  layout->setContentsMargins(38, 7, 8, 7);
  layout->setSpacing(10);
  layout->addWidget(title_);
  layout->addWidget(message_, 1);
  title_->setObjectName(name + "-title");
  hide();
}

void Banner::say(Tone tone, const QString& message, const QString& title) {
  tone_ = tone;
  title_->setText(title);
  title_->setVisible(!title.isEmpty());
  message_->setText(message);
  setVisible(!message.isEmpty() || !title.isEmpty());
  update();
}

void Banner::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.setRenderHint(QPainter::Antialiasing);
  const QColor colour = colour_of(tone_, palette());
  painter.setPen(blend(colour, palette().color(QPalette::Base), 0.5));
  painter.setBrush(blend(colour, palette().color(QPalette::Base), 0.11));
  painter.drawRoundedRect(QRectF(rect()).adjusted(0.5, 0.5, -0.5, -0.5), 4, 4);
  draw_glyph(painter, QRectF(10, height() / 2.0 - 9, 18, 18), tone_, palette());
}

void CellDelegate::paint(QPainter* painter, const QStyleOptionViewItem& option,
                         const QModelIndex& index) const {
  const auto tone = static_cast<Tone>(index.data(kToneRole).toInt());
  const QColor base = option.palette.color(QPalette::Base);
  const QColor highlight = option.palette.color(QPalette::Active, QPalette::Highlight);
  const bool selected = option.state.testFlag(QStyle::State_Selected);
  const bool tinted = look_.tinted && tone != Tone::plain;
  painter->save();
  // Selection is a light wash, so that the tones keep their meaning on it.
  if (tinted) {
    painter->fillRect(option.rect,
                      blend(colour_of(tone, option.palette), base, tone == Tone::good ? 0.07 : 0.18));
  } else if (selected) {
    painter->fillRect(option.rect,
                      blend(highlight, base, option.widget && option.widget->hasFocus() ? 0.32 : 0.18));
  }
  if (selected && look_.tinted) {
    painter->setPen(QPen(highlight, 2));
    painter->drawRect(option.rect.adjusted(1, 1, -1, -1));
  }

  const QString detail = look_.lines > 1 ? index.data(kDetailRole).toString() : QString();
  const int line = option.fontMetrics.height();
  const int lines = detail.isEmpty() ? 1 : look_.lines;
  QRect text = option.rect.adjusted(kPadding, (option.rect.height() - lines * line) / 2, -kPadding, 0);
  text.setHeight(line);
  if (tone != Tone::plain) {
    draw_glyph(*painter, QRectF(text.left(), text.top(), line, line), tone, option.palette);
    text.setLeft(text.left() + line + kPadding);
  }
  const auto alignment = Qt::Alignment::fromInt(index.data(Qt::TextAlignmentRole).toInt());
  painter->setFont(scaled(option.font, 1, look_.bold));
  painter->setPen(option.palette.color(QPalette::Text));
  painter->drawText(text, alignment.toInt(),
                    painter->fontMetrics().elidedText(index.data().toString(), Qt::ElideRight, text.width()));
  painter->setFont(option.font);
  // Under a bold heading, the detail is what there is to read.
  if (!look_.bold) painter->setPen(faint(option.palette));
  // Wrapping wastes some of each line but the last.
  const int room = text.width() * (lines - 1) - (lines - 2) * 12 * option.fontMetrics.averageCharWidth();
  painter->drawText(QRect(text.left(), text.top() + line, text.width(), line * (lines - 1)), Qt::TextWordWrap,
                    option.fontMetrics.elidedText(detail, Qt::ElideRight, room));
  painter->restore();
}

QSize CellDelegate::sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const {
  const int line = option.fontMetrics.height();
  int width = option.fontMetrics.horizontalAdvance(index.data().toString());
  if (look_.lines > 1)
    width = std::max(width, option.fontMetrics.horizontalAdvance(index.data(kDetailRole).toString()));
  if (index.data(kToneRole).toInt() != 0) width += line + kPadding;
  return {width + 3 * kPadding, line * look_.lines + (look_.lines > 1 ? 12 : 7)};
}

ListView::ListView(const QString& name, QAbstractItemModel* model, CellDelegate::Look look) {
  setObjectName(name);
  setAccessibleName(name);
  if (!model) model = table_ = new TableModel(this);
  QTableView::setModel(model);
  setItemDelegate(new CellDelegate(this, look));
  setSelectionMode(SingleSelection);
  setSelectionBehavior(look.tinted ? SelectItems : SelectRows);
  setShowGrid(look.tinted);
  setTabKeyNavigation(false);
  setHorizontalScrollMode(ScrollPerPixel);
  verticalHeader()->hide();
  verticalHeader()->setHighlightSections(false);
  verticalHeader()->setSectionResizeMode(QHeaderView::Fixed);
  verticalHeader()->setMinimumSectionSize(1);
  verticalHeader()->setDefaultSectionSize(fontMetrics().height() * look.lines + (look.lines > 1 ? 12 : 7));
  verticalHeader()->setResizeContentsPrecision(60);
  horizontalHeader()->setResizeContentsPrecision(60);
  horizontalHeader()->setStretchLastSection(!look.tinted);
  horizontalHeader()->setHighlightSections(false);
  horizontalHeader()->setDefaultAlignment(Qt::AlignLeft | Qt::AlignVCenter);
  connect(this, &ListView::doubleClicked, this, [this](const QModelIndex& index) {
    if (on_activated) on_activated(index);
  });
}

void ListView::set_table(Table table, const QString& if_empty) {
  const int scrolled = verticalScrollBar()->value();
  const int across = horizontalScrollBar()->value();
  horizontalHeader()->setVisible(table.rows > 0);
  verticalHeader()->setVisible(table.rows > 0 && table.row_heading);
  table_->set_table(std::move(table));
  if (isSortingEnabled()) {
    horizontalHeader()->setSortIndicatorShown(table_->sortable());
    table_->sort(horizontalHeader()->sortIndicatorSection(), horizontalHeader()->sortIndicatorOrder());
  }
  fit_columns(*this);
  updateGeometries();
  verticalScrollBar()->setValue(scrolled);
  horizontalScrollBar()->setValue(across);
  set_placeholder(if_empty);
}

void ListView::set_placeholder(const QString& text) {
  placeholder_ = text;
  viewport()->update();
}

void ListView::allow_sorting() {
  horizontalHeader()->setSortIndicator(-1, Qt::AscendingOrder);
  horizontalHeader()->setSortIndicatorClearable(true);
  setSortingEnabled(true);
}

void ListView::point_at(int row, int column) {
  const QScopedValueRollback pointing(pointing_, true);
  const QModelIndex index = model()->index(row, column);
  if (selectionModel()->isSelected(index)) return;
  const bool off_screen = !viewport()->rect().intersects(visualRect(index));
  setCurrentIndex(index);
  if (off_screen) scrollTo(index, PositionAtCenter);
}

void ListView::paintEvent(QPaintEvent* event) {
  QTableView::paintEvent(event);
  if (model()->rowCount() > 0) return;
  QPainter painter(viewport());
  painter.setPen(faint(palette()));
  painter.drawText(viewport()->rect().adjusted(20, 0, -20, 0), Qt::AlignCenter | Qt::TextWordWrap,
                   placeholder_);
}

void ListView::keyPressEvent(QKeyEvent* event) {
  if (currentIndex().isValid() && event->matches(QKeySequence::Copy)) {
    QStringList cells;
    if (verticalHeader()->isVisible())
      cells.append(model()->headerData(currentIndex().row(), Qt::Vertical).toString().replace('\n', ' '));
    for (int column = 0; column < model()->columnCount(); ++column) {
      cells.append(currentIndex().siblingAtColumn(column).data().toString());
    }
    QGuiApplication::clipboard()->setText(cells.join('\t'));
  } else if (currentIndex().isValid() && on_activated &&
             (event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter)) {
    on_activated(currentIndex());
  } else if (currentIndex().isValid() && on_space && event->key() == Qt::Key_Space) {
    on_space(currentIndex());
  } else {
    QTableView::keyPressEvent(event);
  }
}

// Not currentChanged(): taking the focus makes the first row current, which is no choice of the user's.
void ListView::selectionChanged(const QItemSelection& selected, const QItemSelection& deselected) {
  QTableView::selectionChanged(selected, deselected);
  if (!pointing_ && !selected.isEmpty() && on_current) on_current(selected.first().topLeft());
}

}  // namespace mcscope::gui

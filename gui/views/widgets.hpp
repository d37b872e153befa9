// The parts that the views are made of. None of them renders text as markup.
#pragma once

#include <QBoxLayout>
#include <QLabel>
#include <QPushButton>
#include <QSplitter>
#include <QStyledItemDelegate>
#include <QTableView>

#include "gui/models/item_models.hpp"
#include "gui/views/theme.hpp"

namespace mcscope::gui {

QLabel* label(const QString& text = {}, double scale = 1, bool bold = false);
// It wraps, can be copied, and never forces the window wider.
QLabel* paragraph(const QString& name, const QString& text = {});
QPushButton* button(const QString& name, const QString& text, const std::function<void()>& pressed);
// A null among the widgets is a stretch.
QWidget* row_of(std::initializer_list<QWidget*> widgets);
// `grows` takes the spare room.
QWidget* column_of(std::initializer_list<QWidget*> widgets, QWidget* grows);
// The window remembers its sizes under `name`.
QSplitter* splitter(const QString& name, Qt::Orientation orientation,
                    std::initializer_list<std::pair<QWidget*, int>> shares);
void fill(QWidget* parent, QWidget* child, int margin = 8);
void fit_columns(QTableView& view);

// A widget that a function paints.
class Canvas : public QWidget {
 public:
  explicit Canvas(std::function<void(QPainter&, const QWidget&)> draw) : draw_(std::move(draw)) {}

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  std::function<void(QPainter&, const QWidget&)> draw_;
};

// A tinted strip with a glyph, a message and room for buttons. It is hidden while it has no message.
class Banner : public QWidget {
 public:
  explicit Banner(const QString& name);
  void say(Tone tone, const QString& message, const QString& title = {});
  void add(QWidget* widget) { layout()->addWidget(widget); }

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  Tone tone_ = Tone::plain;
  QLabel* title_ = label({}, 1.15, true);
  QLabel* message_;
};

// Draws a Cell: its glyph, its text and, with two lines, its detail.
class CellDelegate : public QStyledItemDelegate {
 public:
  struct Look {
    int lines = 1;
    bool tinted = false;  // the ground takes the tone's colour
    bool bold = false;
  };

  CellDelegate(QObject* parent, Look look) : QStyledItemDelegate(parent), look_(look) {}
  void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override;
  QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override;

 private:
  Look look_;
};

// A table view that says why it is empty, and copies its current row.
class ListView : public QTableView {
 public:
  // Without a model, it has a TableModel of its own.
  explicit ListView(const QString& name, QAbstractItemModel* model = nullptr, CellDelegate::Look look = {});

  std::function<void(const QModelIndex&)> on_current;
  std::function<void(const QModelIndex&)> on_activated;  // by double click or Enter
  std::function<void(const QModelIndex&)> on_space;

  void set_table(Table table, const QString& if_empty = {});
  void set_placeholder(const QString& text);
  void allow_sorting();
  const TableModel& table() const { return *table_; }
  // Makes a cell current without calling on_current.
  void point_at(int row, int column = 0);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;
  void selectionChanged(const QItemSelection& selected, const QItemSelection& deselected) override;

 private:
  TableModel* table_ = nullptr;
  QString placeholder_;
  bool pointing_ = false;
};

}  // namespace mcscope::gui

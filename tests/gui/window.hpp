// Drives the real window with clicks and keys.
#pragma once

#include <gtest/gtest.h>

#include <QtTest/qtestkeyboard.h>
#include <QtTest/qtestmouse.h>
#include <QtWidgets/qtestsupport_widgets.h>
#include <QApplication>
#include <QFileDialog>
#include <QHelpEvent>
#include <QLineEdit>
#include <QSettings>
#include <QTabWidget>
#include <QToolTip>
#include <QTreeView>

#include "gui/views/main_window.hpp"
#include "gui/views/replication_view.hpp"
#include "gui/views/tree_painter.hpp"
#include "tests/gui/support.hpp"

namespace mcscope::gui {

class Window : public testing::Test {
 protected:
  void SetUp() override {
    QSettings().clear();
    window_.resize(1366, 768);
    window_.show();
    window_.activateWindow();
    ASSERT_TRUE(QTest::qWaitForWindowActive(&window_, 60'000));
  }

  template <class Widget = QWidget>
  Widget* find(const char* name) {
    Widget* found = nullptr;
    // Qt itself cannot tell a class without Q_OBJECT from its base.
    for (QWidget* child : window_.findChildren<QWidget*>(name)) {
      auto* each = dynamic_cast<Widget*>(child);
      if (each && (!found || each->isVisible())) found = each;
    }
    if (!found) throw Error(std::string("there is no widget ") + name);
    return found;
  }
  std::string text(const char* name) { return find<QLabel>(name)->text().toStdString(); }
  const Selection& selection() { return window_.session().selection(); }
  const Analysis& analysis() { return *window_.session().scene()->analysis; }
  Page page() { return static_cast<Page>(find<QTabWidget>("views")->currentIndex()); }

  void settle() {
    for (int round = 0; round < 2; ++round) {
      QTest::qWait(1);
      ASSERT_TRUE(eventually([&] { return window_.settled(); }));
    }
  }
  void open(const std::string& input) {
    window_.open({{input}});
    settle();
  }
  void press(Qt::Key key, Qt::KeyboardModifiers modifiers = {}) {
    QTest::keyClick(QApplication::focusWidget() ? QApplication::focusWidget() : &window_, key, modifiers);
    settle();
  }
  void click(const char* name) {
    ASSERT_TRUE(find(name)->isVisible()) << name;
    QTest::mouseClick(find(name), Qt::LeftButton);
    settle();
  }
  void click(QAbstractItemView* view, const QModelIndex& index, Qt::KeyboardModifiers modifiers = {}) {
    ASSERT_TRUE(index.isValid());
    view->scrollTo(index);
    QTest::mouseClick(view->viewport(), Qt::LeftButton, modifiers, view->visualRect(index).center());
    settle();
  }
  void click_row(const char* name, const QString& start, Qt::KeyboardModifiers modifiers = {}) {
    auto* view = find<QAbstractItemView>(name);
    const auto rows = view->model()->match(view->model()->index(0, 0), Qt::DisplayRole, start);
    click(view, rows.value(0), modifiers);
  }
  std::string current_row(const char* name) {
    const QModelIndex index = find<QAbstractItemView>(name)->currentIndex();
    QStringList cells;
    for (int column = 0; index.isValid() && column < index.model()->columnCount(); ++column)
      cells.append(index.siblingAtColumn(column).data().toString());
    return cells.join('|').toStdString();
  }
  void click(QAbstractScrollArea* area, QPoint at) {
    QTest::mouseClick(area->viewport(), Qt::LeftButton, {}, at);
    settle();
  }
  const TreeLayout& tree() { return find<TreePicture>("replication")->tree(); }
  const TreeLayout::Item& branch(const std::string& name) {
    const auto found =
        std::ranges::find(tree().items(), name, [](const auto& item) { return item.branch->name; });
    if (found == tree().items().end()) throw Error("the tree does not show " + name);
    return *found;
  }
  std::string chosen_place() { return selection().place ? analysis().place_name(*selection().place) : ""; }
  void type(const char* name, const QString& keys) {
    QTest::keyClick(find(name), Qt::Key_A, Qt::ControlModifier);
    QTest::keyClicks(find(name), keys);
    settle();
  }
  void type_range(const QString& from, const QString& to) {
    click("filter-from");
    type("filter-from", from);
    press(Qt::Key_Tab);
    QTest::keyClicks(QApplication::focusWidget(), to);
    press(Qt::Key_Return);
  }
  std::string listed_incidents() {
    const QAbstractItemModel* model = find<QTreeView>("findings")->model();
    QStringList titles;
    for (int row = 0; row < model->rowCount(); ++row)
      titles.append(model->index(row, 0).data(kDetailRole).toString().section(" missed", 0, 0));
    return titles.join('|').toStdString();
  }
  std::string marked_receivers() {
    QStringList names;
    for (const TreeLayout::Item& item : tree().items()) {
      if (item.has_heat() && !item.branch->faults.empty()) names.append(qs(item.branch->name));
    }
    return names.join('|').toStdString();
  }
  static std::string tip_at(QAbstractScrollArea* area, QPoint at) {
    QHelpEvent event(QEvent::ToolTip, at, area->viewport()->mapToGlobal(at));
    QApplication::sendEvent(area->viewport(), &event);
    return QToolTip::text().toStdString();
  }
  void save_as(const std::string& path) {
    auto* dialog = window_.findChild<QFileDialog*>();
    ASSERT_NE(dialog, nullptr);
    auto* name = dialog->findChild<QLineEdit*>("fileNameEdit");
    name->setText(qs(path));
    QTest::keyClick(name, Qt::Key_Return);
    settle();
  }

  test::ScratchFolder folder_;
  MainWindow window_;
};

#define EXPECT_HOLDS(text, part) EXPECT_NE(std::string(text).find(part), std::string::npos) << (text)

}  // namespace mcscope::gui

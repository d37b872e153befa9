#include "gui/views/view.hpp"

#include <QClipboard>
#include <QGuiApplication>
#include <QScopedValueRollback>

namespace mcscope::gui {

View::View(const Shell& shell) : shell_(shell) {
  connect(&shell.session, &Session::scene_changed, this, [this](bool fresh) {
    if (fresh) forget();
    follow();
  });
  connect(&shell.session, &Session::selection_changed, this, [this] {
    if (isVisible()) follow();
  });
}

void View::follow() {
  if (following_) return;
  const QScopedValueRollback following(following_, true);
  const ScenePtr& wanted = isVisible() ? shell_.session.scene() : empty_scene();
  if (std::exchange(scene_, wanted) != wanted) show_scene();
  if (scene_ != empty_scene()) show_selection();
}

void View::showEvent(QShowEvent* /*event*/) { follow(); }

void View::choose(const Selection& chosen) {
  if (following_) return;
  const QScopedValueRollback following(following_, true);
  shell_.session.select(chosen);
}

void View::link(ListView* list, Page page) {
  list->on_current = [this, list](const QModelIndex& index) {
    if (const auto linked = list->table().link(index.row())) choose(*linked);
  };
  list->on_activated = [this, list, page](const QModelIndex& index) {
    list->on_current(index);
    if (page != Page::packets || selection().frame) shell_.go(page);
  };
}

void View::copy(const std::string& display_filter) const {
  QGuiApplication::clipboard()->setText(qs(display_filter));
  shell_.inform("Copied: " + qs(display_filter));
}

}  // namespace mcscope::gui

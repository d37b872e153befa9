// The report's tables on priorities.
#include <QTabWidget>

#include "gui/models/tables.hpp"
#include "gui/views/view.hpp"

namespace mcscope::gui {
namespace {

class PriorityView : public View {
 public:
  explicit PriorityView(const Shell& shell) : View(shell) {
    link(flows_, Page::packets);
    flows_->allow_sorting();
    QLabel* hint = paragraph(
        "hint", "What each sender asked for, what each place saw, and whether that class is lossless.");
    fill(this,
         splitter("priority-down", Qt::Vertical, {{column_of({hint, flows_}, flows_), 55}, {more_, 45}}));
    setFocusProxy(flows_);
  }

 private:
  void show_scene() override {
    std::vector<TitledTable> tables = report_tables(scene_, analyzer::Stage::priority);
    // The table whose rows lead to packets stands on top.
    const auto linked =
        std::ranges::find_if(tables, [](const TitledTable& each) { return bool{each.table.link}; });
    if (linked == tables.end()) {
      flows_->set_table({}, "No flow has a priority, and no class is known to be lossless.");
    } else {
      flows_->set_table(std::move(linked->table), "The filter hides every flow.");
      tables.erase(linked);
    }
    while (more_->count() > std::ssize(tables)) delete more_->widget(more_->count() - 1);
    for (int at = 0; at < std::ssize(tables); ++at) {
      if (at == more_->count()) more_->addTab(new ListView("priority-details"), {});
      more_->setTabText(at, qs(tables[at].title).replace('&', "&&"));
      static_cast<ListView*>(more_->widget(at))->set_table(std::move(tables[at].table));
    }
    more_->setVisible(!tables.empty());
    flows_->parentWidget()->setVisible(tables.empty() || flows_->table().rowCount() > 0 ||
                                       !scene_->filter.empty());
  }

  void show_selection() override {
    std::optional<int> best;
    for (int row = 0; selection().stream && row < flows_->table().rowCount(); ++row) {
      const Selection flow = *flows_->table().link(row);
      if (flow.stream == selection().stream && (!best || flow.place == selection().place)) best = row;
    }
    if (best) flows_->point_at(*best);
  }

  ListView* flows_ = new ListView("priorities");
  QTabWidget* more_ = new QTabWidget;
};

}  // namespace

View* make_priority_view(const Shell& shell) { return new PriorityView(shell); }

}  // namespace mcscope::gui

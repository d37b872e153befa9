#include "gui/views/filter_bar.hpp"

#include <QApplication>
#include <QComboBox>
#include <QLineEdit>
#include <QListView>

#include "base/text.hpp"
#include "gui/models/time_range.hpp"
#include "gui/views/widgets.hpp"

namespace mcscope::gui {
namespace {

// A drop-down list of values, after an entry for all of them.
template <class Value>
class Choice : public QComboBox {
 public:
  using Items = std::vector<std::pair<Value, std::string>>;

  Choice(const char* name, const char* all, int length,
         const std::function<void(std::optional<Value>)>& chosen)
      : all_(all) {
    setObjectName(name);
    setAccessibleName(all);
    setSizeAdjustPolicy(AdjustToMinimumContentsLengthWithIcon);
    setMinimumContentsLength(length);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    setModel(model_);
    if (auto* list = qobject_cast<QListView*>(view())) list->setUniformItemSizes(true);
    connect(this, &QComboBox::activated, this, [this, chosen](int row) {
      chosen(row > 0 ? std::optional((*items_)[row - 1].first) : std::nullopt);
    });
  }

  void offer(const Items& items, const std::optional<Value>& current) {
    if (view()->isVisible()) return;
    if (!items_ || *items_ != items) {
      items_ = std::make_shared<Items>(items);
      model_->set_table({items.size() + 1, {{"", [all = all_, listed = items_](size_t row) {
                                               return Cell{row ? (*listed)[row - 1].second : all};
                                             }}}});
    }
    const auto found = std::ranges::find_if(items, [&](const auto& item) { return item.first == current; });
    setCurrentIndex(found == items.end() ? 0 : static_cast<int>(found - items.begin()) + 1);
    setEnabled(!items.empty());
  }

 private:
  std::string all_;
  TableModel* model_ = new TableModel(this);
  std::shared_ptr<Items> items_;
};

class FilterBar : public QWidget {
 public:
  explicit FilterBar(Session& session) : session_(session) {
    for (QLineEdit* edit : {from_, to_}) {
      edit->setObjectName(edit == from_ ? "filter-from" : "filter-to");
      edit->setPlaceholderText(edit == from_ ? "from: s or UTC" : "to: s or UTC");
      edit->setToolTip(
          plain_tip("Seconds from the start, such as 1.5, or a time in UTC, such as 14:03:07.5"));
      edit->setAccessibleName(edit->placeholderText());
      edit->setFixedWidth(fontMetrics().horizontalAdvance("00:00:00.000000") + 12);
      edit->installEventFilter(this);
      connect(edit, &QLineEdit::returnPressed, this, [this] { take_times(); });
      connect(edit, &QLineEdit::textEdited, this, [this] { clear_->setEnabled(true); });
    }
    fill(this,
         column_of({row_of({label("Filter"), group_, sender_, point_, from_, to_, clear_}), problem_},
                   nullptr),
         0);
    setFocusProxy(group_);
    connect(&session, &Session::state_changed, this, [this] { show_filter(); });
    connect(&session, &Session::scene_changed, this, [this](bool fresh) {
      if (fresh) end_editing();
    });
  }

 private:
  // The two ends are one range, so going from one to the other does not finish it.
  bool eventFilter(QObject* /*edit*/, QEvent* event) override {
    const QWidget* next = QApplication::focusWidget();
    if (event->type() == QEvent::FocusOut && next != from_ && next != to_) take_times();
    return false;
  }

  template <class Value>
  std::function<void(std::optional<Value>)> setter(std::optional<Value> Filter::*part) {
    return [this, part](std::optional<Value> value) {
      Filter filter = session_.filter();
      filter.*part = std::move(value);
      session_.set_filter(filter);
    };
  }

  void show_filter() {
    const Scene& scene = *session_.scene();
    const Filter& filter = session_.filter();
    Choice<std::string>::Items points;
    for (const analyzer::Point& point : scene.analysis->points)
      points.emplace_back(point.name, printable(point.name));
    group_->offer(scene.all_groups, filter.group);
    sender_->offer(scene.all_senders, filter.sender);
    point_->offer(points, filter.point);
    const bool editing = from_->isModified() || to_->isModified();
    clear_->setEnabled(editing || !filter.empty());
    if (editing) return;
    const auto text_of = [&](Time time) {
      return as_clock_ ? qs(clock_text(time, scene.extent)) : qs(scene.time_text(time)).chopped(2);
    };
    // Setting even the same text would drop the selection that typing is about to replace.
    const auto show = [](QLineEdit* edit, const QString& text) {
      if (edit->text() != text) edit->setText(text);
    };
    show(from_, filter.time ? text_of(filter.time->first) : "");
    show(to_, filter.time ? text_of(filter.time->second) : "");
  }

  // What cannot be read stays as it was typed, and the filter as it was.
  void take_times() {
    if (!from_->isModified() && !to_->isModified()) return;
    Filter filter = session_.filter();
    try {
      filter.time =
          parse_time_range(from_->text().toStdString(), to_->text().toStdString(), session_.scene()->extent);
    } catch (const Error& error) {
      return problem_->say(Tone::bad, qs(error.what()));
    }
    as_clock_ = from_->text().contains(':') || to_->text().contains(':');
    end_editing();
    session_.set_filter(filter);
    show_filter();
  }

  void end_editing() {
    from_->setModified(false);
    to_->setModified(false);
    problem_->say(Tone::plain, {});
  }

  void clear() {
    end_editing();
    session_.set_filter({});
    show_filter();
  }

  Session& session_;
  Choice<Gid>* group_ = new Choice<Gid>("filter-group", "All groups", 22, setter(&Filter::group));
  Choice<Sender>* sender_ = new Choice<Sender>("filter-sender", "All senders", 14, setter(&Filter::sender));
  Choice<std::string>* point_ =
      new Choice<std::string>("filter-point", "All points", 8, setter(&Filter::point));
  QLineEdit* from_ = new QLineEdit;
  QLineEdit* to_ = new QLineEdit;
  QPushButton* clear_ = button("clear-filter", "Clear", [this] { clear(); });
  Banner* problem_ = new Banner("filter-problem");
  bool as_clock_ = false;  // times are shown as they were last typed
};

}  // namespace

QWidget* make_filter_bar(Session& session) { return new FilterBar(session); }

}  // namespace mcscope::gui

#include "gui/views/filter_bar.hpp"

#include <QComboBox>
#include <QLineEdit>
#include <QListView>
#include <cmath>

#include "base/text.hpp"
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
      edit->setPlaceholderText(edit == from_ ? "from (s)" : "to (s)");
      edit->setAccessibleName(edit->placeholderText());
      edit->setFixedWidth(fontMetrics().horizontalAdvance("0000.000000") + 12);
      connect(edit, &QLineEdit::editingFinished, this, [this] { take_times(); });
    }
    fill(this, row_of({label("Filter"), group_, sender_, point_, from_, to_, clear_}), 0);
    setFocusProxy(group_);
    connect(&session, &Session::state_changed, this, [this] { show_filter(); });
  }

 private:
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
    clear_->setEnabled(!filter.empty());
    if (from_->isModified() || to_->isModified()) return;
    from_->setText(filter.time ? qs(scene.time_text(filter.time->first)).chopped(2) : "");
    to_->setText(filter.time ? qs(scene.time_text(filter.time->second)).chopped(2) : "");
  }

  // An end that is empty, or no number, is that of the recording.
  void take_times() {
    if (!from_->isModified() && !to_->isModified()) return;
    const Interval extent = session_.scene()->extent;
    const auto time_in = [&](QLineEdit* edit, Time otherwise) -> Time {
      edit->setModified(false);
      bool number = false;
      const double offset = edit->text().toDouble(&number) * kSecond;
      if (!number || !std::isfinite(offset)) return otherwise;
      return extent.from +
             std::llround(std::clamp(offset, 0.0, static_cast<double>(extent.to - extent.from)));
    };
    const Time from = time_in(from_, extent.from);
    const Time to = time_in(to_, extent.to);
    Filter filter = session_.filter();
    filter.time = {std::min(from, to), std::max(from, to)};
    if (from == extent.from && to == extent.to) filter.time.reset();
    session_.set_filter(filter);
    show_filter();
  }

  Session& session_;
  Choice<Gid>* group_ = new Choice<Gid>("filter-group", "All groups", 22, setter(&Filter::group));
  Choice<Sender>* sender_ = new Choice<Sender>("filter-sender", "All senders", 14, setter(&Filter::sender));
  Choice<std::string>* point_ =
      new Choice<std::string>("filter-point", "All points", 8, setter(&Filter::point));
  QLineEdit* from_ = new QLineEdit;
  QLineEdit* to_ = new QLineEdit;
  QPushButton* clear_ = button("clear-filter", "Clear", [this] { session_.set_filter({}); });
};

}  // namespace

QWidget* make_filter_bar(Session& session) { return new FilterBar(session); }

}  // namespace mcscope::gui

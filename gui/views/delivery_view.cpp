// The delivery matrix, with the chosen cell's ledger beneath.
#include <QCheckBox>
#include <QHeaderView>

#include "gui/models/tables.hpp"
#include "gui/views/view.hpp"

namespace mcscope::gui {
namespace {

class DeliveryView : public View {
 public:
  explicit DeliveryView(const Shell& shell) : View(shell) {
    matrix_->horizontalHeader()->setMinimumSectionSize(120);
    // One long name must not push the other columns out of view.
    matrix_->horizontalHeader()->setMaximumSectionSize(360);
    matrix_->horizontalHeader()->disconnect(SIGNAL(sectionPressed(int)), matrix_);
    connect(matrix_->horizontalHeader(), &QHeaderView::sectionClicked, this,
            [this](int column) { toggle(column); });
    matrix_->on_space = [this](const QModelIndex& index) { toggle(index.column()); };
    matrix_->on_current = [this](const QModelIndex& index) { pick(index); };
    matrix_->on_activated = [this](const QModelIndex& index) {
      pick(index);
      shell_.go(Page::journey);
    };
    link(spans_, Page::journey);
    all_open_->setObjectName("show-qps");
    connect(all_open_, &QCheckBox::clicked, this, [this](bool open) {
      open_by_default_ = open;
      toggled_.clear();
      show_scene();
      show_selection();
    });
    QWidget* top = column_of(
        {row_of({paragraph("hint",
                           "Streams against the places that saw or wanted them. "
                           "Click a heading to open it, and double-click a cell to follow a message."),
                 all_open_}),
         matrix_},
        matrix_);
    QWidget* bottom = column_of({row_of({place_, sum_}), spans_}, spans_);
    fill(this, splitter("delivery-down", Qt::Vertical, {{top, 60}, {bottom, 40}}));
    setFocusProxy(matrix_);
  }

 private:
  void forget() override {
    toggled_.clear();
    open_by_default_.reset();
  }

  void show_scene() override {
    const bool open = open_by_default_.value_or(scene_->places.size() <= 8);
    all_open_->setChecked(open);
    all_open_->setVisible(scene_->analysis->places.size() > scene_->analysis->points.size());
    columns_ = matrix_columns(*scene_, [&](const MatrixColumn& column) {
      return (open && !column.fold) != toggled_.contains(key_of(column));
    });
    matrix_->set_table(matrix_table(scene_, columns_), qs(scene_->no_streams_text()));
    show_row(std::nullopt);
  }

  void show_selection() override {
    if (scene_->streams.empty() || columns_.empty()) return;
    const auto stream =
        std::ranges::find(scene_->streams, selection().stream.value_or(scene_->streams.front()));
    if (stream == scene_->streams.end()) return;
    const PlaceId place = selection().place.value_or(columns_.front().place);
    const PointId point = scene_->analysis->places[place].point;
    const auto column_of_place = [&](PlaceId wanted) {
      return std::ranges::find_if(
          columns_, [&](const MatrixColumn& each) { return !each.fold && each.place == wanted; });
    };
    auto column = column_of_place(place);
    if (column == columns_.end()) column = column_of_place(point);
    if (column == columns_.end() && std::ranges::binary_search(scene_->points, point))
      column = std::ranges::find(columns_, scene_->folds.results[point].fold, &MatrixColumn::fold);
    if (column == columns_.end()) return;
    matrix_->point_at(static_cast<int>(stream - scene_->streams.begin()),
                      static_cast<int>(column - columns_.begin()));
    show_row(scene_->row_at(*stream, place));
  }

  // By name, which a live update keeps.
  std::pair<std::string, bool> key_of(const MatrixColumn& column) const {
    return {scene_->analysis->point_of(column.place).name, column.fold.has_value()};
  }

  void toggle(int column) {
    if (column < 0) return;
    const bool fold = columns_[column].fold.has_value();
    const int row = std::max(matrix_->currentIndex().row(), 0);
    const auto key = key_of(columns_[column]);
    if (!toggled_.insert(key).second) toggled_.erase(key);
    show_scene();
    // A fold's own column stays current, so that the same key closes it again.
    fold ? matrix_->setCurrentIndex(matrix_->model()->index(row, column)) : show_selection();
  }

  void pick(const QModelIndex& index) {
    const StreamId stream = scene_->streams[index.row()];
    Selection chosen{.group = scene_->analysis->streams[stream].mgid, .stream = stream};
    chosen.place = shown_place(*scene_, stream, columns_[index.column()]);
    const auto row = scene_->row_at(stream, *chosen.place);
    if (row) {
      const auto& spans = scene_->analysis->rows[*row].spans;
      auto span = std::ranges::find_if(spans, [&](const analyzer::Span& each) {
        return scene_->filter.admits_time(each.when) &&
               (each.outcome == analyzer::Outcome::missing || each.outcome == analyzer::Outcome::duplicated);
      });
      if (span != spans.end()) chosen = selection_of_span(*scene_, *row, span - spans.begin());
    }
    choose(chosen);
    show_row(row);
  }

  void show_row(std::optional<size_t> row) {
    place_->setText(row ? qs(scene_->analysis->place_name(scene_->analysis->rows[*row].place)) : "");
    sum_->setText(row ? qs(ledger_sum(*scene_, *row)) : "");
    spans_->set_table(row ? span_table(scene_, *row) : Table{},
                      row ? qs(no_spans_text(*scene_, *row))
                          : "Choose a cell to list the messages that did not plainly arrive.");
  }

  ListView* matrix_ = new ListView("matrix", nullptr, {.lines = 2, .tinted = true});
  ListView* spans_ = new ListView("spans");
  QCheckBox* all_open_ = new QCheckBox("Show QPs and sockets");
  QLabel* place_ = label({}, 1, true);
  QLabel* sum_ = paragraph("ledger-sum");
  std::vector<MatrixColumn> columns_;
  std::optional<bool> open_by_default_;
  std::set<std::pair<std::string, bool>> toggled_;
};

}  // namespace

View* make_delivery_view(const Shell& shell) { return new DeliveryView(shell); }

}  // namespace mcscope::gui

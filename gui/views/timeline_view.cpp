// The timeline: zooming, panning, measuring and choosing in its lanes.
#include <QAbstractScrollArea>
#include <QCheckBox>
#include <QHelpEvent>
#include <QScrollBar>
#include <QToolTip>
#include <cmath>

#include "base/text.hpp"
#include "gui/models/tables.hpp"
#include "gui/views/timeline_painter.hpp"
#include "gui/views/view.hpp"

namespace mcscope::gui {
namespace {

constexpr int kReach = 4;  // how many pixels a click may miss a mark by
constexpr std::array kFaults{Layer::missing, Layer::duplicated, Layer::reordered};

class Lanes : public QAbstractScrollArea {
 public:
  std::function<void(const Selection&)> on_chosen;
  std::function<void()> on_activated;
  std::function<void()> on_changed;  // the range, the measure or whether it follows

  Lanes() {
    setAccessibleName("Timeline");
    setFocusPolicy(Qt::StrongFocus);
    viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
    verticalScrollBar()->setSingleStep(20);
  }

  void set_scene(ScenePtr scene) {
    scene_ = std::move(scene);
    if (scene_ != empty_scene() && std::exchange(filtered_time_, scene_->filter.time) != scene_->filter.time)
      range_.reset();
    list_lanes();
  }

  void forget() {
    range_.reset();
    measure_.reset();
    history_.clear();
    open_.clear();
  }

  void point_at(std::optional<PlaceId> place, std::optional<Time> time) {
    const bool moved = std::exchange(cursor_, time) != time;

    const int index = lane_of(place);
    if (std::exchange(lane_, index) != index || moved) reveal();
    viewport()->update();
  }

  bool shows_all() const { return !range_; }
  const std::optional<std::pair<Time, Time>>& measure() const { return measure_; }
  void fit() { set_axis(whole(), true); }
  // Keeps the part that is in view while more arrives.
  void hold() {
    range_ = {axis().from, axis().to};
    on_changed();
  }
  void zoom(double factor) {
    const Axis now = axis();
    const bool at_cursor = cursor_ && now.from <= *cursor_ && *cursor_ < now.to;
    set_axis(now.zoomed(at_cursor ? *cursor_ : now.from + now.span() / 2, factor, limits()));
  }
  void zoom_to_measure() {
    if (!measure_) return;
    const auto [from, to] = *std::exchange(measure_, std::nullopt);
    set_axis(Axis{from, to + 1, 1}.zoomed(from + (to - from) / 2, 0.9, limits()), true);
  }
  void drop_measure() {
    measure_.reset();
    changed();
  }

  // Returns whether there was one.
  bool step_to_fault(bool forward) {
    const Time now = cursor_.value_or(forward ? kAlways : kForever);
    const Mark* best = nullptr;
    for (const Lane& lane : scene_->lanes) {
      for (const Layer layer : kFaults) {
        const Mark* mark = lane[layer].next(now, forward);
        if (mark &&
            (!best || (forward ? mark->when.from < best->when.from : mark->when.from > best->when.from)))
          best = mark;
      }
    }
    if (best) choose(selection_of_span(*scene_, best->owner, best->item));
    return best != nullptr;
  }

 private:
  int band() const { return fontMetrics().height() + 9; }  // the ruler's and the legend's height
  int left() const { return fontMetrics().averageCharWidth() * 29; }
  int lanes_height() const { return viewport()->height() - 2 * band(); }
  int lane_height() const {
    const int least = 2 * fontMetrics().height() + 4;
    return std::clamp(lanes_height() / std::max(1, static_cast<int>(shown_.size())), least, 3 * least);
  }
  int lane_at(int y) const {
    const int lane = (y - band() + verticalScrollBar()->value()) / lane_height();
    return y >= band() && y < band() + lanes_height() && lane < std::ssize(shown_) ? lane : -1;
  }

  Interval limits() const {
    // What was not judged must not seem to be without faults.
    const Interval all = scene_->filter.time
                             ? scene_->when
                             : Interval{std::clamp(scene_->when.from, scene_->extent.from, scene_->extent.to),
                                        scene_->extent.to};
    const Duration margin = std::max((all.to - all.from) / 80, kMicrosecond);
    return {all.from - margin, all.to + margin};
  }
  Axis whole() const { return {limits().from, limits().to, std::max(viewport()->width() - left(), 1)}; }
  Axis axis() const { return range_ ? Axis{range_->first, range_->second, whole().width} : whole(); }
  Time time_at(int x) const { return axis().time(std::clamp(x - left(), 0, axis().width)); }
  Interval around(int x) const { return {time_at(x - kReach), time_at(x + kReach)}; }

  void set_axis(const Axis& wanted, bool remember = false) {
    if (remember) history_.push_back(range_);
    range_ = {wanted.from, wanted.to};
    if (wanted.span() >= whole().span()) range_.reset();
    changed();
  }
  void changed() {
    viewport()->update();
    on_changed();
  }
  void pan(int pixels) {
    set_axis(axis().moved(static_cast<Duration>(static_cast<double>(axis().span()) * pixels / axis().width),
                          limits()));
  }

  // A fold goes by the name of its first point, which a live update keeps.
  const std::string& key_of(size_t fold) const {
    return scene_->analysis->points[scene_->folds.points[fold].front()].name;
  }
  bool is_open(const Lane& lane) const { return lane.fold && open_.contains(key_of(*lane.fold)); }

  void list_lanes() {
    shown_.clear();
    for (const Lane& lane : scene_->lanes) {
      if (!lane.fold || lane.heads_fold || is_open(lane)) shown_.push_back(&lane);
    }
    lane_ = std::min(lane_, static_cast<int>(shown_.size()) - 1);
    lay_out();
  }

  // The place's own, or that of its closed fold.
  int lane_of(std::optional<PlaceId> place) const {
    const auto own = std::ranges::find_if(
        scene_->lanes, [&](const Lane& lane) { return !lane.heads_fold && lane.place == place; });
    if (!place || own == scene_->lanes.end()) return -1;
    const auto shown = !own->fold || is_open(*own) ? std::ranges::find(shown_, &*own)
                                                   : std::ranges::find(shown_, own->fold, &Lane::fold);
    return static_cast<int>(shown - shown_.begin());
  }

  void toggle_fold() {
    const auto fold = lane_ < 0 ? std::nullopt : shown_[lane_]->fold;
    if (!fold) return;
    if (!open_.insert(key_of(*fold)).second) open_.erase(key_of(*fold));
    list_lanes();
    lane_ = static_cast<int>(std::ranges::find(shown_, fold, &Lane::fold) - shown_.begin());
    reveal();
  }

  void lay_out() {
    verticalScrollBar()->setRange(
        0, std::max(0, static_cast<int>(shown_.size()) * lane_height() - lanes_height()));
    verticalScrollBar()->setPageStep(lanes_height());
    viewport()->update();
  }

  void reveal() {
    const Axis now = axis();
    if (cursor_ && (*cursor_ < now.from || *cursor_ >= now.to))
      set_axis(now.moved(*cursor_ - now.from - now.span() / 2, limits()));
    if (lane_ < 0) return;
    const int top = lane_ * lane_height();
    verticalScrollBar()->setValue(
        std::min(top, std::max(verticalScrollBar()->value(), top + lane_height() - lanes_height())));
  }

  void choose(const Selection& chosen) {
    point_at(chosen.place, chosen.time);
    on_chosen(chosen);
  }

  void choose_at(int index, Time time, const Interval& near) {
    const Lane& lane = *shown_[index];
    Selection chosen{.place = lane.place, .time = time};
    for (const StreamId stream : scene_->streams) {
      if (!chosen.stream && lane.place && scene_->row_at(stream, *lane.place)) chosen.stream = stream;
    }
    for (const Layer layer : {Layer::event, Layer::mlid, Layer::leave, Layer::join, Layer::refused}) {
      const Mark* mark = lane[layer].touching(near);
      if (!mark) continue;
      const analyzer::TimelineEvent& event = scene_->analysis->timeline[mark->item];
      chosen = {.group = event.mgid, .place = event.point, .time = event.time};
      if (event.at.frame != 0) chosen.frame = event.at;
    }
    for (const Layer layer : {Layer::unknown, Layer::reordered, Layer::duplicated, Layer::missing}) {
      const Mark* mark = lane[layer].touching(near);
      if (!mark) continue;
      chosen = selection_of_span(*scene_, mark->owner, mark->item);
      // Well inside a long run, the message meant is the one at the pointer.
      if (mark->when.from < near.from)
        chosen = {.group = chosen.group, .stream = chosen.stream, .place = chosen.place, .time = time};
    }
    cursor_ = chosen.time;
    lane_ = index;
    reveal();
    viewport()->update();
    on_chosen(chosen);
  }

  void paintEvent(QPaintEvent* /*event*/) override {
    QPainter painter(viewport());
    painter.fillRect(viewport()->rect(), palette().base());
    if (scene_->lanes.empty()) {
      painter.setPen(faint(palette()));
      return painter.drawText(viewport()->rect(), Qt::AlignCenter, "Nothing here has a time.");
    }
    TimelinePainter timeline(painter, *this, *scene_, axis(), left());
    const int height = lane_height();
    const int scrolled = verticalScrollBar()->value();
    for (int lane = scrolled / height; lane < std::ssize(shown_) && lane * height < scrolled + lanes_height();
         ++lane) {
      timeline.lane(*shown_[lane], band() + lane * height - scrolled, height, lane == lane_,
                    is_open(*shown_[lane]));
    }
    timeline.ruler(band());
    timeline.legend(viewport()->height() - band(), band());
    paint_cursor_and_measure(painter);
  }

  void paint_cursor_and_measure(QPainter& painter) const {
    QColor colour = palette().color(QPalette::Highlight);
    const Axis now = axis();
    if (const int column = cursor_ ? now.column(*cursor_) : -1; column >= 0 && column < now.width) {
      // Dashed, so that it hides no mark.
      painter.setPen(QPen(colour, 1, Qt::DashLine));
      painter.drawLine(left() + column, band(), left() + column, band() + lanes_height());
      painter.fillRect(left() + column - 2, band() - 5, 5, 5, colour);
    }
    if (!measure_) return;
    const int from = left() + std::max(now.column(measure_->first), 0);
    const int to = left() + now.column(measure_->second);
    const QString text = qs(duration_text(measure_->second - measure_->first));
    QRect tag(0, 2, fontMetrics().horizontalAdvance(text) + 12, band() - 4);
    tag.moveLeft(std::min((from + to - tag.width()) / 2, viewport()->width() - tag.width()));
    painter.fillRect(tag, colour);
    painter.setPen(palette().color(QPalette::HighlightedText));
    painter.drawText(tag, Qt::AlignCenter, text);
    colour.setAlpha(50);
    painter.fillRect(from, band(), to - from + 1, lanes_height(), colour);
  }

  void resizeEvent(QResizeEvent* /*event*/) override { lay_out(); }

  bool viewportEvent(QEvent* event) override {
    if (event->type() != QEvent::ToolTip) return QAbstractScrollArea::viewportEvent(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    std::string tip;
    if (const int lane = lane_at(help->y()); lane >= 0) {
      tip = help->x() < left() ? full_name(*scene_, *shown_[lane])
                               : describe(*scene_, *shown_[lane], around(help->x()));
    }
    QToolTip::showText(help->globalPos(), tip.empty() ? QString() : plain_tip(qs(tip)), this);
    return true;
  }

  void wheelEvent(QWheelEvent* event) override {
    const int x = event->position().toPoint().x();
    const QPoint turn = event->angleDelta();
    if (x < left()) return QAbstractScrollArea::wheelEvent(event);
    if (std::abs(turn.x()) > std::abs(turn.y())) return pan(-turn.x());
    if (event->modifiers().testFlag(Qt::ShiftModifier)) return pan(-turn.y());
    set_axis(axis().zoomed(time_at(x), std::pow(1.5, turn.y() / 120.0), limits()));
  }

  void mousePressEvent(QMouseEvent* event) override {
    pressed_ = event->position().toPoint();
    dragging_ = false;
  }

  void mouseMoveEvent(QMouseEvent* event) override {
    const QPoint at = event->position().toPoint();
    dragging_ |= (at - pressed_).manhattanLength() > kReach;
    if (!dragging_ || event->buttons() == Qt::NoButton) return;
    if (event->buttons() == Qt::LeftButton && !event->modifiers().testFlag(Qt::ShiftModifier)) {
      measure_ = {time_at(std::min(pressed_.x(), at.x())), time_at(std::max(pressed_.x(), at.x()))};
      return changed();
    }
    verticalScrollBar()->setValue(verticalScrollBar()->value() + pressed_.y() - at.y());
    pan(std::exchange(pressed_, at).x() - at.x());
  }

  void mouseReleaseEvent(QMouseEvent* event) override {
    if (dragging_ || event->button() != Qt::LeftButton) return;
    drop_measure();
    const int lane = lane_at(pressed_.y());
    const Time time = pressed_.x() < left() ? cursor_.value_or(scene_->extent.from) : time_at(pressed_.x());
    if (lane < 0) return;
    choose_at(lane, time, pressed_.x() < left() ? Interval{time, time} : around(pressed_.x()));
    if (pressed_.x() < left() && shown_[lane]->heads_fold) toggle_fold();
  }

  void mouseDoubleClickEvent(QMouseEvent* event) override {
    dragging_ = true;
    const int lane = lane_at(pressed_.y());
    if (event->button() == Qt::LeftButton && lane >= 0 &&
        (pressed_.x() >= left() || !shown_[lane]->heads_fold))
      on_activated();
  }

  void step_lane(int by) {
    if (scene_->lanes.empty()) return;
    const Time time = cursor_.value_or(axis().from + axis().span() / 2);
    choose_at(std::clamp(lane_ + by, 0, static_cast<int>(shown_.size()) - 1), time, {time, time});
  }

  // Moves the measure's end, or begins one at the cursor.
  void stretch_measure(int direction) {
    const Time start = cursor_.value_or(axis().from + axis().span() / 2);
    Time end = !measure_ ? start : measure_->first < start ? measure_->first : measure_->second;
    end = std::clamp(end + direction * axis().span() / 50, limits().from, limits().to);
    measure_ = {std::min(start, end), std::max(start, end)};
    changed();
  }

  void keyPressEvent(QKeyEvent* event) override {
    const bool shift = event->modifiers().testFlag(Qt::ShiftModifier);
    switch (event->key()) {
      case Qt::Key_Plus:
      case Qt::Key_Equal: return zoom(2);
      case Qt::Key_Minus: return zoom(0.5);
      case Qt::Key_0:
      case Qt::Key_Home: return fit();
      case Qt::Key_Left: return shift ? stretch_measure(-1) : pan(-axis().width / 8);
      case Qt::Key_Right: return shift ? stretch_measure(1) : pan(axis().width / 8);
      case Qt::Key_Up: return step_lane(-1);
      case Qt::Key_Down: return step_lane(1);
      case Qt::Key_N:
      case Qt::Key_P: step_to_fault(event->key() == Qt::Key_N); return;
      case Qt::Key_Space: return toggle_fold();
      case Qt::Key_Z: return zoom_to_measure();
      case Qt::Key_Escape: return drop_measure();
      case Qt::Key_Return:
      case Qt::Key_Enter: return on_activated();
      case Qt::Key_Backspace:
        if (history_.empty()) return;
        range_ = history_.back();
        history_.pop_back();
        return changed();
      default: QAbstractScrollArea::keyPressEvent(event);
    }
  }

  using Range = std::optional<std::pair<Time, Time>>;

  ScenePtr scene_ = empty_scene();
  std::vector<const Lane*> shown_;
  std::set<std::string> open_;
  Range range_;  // none shows everything, and so follows a live capture
  Range measure_;
  Range filtered_time_;
  std::vector<Range> history_;
  std::optional<Time> cursor_;
  int lane_ = -1;
  QPoint pressed_;
  bool dragging_ = false;
};

class TimelineView : public View {
 public:
  TimelineView(const Shell& shell, bool events) : View(shell) {
    lanes_->setObjectName(events ? "timeline" : "overview");
    lanes_->on_chosen = [this](const Selection& chosen) {
      choose(chosen);
      point_at_event();
    };
    lanes_->on_activated = [this] {
      if (selection().stream || selection().frame)
        shell_.go(selection().stream ? Page::journey : Page::packets);
    };
    lanes_->on_changed = [this] { show_controls(); };
    connect(&shell.session, &Session::state_changed, this, [this] { show_controls(); });
    follow_->setObjectName("follow-live");
    connect(follow_, &QCheckBox::clicked, this, [this](bool on) { on ? lanes_->fit() : lanes_->hold(); });
    QLabel* hint = label("Wheel: zoom · drag: measure · right-drag: pan");
    hint->setForegroundRole(QPalette::PlaceholderText);
    hint->setMinimumWidth(1);
    QWidget* controls = row_of({button("zoom-in", "Zoom in", [this] { lanes_->zoom(2); }),
                                button("zoom-out", "Zoom out", [this] { lanes_->zoom(0.5); }),
                                button("fit", "Fit", [this] { lanes_->fit(); }),
                                button("earlier-fault", "Previous fault", [this] { step_to_fault(false); }),
                                button("later-fault", "Next fault", [this] { step_to_fault(true); }),
                                zoom_to_, filter_to_, nullptr, hint, follow_, hidden_});
    setFocusProxy(lanes_);
    if (!events) {
      fill(this, column_of({lanes_, controls}, lanes_), 0);
      return;
    }
    events_ = new ListView("events");
    link(events_, Page::packets);
    events_->on_current = [this, linked = events_->on_current](const QModelIndex& index) {
      linked(index);
      lanes_->point_at(selection().place, selection().time);
    };
    fill(this, splitter("timeline-down", Qt::Vertical,
                        {{column_of({controls, lanes_}, lanes_), 75}, {events_, 25}}));
  }

 private:
  void forget() override { lanes_->forget(); }

  void show_scene() override {
    lanes_->set_scene(scene_);
    show_controls();
    if (!events_) return;
    events_->set_table(event_table(scene_));
    events_->setVisible(!scene_->events.empty());
  }

  void show_selection() override {
    lanes_->point_at(selection().place, selection().time);
    point_at_event();
  }

  void point_at_event() {
    if (!events_ || !selection().time) return;
    const auto time_of = [this](uint32_t id) { return scene_->analysis->timeline[id].time; };
    const auto found = std::ranges::lower_bound(scene_->events, *selection().time, {}, time_of);
    if (found == scene_->events.end() || time_of(*found) != selection().time)
      return events_->clearSelection();
    events_->point_at(static_cast<int>(found - scene_->events.begin()));
  }

  void show_controls() {
    zoom_to_->setVisible(lanes_->measure().has_value());
    filter_to_->setVisible(lanes_->measure().has_value());
    follow_->setVisible(shell_.session.following());
    follow_->setChecked(lanes_->shows_all());
    hidden_->setVisible(scene_->hidden_lanes > 0);
    hidden_->setText(qs("Show " + counted(scene_->hidden_lanes, "hidden lane")));
  }

  void step_to_fault(bool forward) {
    if (!lanes_->step_to_fault(forward))
      shell_.inform(forward ? "There is no later fault" : "There is no earlier fault");
  }

  void filter_to_measure() {
    Filter filter = shell_.session.filter();
    filter.time = lanes_->measure();
    lanes_->drop_measure();
    shell_.session.set_filter(filter);
  }

  Lanes* lanes_ = new Lanes;
  ListView* events_ = nullptr;
  QCheckBox* follow_ = new QCheckBox("Follow");
  QPushButton* zoom_to_ = button("zoom-to-range", "Zoom to range", [this] { lanes_->zoom_to_measure(); });
  QPushButton* filter_to_ = button("filter-to-range", "Filter to range", [this] { filter_to_measure(); });
  QPushButton* hidden_ = button("show-hidden-lanes", {}, [this] { shell_.session.set_filter({}); });
};

}  // namespace

View* make_timeline_view(const Shell& shell, bool events) { return new TimelineView(shell, events); }

}  // namespace mcscope::gui

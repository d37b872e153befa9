#include "gui/views/replication_view.hpp"

#include <QHelpEvent>
#include <QScrollBar>
#include <QToolTip>

#include "analyzer/overview/summary.hpp"
#include "base/text.hpp"
#include "gui/views/tree_painter.hpp"
#include "gui/views/view.hpp"

namespace mcscope::gui {
namespace {

class ReplicationView : public View {
 public:
  explicit ReplicationView(const Shell& shell) : View(shell) {
    picture_->on_chosen = [this](const Selection& chosen) {
      choose(chosen);
      show_selection();
    };
    picture_->on_activated = [this] {
      if (selection().stream) shell_.go(Page::journey);
    };
    fill(this, picture_, 0);
  }

 private:
  void forget() override { picture_->close_folds(); }
  void show_scene() override { picture_->set_scene(scene_); }
  void show_selection() override { picture_->set_selection(selection()); }

  TreePicture* picture_ = new TreePicture;
};

}  // namespace

View* make_replication_view(const Shell& shell) { return new ReplicationView(shell); }

TreePicture::TreePicture() {
  setObjectName("replication");
  setAccessibleName("Replication tree and heat map");
  setFocusPolicy(Qt::StrongFocus);
  viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
  verticalScrollBar()->setSingleStep(20);
}

void TreePicture::set_scene(ScenePtr scene) {
  scene_ = std::move(scene);
  lay_out();
}

void TreePicture::set_selection(const Selection& selection) {
  selection_ = selection;
  viewport()->update();
}

void TreePicture::lay_out() {
  tree_ = TreeLayout(*scene_, open_, viewport()->rect().adjusted(8, margin() + 2, -8, -margin()),
                     {fontMetrics().averageCharWidth(), fontMetrics().height()});
  if (current_ >= tree_.items().size()) current_.reset();
  verticalScrollBar()->setRange(0, std::max(0, tree_.height() - tree_.area().height()));
  verticalScrollBar()->setPageStep(tree_.area().height());
  scrollContentsBy(0, 0);
}

std::optional<size_t> TreePicture::item_at(QPoint at) const {
  for (size_t index = 0; tree_.area().contains(at) && index < tree_.items().size(); ++index) {
    const TreeLayout::Item& item = tree_.items()[index];
    if (tree_.in_view(item) && (tree_.node_box(item).contains(at) || tree_.link_box(item).contains(at) ||
                                tree_.heat_box(item).contains(at)))
      return index;
  }
  return std::nullopt;
}

bool TreePicture::has_spot(const TreeLayout::Item& item, QPoint at) const {
  return !item.branch->points.empty() && tree_.heat_box(item).contains(at);
}

// A cell is narrow, so its neighbours count too.
TreePicture::Spot TreePicture::spot_at(const TreeLayout::Item& item, QPoint at) const {
  using analyzer::HeatMap;
  const HeatMap& map = scene_->replication.heat;
  const QRect box = tree_.heat_box(item);
  const size_t lines = std::min(item.branch->points.size(), tree_.heat_lines(item));
  const auto points =
      HeatMap::points_in_line(item.branch->points, lines, (at.y() - box.top()) * lines / box.height());
  const size_t middle = (at.x() - box.left()) * HeatMap::kColumns / box.width();
  Spot spot{points.front(), map.time_of(middle), map.line_of(points.front())[middle]};
  for (const size_t column : {middle, middle - 1, middle + 1}) {
    for (const PointId point : column < HeatMap::kColumns ? points : points.first(0)) {
      const analyzer::Heat heat = map.line_of(point)[column];
      if (heat > spot.heat && (column == middle || spot.heat <= analyzer::Heat::received))
        spot = {point, map.time_of(column), heat};
    }
  }
  return spot;
}

std::string TreePicture::tip_at(QPoint at) const {
  const auto index = item_at(at);
  if (!index) return tree_.area().contains(at) ? "" : scene_->replication.basis;
  const Analysis& analysis = *scene_->analysis;
  const TreeLayout::Item& item = tree_.items()[*index];
  if (has_spot(item, at)) {
    const Spot spot = spot_at(item, at);
    return fmt::format("{} at {}: {}", printable(analysis.points[spot.point].name),
                       scene_->time_text(spot.when.from), name_of(spot.heat));
  }
  std::string tip = item.branch->name + '\n' + item.branch->detail;
  for (const analyzer::Branch::Fault& fault : item.branch->faults) {
    tip += fmt::format("\nIncident {}: {}", fault.incident + 1,
                       printable(incident_title(analysis, analysis.incidents[fault.incident])));
  }
  return tip;
}

void TreePicture::choose_item(size_t index) {
  current_ = index;
  const TreeLayout::Item& item = tree_.items()[index];
  const analyzer::Branch& branch = *item.branch;
  if (!tree_.in_view(item) || item.below.empty()) {
    verticalScrollBar()->setValue(
        std::min(item.top, std::max(verticalScrollBar()->value(), item.bottom - tree_.area().height())));
  }
  viewport()->update();
  const analyzer::Replication& picture = scene_->replication;
  if (!branch.faults.empty() && (!item.heading || !item.has_heat() || branch.points.empty())) {
    on_chosen(selection_of_incident(*scene_, branch.faults.front().incident));
  } else if (!branch.points.empty()) {
    on_chosen(selection_of_point(*scene_, picture.folds.worst_of(branch.points), picture.heat.when()));
  }
}

// A member closes its fold.
void TreePicture::toggle(size_t index) {
  if (tree_.items()[index].branch->folded.empty()) index = tree_.items()[index].heading.value_or(index);
  const TreeLayout::Item& item = tree_.items()[index];
  if (item.branch->folded.empty()) return;
  const TreeLayout::FoldKey key = TreeLayout::key_of(*scene_, *item.branch, item.depth);
  if (!open_.insert(key).second) open_.erase(key);
  lay_out();
  choose_item(index);
}

void TreePicture::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(viewport());
  painter.fillRect(viewport()->rect(), palette().base());
  if (tree_.items().empty()) return;
  TreePainter drawing(painter, *viewport(), *scene_, tree_, selection_);
  for (size_t index = 0; index < tree_.items().size(); ++index) {
    if (tree_.in_view(tree_.items()[index])) drawing.item(tree_.items()[index], index == current_);
  }
  drawing.heading(margin());
  drawing.legend(margin());
}

void TreePicture::resizeEvent(QResizeEvent* /*event*/) { lay_out(); }

void TreePicture::scrollContentsBy(int /*across*/, int /*down*/) {
  tree_.scroll_to(verticalScrollBar()->value());
  viewport()->update();
}

bool TreePicture::viewportEvent(QEvent* event) {
  if (event->type() != QEvent::ToolTip) return QAbstractScrollArea::viewportEvent(event);
  const auto* help = static_cast<QHelpEvent*>(event);
  QToolTip::showText(help->globalPos(), plain_tip(qs(tip_at(help->pos()))), this);
  return true;
}

void TreePicture::mousePressEvent(QMouseEvent* event) {
  const QPoint at = event->position().toPoint();
  const auto index = item_at(at);
  if (!index || event->button() != Qt::LeftButton) return;
  const TreeLayout::Item& item = tree_.items()[*index];
  if (has_spot(item, at)) {
    current_ = index;
    const Spot spot = spot_at(item, at);
    return on_chosen(selection_of_point(*scene_, spot.point, spot.when));
  }
  !item.branch->folded.empty() && tree_.node_box(item).contains(at) ? toggle(*index) : choose_item(*index);
}

void TreePicture::mouseDoubleClickEvent(QMouseEvent* event) {
  const QPoint at = event->position().toPoint();
  if (event->button() != Qt::LeftButton || !current_ || item_at(at) != current_) return;
  const TreeLayout::Item& item = tree_.items()[*current_];
  if (item.branch->folded.empty() || !tree_.node_box(item).contains(at)) on_activated();
}

void TreePicture::keyPressEvent(QKeyEvent* event) {
  if (tree_.items().empty()) return QAbstractScrollArea::keyPressEvent(event);
  const size_t last = tree_.items().size() - 1;
  switch (event->key()) {
    case Qt::Key_Up: return choose_item(std::max<size_t>(current_.value_or(0), 1) - 1);
    case Qt::Key_Down: return choose_item(current_ ? std::min(*current_ + 1, last) : 0);
    case Qt::Key_Home: return choose_item(0);
    case Qt::Key_End: return choose_item(last);
    case Qt::Key_Space: return toggle(current_.value_or(0));
    case Qt::Key_Return:
    case Qt::Key_Enter: return on_activated();
    default: QAbstractScrollArea::keyPressEvent(event);
  }
}

}  // namespace mcscope::gui

// Groups and fabric: groups with their members and trees, join transactions, and the MLID pool.
#include <QPainter>
#include <QScrollArea>
#include <QTabWidget>

#include "analyzer/core/kinds.hpp"
#include "base/text.hpp"
#include "gui/models/fabric_tables.hpp"
#include "gui/views/view.hpp"

namespace mcscope::gui {
namespace {

constexpr int kSlotWidth = 112;
constexpr int kLevelHeight = 76;

void draw_tree(QPainter& painter, const QWidget& canvas, const TreeDrawing& tree, const QRect& exposed) {
  const QPalette& palette = canvas.palette();
  const QFontMetrics metrics = canvas.fontMetrics();
  painter.fillRect(canvas.rect(), palette.base());
  const double slot = static_cast<double>(canvas.width()) / std::max(tree.slots, 1);
  const double level = static_cast<double>(canvas.height()) / std::max(tree.levels, 1);
  const auto centre = [&](size_t box) {
    return QPointF((tree.boxes[box].slot + 0.5) * slot, (tree.boxes[box].level + 0.5) * level);
  };
  // A cable within one level bows, to clear the boxes between its ends.
  const auto middle = [&](const TreeDrawing::Cable& cable) {
    const QLineF line(centre(cable.from), centre(cable.to));
    return line.center() - QPointF(0, line.dy() == 0 ? level * 0.35 : 0);
  };
  for (const TreeDrawing::Cable& cable : tree.cables) {
    const bool sound = cable.tone == Tone::plain;
    painter.setPen(QPen(sound ? faint(palette) : colour_of(cable.tone, palette), sound ? 1.5 : 3,
                        cable.tone == Tone::bad ? Qt::DashLine : Qt::SolidLine));
    painter.drawPolyline(QPolygonF({centre(cable.from), middle(cable), centre(cable.to)}));
  }
  // A label lies nearer to the switch whose port it names, unless that has too many to leave them room.
  std::vector<size_t> fan(tree.boxes.size());
  for (const TreeDrawing::Cable& cable : tree.cables) ++fan[cable.from];
  for (const TreeDrawing::Cable& cable : tree.cables) {
    if (cable.label.empty()) continue;
    const bool sound = cable.tone == Tone::plain;
    const QPointF at = fan[cable.from] > analyzer::kMostUnfolded
                           ? QLineF(middle(cable), centre(cable.to)).pointAt(0.6)
                           : QLineF(centre(cable.from), middle(cable)).pointAt(0.72);
    if (!exposed.adjusted(-kSlotWidth, -20, kSlotWidth, 20).contains(at.toPoint())) continue;
    QRectF tag(0, 0, metrics.horizontalAdvance(qs(cable.label)) + (sound ? 6 : 24), metrics.height());
    tag.moveCenter(at);
    painter.fillRect(tag, palette.base());
    draw_glyph(painter, QRectF(tag.left() + 2, tag.center().y() - 7, 14, 14), cable.tone, palette);
    painter.setPen(sound ? faint(palette) : colour_of(cable.tone, palette));
    painter.drawText(tag.adjusted(0, 0, -3, 0), Qt::AlignRight, qs(cable.label));
  }
  for (size_t index = 0; index < tree.boxes.size(); ++index) {
    const TreeDrawing::Box& box = tree.boxes[index];
    QRectF frame(0, 0, std::min(slot - 8, metrics.horizontalAdvance(qs(box.label)) + 24.0),
                 metrics.height() + 12);
    frame.moveCenter(centre(index));
    if (!frame.intersects(exposed)) continue;
    const QColor colour = box.is_switch ? colour_of(Tone::info, palette) : faint(palette);
    painter.setPen(colour);
    painter.setBrush(blend(colour, palette.color(QPalette::Base), 0.14));
    painter.drawRoundedRect(frame, box.is_switch ? 2 : 12, box.is_switch ? 2 : 12);
    painter.setPen(palette.color(QPalette::Text));
    painter.drawText(frame, Qt::AlignCenter,
                     metrics.elidedText(qs(box.label), Qt::ElideMiddle, static_cast<int>(frame.width()) - 8));
  }
}

void draw_pool(QPainter& painter, const QWidget& canvas, const Scene& scene, const PoolPlot& plot) {
  const QPalette& palette = canvas.palette();
  const QFontMetrics metrics = canvas.fontMetrics();
  const int line = metrics.height();
  painter.fillRect(canvas.rect(), palette.base());
  if (plot.times.empty()) return;
  std::vector<uint32_t> totals(plot.times.size());
  for (const auto& band : plot.bands) std::ranges::transform(totals, band.mlids, totals.begin(), std::plus{});
  const uint32_t most = std::max(*std::ranges::max_element(totals), 1U);
  // A pool that is nearly empty would flatten the plot.
  const bool pool_in_view = plot.size && *plot.size <= 4 * most;
  const uint32_t top = pool_in_view ? std::max(*plot.size, most) : most;
  const QRectF area = QRectF(canvas.rect()).adjusted(56, 2 * line, -16, -4 * line);
  const auto y_of = [&](uint32_t mlids) { return area.bottom() - area.height() * mlids / top; };

  const double step = area.width() / static_cast<double>(totals.size());
  for (size_t index = plot.bands.size(); index-- > 0;) {
    QPolygonF outline({area.bottomLeft()});
    for (size_t sample = 0; sample < totals.size(); ++sample) {
      const double x = area.left() + step * static_cast<double>(sample);
      outline << QPointF(x, y_of(totals[sample])) << QPointF(x + step, y_of(totals[sample]));
      totals[sample] -= plot.bands[index].mlids[sample];
    }
    painter.setPen(Qt::NoPen);
    painter.setBrush(series_colour(index + 1 == plot.bands.size() ? SIZE_MAX : index, palette));
    painter.drawPolygon(outline << area.bottomRight());
  }
  painter.setPen(faint(palette));
  painter.drawLine(area.bottomLeft(), area.bottomRight());
  for (const uint32_t mlids : {0U, top / 2, top}) {
    painter.drawText(QRectF(0, y_of(mlids) - line / 2.0, area.left() - 6, line), Qt::AlignRight,
                     qs(grouped(mlids)));
  }
  const QRectF beneath(area.left(), area.bottom() + 4, area.width(), line);
  if (plot.times.size() > 1) {
    painter.drawText(beneath, Qt::AlignLeft, qs(scene.time_text(plot.times.front())));
    painter.drawText(beneath, Qt::AlignRight, qs(scene.time_text(plot.times.back())));
  }
  if (pool_in_view) {
    painter.setPen(QPen(colour_of(Tone::bad, palette), 1.5, Qt::DashLine));
    painter.drawLine(QLineF(area.left(), y_of(*plot.size), area.right(), y_of(*plot.size)));
    painter.drawText(QPointF(area.left() + 4, y_of(*plot.size) - 5),
                     qs("the pool: " + counted(*plot.size, "MLID")));
  }
  QPointF key(area.left(), area.bottom() + 1.5 * line);
  for (size_t index = 0; index < plot.bands.size(); ++index) {
    const QString name = qs(plot.bands[index].name);
    if (key.x() + 18 + metrics.horizontalAdvance(name) > area.right())
      key = {area.left(), key.y() + line + 2};
    painter.fillRect(QRectF(key.x(), key.y() + 2, 12, 12),
                     series_colour(index + 1 == plot.bands.size() ? SIZE_MAX : index, palette));
    painter.setPen(palette.color(QPalette::Text));
    painter.drawText(key + QPointF(17, metrics.ascent()), name);
    key.rx() += 36 + metrics.horizontalAdvance(name);
  }
}

class FabricView : public View {
 public:
  explicit FabricView(const Shell& shell) : View(shell) {
    groups_->allow_sorting();
    joins_->allow_sorting();
    groups_->on_current = [this](const QModelIndex& index) {
      choose(*groups_->table().link(index.row()));
      show_group(selection().group);
    };
    link(joins_, Page::packets);
    joins_->on_current = [this, linked = joins_->on_current](const QModelIndex& index) {
      linked(index);
      show_join(joins_->table().source_row(index.row()));
    };
    tree_canvas_->setObjectName("tree");
    tree_area_->setWidget(tree_canvas_);
    tree_area_->setWidgetResizable(true);
    pool_canvas_->setMinimumSize(300, 200);

    QWidget* lists = splitter("groups-down", Qt::Vertical, {{groups_, 62}, {members_, 38}});
    QWidget* tree = column_of({label("Multicast tree", 1, true), tree_summary_, tree_area_}, tree_area_);
    QWidget* comparison = column_of({join_outcome_, join_fields_}, join_fields_);
    QWidget* pool = splitter("pool-across", Qt::Horizontal, {{pool_canvas_, 62}, {holders_, 38}});
    add_page("Groups and trees", splitter("groups-across", Qt::Horizontal, {{lists, 50}, {tree, 50}}));
    add_page("Joins", splitter("joins-down", Qt::Vertical, {{joins_, 52}, {comparison, 48}}));
    add_page("MLID pool", column_of({pool_summary_, pool}, pool));
    pages_->setObjectName("fabric-pages");
    pages_->setDocumentMode(true);
    fill(this, pages_, 4);
    setFocusProxy(pages_);
  }

  bool busy() const override { return pool_worker_.busy() || tree_worker_.busy(); }

 private:
  void add_page(const QString& title, QWidget* contents) {
    auto* page = new QWidget;
    fill(page, contents, 4);
    pages_->addTab(page, title);
  }

  void show_scene() override {
    const bool filtered = !scene_->filter.empty();
    groups_->set_table(group_table(scene_),
                       filtered ? "The filter hides every group." : "These inputs name no group.");
    joins_->set_table(
        join_table(scene_),
        filtered ? "No join or leave passes the filter."
                 : "These inputs hold no join or leave with the SA. IGMP and MLD are in the timeline.");
    pages_->setTabText(1, qs("Joins (" + grouped(scene_->joins.size()) + ")"));
    show_group(std::nullopt);
    show_join(std::nullopt);
    pool_worker_.abandon();
    pages_->setTabVisible(2, scene_->analysis->fabric || scene_ == empty_scene());
    if (!scene_->analysis->fabric) return show_pool({});
    pool_worker_.run([this, scene = scene_](const Worker::Cancel&) {
      return [this, plot = pool_plot(*scene)] { show_pool(plot); };
    });
  }

  void forget() override { turned_for_ = {}; }

  // A newly chosen finding opens the page that shows it best.
  void turn_to_finding() {
    if (!selection().finding) return;
    const analyzer::Code code = scene_->analysis->findings[*selection().finding].code;
    if (std::exchange(turned_for_, code) == code) return;
    const bool pool = code == analyzer::kMlidExhausted || code == analyzer::kPortGroupLimit;
    pages_->setCurrentIndex(pool                                                                   ? 2
                            : code == analyzer::kJoinRejected || code == analyzer::kJoinUnanswered ? 1
                                                                                                   : 0);
  }

  void show_selection() override {
    const Analysis& analysis = *scene_->analysis;
    turn_to_finding();
    auto group = std::ranges::find(scene_->groups, selection().group,
                                   [&](uint32_t id) { return std::optional(analysis.groups[id].mgid); });
    if (group == scene_->groups.end()) group = scene_->groups.begin();
    if (group != scene_->groups.end()) {
      groups_->point_at(groups_->table().shown_row(group - scene_->groups.begin()));
      show_group(analysis.groups[*group].mgid);
    }
    auto join = std::ranges::find_if(scene_->joins, [&](uint32_t id) {
      return selection().frame == analysis.joins[id].request || selection().frame == analysis.joins[id].reply;
    });
    if (join == scene_->joins.end()) {
      join = std::ranges::find(scene_->joins, analyzer::Join::Result::rejected,
                               [&](uint32_t id) { return analysis.joins[id].result; });
    }
    if (join == scene_->joins.end()) return;
    joins_->point_at(joins_->table().shown_row(join - scene_->joins.begin()));
    show_join(join - scene_->joins.begin());
  }

  void show_group(std::optional<Gid> mgid) {
    members_->set_table(mgid ? member_table(scene_, *mgid) : Table{},
                        mgid ? "No member is known at the end." : "");
    tree_worker_.abandon();
    if (!mgid) return scene_->groups.empty() ? show_tree({}) : void();
    const auto time = selection().group == mgid ? selection().time : std::nullopt;
    tree_worker_.run([this, scene = scene_, mgid, time](const Worker::Cancel&) {
      return [this, tree = tree_drawing(*scene, *mgid, time)] { show_tree(tree); };
    });
  }

  void show_tree(TreeDrawing tree) {
    tree_ = std::move(tree);
    tree_summary_->say(tree_.tone == Tone::plain ? Tone::info : tree_.tone, qs(tree_.summary));
    tree_canvas_->setMinimumSize(tree_.slots * kSlotWidth, tree_.levels * kLevelHeight);
    tree_canvas_->update();
    if (tree_.boxes.empty() || std::exchange(centred_on_, tree_.summary) == tree_.summary) return;
    // A wide tree opens at its fault, or else at its top.
    const auto fault =
        std::ranges::find_if(tree_.cables, [](const auto& one) { return one.tone != Tone::plain; });
    const TreeDrawing::Box& box = fault != tree_.cables.end()
                                      ? tree_.boxes[fault->to]
                                      : *std::ranges::min_element(tree_.boxes, {}, &TreeDrawing::Box::level);
    tree_canvas_->resize(tree_canvas_->minimumSize().expandedTo(tree_area_->viewport()->size()));
    tree_area_->ensureVisible(static_cast<int>((box.slot + 0.5) * kSlotWidth), 0,
                              tree_area_->viewport()->width() / 2, 0);
  }

  void show_join(std::optional<size_t> row) {
    JoinComparison comparison;
    if (row) comparison = compare_join(*scene_, scene_->analysis->joins[scene_->joins[*row]]);
    join_outcome_->setText(qs(comparison.outcome));
    join_fields_->set_table(std::move(comparison.fields),
                            row ? "" : "Choose a join to see its request beside the group and the port.");
  }

  void show_pool(PoolPlot plot) {
    pool_ = std::move(plot);

    pool_summary_->setText(
        pool_.summary.empty()
            ? "No group was seen."
            : qs(pool_.summary + ". Each band is the groups that one port alone keeps alive."));
    holders_->set_table(pool_.holders, "No port is known to hold a group.");
    pool_canvas_->update();
  }

  QTabWidget* pages_ = new QTabWidget;
  ListView* groups_ = new ListView("groups");
  ListView* members_ = new ListView("members");
  TreeDrawing tree_;
  std::string centred_on_;  // a tree that is only drawn again stays where it was scrolled
  Banner* tree_summary_ = new Banner("tree-summary");
  QScrollArea* tree_area_ = new QScrollArea;
  Canvas* tree_canvas_ = new Canvas([this](QPainter& painter, const QWidget& canvas) {
    draw_tree(painter, canvas, tree_, canvas.visibleRegion().boundingRect());
  });
  ListView* joins_ = new ListView("joins");
  QLabel* join_outcome_ = paragraph("join-outcome");
  ListView* join_fields_ = new ListView("join-fields");
  analyzer::Code turned_for_;
  PoolPlot pool_;
  QLabel* pool_summary_ = paragraph("pool-summary");
  Canvas* pool_canvas_ = new Canvas(
      [this](QPainter& painter, const QWidget& canvas) { draw_pool(painter, canvas, *scene_, pool_); });
  ListView* holders_ = new ListView("holders");
  Worker pool_worker_{[this](const std::string& problem) { shell_.complain(qs(problem)); }};
  Worker tree_worker_{[this](const std::string& problem) { shell_.complain(qs(problem)); }};
};

}  // namespace

View* make_fabric_view(const Shell& shell) { return new FabricView(shell); }

}  // namespace mcscope::gui

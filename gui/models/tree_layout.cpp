#include "gui/models/tree_layout.hpp"

namespace mcscope::gui {
namespace {

constexpr int kStem = 8;
// So that one point's loss stays visible among a thousand.
constexpr int kThinnestHeatLine = 2;

}  // namespace

TreeLayout::TreeLayout(const Scene& scene, const std::set<FoldKey>& open, const QRect& area, QSize letter)
    : area_(area), letter_(letter) {
  const analyzer::Replication& picture = scene.replication;
  for (const analyzer::BranchId root : picture.roots) place(scene, open, {&picture.branches[root]});
  set_heights();
  const int columns = static_cast<int>(picture.depth) + 1;
  const int leaf_width = std::min(40 * letter.width(), area.width() / 4);
  step_ = std::min(29 * letter.width(), (area.width() * 3 / 4 - leaf_width) / columns);
  node_width_ = step_ * 56 / 100;
  leaf_left_ = area.left() + columns * step_;
  heat_left_ = leaf_left_ + leaf_width + kStem;
}

TreeLayout::FoldKey TreeLayout::key_of(const Scene& scene, const analyzer::Branch& fold, int depth) {
  if (fold.points.empty()) return {depth, {}};  // the absent hosts
  return {depth, scene.analysis->points[std::ranges::min(fold.points)].name};
}

void TreeLayout::place(const Scene& scene, const std::set<FoldKey>& open, Item item) {
  const analyzer::Branch& branch = *item.branch;
  const size_t index = items_.size();
  item.open = !branch.folded.empty() && open.contains(key_of(scene, branch, item.depth));
  if (item.parent && !item.open) items_[*item.parent].below.push_back(index);
  items_.push_back(item);
  for (const analyzer::BranchId id : item.open ? branch.folded : branch.below) {
    const analyzer::Branch* next = &scene.replication.branches[id];
    place(scene, open,
          item.open ? Item{next, item.depth, item.parent, index} : Item{next, item.depth + 1, index});
  }
}

// The room that is left over goes to the bands by their numbers of points.
void TreeLayout::set_heights() {
  const auto least = [&](const Item& item) {
    return !item.below.empty() ? 0 : item.one_line() ? letter_.height() + 5 : 2 * letter_.height() + 8;
  };
  const auto points = [](const Item& item) { return item.has_heat() ? std::ssize(item.branch->points) : 0; };
  int spare = area_.height();
  ptrdiff_t all_points = 1;
  for (const Item& item : items_) {
    spare -= least(item);
    all_points += points(item);
  }
  for (Item& item : items_) {
    const ptrdiff_t share =
        std::min(std::max(spare, 0) * points(item) / all_points, points(item) * 3 * letter_.height());
    item.top = height_;
    item.bottom = height_ += least(item) + static_cast<int>(share);
  }
  for (auto item = items_.rbegin(); item != items_.rend(); ++item) {
    if (item->parent) items_[*item->parent].bottom = std::max(items_[*item->parent].bottom, item->bottom);
  }
}

int TreeLayout::middle_of(const Item& item) const {
  if (item.below.empty()) return area_.top() - offset_ + (item.top + item.bottom) / 2;
  const int first = middle_of(items_[item.below.front()]);
  if (item.below.size() == 1) return first;
  const int last = middle_of(items_[item.below.back()]);
  return std::clamp((std::max(first, area_.top()) + std::min(last, area_.bottom())) / 2, first, last);
}

QRect TreeLayout::node_box(const Item& item) const {
  const int height = item.one_line() ? letter_.height() + 3 : 2 * letter_.height() + 4;
  const int top = middle_of(item) - height / 2;
  if (item.branch->kind == analyzer::Branch::Kind::receivers)
    return {leaf_left_, top, heat_left_ - kStem - leaf_left_, height};
  return {area_.left() + item.depth * step_, top, node_width_, height};
}

QRect TreeLayout::link_box(const Item& item) const {
  if (!item.parent || item.open) return {};
  const int left = area_.left() + (item.depth - 1) * step_ + node_width_ + kStem;
  return {left, middle_of(item) - letter_.height() / 2 - 1, node_box(item).left() - left,
          letter_.height() / 2 * 2 + 3};
}

QRect TreeLayout::heat_box(const Item& item) const {
  if (!item.has_heat()) return {};
  return {heat_left_, area_.top() - offset_ + item.top + 1, heat_width(), item.bottom - item.top - 2};
}

size_t TreeLayout::heat_lines(const Item& item) const {
  return std::max(heat_box(item).height() / kThinnestHeatLine, 1);
}

}  // namespace mcscope::gui

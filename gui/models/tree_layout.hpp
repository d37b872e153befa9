// Where each part of the replication picture lies in the window.
#pragma once

#include <QRect>
#include <set>

#include "gui/models/scene.hpp"

namespace mcscope::gui {

class TreeLayout {
 public:
  // A fold by its depth and the name of its first point, which a live update keeps.
  using FoldKey = std::pair<int, std::string>;

  // A branch in its place. An open fold is a heading, and its members follow as its siblings.
  struct Item {
    const analyzer::Branch* branch = nullptr;
    int depth = 0;
    std::optional<size_t> parent;
    std::optional<size_t> heading;  // of the open fold that it is a member of
    bool open = false;
    std::vector<size_t> below;
    int top = 0;  // of all that it leads to, before scrolling
    int bottom = 0;

    bool has_heat() const { return branch->kind == analyzer::Branch::Kind::receivers && !open; }
    bool one_line() const { return open || (heading && has_heat()); }
  };

  TreeLayout() = default;
  // The picture fits into `area` if it can. `letter` is the size of one.
  TreeLayout(const Scene& scene, const std::set<FoldKey>& open, const QRect& area, QSize letter);

  const std::vector<Item>& items() const { return items_; }  // each before those below it
  int height() const { return height_; }
  const QRect& area() const { return area_; }
  void scroll_to(int offset) { offset_ = offset; }
  static FoldKey key_of(const Scene& scene, const analyzer::Branch& fold, int depth);

  // These are in the window's coordinates. A node stays in view while some of what it leads to is.
  QRect node_box(const Item& item) const;
  QRect link_box(const Item& item) const;  // from where it leaves its parent's stem; null for a root
  QRect heat_box(const Item& item) const;
  int heat_left() const { return heat_left_; }
  int heat_width() const { return std::max(area_.right() + 1 - heat_left_, 1); }
  // How many lines its band of the heat map has at most.
  size_t heat_lines(const Item& item) const;
  bool in_view(const Item& item) const {
    return item.bottom > offset_ && item.top < offset_ + area_.height();
  }

 private:
  void place(const Scene& scene, const std::set<FoldKey>& open, Item item);
  void set_heights();
  int middle_of(const Item& item) const;

  std::vector<Item> items_;
  QRect area_;
  QSize letter_;
  int height_ = 0;
  int offset_ = 0;
  int step_ = 0;  // from one depth to the next
  int node_width_ = 0;
  int leaf_left_ = 0;
  int heat_left_ = 0;
};

}  // namespace mcscope::gui

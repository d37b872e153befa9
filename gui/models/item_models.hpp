// Qt's item models over tables, trees and packet files.
#pragma once

#include <QAbstractItemModel>
#include <deque>
#include <set>

#include "gui/models/packet_file.hpp"
#include "gui/models/session.hpp"
#include "gui/models/table.hpp"

namespace mcscope::gui {

constexpr int kToneRole = Qt::UserRole;
constexpr int kDetailRole = Qt::UserRole + 1;

// A tooltip guesses whether its text is markup, so the text is escaped and then marked as such.
QString plain_tip(const QString& text);

class TableModel : public QAbstractTableModel {
 public:
  using QAbstractTableModel::QAbstractTableModel;

  void set_table(Table table);
  // The table's row that is shown in a row, after sorting; and the reverse.
  size_t source_row(int row) const { return order_.empty() ? row : order_[row]; }
  int shown_row(size_t source) const;
  std::optional<Selection> link(int row) const;
  // Sorting reads every cell, which would freeze the window for a longer table.
  bool sortable() const { return table_.rows <= 20'000; }

  int rowCount(const QModelIndex& parent = {}) const override;
  int columnCount(const QModelIndex& parent = {}) const override;
  QVariant data(const QModelIndex& index, int role) const override;
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
  // Column -1 is the table's own order.
  void sort(int column, Qt::SortOrder order) override;

 private:
  Table table_;
  std::vector<uint32_t> order_;
};

// Two levels deep.
class TreeModel : public QAbstractItemModel {
 public:
  TreeModel(QStringList headings, QObject* parent)
      : QAbstractItemModel(parent), headings_(std::move(headings)) {}

  void set_nodes(std::vector<Node> nodes);
  const Node& node(const QModelIndex& index) const;
  // The selected incident, else the selected finding.
  QModelIndex index_of(const Selection& selection) const;

  QModelIndex index(int row, int column, const QModelIndex& parent = {}) const override;
  QModelIndex parent(const QModelIndex& index) const override;
  int rowCount(const QModelIndex& parent = {}) const override;
  int columnCount(const QModelIndex& /*parent*/ = {}) const override {
    return static_cast<int>(headings_.size());
  }
  QVariant data(const QModelIndex& index, int role) const override;
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

 private:
  QStringList headings_;
  std::vector<Node> nodes_;
};

// One input's frames or lines. All reading is done on a worker: rows come as the file is indexed, and a row's
// cells once its page has been read.
class PacketModel : public QAbstractTableModel {
 public:
  explicit PacketModel(std::function<void(const std::string&)> failed);

  // For the input and filter that it has already, this only adds what the file has gained.
  void show(const ScenePtr& scene, std::optional<InputId> input, const Filter& filter);
  // Calls `found` with the frame's row, or with none if the filter hides it.
  void find(uint64_t frame, std::function<void(std::optional<int>)> found);
  // Null until its page has been read; dataChanged() then says so.
  const StoredFrame* frame(int row) const;
  bool busy() const { return worker_.busy(); }
  bool is_text() const { return text_; }

  int rowCount(const QModelIndex& parent = {}) const override { return parent.isValid() ? 0 : rows_; }
  int columnCount(const QModelIndex& parent = {}) const override;
  QVariant data(const QModelIndex& index, int role) const override;
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

 private:
  void index_more();
  void look_for_wanted();
  void load(size_t page);
  Cell cell(const StoredFrame& stored, int column) const;

  ScenePtr scene_ = empty_scene();
  InputId input_ = 0;
  std::string path_;
  Filter filter_;
  bool text_ = false;
  std::map<uint64_t, const analyzer::Finding*> evidence_;  // by frame
  std::shared_ptr<std::optional<PacketFile>> file_;        // only the worker looks inside
  int rows_ = 0;
  uint64_t indexed_ = 0;
  bool indexing_ = false;
  uint64_t wanted_ = 0;
  std::function<void(std::optional<int>)> found_;
  std::deque<std::pair<size_t, std::vector<StoredFrame>>> pages_;  // the newest first
  std::set<size_t> loading_;
  Worker worker_;
};

}  // namespace mcscope::gui

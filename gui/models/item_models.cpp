#include "gui/models/item_models.hpp"

#include <numeric>

#include "base/text.hpp"
#include "gui/models/packet_fields.hpp"
#include "gui/models/tables.hpp"

namespace mcscope::gui {
namespace {

constexpr size_t kFramesPerStep = 200'000;
constexpr size_t kKeptPages = 12;
constexpr std::array kFrameHeadings{"Frame",    "Time",        "Source", "Destination",
                                    "Protocol", "Evidence of", "Info"};
constexpr std::array kLineHeadings{"Line", "Evidence of", "Text"};

// Views ask for many roles, and a cell is made only for those that need it.
template <class MakeCell>
QVariant value_of(int role, const MakeCell& make) {
  switch (role) {
    case Qt::DisplayRole: return qs(make().text);
    case kDetailRole: return qs(make().detail);
    case kToneRole: return static_cast<int>(make().tone);
    case Qt::TextAlignmentRole:
      return (Qt::AlignVCenter | (make().number ? Qt::AlignRight : Qt::AlignLeft)).toInt();
    case Qt::AccessibleDescriptionRole: return qs(make().detail);
    case Qt::ToolTipRole: {
      const Cell& cell = make();
      return plain_tip(qs(cell.tip.empty() ? cell.text : cell.tip));
    }
    default: return {};
  }
}

}  // namespace

QString plain_tip(const QString& text) {
  if (text.isEmpty()) return {};
  const QString wrapping = text.size() > 100 && !text.contains('\n') ? "pre-wrap" : "pre";
  return "<p style='white-space:" + wrapping + "'>" + text.toHtmlEscaped() + "</p>";
}

void TableModel::set_table(Table table) {
  beginResetModel();
  table_ = std::move(table);
  order_.clear();
  endResetModel();
}

int TableModel::shown_row(size_t source) const {
  return static_cast<int>(order_.empty() ? source : std::ranges::find(order_, source) - order_.begin());
}

std::optional<Selection> TableModel::link(int row) const {
  if (!table_.link || row < 0 || row >= rowCount()) return std::nullopt;
  return table_.link(source_row(row));
}

int TableModel::rowCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(table_.rows);
}

int TableModel::columnCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(table_.columns.size());
}

QVariant TableModel::data(const QModelIndex& index, int role) const {
  if (!index.isValid()) return {};
  return value_of(role, [&] { return table_.columns[index.column()].cell(source_row(index.row())); });
}

QVariant TableModel::headerData(int section, Qt::Orientation orientation, int role) const {
  if (orientation == Qt::Vertical && role == Qt::DisplayRole && table_.row_heading && section >= 0 &&
      section < rowCount())
    return qs(table_.row_heading(source_row(section)));
  if (orientation != Qt::Horizontal || section < 0 || section >= columnCount()) return {};
  if (role == Qt::TextAlignmentRole) return data(index(0, section), role);
  if (role == Qt::ToolTipRole) return plain_tip(qs(table_.columns[section].tip));
  if (role != Qt::DisplayRole) return {};
  // The space keeps a heading that is set to the right clear of the next.
  return qs(table_.columns[section].heading) + ' ';
}

void TableModel::sort(int column, Qt::SortOrder order) {
  beginResetModel();
  order_.clear();
  if (column >= 0 && column < columnCount() && sortable()) {
    std::vector<std::pair<std::optional<double>, std::string>> keys;
    for (size_t row = 0; row < table_.rows; ++row) {
      Cell cell = table_.columns[column].cell(row);
      keys.emplace_back(cell.number, std::move(cell.text));
    }
    order_.resize(table_.rows);
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, [&](uint32_t one, uint32_t other) {
      return order == Qt::AscendingOrder ? keys[one] < keys[other] : keys[other] < keys[one];
    });
  }
  endResetModel();
}

void TreeModel::set_nodes(std::vector<Node> nodes) {
  beginResetModel();
  nodes_ = std::move(nodes);
  endResetModel();
}

// An index's ID is its parent's row plus one, or 0 at the top.
const Node& TreeModel::node(const QModelIndex& index) const {
  return index.internalId() == 0 ? nodes_[index.row()] : nodes_[index.internalId() - 1].children[index.row()];
}

QModelIndex TreeModel::index_of(const Selection& selection) const {
  const auto incident = std::ranges::find(nodes_, selection.incident, &Node::incident);
  if (incident != nodes_.end()) return index(static_cast<int>(incident - nodes_.begin()), 0);
  for (int row = 0; selection.finding && row < rowCount(); ++row) {
    const std::vector<Node>& children = nodes_[row].children;
    const auto child = std::ranges::find(children, selection.finding, &Node::finding);
    if (child != children.end()) return index(static_cast<int>(child - children.begin()), 0, index(row, 0));
    if (nodes_[row].finding == selection.finding) return index(row, 0);
  }
  return {};
}

QModelIndex TreeModel::index(int row, int column, const QModelIndex& parent) const {
  if (!hasIndex(row, column, parent)) return {};
  return createIndex(row, column, static_cast<quintptr>(parent.isValid() ? parent.row() + 1 : 0));
}

QModelIndex TreeModel::parent(const QModelIndex& index) const {
  if (!index.isValid() || index.internalId() == 0) return {};
  return createIndex(static_cast<int>(index.internalId() - 1), 0, quintptr{0});
}

int TreeModel::rowCount(const QModelIndex& parent) const {
  if (!parent.isValid()) return static_cast<int>(nodes_.size());
  return parent.column() == 0 && parent.internalId() == 0 ? static_cast<int>(node(parent).children.size())
                                                          : 0;
}

QVariant TreeModel::data(const QModelIndex& index, int role) const {
  if (!index.isValid()) return {};
  return value_of(role, [&]() -> const Cell& { return node(index).cells[index.column()]; });
}

QVariant TreeModel::headerData(int section, Qt::Orientation orientation, int role) const {
  return orientation == Qt::Horizontal && role == Qt::DisplayRole ? headings_.value(section) : QVariant();
}

PacketModel::PacketModel(std::function<void(const std::string&)> failed)
    : worker_([this, failed = std::move(failed)](const std::string& problem) {
        worker_.abandon();
        path_.clear();
        indexing_ = false;
        failed(problem);
      }) {}

void PacketModel::show(const ScenePtr& scene, std::optional<InputId> input, const Filter& filter) {
  const std::string path = input ? scene->analysis->inputs[*input].path : "";
  // A finished analysis that was made anew may be of a file that was rewritten.
  const bool shrunk = input && !text_ && scene->analysis != scene_->analysis && path == path_ &&
                      scene->analysis->inputs[*input].packets < scene_->analysis->inputs[input_].packets;
  const bool same = input && path == path_ && filter == filter_ && !shrunk;
  if (!same) beginResetModel();
  scene_ = scene;
  input_ = input.value_or(0);
  evidence_.clear();
  for (const analyzer::Finding& finding : scene->analysis->findings) {
    for (const analyzer::Evidence& evidence : finding.evidence) {
      if (evidence.at.input == input) evidence_.try_emplace(evidence.at.frame, &finding);
    }
  }
  if (!same) {
    worker_.abandon();
    path_ = path;
    filter_ = filter;
    text_ = input && !scene->analysis->inputs[*input].text_format.empty();
    file_ = std::make_shared<std::optional<PacketFile>>();
    rows_ = 0;
    indexed_ = 0;
    indexing_ = false;
    found_ = nullptr;
    pages_.clear();
    loading_.clear();
    endResetModel();
  }
  if (input && !indexing_) index_more();
}

void PacketModel::index_more() {
  indexing_ = true;
  worker_.run(
      [this, file = file_, analysis = scene_->analysis, input = input_, filter = filter_](const auto&) {
        if (!*file) file->emplace(*analysis, input, filter);
        const bool done = (*file)->index(kFramesPerStep);
        return [this, done, rows = static_cast<int>((*file)->rows()), indexed = (*file)->frames_indexed()] {
          indexed_ = indexed;
          indexing_ = !done;
          if (!done) index_more();
          if (rows > rows_) {
            beginInsertRows({}, rows_, rows - 1);
            rows_ = rows;
            endInsertRows();
          }
          look_for_wanted();
        };
      });
}

void PacketModel::find(uint64_t frame, std::function<void(std::optional<int>)> found) {
  wanted_ = frame;
  found_ = std::move(found);
  look_for_wanted();
}

void PacketModel::look_for_wanted() {
  if (!found_ || path_.empty() || (indexing_ && indexed_ <= wanted_)) return;
  worker_.run(
      [this, file = file_, wanted = wanted_, found = std::exchange(found_, nullptr)](const auto& cancel) {
        return [this, wanted, found, row = (*file)->row_of(wanted, cancel)] {
          if (wanted == wanted_) found(row ? std::optional(static_cast<int>(*row)) : std::nullopt);
        };
      });
}

void PacketModel::load(size_t page) {
  if (path_.empty() || !loading_.insert(page).second) return;
  worker_.run([this, file = file_, page](const auto& cancel) {
    return [this, page, frames = (*file)->page(page, cancel)] {
      loading_.erase(page);
      std::erase_if(pages_, [&](const auto& kept) { return kept.first == page; });
      if (pages_.size() == kKeptPages) pages_.pop_back();
      pages_.emplace_front(page, frames);
      const int first = static_cast<int>(page * PacketFile::kPageRows);
      const int end = std::min(first + static_cast<int>(frames.size()), rows_);
      if (end > first) Q_EMIT dataChanged(index(first, 0), index(end - 1, columnCount() - 1));
    };
  });
}

const StoredFrame* PacketModel::frame(int row) const {
  if (row < 0 || row >= rows_) return nullptr;
  const size_t page = row / PacketFile::kPageRows;
  const size_t within = row % PacketFile::kPageRows;
  for (const auto& [number, frames] : pages_) {
    if (number == page && within < frames.size()) return &frames[within];
  }
  // Filling the cache does not change what the model holds.
  const_cast<PacketModel*>(this)->load(page);
  return nullptr;
}

Cell PacketModel::cell(const StoredFrame& stored, int column) const {
  const uint64_t number = stored.header.number;
  if (column == 0) return {.text = std::to_string(number), .number = 0};
  if (column == columnCount() - 2) {
    const auto found = evidence_.find(number);
    if (found == evidence_.end()) return {};
    return {.text = std::string(found->second->code.text()),
            .tone = tone_of(found->second->severity),
            .tip = found->second->summary};
  }
  if (text_) {
    std::string line(stored.bytes.begin(), stored.bytes.end());
    std::ranges::replace(line, '\t', ' ');
    return {printable(line)};
  }
  if (column == 1) return time_cell(*scene_, common_time(*scene_->analysis, input_, stored.header));
  const PacketSummary summary = summarise(stored.frame());
  return {column == 2   ? summary.source
          : column == 3 ? summary.destination
          : column == 4 ? summary.protocol
                        : summary.info};
}

int PacketModel::columnCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(text_ ? kLineHeadings.size() : kFrameHeadings.size());
}

QVariant PacketModel::data(const QModelIndex& index, int role) const {
  if (!index.isValid()) return {};
  return value_of(role, [&] {
    const StoredFrame* stored = frame(index.row());
    return stored ? cell(*stored, index.column()) : Cell{index.column() == 0 ? "…" : ""};
  });
}

QVariant PacketModel::headerData(int section, Qt::Orientation orientation, int role) const {
  if (orientation != Qt::Horizontal || role != Qt::DisplayRole || section < 0 || section >= columnCount())
    return {};
  return QString(text_ ? kLineHeadings[section] : kFrameHeadings[section]);
}

}  // namespace mcscope::gui

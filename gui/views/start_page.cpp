#include "gui/views/start_page.hpp"

#include <QCoreApplication>
#include <QDir>
#include <QHeaderView>
#include <QJsonArray>
#include <QJsonDocument>
#include <QLocale>
#include <QPainter>
#include <QSettings>

#include "base/text.hpp"

namespace mcscope::gui {
namespace {

constexpr qsizetype kMostRecent = 10;
constexpr size_t kActivitySeconds = 30;

struct ReferenceCase {
  const char* folder;
  const char* title;
  const char* symptom;
};

constexpr std::array<ReferenceCase, 6> kCases{{
    {"lossy-link", "A lossy link", "Some hosts of an InfiniBand fabric miss packets, and others do not"},
    {"two-listeners", "Two listeners",
     "Two programs on one host join a group, and only the first gets packets"},
    {"slow-fan-out", "Slow fan-out", "A sender's throughput depends on where its receivers are attached"},
    {"vanishing-groups", "Vanishing groups", "A node that could join hundreds of groups now gets only a few"},
    {"no-priority", "No priority", "RoCE is lossy although the switch has a lossless class"},
    {"which-sl", "Which SL?", "A QoS policy gives a partition one SL, and multicast uses another"},
}};

// Installed beside the program, or in the source tree that holds the build folder.
QString cases_folder() {
  for (const char* relative : {MCSCOPE_SAMPLES_FROM_BIN, "../../samples"}) {
    const QDir folder(QCoreApplication::applicationDirPath() + '/' + relative + "/cases");
    if (folder.exists()) return folder.canonicalPath();
  }
  return {};
}

// A sample's expect.json holds the options with which it is to be analysed.
OptionTexts options_of_sample(const QString& folder) {
  QFile file(folder + "/expect.json");
  OptionTexts options;
  if (!file.open(QIODevice::ReadOnly)) return options;
  const QJsonArray arguments = QJsonDocument::fromJson(file.readAll())["arguments"].toArray();
  for (qsizetype at = 0; at < arguments.size(); ++at) {
    const QString name = arguments[at].toString();
    const std::string value = at + 1 < arguments.size() ? arguments[at + 1].toString().toStdString() : "";
    if (name == "--address") options.addresses.push_back(value);
    if (name == "--expect") options.expectations.push_back(value);
    if (name == "--lossless-priority") options.lossless_priorities.push_back(value);
    if (name == "--sequence") options.sequence = value;
    if (name == "--lines") options.lines.push_back(value);
    if (name == "--assume-contiguous") options.assume_contiguous = true;
    if (name == "--same-clock") options.same_clock = true;
  }
  return options;
}

Cell recent_cell(const QStringList& paths) {
  std::vector<std::string> names;
  qint64 size = 0;
  bool missing = false;
  for (const QString& path : paths) {
    const QFileInfo file(QFileInfo::exists(path) ? path : path.section('=', 1));
    names.push_back(printable(QFileInfo(path).fileName().toStdString()));
    missing |= !file.exists();
    for (const QFileInfo& each : file.isDir() ? QDir(path).entryInfoList(QDir::Files) : QFileInfoList{file})
      size += each.size();
  }
  const QString state = missing ? "missing" : QLocale().formattedDataSize(size, 1);
  return {listed(names, 3), missing ? Tone::warning : Tone::plain,
          printable((state + " · " + QFileInfo(paths.first()).path()).toStdString()),
          paths.join('\n').toStdString()};
}

Table list_of(std::vector<Cell> cells) {
  const size_t rows = cells.size();
  return {rows, {{"", [all = std::move(cells)](size_t row) { return all[row]; }}}};
}

ListView* plain_list(const QString& name, int lines) {
  auto* list = new ListView(name, nullptr, {.lines = lines, .bold = true});
  list->horizontalHeader()->setSectionResizeMode(QHeaderView::Stretch);
  list->horizontalHeader()->setStretchLastSection(false);
  list->horizontalHeader()->setFixedHeight(0);
  return list;
}

void show_list(ListView* list, std::vector<Cell> cells, const QString& if_empty) {
  list->set_table(list_of(std::move(cells)), if_empty);
}

class ActivityDelegate : public CellDelegate {
 public:
  using Activity = std::function<const std::deque<uint64_t>&(int row)>;
  ActivityDelegate(QObject* parent, Activity activity)
      : CellDelegate(parent, {.lines = 2, .bold = true}), activity_(std::move(activity)) {}

  void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    CellDelegate::paint(painter, option, index);
    const std::deque<uint64_t>& seconds = activity_(index.row());
    const uint64_t most = std::max<uint64_t>(seconds.empty() ? 0 : *std::ranges::max_element(seconds), 1);
    const QRect area = option.rect.adjusted(0, 8, -8, -8);
    for (int age = 0; age < static_cast<int>(kActivitySeconds); ++age) {
      const uint64_t packets = age < std::ssize(seconds) ? seconds[age] : 0;
      const int bar = 1 + static_cast<int>((packets * area.height() + most - 1) / most);
      painter->fillRect(area.right() - 4 * age - 3, area.bottom() + 2 - bar, 3, bar,
                        packets ? colour_of(Tone::info, option.palette) : faint(option.palette));
    }
  }

 private:
  Activity activity_;
};

}  // namespace

StartPage::StartPage(Actions actions)
    : actions_(std::move(actions)),
      recent_(plain_list("recent", 2)),
      cases_(plain_list("cases", 3)),
      ports_(plain_list("ports", 2)),
      capture_(button("capture", "Start capture", [this] { capture(); })) {
  recent_->on_activated = [this](const QModelIndex& index) { actions_.open({recent_inputs_[index.row()]}); };
  cases_->on_activated = [this](const QModelIndex& index) { open_case(index.row()); };
  ports_->on_activated = [this](const QModelIndex&) { capture(); };
  ports_->setSelectionMode(QAbstractItemView::ExtendedSelection);
  ports_->setItemDelegate(new ActivityDelegate(
      ports_, [this](int row) -> const std::deque<uint64_t>& { return activity_[listed_ports_[row].name]; }));
  QPushButton* open_sample =
      button("open-case", "Open sample", [this] { open_case(std::max(cases_->currentIndex().row(), 0)); });
  connect(&timer_, &QTimer::timeout, this, [this] { poll_ports(); });

  auto* logo = new Canvas(
      [](QPainter& painter, const QWidget& canvas) { application_icon().paint(&painter, canvas.rect()); });
  logo->setFixedSize(56, 56);
  QWidget* title =
      column_of({label("mcscope", 2, true),
                 label("Why did this receiver miss this multicast packet, or get it twice?", 1.15)},
                nullptr);
  const auto section = [](const char* heading, const char* text, ListView* list, QWidget* buttons) {
    QLabel* about = paragraph("hint", text);
    about->setAlignment(Qt::AlignTop);
    about->setMinimumHeight(about->fontMetrics().height() * 2 + 2);
    return column_of({label(heading, 1.3, true), about, buttons, list}, list);
  };
  auto* sections = new QHBoxLayout;
  sections->setSpacing(24);
  sections->addWidget(
      section("Open",
              "Captures from several hosts, and text from the fabric's tools, are analysed together. You can "
              "also drop them here.",
              recent_,
              row_of({button("open-files", "Open files…", actions_.choose_files),
                      button("open-folder", "Open folder…", actions_.choose_folder), nullptr})),
      1);
  sections->addWidget(
      section("Try a sample", "Recordings of common faults. They need no adapter and no privileges.", cases_,
              row_of({open_sample, nullptr})),
      1);
  sections->addWidget(
      section("Capture",
              "Choose one or more of this host's ports, or watch many hosts through ssh. This window needs "
              "no privileges.",
              ports_,
              row_of({capture_, button("watch-hosts", "Watch hosts…", actions_.watch_hosts), nullptr})),
      1);
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins(28, 24, 28, 20);
  layout->setSpacing(24);
  layout->addWidget(row_of({logo, title, nullptr}));
  layout->addLayout(sections, 1);
  list_cases();
  open_sample->setEnabled(!case_folders_.empty());
}

void StartPage::remember(const std::vector<std::string>& inputs) {
  if (inputs.empty()) return;
  QStringList paths;
  for (const std::string& input : inputs) {
    if (input == "-") return;
    const QFileInfo file(qs(input));
    paths.append(file.exists() ? QDir::cleanPath(file.absoluteFilePath()) : qs(input));
  }
  QSettings settings;
  QVariantList recent = settings.value("recent").toList();
  recent.removeIf([&](const QVariant& each) { return each.toStringList() == paths; });
  recent.prepend(paths);
  settings.setValue("recent", recent.mid(0, kMostRecent));
}

void StartPage::showEvent(QShowEvent* /*event*/) {
  list_recent();
  listed_ports_.clear();
  poll_ports();
  timer_.start(1000);
}

void StartPage::hideEvent(QHideEvent* /*event*/) { timer_.stop(); }

void StartPage::list_recent() {
  recent_inputs_.clear();
  std::vector<Cell> cells;
  for (const QVariant& each : QSettings().value("recent").toList()) {
    const QStringList paths = each.toStringList();
    if (paths.isEmpty()) continue;
    cells.push_back(recent_cell(paths));
    recent_inputs_.emplace_back();
    for (const QString& path : paths) recent_inputs_.back().push_back(path.toStdString());
  }
  show_list(recent_, std::move(cells), "What you open is listed here.");
}

void StartPage::list_cases() {
  const QString folder = cases_folder();
  std::vector<Cell> cells;
  for (const ReferenceCase& each : kCases) {
    if (folder.isEmpty() || !QFileInfo::exists(folder + '/' + each.folder)) continue;
    case_folders_.push_back(folder + '/' + each.folder);
    cells.push_back({.text = each.title, .detail = each.symptom, .tip = each.symptom});
  }
  show_list(cases_, std::move(cells), "The samples are not installed beside this program.");
}

void StartPage::open_case(int row) {
  actions_.open({{case_folders_[row].toStdString()}, options_of_sample(case_folders_[row])});
}

void StartPage::poll_ports() {
  const bool has_agent = !agent_program().isEmpty();
  const std::vector<Port> before =
      std::exchange(listed_ports_, has_agent ? list_ports() : std::vector<Port>());
  std::vector<Cell> cells;
  for (const Port& port : listed_ports_) {
    const auto earlier = std::ranges::find(before, port.name, &Port::name);
    std::deque<uint64_t>& seconds = activity_[port.name];
    if (earlier != before.end()) seconds.push_front(port.packets - std::min(port.packets, earlier->packets));
    if (seconds.size() > kActivitySeconds) seconds.pop_back();
    cells.push_back(
        {.text = printable(port.name.toStdString()),
         .detail = std::string(port.rdma ? "RDMA port" : "network interface") + (port.up ? "" : ", down")});
  }
  ports_->viewport()->update();
  const auto same = [](const Port& one, const Port& other) {
    return one.name == other.name && one.up == other.up;
  };
  if (!before.empty() && std::ranges::equal(before, listed_ports_, same)) return;
  show_list(ports_, std::move(cells),
            has_agent ? "No port is visible in /sys/class/net or /sys/class/infiniband."
                      : "Capturing needs the mcscope command, which is not installed.");
  ports_->point_at(0);
  capture_->setEnabled(!listed_ports_.empty());
}

void StartPage::capture() {
  std::vector<Port> chosen;
  for (const QModelIndex& index : ports_->selectionModel()->selectedRows())
    chosen.push_back(listed_ports_[index.row()]);
  if (!chosen.empty()) actions_.capture(chosen);
}

}  // namespace mcscope::gui

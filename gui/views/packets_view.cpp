// The packet list, with the chosen frame's fields and bytes.
#include <QCheckBox>
#include <QComboBox>
#include <QFileInfo>
#include <QFontDatabase>
#include <QHeaderView>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QProcess>
#include <QShortcut>
#include <QStandardPaths>
#include <QTextBlock>
#include <QTreeView>

#include "base/text.hpp"
#include "gui/models/packet_fields.hpp"
#include "gui/views/view.hpp"

namespace mcscope::gui {
namespace {

constexpr size_t kBytesPerLine = 16;
constexpr size_t kMostBytesShown = 16 << 10;
constexpr int kOffsetWidth = 6;

QString hex_dump(Bytes bytes) {
  QStringList lines;
  for (size_t offset = 0; offset < std::min(bytes.size(), kMostBytesShown); offset += kBytesPerLine) {
    QByteArray piece(reinterpret_cast<const char*>(&bytes[offset]),
                     static_cast<qsizetype>(std::min(kBytesPerLine, bytes.size() - offset)));
    const QByteArray digits = piece.toHex(' ').leftJustified(3 * kBytesPerLine + 1);
    for (char& each : piece) each = each >= ' ' && each <= '~' ? each : '.';
    lines.append(QString::number(offset, 16).rightJustified(4, '0').leftJustified(kOffsetWidth) + digits +
                 piece);
  }
  if (bytes.size() > kMostBytesShown)
    lines.append(qs("and " + counted(bytes.size() - kMostBytesShown, "more byte")));
  return lines.join('\n');
}

class PacketsView : public View {
 public:
  explicit PacketsView(const Shell& shell) : View(shell) {
    inputs_->setObjectName("input");
    inputs_->setAccessibleName("File");
    inputs_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    inputs_->setMinimumContentsLength(30);
    connect(inputs_, &QComboBox::activated, this, [this](int input) { open(input); });
    connect(filtered_, &QCheckBox::clicked, this, [this] {
      open(input_);
      if (frame_ != 0 && !filtered_->isChecked()) go_to(frame_);
    });
    number_->setObjectName("go-to-frame");
    number_->setPlaceholderText("Go to frame");
    number_->setMaximumWidth(120);
    connect(number_, &QLineEdit::returnPressed, this, [this] {
      go_to(number_->text().toULongLong(), true);
      list_->setFocus();
    });
    new QShortcut(Qt::CTRL | Qt::Key_G, this, [this] { number_->setFocus(), number_->selectAll(); });

    list_->on_current = [this](const QModelIndex&) {
      user_chose_ = true;
      show_frame();
    };
    connect(&model_, &PacketModel::dataChanged, this, [this] {
      widen_columns();
      if (!shown_) show_frame();
    });
    connect(&model_, &PacketModel::modelReset, this, [this] { fit_columns(*list_); });

    fields_->setObjectName("fields");
    fields_->setAccessibleName("Fields");
    fields_->setModel(&field_model_);
    fields_->setUniformRowHeights(true);
    fields_->header()->resizeSection(0, 190);
    connect(fields_->selectionModel(), &QItemSelectionModel::currentChanged, this,
            [this](const QModelIndex& index) {
              if (index.isValid()) highlight(field_model_.node(index));
            });
    bytes_->setObjectName("bytes");
    bytes_->setAccessibleName("Bytes");
    bytes_->setReadOnly(true);
    bytes_->setLineWrapMode(QPlainTextEdit::NoWrap);
    bytes_->setFont(QFontDatabase::systemFont(QFontDatabase::FixedFont));

    decoded_ = splitter("packet-across", Qt::Horizontal, {{fields_, 52}, {bytes_, 48}});
    QWidget* panes = splitter("packets-down", Qt::Vertical, {{list_, 50}, {decoded_, 50}});
    fill(this,
         column_of({row_of({inputs_, number_, filtered_, nullptr, copy_, wireshark_}), note_, panes}, panes));
    setFocusProxy(list_);
  }

  ~PacketsView() override { delete list_; }

  bool busy() const override { return model_.busy(); }

 private:
  void forget() override {
    input_ = 0;
    frame_ = 0;
    filtered_->setChecked(true);
    model_.show(empty_scene(), std::nullopt, {});
  }

  void show_scene() override {
    const auto& inputs = scene_->analysis->inputs;
    while (inputs_->count() > std::ssize(inputs)) inputs_->removeItem(inputs_->count() - 1);
    for (int id = 0; id < std::ssize(inputs); ++id) {
      if (id == inputs_->count()) inputs_->addItem({});
      const std::string contents =
          inputs[id].text_format.empty() ? counted(inputs[id].packets, "frame") : inputs[id].text_format;
      inputs_->setItemText(id, qs(scene_->input_name(id) + " (" + contents + ")"));
    }
    inputs_->setVisible(!std::ranges::all_of(inputs, &analyzer::Input::digest));
    filtered_->setVisible(!scene_->filter.empty());
    const bool read_anew = std::exchange(reading_, shell_.session.reading()) != shell_.session.reading();
    if (inputs.empty() || read_anew) model_.show(scene_, std::nullopt, {});
    if (inputs.empty()) return;
    if (std::exchange(filter_, scene_->filter) != scene_->filter) {
      filtered_->setChecked(true);
      filter_is_new_ = true;
    }
    for (InputId id = 0; filter_is_new_ && filter_.point && id < inputs.size(); ++id) {
      const auto& points = scene_->analysis->points;
      if (std::ranges::any_of(inputs[id].points, [&](PointId at) {
            return at < points.size() && points[at].name == *filter_.point;
          }))
        input_ = id;
    }
    open(input_ < inputs.size() ? input_ : 0);
  }

  void show_selection() override {
    const std::optional<FrameRef> wanted = selection().frame;
    const bool after_filtering = std::exchange(filter_is_new_, false);
    const bool news = std::exchange(followed_, wanted) != wanted;
    if (!wanted || wanted->input >= scene_->analysis->inputs.size()) return;
    // A new filter, or another file that the user opened, wins over a frame that was chosen earlier.
    if (!news && (shown_ || wanted->input != input_)) return;
    if (wanted->input != input_) open(wanted->input);
    if (wanted->frame != 0 && !scene_->analysis->inputs[input_].digest)
      go_to(wanted->frame, false, news || !after_filtering);
  }

  void open(InputId input) {
    if (std::exchange(input_, input) != input) frame_ = 0;
    inputs_->setCurrentIndex(static_cast<int>(input));
    const bool filtering = filtered_->isChecked() && !scene_->filter.empty();
    const bool digest = scene_->analysis->inputs[input].digest;
    list_->set_placeholder(digest      ? kNoPackets
                           : filtering ? "No frame of this file passes the filter."
                                       : "This file holds no frames.");
    model_.show(scene_, digest ? std::nullopt : std::optional(input), filtering ? scene_->filter : Filter{});
    decoded_->setVisible(!digest && !model_.is_text());
    show_frame();
  }

  void go_to(uint64_t frame, bool by_user = false, bool past_filter = true) {
    model_.find(frame, [=, this](std::optional<int> row) {
      if (row) {
        user_chose_ = by_user;
        list_->point_at(*row);
        widen_columns();
        return show_frame();
      }
      if (!past_filter) return;
      if (!filtered_->isChecked() || scene_->filter.empty())
        return shell_.inform(qs("The list has no frame " + std::to_string(frame)));
      filtered_->setChecked(false);
      open(input_);
      go_to(frame, by_user);
    });
  }

  void show_frame() {
    const QModelIndexList chosen = list_->selectionModel()->selectedIndexes();
    const StoredFrame* stored = chosen.isEmpty() ? nullptr : model_.frame(chosen.first().row());
    if (stored && shown_ && shown_->header.number == stored->header.number) return;
    shown_.reset();
    const bool decodable = stored && !model_.is_text();
    copy_->setEnabled(decodable);
    wireshark_->setEnabled(decodable);
    field_model_.set_nodes(decodable ? field_nodes(*stored) : std::vector<Node>());
    fields_->expandAll();
    bytes_->setExtraSelections({});
    bytes_->setPlainText(decodable ? hex_dump(stored->bytes) : "");
    if (!stored) return note_->say(Tone::plain, {});
    shown_ = *stored;
    frame_ = stored->header.number;
    if (std::exchange(user_chose_, false)) choose(selection_of_frame(*scene_, input_, *stored));
    followed_ = selection().frame;
    show_note();
  }

  // Never narrower, so that the columns keep still while the list scrolls.
  void widen_columns() {
    for (int column = 0; column + 1 < model_.columnCount(); ++column) {
      const int needed = static_cast<QAbstractItemView*>(list_)->sizeHintForColumn(column);
      if (needed > list_->columnWidth(column)) list_->setColumnWidth(column, needed);
    }
  }

  void show_note() {
    note_->say(Tone::plain, {});
    if (!selection().finding || scene_ == empty_scene()) return;
    const analyzer::Finding finding = *chosen_fault(*scene_->analysis, selection());
    const auto evidence =
        std::ranges::find(finding.evidence, FrameRef{input_, frame_}, &analyzer::Evidence::at);
    if (evidence != finding.evidence.end())
      note_->say(Tone::info, qs("Evidence of " + std::string(finding.code.text()) + ": " + evidence->note));
  }

  void highlight(const Node& field) {
    QList<QTextEdit::ExtraSelection> marks;
    const size_t end = std::min(field.offset + field.length, kMostBytesShown);
    for (size_t at = field.offset; at < end;) {
      const size_t count = std::min(end - at, kBytesPerLine - at % kBytesPerLine);
      QTextEdit::ExtraSelection mark{
          QTextCursor(bytes_->document()->findBlockByNumber(static_cast<int>(at / kBytesPerLine)))};
      mark.cursor.movePosition(QTextCursor::Right, QTextCursor::MoveAnchor,
                               kOffsetWidth + 3 * static_cast<int>(at % kBytesPerLine));
      mark.cursor.movePosition(QTextCursor::Right, QTextCursor::KeepAnchor, 3 * static_cast<int>(count) - 1);
      mark.format.setBackground(
          blend(palette().color(QPalette::Highlight), palette().color(QPalette::Base), 0.35));
      marks.append(mark);
      at += count;
    }
    bytes_->setExtraSelections(marks);
  }

  void open_in_wireshark() {
    const QString program = QStandardPaths::findExecutable("wireshark");
    if (program.isEmpty())
      return shell_.complain("Wireshark is not installed: there is no wireshark on the PATH");
    QProcess process;
    process.setProgram(program);
    process.setArguments({"-r", QFileInfo(qs(scene_->analysis->inputs[input_].path)).absoluteFilePath(), "-g",
                          QString::number(frame_)});
    if (!process.startDetached()) return shell_.complain(program + ": " + process.errorString());
    shell_.inform(qs("Opening " + scene_->frame_text({input_, frame_}) + " in Wireshark"));
  }

  PacketModel model_{[this](const std::string& problem) {
    list_->set_placeholder(qs(problem)), shell_.inform(qs(problem));
  }};
  TreeModel field_model_{{"Field", "Value"}, nullptr};
  QComboBox* inputs_ = new QComboBox;
  QLineEdit* number_ = new QLineEdit;
  QCheckBox* filtered_ = new QCheckBox("Apply the filter");
  QPushButton* copy_ = button("copy-filter", "Copy filter", [this] { copy(display_filter(*shown_)); });
  QPushButton* wireshark_ = button("open-in-wireshark", "Open in Wireshark", [this] { open_in_wireshark(); });
  Banner* note_ = new Banner("evidence-note");
  ListView* list_ = new ListView("packets", &model_);
  QTreeView* fields_ = new QTreeView;
  QPlainTextEdit* bytes_ = new QPlainTextEdit;
  QWidget* decoded_ = nullptr;

  InputId input_ = 0;
  uint64_t frame_ = 0;
  uint64_t reading_ = 0;
  std::optional<StoredFrame> shown_;
  std::optional<FrameRef> followed_;  // the selection's frame when it was last looked at
  Filter filter_;
  bool filter_is_new_ = false;
  bool user_chose_ = false;  // the current row is to become the selection once it has been read
};

}  // namespace

View* make_packets_view(const Shell& shell) { return new PacketsView(shell); }

}  // namespace mcscope::gui

// The first page: the findings, the chosen one's evidence, fix and explanation, and the timeline beneath.
#include <QEvent>
#include <QScrollBar>
#include <QTextBrowser>
#include <QTreeView>

#include "base/text.hpp"
#include "gui/models/packet_fields.hpp"
#include "gui/models/tables.hpp"
#include "gui/views/widgets.hpp"

namespace mcscope::gui {
namespace {

// Builds a document from pieces of plain text; no markup is ever parsed.
class Writer {
 public:
  explicit Writer(QTextBrowser& browser)
      : cursor_(browser.document()), font_(browser.font()), palette_(browser.palette()) {}

  Writer& line(int above = 3, int indent = 0) {
    QTextBlockFormat format;
    format.setTopMargin(above);
    format.setLeftMargin(indent);
    cursor_.atStart() ? cursor_.setBlockFormat(format) : cursor_.insertBlock(format);
    return *this;
  }
  Writer& text(std::string_view piece, const QColor& colour = {}, double scale = 1, bool bold = false) {
    QTextCharFormat format;
    format.setFont(scaled(font_, scale, bold));
    if (colour.isValid()) format.setForeground(colour);
    cursor_.insertText(qs(piece), format);
    return *this;
  }
  Writer& link(std::string_view piece, size_t target) {
    QTextCharFormat format;
    format.setAnchor(true);
    format.setAnchorHref(QString::number(target));
    format.setFontUnderline(true);
    format.setForeground(palette_.link());
    cursor_.insertText(qs(piece), format);
    return *this;
  }
  void heading(std::string_view title) { line(10).text(title, faint(palette_), 1, true); }

  // Lines that were broken only for a terminal's width are joined again.
  void prose(std::string_view paragraphs) {
    bool continues = false;
    for (const std::string_view piece : split(paragraphs, '\n')) {
      const bool stands_alone = piece.starts_with(' ') || piece.starts_with("- ");
      if (!piece.empty()) (continues && !stands_alone ? text(" ") : line(continues ? 1 : 5)).text(piece);
      continues = !piece.empty();
    }
  }

 private:
  QTextCursor cursor_;
  QFont font_;
  QPalette palette_;
};

class FindingsView : public View {
 public:
  explicit FindingsView(const Shell& shell) : View(shell), timeline_(make_timeline_view(shell, false)) {
    list_->setObjectName("findings");
    list_->setAccessibleName("Findings");
    list_->setModel(&model_);
    list_->setHeaderHidden(true);
    list_->setUniformRowHeights(true);
    list_->setIndentation(14);
    list_->setItemDelegate(new CellDelegate(list_, {.lines = 3, .bold = true}));
    connect(list_->selectionModel(), &QItemSelectionModel::currentChanged, this,
            [this](const QModelIndex& index) {
              if (!index.isValid() || model_.node(index).finding == selection().finding) return;
              choose(selection_of_finding(*scene_, *model_.node(index).finding));
              describe();
            });
    connect(list_, &QTreeView::activated, this, [this](const QModelIndex& index) {
      if (model_.node(index).children.empty()) open_evidence(0);
    });

    details_->setObjectName("finding");
    details_->setAccessibleName("The chosen finding");
    details_->setOpenLinks(false);
    details_->document()->setDocumentMargin(10);
    connect(details_, &QTextBrowser::anchorClicked, this,
            [this](const QUrl& url) { open_evidence(url.toString().toUInt()); });

    buttons_ = row_of({evidence_, journey_, filter_, export_, nullptr});
    QWidget* chosen = column_of({details_, buttons_}, details_);
    QWidget* top = splitter("findings-across", Qt::Horizontal, {{list_, 36}, {chosen, 64}});
    fill(this, splitter("findings-down", Qt::Vertical, {{top, 60}, {timeline_, 40}}));
    setFocusProxy(list_);
  }

 private:
  const analyzer::Finding* finding() const {
    return selection().finding && scene_ != empty_scene() ? &scene_->analysis->findings[*selection().finding]
                                                          : nullptr;
  }

  void show_scene() override {
    const int scrolled = list_->verticalScrollBar()->value();
    model_.set_nodes(finding_nodes(*scene_));
    bool nested = false;
    for (int row = 0; row < model_.rowCount(); ++row) nested |= model_.hasChildren(model_.index(row, 0));
    list_->setRootIsDecorated(nested);
    if (scene_->findings.size() <= 12) list_->expandAll();
    list_->doItemsLayout();
    list_->verticalScrollBar()->setValue(scrolled);
    list_->setVisible(!scene_->findings.empty());
    buttons_->setVisible(!scene_->findings.empty());
    setFocusProxy(scene_->findings.empty() ? static_cast<QWidget*>(details_) : list_);
    timeline_->setVisible(!scene_->lanes.empty() && scene_->extent.to > scene_->extent.from);
    stale_ = true;
  }

  void show_selection() override {
    if (!stale_ && described_ == selection().finding) return;
    // A finding may belong to several incidents, and the one that was clicked stays chosen.
    const QModelIndex current = list_->currentIndex();
    if (selection().finding && (!current.isValid() || model_.node(current).finding != selection().finding))
      list_->setCurrentIndex(model_.index_of_finding(*selection().finding));
    describe();
  }

  void changeEvent(QEvent* event) override {
    if (event->type() == QEvent::PaletteChange)
      QMetaObject::invokeMethod(
          this, [this] { describe(); }, Qt::QueuedConnection);
  }

  void describe() {
    const int scrolled = std::exchange(described_, selection().finding) == selection().finding
                             ? details_->verticalScrollBar()->value()
                             : 0;
    stale_ = false;
    details_->clear();
    Writer writer(*details_);
    const analyzer::Finding* chosen = finding();
    chosen ? describe_finding(writer, *chosen) : describe_absence(writer);
    describe_open_questions(writer);
    describe_coverage(writer);
    details_->moveCursor(QTextCursor::Start);
    details_->verticalScrollBar()->setValue(scrolled);
    if (!chosen) return;
    const auto is_frame = [&](const analyzer::Evidence& each) {
      return each.at.frame != 0 && scene_->analysis->inputs[each.at.input].text_format.empty();
    };
    const auto frame = std::ranges::find_if(chosen->evidence, is_frame);
    filter_input_ = frame == chosen->evidence.end() ? 0 : frame->at.input;
    evidence_->setEnabled(!chosen->evidence.empty());
    journey_->setEnabled(selection_of_finding(*scene_, *described_).stream.has_value());
    filter_->setEnabled(frame != chosen->evidence.end());
    export_->setEnabled(frame != chosen->evidence.end());
  }

  void describe_finding(Writer& writer, const analyzer::Finding& chosen) const {
    const analyzer::FindingKind* explanation = chosen.code.kind();
    writer.line(0).text(chosen.summary, {}, 1.15, true);
    writer.line().text(name_of(chosen.severity), colour_of(tone_of(chosen.severity), palette()), 1, true);
    writer.text(" · " + std::string(chosen.code.text()) + " · " + std::string(name_of(chosen.confidence)),
                faint(palette()));
    describe_incidents(writer, chosen);
    if (!chosen.fix.empty()) {
      writer.heading("What to do");
      writer.line().text(chosen.fix);
    }
    if (!chosen.evidence.empty() || !chosen.details.empty()) writer.heading("Evidence");
    for (size_t at = 0; at < chosen.evidence.size(); ++at) {
      writer.line()
          .link(scene_->frame_text(chosen.evidence[at].at), at)
          .text("  " + chosen.evidence[at].note);
    }
    for (const std::string& detail : chosen.details) writer.line().text(detail);
    if (!explanation) return;
    writer.heading("About " + std::string(chosen.code.text()));
    writer.prose(explanation->explanation);
  }

  // What the finding has in common with others, and where that points.
  void describe_incidents(Writer& writer, const analyzer::Finding& chosen) const {
    bool any = false;
    for (const analyzer::Incident& incident : scene_->analysis->incidents) {
      if (std::ranges::count(incident.findings, *described_) == 0 || incident.summary == chosen.summary)
        continue;
      if (!std::exchange(any, true)) writer.heading("The incident");
      writer.line().text(incident.summary);
      if (!incident.fix.empty() && incident.fix != chosen.fix)
        writer.line(1, 16).text(incident.fix, faint(palette()));
    }
  }

  void describe_coverage(Writer& writer) const {
    const Analysis& analysis = *scene_->analysis;
    if (!analysis.coverage.empty()) writer.heading("How far the evidence reaches");
    for (const analyzer::Coverage& stage : analysis.coverage) {
      const std::string where = stage.points.empty() ? "" : " at " + points_text(analysis, stage.points);
      writer.line().text(std::string(name_of(stage.stage)) + (stage.checked ? ": checked" : ": not checked") +
                         where);
      writer.line(1, 16).text(stage.note, faint(palette()));
    }
  }

  void describe_absence(Writer& writer) const {
    const Analysis& analysis = *scene_->analysis;
    const size_t hidden = analysis.findings.size();
    writer.line(0).text(hidden ? "The filter hides " + counted(hidden, "finding") : "No findings", {}, 1.15,
                        true);
    writer.heading("What was read");
    for (InputId id = 0; id < analysis.inputs.size(); ++id) {
      const analyzer::Input& input = analysis.inputs[id];
      writer.line().text(scene_->input_name(id) + ": " +
                         (input.text_format.empty() ? counted(input.packets, "packet") : input.text_format));
    }
    if (analysis.checked.empty()) return;
    writer.heading("Also checked");
    writer.line().text(listed(analysis.checked, 20));
  }

  void describe_open_questions(Writer& writer) const {
    const Analysis& analysis = *scene_->analysis;
    if (!analysis.open_questions.empty()) writer.heading("What the evidence leaves open");
    for (const analyzer::OpenQuestion& open : analysis.open_questions) {
      writer.line().text(open.question);
      writer.line(1, 16).text(open.settle, faint(palette()));
    }
    if (!analysis.warnings.empty()) writer.heading("About the inputs");
    for (const std::string& warning : analysis.warnings) writer.line().text(printable(warning));
  }

  void open_evidence(size_t index) {
    if (!finding() || index >= finding()->evidence.size()) return;
    Selection chosen = selection_of_finding(*scene_, *selection().finding);
    chosen.frame = finding()->evidence[index].at;
    choose(chosen);
    shell_.go(Page::packets);
  }

  void open_journey() {
    choose(selection_of_finding(*scene_, *selection().finding));
    shell_.go(Page::journey);
  }

  TreeModel model_{{"Finding"}, nullptr};
  QTreeView* list_ = new QTreeView;
  QTextBrowser* details_ = new QTextBrowser;
  QPushButton* evidence_ = button("show-evidence", "Show evidence", [this] { open_evidence(0); });
  QPushButton* journey_ = button("show-journey", "Follow a message", [this] { open_journey(); });
  QPushButton* filter_ = button("copy-finding-filter", "Copy filter",
                                [this] { copy(display_filter(*finding(), filter_input_)); });
  QPushButton* export_ = button("export-evidence", "Export evidence…", [this] { shell_.export_evidence(); });
  QWidget* buttons_ = nullptr;
  View* timeline_;
  std::optional<size_t> described_;
  InputId filter_input_ = 0;
  bool stale_ = true;
};

}  // namespace

View* make_findings_view(const Shell& shell) { return new FindingsView(shell); }

}  // namespace mcscope::gui

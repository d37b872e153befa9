// The first page: what was checked, the incidents, the chosen one's fix and evidence, and the tree beneath.
#include <QEvent>
#include <QPainter>
#include <QScrollBar>
#include <QTextBrowser>
#include <QTreeView>

#include "analyzer/overview/summary.hpp"
#include "base/text.hpp"
#include "gui/models/packet_fields.hpp"
#include "gui/models/tables.hpp"
#include "gui/views/view.hpp"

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

// The style would paint a chosen row's arrow on a solid block, beside the cell's light wash.
class IncidentList : public QTreeView {
  void drawBranches(QPainter* painter, const QRect& rect, const QModelIndex& index) const override {
    painter->fillRect(rect, palette().base());
    QTreeView::drawBranches(painter, rect, index);
  }
};

class FindingsView : public View {
 public:
  explicit FindingsView(const Shell& shell)
      : View(shell), replication_(make_replication_view(shell)), timeline_(make_timeline_view(shell, false)) {
    list_->setObjectName("findings");
    list_->setAccessibleName("Incidents");
    list_->setModel(&model_);
    list_->setHeaderHidden(true);
    list_->setUniformRowHeights(true);
    list_->setIndentation(14);
    list_->setItemDelegate(new CellDelegate(list_, {.lines = 3, .bold = true}));
    connect(list_->selectionModel(), &QItemSelectionModel::currentChanged, this,
            [this](const QModelIndex& index) {
              if (!index.isValid() || is_chosen(index)) return;
              const Node& node = model_.node(index);
              choose(node.incident ? selection_of_incident(*scene_, *node.incident)
                                   : selection_of_finding(*scene_, *node.finding));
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
    QWidget* both =
        splitter("incidents-down", Qt::Vertical, {{top, 43}, {replication_, 57}, {timeline_, 30}});
    fill(this, column_of({coverage_, open_question_, both}, both));
    setFocusProxy(list_);
  }

 private:
  std::optional<analyzer::Finding> finding() const {
    return scene_ != empty_scene() ? chosen_fault(*scene_->analysis, selection()) : std::nullopt;
  }

  bool is_chosen(const QModelIndex& index) const {
    const Node& node = model_.node(index);
    return node.incident == selection().incident && (node.incident || node.finding == selection().finding);
  }

  Selection selection_of_chosen() const {
    return selection().incident ? selection_of_incident(*scene_, *selection().incident)
                                : selection_of_finding(*scene_, *selection().finding);
  }

  void show_coverage() {
    // Not green, since a stage that was checked may be the one at fault.
    constexpr std::array kTones{Tone::info, Tone::warning, Tone::unknown};
    const std::vector<analyzer::StageCoverage> stages = coverage_by_stage(*scene_->analysis);
    while (stages_.size() < stages.size())
      coverage_->layout()->addWidget(stages_.emplace_back(new Banner("coverage")));
    for (Banner* unused : std::span(stages_).subspan(stages.size())) unused->say(Tone::plain, {});
    for (size_t at = 0; at < stages.size(); ++at) {
      QStringList notes;
      for (const std::string& note : stages[at].notes) notes.append(qs(printable(note)));
      stages_[at]->say(kTones[static_cast<size_t>(stages[at].state)],
                       qs(stages[at].title + ": " + stages[at].text));
      stages_[at]->setToolTip(plain_tip(notes.join('\n')));
    }
  }

  // Without an incident, the page itself begins with them.
  void show_open_question() {
    const std::vector<analyzer::OpenQuestion>& open = scene_->analysis->open_questions;
    if (open.empty() || scene_->incidents.empty()) return open_question_->say(Tone::plain, {});
    const std::string more =
        open.size() == 1 ? "" : " (and " + counted(open.size() - 1, "more question") + ")";
    open_question_->say(Tone::unknown, qs("Open: " + open[0].question + more));
    open_question_->setToolTip(plain_tip(qs(open[0].settle)));
  }

  void show_scene() override {
    const int scrolled = list_->verticalScrollBar()->value();
    model_.set_nodes(finding_nodes(*scene_));
    bool nested = false;
    for (int row = 0; row < model_.rowCount(); ++row) nested |= model_.hasChildren(model_.index(row, 0));
    list_->setRootIsDecorated(nested);
    if (scene_->findings.size() <= 3) list_->expandAll();
    list_->doItemsLayout();
    list_->verticalScrollBar()->setValue(scrolled);
    list_->setVisible(!scene_->incidents.empty());
    buttons_->setVisible(!scene_->incidents.empty());
    setFocusProxy(scene_->incidents.empty() ? static_cast<QWidget*>(details_) : list_);
    show_coverage();
    show_open_question();
    replication_->setVisible(!scene_->streams.empty());
    timeline_->setVisible(scene_->streams.empty() && !scene_->lanes.empty() &&
                          scene_->extent.to > scene_->extent.from);
    stale_ = true;
  }

  void show_selection() override {
    if (!stale_ && described_ == std::pair(selection().finding, selection().incident)) return;
    // A finding may belong to several incidents, and the one that was clicked stays chosen.
    const QModelIndex current = list_->currentIndex();
    if (!current.isValid() || !is_chosen(current)) list_->setCurrentIndex(model_.index_of(selection()));
    describe();
  }

  void changeEvent(QEvent* event) override {
    if (event->type() == QEvent::PaletteChange)
      QMetaObject::invokeMethod(
          this, [this] { describe(); }, Qt::QueuedConnection);
  }

  void describe() {
    const std::pair now(selection().finding, selection().incident);
    const int scrolled = std::exchange(described_, now) == now ? details_->verticalScrollBar()->value() : 0;
    stale_ = false;
    details_->clear();
    Writer writer(*details_);
    const std::optional<analyzer::Finding> chosen = finding();
    chosen ? describe_finding(writer, *chosen) : describe_absence(writer);
    describe_open_questions(writer);
    if (!chosen) describe_inputs(writer);
    describe_coverage(writer);
    details_->moveCursor(QTextCursor::Start);
    details_->verticalScrollBar()->setValue(scrolled);
    if (!chosen) return;
    const auto is_frame = [&](const analyzer::Evidence& each) {
      if (each.at.frame == 0) return false;
      const analyzer::Input& input = scene_->analysis->inputs[each.at.input];
      return input.text_format.empty() && !input.digest;
    };
    const auto frame = std::ranges::find_if(chosen->evidence, is_frame);
    filter_input_ = frame == chosen->evidence.end() ? 0 : frame->at.input;
    evidence_->setEnabled(!chosen->evidence.empty());
    journey_->setEnabled(selection_of_chosen().stream.has_value());
    filter_->setEnabled(frame != chosen->evidence.end());
    export_->setEnabled(frame != chosen->evidence.end());
  }

  void describe_finding(Writer& writer, const analyzer::Finding& chosen) const {
    const analyzer::FindingKind* explanation = chosen.code.kind();
    const std::string title =
        selection().incident
            ? incident_title(*scene_->analysis, scene_->analysis->incidents[*selection().incident])
            : chosen.summary;
    writer.line(0).text(title, {}, 1.15, true);
    writer.line().text(name_of(chosen.severity), colour_of(tone_of(chosen.severity), palette()), 1, true);
    writer.text(" · " + std::string(chosen.code.text()) + " · " + std::string(name_of(chosen.confidence)),
                faint(palette()));
    if (title != chosen.summary) writer.line().text(chosen.summary);
    if (!selection().incident) describe_incidents(writer, chosen);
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
      if (std::ranges::count(incident.findings, *selection().finding) == 0 ||
          incident.summary == chosen.summary)
        continue;
      if (!std::exchange(any, true)) writer.heading("The incident");
      writer.line().text(incident.summary);
      if (!incident.fix.empty() && incident.fix != chosen.fix)
        writer.line(1, 16).text(incident.fix, faint(palette()));
    }
  }

  void describe_coverage(Writer& writer) const {
    if (!scene_->analysis->coverage.empty()) writer.heading("How far the evidence reaches");
    for (const analyzer::StageCoverage& stage : coverage_by_stage(*scene_->analysis)) {
      writer.line().text(stage.title);
      for (const std::string& note : stage.notes) writer.line(1, 16).text(printable(note), faint(palette()));
    }
  }

  void describe_absence(Writer& writer) const {
    const size_t hidden = scene_->analysis->incidents.size();
    writer.line(0).text(hidden ? "The filter hides " + counted(hidden, "incident") : "No incidents", {}, 1.15,
                        true);
  }

  void describe_inputs(Writer& writer) const {
    const Analysis& analysis = *scene_->analysis;
    constexpr size_t kMostInputs = 12;
    writer.heading("What was read");
    for (InputId id = 0; id < std::min(analysis.inputs.size(), kMostInputs); ++id) {
      const analyzer::Input& input = analysis.inputs[id];
      if (input.path.empty()) continue;  // a watch's stream that has ended
      writer.line().text(scene_->input_name(id) + ": " +
                         (input.text_format.empty() ? counted(input.packets, "packet") : input.text_format));
    }
    if (analysis.inputs.size() > kMostInputs)
      writer.line().text("and " + counted(analysis.inputs.size() - kMostInputs, "more file"));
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
    Selection chosen = selection_of_chosen();
    chosen.frame = finding()->evidence[index].at;
    choose(chosen);
    shell_.go(Page::packets);
  }

  void open_journey() {
    choose(selection_of_chosen());
    shell_.go(Page::journey);
  }

  TreeModel model_{{"Finding"}, nullptr};
  QTreeView* list_ = new IncidentList;
  QTextBrowser* details_ = new QTextBrowser;
  QPushButton* evidence_ = button("show-evidence", "Show evidence", [this] { open_evidence(0); });
  QPushButton* journey_ = button("show-journey", "Follow a message", [this] { open_journey(); });
  QPushButton* filter_ = button("copy-finding-filter", "Copy filter",
                                [this] { copy(display_filter(*finding(), filter_input_)); });
  QPushButton* export_ = button("export-evidence", "Export evidence…", [this] { shell_.export_evidence(); });
  QWidget* buttons_ = nullptr;
  QWidget* coverage_ = row_of({});
  std::vector<Banner*> stages_;
  Banner* open_question_ = new Banner("open-question");
  View* replication_;
  View* timeline_;  // in its place where there is no stream
  std::pair<std::optional<size_t>, std::optional<size_t>> described_;  // the finding and the incident
  InputId filter_input_ = 0;
  bool stale_ = true;
};

}  // namespace

View* make_findings_view(const Shell& shell) { return new FindingsView(shell); }

}  // namespace mcscope::gui

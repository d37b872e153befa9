#include "gui/views/main_window.hpp"

#include <QActionGroup>
#include <QBuffer>
#include <QDateTime>
#include <QDragEnterEvent>
#include <QFileDialog>
#include <QMenuBar>
#include <QMessageBox>
#include <QMimeData>
#include <QProgressBar>
#include <QSettings>
#include <QStackedWidget>
#include <QStandardPaths>
#include <QStatusBar>
#include <QTabWidget>

#include "analyzer/anonymize/anonymize.hpp"
#include "analyzer/overview/summary.hpp"
#include "analyzer/report/report.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "gui/models/tables.hpp"
#include "gui/views/filter_bar.hpp"
#include "gui/views/hosts_dialog.hpp"
#include "gui/views/options_dialog.hpp"

namespace mcscope::gui {
namespace {

constexpr std::array kPageTitles{"Incidents",         "Delivery", "Timeline", "Journey",
                                 "Groups and fabric", "Priority", "Packets"};
constexpr int kMessageMilliseconds = 8000;

constexpr const char* kKeys = R"(Ctrl+1 to Ctrl+7	the views
Ctrl+F	the filter; Ctrl+Shift+F clears it
Enter	from a finding to its evidence, from a cell to a journey, from a row to its packet
Space	opens or closes a fold of points, or a point's QPs
Ctrl+G	in the packet list, goes to a frame
Ctrl+C	copies the current row

In the timeline
+, -, Home	zoom in, zoom out, fit
Left, Right	pan; with Shift, measure
Up, Down	choose a lane
N, P	the next and the previous fault
Z, Backspace	zoom to the measured range, and back)";

QString names_of(const std::vector<std::string>& inputs) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const std::string& input : inputs)
    names.push_back(printable(QFileInfo(QDir::cleanPath(qs(input))).fileName().toStdString()));
  return qs(listed(names, 3));
}

QStringList local_files(const QMimeData& dropped) {
  QStringList paths;
  for (const QUrl& url : dropped.urls()) {
    if (url.isLocalFile()) paths.append(url.toLocalFile());
  }
  return paths;
}

void ask_for_paths(QFileDialog* dialog, const std::function<void(const QStringList&)>& chosen) {
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->setDirectory(QSettings().value("folder", QDir::currentPath()).toString());
  QObject::connect(dialog, &QFileDialog::accepted, dialog, [dialog, chosen] {
    QSettings().setValue("folder", dialog->directory().absolutePath());
    chosen(dialog->selectedFiles());
  });
  dialog->open();
}

void tell(QWidget* parent, const QString& title, const QString& text) {
  auto* box = new QMessageBox(QMessageBox::NoIcon, title, text, QMessageBox::Close, parent);
  box->setTextFormat(Qt::PlainText);
  box->setAttribute(Qt::WA_DeleteOnClose);
  box->open();
}

}  // namespace

MainWindow::MainWindow()
    : exporter_([this](const std::string& problem) { complain(qs(problem)); }),
      progress_(new QProgressBar),
      stack_(new QStackedWidget),
      tabs_(new QTabWidget) {
  setWindowIcon(application_icon());
  setAcceptDrops(true);
  // Connected before the views are, so that they are visible by the time that they hear of a scene.
  connect(&session_, &Session::scene_changed, this, [this](bool fresh) { show_verdict(fresh); });
  connect(&session_, &Session::state_changed, this, [this] { show_state(); });
  connect(&session_, &Session::failed, this, [this](const QString& problem) { complain(problem); });
  connect(&progress_timer_, &QTimer::timeout, this, [this] {
    const auto done = session_.progress();
    progress_->setRange(0, done ? 1000 : 0);
    progress_->setValue(static_cast<int>(done.value_or(0) * 1000));
  });
  agents_.on_started = [this](const QStringList& files) {
    Request request{.options = options_, .follow = true};
    for (const QString& file : files) request.inputs.push_back(file.toStdString());
    session_.open(request);
  };
  agents_.on_ended = [this](const QString& problem) {
    session_.stop_following();
    if (!problem.isEmpty())
      return complain(problem + "\n\"mcscope doctor\" says what this host can capture, and what it lacks.");
    statusBar()->showMessage("The capture is kept in " + capture_folder_);
  };
  build_pages();
  build_file_menu();
  build_view_menu();
  build_help_menu();
  restore_layout();
  show_state();
}

// The views refer to the session, so they have to go before it.
MainWindow::~MainWindow() { delete takeCentralWidget(); }

void MainWindow::build_pages() {
  const Shell shell{session_, [this](Page page) { go(page); },
                    [this](const QString& text) { statusBar()->showMessage(text, kMessageMilliseconds); },
                    [this](const QString& problem) { complain(problem); }, [this] { export_evidence(); }};
  const std::array views{make_findings_view(shell),       make_delivery_view(shell),
                         make_timeline_view(shell, true), make_journey_view(shell),
                         make_fabric_view(shell),         make_priority_view(shell),
                         make_packets_view(shell)};
  for (size_t page = 0; page < views.size(); ++page) tabs_->addTab(views[page], kPageTitles[page]);
  tabs_->setObjectName("views");
  filter_bar_ = make_filter_bar(session_);
  stack_->addWidget(
      new StartPage({[this] { choose_files(false); }, [this] { choose_folder(); },
                     [this](const Request& request) {
                       Request wanted = request;
                       if (wanted.options == OptionTexts{}) wanted.options = options_;
                       open(wanted);
                     },
                     [this](const std::vector<Port>& ports) { capture(ports); }, [this] { watch_hosts(); }}));
  stack_->addWidget(column_of({verdict_, loss_, filter_bar_, tabs_}, tabs_));

  problem_->add(button("dismiss", "Dismiss", [this] { problem_->say(Tone::plain, {}); }));
  progress_->setTextVisible(false);
  progress_->setFixedWidth(260);
  stop_ = button("stop", {}, [this] { stop_live(); });
  activity_->add(progress_);
  activity_->add(stop_);
  statusBar()->addPermanentWidget(totals_);
  setCentralWidget(column_of({problem_, activity_, stack_}, stack_));
  centralWidget()->layout()->setContentsMargins(8, 6, 8, 0);
}

void MainWindow::build_file_menu() {
  QMenu* file = menuBar()->addMenu("&File");
  file->addAction("&Open files…", QKeySequence::Open, this, [this] { choose_files(false); });
  file->addAction("Open f&older…", QKeySequence("Ctrl+Shift+O"), this, [this] { choose_folder(); });
  need_files_.push_back(file->addAction("&Add files…", this, [this] { choose_files(true); }));
  need_files_.push_back(file->addAction("&Reload", this, [this] { session_.open(session_.request()); }));
  need_files_.back()->setShortcuts({QKeySequence("F5"), QKeySequence("Ctrl+R")});
  follow_ = file->addAction("&Follow growing files", QKeySequence("Ctrl+L"), this, [this](bool on) {
    Request request = session_.request();
    request.follow = true;
    on ? session_.open(request) : stop_live();
  });
  follow_->setCheckable(true);
  need_files_.push_back(follow_);
  file->addAction("&Watch hosts…", QKeySequence("Ctrl+Shift+L"), this, [this] { watch_hosts(); });
  file->addAction("Analysis o&ptions…", QKeySequence("Ctrl+,"), this, [this] { edit_options(); });
  file->addSeparator();

  QMenu* exports = file->addMenu("&Export");
  exports->addAction("&HTML report…", QKeySequence::Save, this, [this] { export_page(); });
  exports->addAction("&JSON report…", this,
                     [this] { export_report("JSON report", "json", analyzer::json_report); });
  exports->addAction("Ledger as &CSV…", this,
                     [this] { export_report("Ledger", "csv", analyzer::csv_report); });
  exports->addAction("&Picture of this view…", this, [this] { export_picture(); });
  exports->addAction("&Evidence of the finding…", QKeySequence("Ctrl+E"), this,
                     [this] { export_evidence(); });
  exports->addAction("&Anonymized capture…", this, [this] { export_anonymized(); });
  for (QAction* action : exports->actions()) need_analysis_.push_back(action);
  file->addSeparator();
  file->addAction("&Close", QKeySequence("Ctrl+W"), this, [this] { close_inputs(); });
  file->addAction("&Quit", QKeySequence("Ctrl+Q"), this, [this] { close(); });
}

void MainWindow::build_view_menu() {
  QMenu* view = menuBar()->addMenu("&View");
  for (size_t page = 0; page < kPageTitles.size(); ++page) {
    need_analysis_.push_back(view->addAction(kPageTitles[page],
                                             QKeySequence("Ctrl+" + QString::number(page + 1)), this,
                                             [this, page] { go(static_cast<Page>(page)); }));
  }
  view->addSeparator();
  need_analysis_.push_back(
      view->addAction("&Filter", QKeySequence::Find, this, [this] { filter_bar_->setFocus(); }));
  need_analysis_.push_back(view->addAction("&Clear the filter", QKeySequence("Ctrl+Shift+F"), this,
                                           [this] { session_.set_filter({}); }));
  view->addSeparator();
  QMenu* appearance = view->addMenu("&Appearance");
  auto* themes = new QActionGroup(this);
  for (const QString title : {"&System", "&Light", "&Dark"}) {
    const QString name = title.mid(1).toLower();
    QAction* action = appearance->addAction(title, this, [name] {
      QSettings().setValue("theme", name);
      apply_theme(name);
    });
    action->setCheckable(true);
    action->setChecked(QSettings().value("theme", "system") == name);
    themes->addAction(action);
  }
}

void MainWindow::build_help_menu() {
  QMenu* help = menuBar()->addMenu("&Help");
  help->addAction("&Keys", QKeySequence::HelpContents, this,
                  [this] { tell(this, "Keys", QString(kKeys).replace('\t', ":  ")); });
  help->addAction("&About mcscope", this, [this] {
    tell(this, "About mcscope",
         "mcscope " MCSCOPE_VERSION "\nA replication analyzer for multicast on RDMA fabrics.\nMIT licence.");
  });
}

void MainWindow::restore_layout() {
  const QSettings settings;
  if (!restoreGeometry(settings.value("geometry").toByteArray())) resize(1340, 720);
  for (QSplitter* each : findChildren<QSplitter*>()) {
    each->restoreState(settings.value("splitters/" + each->objectName()).toByteArray());
    // Only what the user moved is kept: a pane that was hidden has no size worth remembering.
    connect(each, &QSplitter::splitterMoved, each,
            [each] { QSettings().setValue("splitters/" + each->objectName(), each->saveState()); });
  }
}

void MainWindow::closeEvent(QCloseEvent* /*event*/) { QSettings().setValue("geometry", saveGeometry()); }

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
  if (!local_files(*event->mimeData()).isEmpty()) event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) { open_paths(local_files(*event->mimeData()), false); }

void MainWindow::go(Page page) {
  tabs_->setCurrentIndex(static_cast<int>(page));
  tabs_->currentWidget()->setFocus();
}

bool MainWindow::settled() const {
  return session_.settled() && !exporter_.busy() && !static_cast<const View*>(tabs_->currentWidget())->busy();
}

void MainWindow::complain(const QString& problem) {
  QStringList lines;
  for (const QString& line : problem.split('\n')) lines.append(qs(printable(line.toStdString())));
  problem_->say(Tone::bad, lines.mid(0, 8).join('\n'));
  show_state();
}

void MainWindow::show_state() {
  const auto& hosts = session_.request().hosts;
  const QString names = hosts ? qs(printable(listed(hosts->hosts))) : names_of(session_.request().inputs);
  QString activity;
  if (session_.following()) activity = "Following " + names + " as they grow";
  if (session_.loading()) activity = "Reading " + names;
  if (hosts && session_.following())
    activity =
        "Watching " + names + (session_.hosts_state().empty() ? "" : qs(": " + session_.hosts_state()));
  if (agents_.running())
    activity = (session_.following() ? "Capturing into " : "Starting to capture into ") + capture_folder_;
  activity_->say(Tone::info, activity);
  stop_->setText(agents_.running()    ? "Stop capture"
                 : session_.loading() ? "Cancel"
                 : hosts              ? "Stop watching"
                                      : "Stop following");
  stop_->setShortcut(session_.loading() ? QKeySequence(Qt::Key_Escape) : QKeySequence());
  progress_->setVisible(session_.loading());
  session_.loading() ? progress_timer_.start(100) : progress_timer_.stop();
  for (QAction* action : need_analysis_) action->setEnabled(session_.has_analysis());
  for (QAction* action : need_files_) action->setEnabled(session_.has_analysis() && !hosts);
  follow_->setChecked(session_.following() && !hosts);
  // Qt takes "[*]" in a title for its mark of unsaved changes.
  setWindowTitle(session_.has_analysis() ? QString(names).replace("[*]", "[*][*]") + " – mcscope"
                                         : "mcscope");
}

void MainWindow::show_verdict(bool fresh) {
  const Scene& scene = *session_.scene();
  const Analysis& analysis = *scene.analysis;
  if (fresh) tabs_->setCurrentIndex(0);
  stack_->setCurrentIndex(session_.has_analysis() ? 1 : 0);
  if (!session_.has_analysis()) return totals_->clear();
  if (fresh) {
    StartPage::remember(session_.request().inputs);
    QTimer::singleShot(0, this, [this] { tabs_->currentWidget()->setFocus(); });
  }
  QString verdict = qs(name_of(analysis.verdict));
  verdict[0] = verdict[0].toUpper();
  verdict_->say(tone_of(analysis.verdict), qs(printable(short_headline(analysis))), verdict);
  const std::string loss = scene.capture_loss();
  loss_->say(Tone::warning, loss.empty() ? ""
                                         : qs("The capture itself lost data: " + loss +
                                              ". What it could not see counts as unknown, not as missing."));
  tabs_->setTabText(0, scene.incidents.empty() ? QString(kPageTitles[0])
                                               : qs("Incidents (" + grouped(scene.incidents.size()) + ")"));
  uint64_t packets = 0;
  for (const analyzer::Input& input : analysis.inputs) packets += input.packets;
  const std::string files = session_.request().hosts ? "" : counted(analysis.inputs.size(), "file") + " · ";
  totals_->setText(qs(files + counted(packets, "frame") + " · " + counted(analysis.points.size(), "point") +
                      " · " + counted(analysis.streams.size(), "stream") + " · " +
                      duration_text(scene.extent.to - scene.extent.from)));
}

void MainWindow::open(const Request& request) {
  problem_->say(Tone::plain, {});
  statusBar()->clearMessage();
  agents_.dismiss();
  session_.open(request);
}

void MainWindow::open_paths(const QStringList& paths, bool add) {
  Request request = add ? session_.request() : Request{.options = options_};
  for (const QString& path : paths) request.inputs.push_back(path.toStdString());
  if (!paths.isEmpty()) add ? session_.open(request) : open(request);
}

void MainWindow::choose_files(bool add) {
  auto* dialog = new QFileDialog(this, add ? "Add captures or text" : "Open captures or text");
  dialog->setFileMode(QFileDialog::ExistingFiles);
  dialog->setNameFilters({"All files (*)", "Captures (*.pcap *.pcapng *.cap *.gz *.zst)"});
  ask_for_paths(dialog, [this, add](const QStringList& paths) { open_paths(paths, add); });
}

void MainWindow::choose_folder() {
  auto* dialog = new QFileDialog(this, "Open a folder of captures");
  dialog->setFileMode(QFileDialog::Directory);
  ask_for_paths(dialog, [this](const QStringList& paths) { open_paths(paths, false); });
}

void MainWindow::close_inputs() {
  // Options name points, so they mean nothing for other inputs.
  options_ = {};
  problem_->say(Tone::plain, {});
  agents_.dismiss();
  session_.close();
}

void MainWindow::edit_options() {
  ask_for_options(this, session_.has_analysis() ? session_.request().options : options_,
                  [this](const OptionTexts& options) {
                    Request request = session_.request();
                    request.options = options;
                    problem_->say(Tone::plain, {});
                    session_.has_analysis() ? session_.open(request) : set_options(options);
                  });
}

void MainWindow::capture(const std::vector<Port>& ports) {
  problem_->say(Tone::plain, {});
  capture_folder_ = QStandardPaths::writableLocation(QStandardPaths::GenericDataLocation) +
                    "/mcscope/captures/" + QDateTime::currentDateTime().toString("yyyyMMdd-HHmmss-zzz");
  agents_.start(ports, capture_folder_);
  show_state();
}

void MainWindow::watch_hosts() {
  ask_for_hosts(this, options_, [this](const Request& request) { open(request); });
}

void MainWindow::stop_live() {
  if (agents_.running()) return agents_.stop();
  session_.loading() ? session_.cancel() : session_.stop_following();
}

void MainWindow::export_as(const QString& what, const QString& suffix, const QString& name,
                           const std::function<std::string()>& make) {
  auto* dialog = new QFileDialog(this, "Export");
  dialog->setAcceptMode(QFileDialog::AcceptSave);
  dialog->setNameFilter(what + " (*." + suffix + ")");
  dialog->setDefaultSuffix(suffix);
  ask_for_paths(dialog, [this, make, holds = suffix == "pcapng" ? Holds::packets : Holds::report](
                            const QStringList& paths) {
    const QString& path = paths.first();
    for (const analyzer::Input& input : session_.scene()->analysis->inputs) {
      if (input.comes_from(path.toStdString()))
        return complain(path + " is one of the inputs, so it was not replaced");
    }
    exporter_.run([this, make, path, holds](const Worker::Cancel&) {
      const std::string contents = make();
      write_file(path.toStdString(), holds, true, contents);  // the dialog has asked before replacing
      return [this, path] { statusBar()->showMessage("Wrote " + path, kMessageMilliseconds); };
    });
  });
  dialog->selectFile(name + '.' + suffix);
}

void MainWindow::export_report(const QString& what, const QString& suffix,
                               std::string (*report)(const Analysis&)) {
  export_as(what, suffix, "mcscope-report",
            [report, analysis = session_.scene()->analysis] { return report(*analysis); });
}

void MainWindow::export_page() {
  export_as("HTML report", "html", "mcscope-report",
            [scene = session_.scene()] { return analyzer::html_report(*scene->analysis, scene->hosts); });
}

void MainWindow::export_picture() {
  export_as("Picture", "png", QString("mcscope-") + kPageNames[tabs_->currentIndex()],
            [picture = tabs_->currentWidget()->grab().toImage()] {
              QBuffer buffer;
              picture.save(&buffer, "PNG");
              return buffer.data().toStdString();
            });
}

void MainWindow::export_anonymized() {
  if (session_.request().hosts) return complain(kNoPackets);
  export_as("Capture", "pcapng", "anonymized", [this, analysis = session_.scene()->analysis] {
    const analyzer::AnonymizedCapture capture = analyzer::anonymized(analysis);
    if (!capture.differences.empty()) {
      QMetaObject::invokeMethod(this, [this, text = qs(capture.differences)] {
        complain("The anonymized capture's results differ: " + text);
      });
    }
    std::string contents;
    capture.copy_to([&](Bytes bytes) { contents.append(bytes.begin(), bytes.end()); });
    return contents;
  });
}

void MainWindow::export_evidence() {
  if (session_.request().hosts) return complain(kNoPackets);
  const auto analysis = session_.scene()->analysis;
  const auto finding = chosen_fault(*analysis, session_.selection());
  if (!finding) return statusBar()->showMessage("There is no finding to export", kMessageMilliseconds);
  export_as("Capture", "pcapng", qs(finding->code.text()),
            [analysis, finding] { return evidence_capture(*analysis, *finding); });
}

}  // namespace mcscope::gui

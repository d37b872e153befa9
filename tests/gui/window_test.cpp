// Drives the real window with clicks and keys.
#include <gtest/gtest.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>

#include <QtTest/qtestkeyboard.h>
#include <QtTest/qtestmouse.h>
#include <QtWidgets/qtestsupport_widgets.h>
#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QFileDialog>
#include <QHeaderView>
#include <QLineEdit>
#include <QMimeData>
#include <QScrollBar>
#include <QSettings>
#include <QTabWidget>
#include <QTextBrowser>
#include <QTreeView>
#include <fstream>

#include "analyzer/engine.hpp"
#include "base/descriptor.hpp"
#include "gui/views/main_window.hpp"
#include "gui/views/replication_view.hpp"
#include "gui/views/tree_painter.hpp"
#include "tests/gui/support.hpp"

namespace mcscope::gui {
namespace {

class Window : public testing::Test {
 protected:
  void SetUp() override {
    QSettings().clear();
    window_.resize(1366, 768);
    window_.show();
    window_.activateWindow();
    ASSERT_TRUE(QTest::qWaitForWindowActive(&window_, 60'000));
  }

  template <class Widget = QWidget>
  Widget* find(const char* name) {
    Widget* found = nullptr;
    // Qt itself cannot tell a class without Q_OBJECT from its base.
    for (QWidget* child : window_.findChildren<QWidget*>(name)) {
      auto* each = dynamic_cast<Widget*>(child);
      if (each && (!found || each->isVisible())) found = each;
    }
    if (!found) throw Error(std::string("there is no widget ") + name);
    return found;
  }
  std::string text(const char* name) { return find<QLabel>(name)->text().toStdString(); }
  const Selection& selection() { return window_.session().selection(); }
  const Analysis& analysis() { return *window_.session().scene()->analysis; }
  Page page() { return static_cast<Page>(find<QTabWidget>("views")->currentIndex()); }

  void settle() {
    for (int round = 0; round < 2; ++round) {
      QTest::qWait(1);
      ASSERT_TRUE(eventually([&] { return window_.settled(); }));
    }
  }
  void open(const std::string& input) {
    window_.open({{input}});
    settle();
  }
  void press(Qt::Key key, Qt::KeyboardModifiers modifiers = {}) {
    QTest::keyClick(QApplication::focusWidget() ? QApplication::focusWidget() : &window_, key, modifiers);
    settle();
  }
  void click(const char* name) {
    ASSERT_TRUE(find(name)->isVisible()) << name;
    QTest::mouseClick(find(name), Qt::LeftButton);
    settle();
  }
  void click(QAbstractItemView* view, const QModelIndex& index, Qt::KeyboardModifiers modifiers = {}) {
    ASSERT_TRUE(index.isValid());
    view->scrollTo(index);
    QTest::mouseClick(view->viewport(), Qt::LeftButton, modifiers, view->visualRect(index).center());
    settle();
  }
  void click_row(const char* name, const QString& start, Qt::KeyboardModifiers modifiers = {}) {
    auto* view = find<QAbstractItemView>(name);
    const auto rows = view->model()->match(view->model()->index(0, 0), Qt::DisplayRole, start);
    click(view, rows.value(0), modifiers);
  }
  std::string current_row(const char* name) {
    const QModelIndex index = find<QAbstractItemView>(name)->currentIndex();
    QStringList cells;
    for (int column = 0; index.isValid() && column < index.model()->columnCount(); ++column)
      cells.append(index.siblingAtColumn(column).data().toString());
    return cells.join('|').toStdString();
  }
  void click(QAbstractScrollArea* area, QPoint at) {
    QTest::mouseClick(area->viewport(), Qt::LeftButton, {}, at);
    settle();
  }
  const TreeLayout& tree() { return find<TreePicture>("replication")->tree(); }
  const TreeLayout::Item& branch(const std::string& name) {
    const auto found =
        std::ranges::find(tree().items(), name, [](const auto& item) { return item.branch->name; });
    if (found == tree().items().end()) throw Error("the tree does not show " + name);
    return *found;
  }
  std::string chosen_place() { return selection().place ? analysis().place_name(*selection().place) : ""; }
  void type(const char* name, const QString& keys) {
    QTest::keyClick(find(name), Qt::Key_A, Qt::ControlModifier);
    QTest::keyClicks(find(name), keys);
    settle();
  }
  void save_as(const std::string& path) {
    auto* dialog = window_.findChild<QFileDialog*>();
    ASSERT_NE(dialog, nullptr);
    auto* name = dialog->findChild<QLineEdit*>("fileNameEdit");
    name->setText(qs(path));
    QTest::keyClick(name, Qt::Key_Return);
    settle();
  }

  test::ScratchFolder folder_;
  MainWindow window_;
};

#define EXPECT_HOLDS(text, part) EXPECT_NE(std::string(text).find(part), std::string::npos) << (text)

struct ReferenceCase {
  const char* title;
  const char* code;
};

class ReferenceCases : public Window, public testing::WithParamInterface<ReferenceCase> {};

TEST_P(ReferenceCases, LeadFromTheStartPageToTheEvidence) {
  ASSERT_NO_FATAL_FAILURE(click_row("cases", GetParam().title));
  click("open-case");
  ASSERT_TRUE(find("verdict")->isVisible()) << text("problem");
  ASSERT_NO_FATAL_FAILURE(click_row("findings", GetParam().code));
  const analyzer::Finding finding = *chosen_fault(analysis(), selection());
  ASSERT_EQ(finding.code.text(), GetParam().code);
  auto* details = find<QTextBrowser>("finding");
  EXPECT_HOLDS(details->toPlainText().toStdString(), finding.fix);

  const auto evidence =
      std::ranges::find_if(finding.evidence, [](const auto& each) { return each.at.frame != 0; });
  ASSERT_NE(evidence, finding.evidence.end());
  QTextCursor link =
      details->document()->find(qs(window_.session().scene()->frame_text(evidence->at) + "  "));
  link.setPosition(link.selectionStart() + 2);
  details->setTextCursor(link);
  QTest::mouseClick(details->viewport(), Qt::LeftButton, {}, details->cursorRect(link).center());
  settle();
  ASSERT_EQ(page(), Page::packets);
  EXPECT_EQ(find<QComboBox>("input")->currentIndex(), static_cast<int>(evidence->at.input));
  EXPECT_TRUE(current_row("packets").starts_with(std::to_string(evidence->at.frame) + "|"))
      << current_row("packets");
  EXPECT_HOLDS(text("evidence-note"), evidence->note);

  for (int view = 0; view < static_cast<int>(kPageNames.size()); ++view) {
    press(static_cast<Qt::Key>(Qt::Key_1 + view), Qt::ControlModifier);
    EXPECT_EQ(page(), static_cast<Page>(view));
    EXPECT_EQ(window_.size(), QSize(1366, 768)) << kPageNames[view] << " does not fit";
  }
  EXPECT_EQ(selection().frame, evidence->at);
  EXPECT_FALSE(find("problem")->isVisible()) << text("problem");
}

INSTANTIATE_TEST_SUITE_P(Each, ReferenceCases,
                         testing::Values(ReferenceCase{"A lossy link", "fabric-loss"},
                                         ReferenceCase{"Two listeners", "qp-not-attached"},
                                         ReferenceCase{"Slow fan-out", "sender-not-attached"},
                                         ReferenceCase{"Vanishing groups", "mlid-exhausted"},
                                         ReferenceCase{"No priority", "untagged-priority"},
                                         ReferenceCase{"Which SL?", "sl-mismatch"}));

TEST_F(Window, OneSelectionRunsFromTheMatrixToThePacket) {
  open(save_faulty_pair(folder_));
  EXPECT_EQ(text("verdict-title"), "Faults");
  press(Qt::Key_2, Qt::ControlModifier);
  click(find<ListView>("matrix"), find<ListView>("matrix")->model()->index(0, 1));
  EXPECT_EQ(text("ledger-sum"), "1,000 sent = 995 received + 5 missing (fabric-loss 5); 1 duplicated");
  press(Qt::Key_Return);
  ASSERT_EQ(page(), Page::journey);
  EXPECT_EQ(find<QLineEdit>("journey-number")->text(), "300");
  EXPECT_HOLDS(current_row("steps"), "h2|failed|fabric-loss");
  click("next-fault");
  EXPECT_HOLDS(current_row("steps"), "h2|doubled");
  find("steps")->setFocus();
  press(Qt::Key_Return);
  ASSERT_EQ(page(), Page::packets);
  EXPECT_HOLDS(current_row("packets"), "PSN 700 ");
  click("copy-filter");
  EXPECT_HOLDS(QApplication::clipboard()->text().toStdString(), "infiniband.bth.psn == 700");

  find("packets")->setFocus();
  press(Qt::Key_Up);
  press(Qt::Key_4, Qt::ControlModifier);
  EXPECT_EQ(find<QLineEdit>("journey-number")->text(), "699");
}

TEST_F(Window, APointOpensIntoItsQueuePairs) {
  open(MCSCOPE_SOURCE_DIR "/samples/cases/two-listeners");
  press(Qt::Key_2, Qt::ControlModifier);
  auto* matrix = find<ListView>("matrix");
  const int columns = matrix->model()->columnCount();
  EXPECT_HOLDS(matrix->currentIndex().data().toString().toStdString(), "missing");
  press(Qt::Key_Space);
  EXPECT_LT(matrix->model()->columnCount(), columns);
  EXPECT_HOLDS(matrix->currentIndex().data().toString().toStdString(), "missing");
  press(Qt::Key_Space);
  EXPECT_EQ(matrix->model()->columnCount(), columns);
}

TEST_F(Window, TheTreeLeadsToIncidentsAndOpensIntoItsPoints) {
  open(save_cluster(folder_));
  auto* picture = find<TreePicture>("replication");
  EXPECT_EQ(text("verdict"), "3 errors at 31 of 60 points");
  EXPECT_EQ(find<QTreeView>("findings")->model()->rowCount(), 3);
  QStringList stages;
  for (const QLabel* stage : window_.findChildren<QLabel*>("coverage")) {
    if (stage->isVisible()) stages.append(stage->text());
  }
  EXPECT_EQ(stages.join('|').toStdString(),
            "Join: not checked|Route: not checked|Wire: checked at 60 points|QP: not checked");
  EXPECT_EQ(picture->verticalScrollBar()->maximum(), 0);

  click(picture, tree().link_box(*std::prev(&branch("n[16-21]"))).center());
  EXPECT_HOLDS(current_row("findings"), "incident 2");
  EXPECT_HOLDS(find<QTextBrowser>("finding")->toPlainText().toStdString(),
               "n[16-21] missed the same 2 messages");
  EXPECT_EQ(selection().message, 30U);

  const size_t closed = tree().items().size();
  click(picture, tree().node_box(branch("n[16-21]")).center());
  EXPECT_EQ(tree().items().size(), closed + 6);
  press(Qt::Key_Down);
  press(Qt::Key_Down);
  EXPECT_EQ(chosen_place(), "n17");
  press(Qt::Key_Space);
  EXPECT_EQ(tree().items().size(), closed);

  const QRect band = tree().heat_box(branch("n56"));
  click(picture, {band.left() + band.width() * 70 / 99, band.center().y()});
  EXPECT_EQ(chosen_place(), "n56");
  press(Qt::Key_Return);
  ASSERT_EQ(page(), Page::journey);
  EXPECT_EQ(find<QLineEdit>("journey-number")->text(), "70");
}

TEST_F(Window, TheHeatMapNeverPaintsUnknownAsReceived) {
  open(save_cluster(folder_));
  QWidget* picture = find<TreePicture>("replication")->viewport();
  const auto colours = [&](int percent) {
    const QRect band = tree().heat_box(branch("n69"));
    const QImage part =
        picture->grab({band.left() + band.width() * percent / 100, band.top(), 16, 1}).toImage();
    std::set<QRgb> seen;
    for (int x = 0; x < part.width(); ++x) seen.insert(part.pixel(x, 0));
    return seen;
  };
  const QRgb received = brush_of(analyzer::Heat::received, picture->palette()).color().rgb();
  EXPECT_EQ(colours(20), std::set{received});
  EXPECT_FALSE(colours(80).contains(received));
  EXPECT_GT(colours(80).size(), 1U) << "it is hatched";
}

TEST_F(Window, ColumnsAndLanesThatFaredAlikeFoldAndOpen) {
  open(save_cluster(folder_));
  press(Qt::Key_2, Qt::ControlModifier);
  auto* matrix = find<ListView>("matrix");
  EXPECT_EQ(current_row("matrix"), "5 missing|3 missing|2 missing|50 unknown|100 received");
  EXPECT_EQ(matrix->model()->index(0, 1).data(kDetailRole), "at each of 24");
  QHeaderView* headings = matrix->horizontalHeader();
  click(headings, {headings->sectionViewportPosition(1) + 30, 10});
  ASSERT_EQ(matrix->model()->columnCount(), 5 + 24);
  const QRect names = matrix->verticalHeader()->geometry();
  press(Qt::Key_End);
  EXPECT_GT(matrix->horizontalScrollBar()->value(), 0);
  EXPECT_TRUE(matrix->verticalHeader()->isVisible());
  EXPECT_EQ(matrix->verticalHeader()->geometry(), names);
  EXPECT_EQ(matrix->model()->headerData(0, Qt::Vertical), "239.1.1.1\nfrom 10.0.0.1 QP 17");
  press(Qt::Key_Space);
  EXPECT_EQ(matrix->model()->columnCount(), 5 + 24 + 28);
  press(Qt::Key_Space);
  EXPECT_EQ(matrix->model()->columnCount(), 5 + 24);

  press(Qt::Key_3, Qt::ControlModifier);
  auto* lanes = find<QAbstractScrollArea>("timeline");
  EXPECT_EQ(lanes->verticalScrollBar()->maximum(), 0);
  click(lanes, {40, 40});
  press(Qt::Key_Down);
  press(Qt::Key_Down);
  EXPECT_EQ(chosen_place(), "n17");
  press(Qt::Key_Space);
  press(Qt::Key_Down);
  press(Qt::Key_Down);
  EXPECT_EQ(chosen_place(), "n56");
}

TEST_F(Window, TheTimeFilterTakesClockTimesAndSecondsAndSaysWhatItCannotRead) {
  open(save_faulty_pair(folder_));
  type("filter-from", "22:13:20.5\r");
  ASSERT_TRUE(window_.session().filter().time);
  const Filter taken = window_.session().filter();
  EXPECT_EQ(taken.time->first, kStart + 500 * kMillisecond);
  EXPECT_EQ(find<QLineEdit>("filter-from")->text(), "22:13:20.500000");
  EXPECT_HOLDS(current_row("findings"), "fabric-duplicate");
  type("filter-to", "soon\r");
  EXPECT_TRUE(find("filter-problem")->isVisible());
  EXPECT_HOLDS(text("filter-problem"), "'soon' is not a time");
  EXPECT_EQ(window_.session().filter(), taken);
  click("clear-filter");
  EXPECT_FALSE(find("filter-problem")->isVisible());
  EXPECT_EQ(find<QLineEdit>("filter-to")->text(), "");
  type("filter-from", "0.25\r");
  type("filter-to", "0.5 s\r");
  EXPECT_EQ(window_.session().filter().time,
            std::pair(kStart + 250 * kMillisecond, kStart + 500 * kMillisecond));
  EXPECT_EQ(find<QTreeView>("findings")->model()->rowCount(), 1);
  EXPECT_HOLDS(current_row("findings"), "fabric-loss");
  type("filter-from", "23:13\r");
  EXPECT_HOLDS(text("filter-problem"), "outside the recording");
}

TEST_F(Window, OneLostPacketIsDrawnAtEveryZoom) {
  save_stream(folder_ / "h1.pcapng", 20'000);
  save_stream(folder_ / "h2.pcapng", 20'000, [](uint32_t psn) { return psn != 12'345; });
  open(folder_.path());
  press(Qt::Key_3, Qt::ControlModifier);
  QWidget* lanes = find<QAbstractScrollArea>("timeline")->viewport();
  const QRgb red = colour_of(Tone::bad, lanes->palette()).rgb();
  for (int zoom = 0; zoom < 28; ++zoom) {
    // The lower part holds the legend, which is red too.
    const QImage picture = lanes->grab({0, 0, lanes->width(), lanes->height() - 40})
                               .toImage()
                               .convertToFormat(QImage::Format_RGB32);
    const std::span pixels(reinterpret_cast<const QRgb*>(picture.constBits()),
                           picture.width() * picture.height());
    ASSERT_GT(std::count(pixels.data(), pixels.data() + pixels.size(), red), 50) << "zoom " << zoom;
    QTest::keyClick(QApplication::focusWidget(), Qt::Key_Plus);
  }
}

TEST_F(Window, AMeasuredRangeBecomesEveryViewsFilter) {
  open(save_faulty_pair(folder_));
  press(Qt::Key_3, Qt::ControlModifier);
  QWidget* lanes = find<QAbstractScrollArea>("timeline")->viewport();
  QTest::mousePress(lanes, Qt::LeftButton, {}, {lanes->width() * 60 / 100, 60});
  QTest::mouseMove(lanes, {lanes->width() * 90 / 100, 60});
  QTest::mouseRelease(lanes, Qt::LeftButton, {}, {lanes->width() * 90 / 100, 60});
  click("filter-to-range");
  press(Qt::Key_2, Qt::ControlModifier);
  EXPECT_EQ(find<ListView>("matrix")->model()->index(0, 1).data().toString().toStdString(), "1 duplicated");
  press(Qt::Key_1, Qt::ControlModifier);
  EXPECT_EQ(find<QTreeView>("findings")->model()->rowCount(), 1);
  click("clear-filter");
  EXPECT_EQ(find<QTreeView>("findings")->model()->rowCount(), 2);

  QTest::keyClick(find("filter-point"), Qt::Key_Down);
  press(Qt::Key_3, Qt::ControlModifier);
  EXPECT_EQ(window_.session().scene()->lanes.size(), 1U);
  EXPECT_EQ(window_.session().scene()->hidden_lanes, 1U);
}

TEST_F(Window, ABadFileIsNamedAsPlainTextAndWhatWasOpenStays) {
  open(save_faulty_pair(folder_));
  const std::string bad = folder_ / "<b>bold.pcap";
  std::ofstream(bad) << "\x89PNG\r\n\x1a\n........";
  open(bad);
  EXPECT_TRUE(find("problem")->isVisible());
  EXPECT_HOLDS(text("problem"), "<b>bold.pcap");
  EXPECT_EQ(analysis().inputs.size(), 2U);
  for (const QLabel* each : window_.findChildren<QLabel*>())
    EXPECT_EQ(each->textFormat(), Qt::PlainText) << each->text().toStdString();
  EXPECT_HOLDS(plain_tip("<b>").toStdString(), "&lt;b&gt;");
}

TEST_F(Window, CancelLeavesTheStartPage) {
  window_.open({{save_faulty_pair(folder_)}});
  click("stop");
  QTest::qWait(50);
  EXPECT_TRUE(find("cases")->isVisible());
  EXPECT_FALSE(find("problem")->isVisible());
}

TEST_F(Window, DroppedFilesOpenAndAreListedAsRecent) {
  QMimeData dropped;
  dropped.setUrls({QUrl::fromLocalFile(qs(save_faulty_pair(folder_)))});
  QDragEnterEvent enter({200, 200}, Qt::CopyAction, &dropped, Qt::LeftButton, {});
  QDropEvent drop({200, 200}, Qt::CopyAction, &dropped, Qt::LeftButton, {});
  QApplication::sendEvent(&window_, &enter);
  QApplication::sendEvent(&window_, &drop);
  settle();
  ASSERT_TRUE(find("verdict")->isVisible());
  press(Qt::Key_W, Qt::ControlModifier);
  click_row("recent", qs(folder_.path().filename().string()));
  press(Qt::Key_Return);
  EXPECT_EQ(analysis().inputs.size(), 2U);
}

TEST_F(Window, ACaptureThatLostDataRaisesABanner) {
  open(save_faulty_pair(folder_));
  EXPECT_FALSE(find("capture-loss")->isVisible());
  std::filesystem::resize_file(folder_ / "h2.pcapng", std::filesystem::file_size(folder_ / "h2.pcapng") - 10);
  press(Qt::Key_F5);
  EXPECT_TRUE(find("capture-loss")->isVisible());
  EXPECT_HOLDS(text("capture-loss"), "h2.pcapng is cut short");
}

TEST_F(Window, ReloadingListsThePacketsOfARewrittenFile) {
  open(save_stream(folder_ / "h1.pcapng", 200));
  press(Qt::Key_7, Qt::ControlModifier);
  const auto first_packet = [&] { return find<ListView>("packets")->model()->index(0, 6).data().toString(); };
  ASSERT_TRUE(eventually([&] { return first_packet().startsWith("PSN 0 "); }));
  save_stream(folder_ / "h1.pcapng", 300, [](uint32_t psn) { return psn >= 7; });
  press(Qt::Key_F5);
  ASSERT_TRUE(eventually([&] { return !first_packet().isEmpty(); }));
  EXPECT_HOLDS(first_packet().toStdString(), "PSN 7 ");
}

TEST_F(Window, AnOpenListOfStreamsOutlivesItsScene) {
  test::CaptureBuilder capture;
  for (const char* group : {"239.1.1.1", "239.1.1.2", "239.1.1.3"})
    capture.add(kStart, test::Send{.group = test::gid(group)});
  open(capture.save(folder_ / "h1.pcapng"));
  press(Qt::Key_4, Qt::ControlModifier);
  auto* streams = find<QComboBox>("journey-stream");
  streams->showPopup();
  test::CaptureBuilder fewer;
  for (const char* group : {"239.1.1.2", "239.1.1.3"})
    fewer.add(kStart, test::Send{.group = test::gid(group)});
  open(fewer.save(folder_ / "h1.pcapng"));
  ASSERT_EQ(streams->count(), 3);
  streams->view()->setCurrentIndex(streams->model()->index(1, 0));
  QTest::keyClick(streams->view(), Qt::Key_Return);
  settle();
  EXPECT_EQ(selection().group, test::gid("239.1.1.2"));
  EXPECT_EQ(streams->count(), 2);
}

TEST_F(Window, OptionsAreCheckedAndThenChangeTheVerdict) {
  open(save_stream(folder_ / "h1.pcapng", 100, [](uint32_t psn) { return psn != 50; }));
  EXPECT_NE(text("verdict-title"), "Faults");
  press(Qt::Key_Comma, Qt::ControlModifier);
  QTest::keyClicks(find("lossless-priority"), "9\r");
  EXPECT_HOLDS(text("options-problem"), "'9' is not a priority");
  find<QLineEdit>("lossless-priority")->clear();
  QTest::keyClick(find("assume-contiguous"), Qt::Key_Space);
  EXPECT_FALSE(analysis().options.same_clock);
  QTest::keyClick(find("same-clock"), Qt::Key_Space);
  QTest::keyClicks(find("lossless-priority"), "3,4 5\r");
  settle();
  EXPECT_EQ(analysis().options.lossless_priorities, (std::vector<uint8_t>{3, 4, 5}));
  EXPECT_TRUE(analysis().options.same_clock);
  EXPECT_HOLDS(current_row("findings"), "fabric-loss");
}

TEST_F(Window, EvidenceAndReportsAreExported) {
  open(save_faulty_pair(folder_));
  const test::ScratchFolder out;
  click("export-evidence");
  save_as(out / "evidence");
  wire::CaptureReader reader(out / "evidence.pcapng");
  size_t frames = 0;
  while (reader.next()) ++frames;
  EXPECT_GE(frames, analysis().findings[*selection().finding].evidence.size());
  EXPECT_LT(frames, 20U);

  for (const auto& [title, file, start] :
       {std::tuple("&HTML report…", "a.html", "<!"), std::tuple("&JSON report…", "a.json", "{"),
        std::tuple("&Anonymized capture…", "a.pcapng", ""),
        std::tuple("&Picture of this view…", "a.png", "\x89PNG")}) {
    QApplication::sendPostedEvents(nullptr, QEvent::DeferredDelete);
    for (QAction* action : window_.findChildren<QAction*>()) {
      if (action->text() != title) continue;
      action->trigger();
      break;
    }
    save_as(out / file);
    std::string first_word;
    std::ifstream(out / file) >> first_word;
    EXPECT_TRUE(first_word.starts_with(start)) << file;
  }
  const auto shared = analyzer::analyze({out / "a.pcapng"});
  EXPECT_EQ(shared->points[0].name, "point1");
  EXPECT_EQ(shared->findings[0].count, analysis().findings[0].count);
}

TEST_F(Window, GrowingFilesAreFollowed) {
  const std::string path = save_stream(folder_ / "h1.pcapng", 100);
  const test::ScratchFolder other;
  std::ifstream longer(save_stream(other / "h1.pcapng", 300));
  window_.open({.inputs = {path}, .follow = true});
  settle();
  press(Qt::Key_7, Qt::ControlModifier);
  longer.seekg(static_cast<std::streamoff>(std::filesystem::file_size(path)));
  std::ofstream(path, std::ios::app) << longer.rdbuf();
  EXPECT_TRUE(eventually([&] { return find<ListView>("packets")->model()->rowCount() == 300; }));
  EXPECT_EQ(analysis().streams.at(0).sent, 300U);
  click("stop");
  EXPECT_FALSE(find("activity")->isVisible());
}

TEST_F(Window, AWatchSaysWhatIsWrongWithItsHostsBeforeItStarts) {
  click("watch-hosts");
  QTest::keyClicks(find("hosts"), "node[1-\r");
  EXPECT_TRUE(find("watch-problem")->isVisible());
  EXPECT_HOLDS(text("watch-problem"), "node[1-");
  EXPECT_FALSE(window_.session().loading());
}

class Watch : public Window {
 protected:
  void SetUp() override {
    Window::SetUp();
    QObject::connect(&window_.session(), &Session::scene_changed, &window_, [this] {
      if (window_.session().has_analysis()) verdicts_.insert(text("verdict-title"));
    });
  }
  void start(const QString& ssh_config, const QString& hosts) {
    QApplication::sendPostedEvents(nullptr, QEvent::DeferredDelete);
    verdicts_.clear();
    click("watch-hosts");
    type("ssh-config", ssh_config);
    type("groups", "239.9.9.9");
    type("netdevs", "eth0");
    type("hosts", hosts + '\r');
    window_.activateWindow();
    ASSERT_TRUE(QTest::qWaitForWindowActive(&window_, 60'000));
  }
  // Without mere notes, such as of a delay on a busy machine.
  std::string incidents() {
    const QAbstractItemModel* list = find<QTreeView>("findings")->model();
    QStringList titles;
    for (int row = 0; row < list->rowCount(); ++row) {
      const QModelIndex index = list->index(row, 0);
      if (!index.data().toString().contains(" info ")) titles.append(index.data(kDetailRole).toString());
    }
    return titles.join('|').toStdString();
  }
  std::string details() { return find<QTextBrowser>("finding")->toPlainText().toStdString(); }
  void visit_each_view() {
    for (int view = static_cast<int>(kPageNames.size()); view-- > 0;) {
      press(static_cast<Qt::Key>(Qt::Key_1 + view), Qt::ControlModifier);
      EXPECT_EQ(page(), static_cast<Page>(view));
    }
    EXPECT_FALSE(find("problem")->isVisible()) << text("problem");
  }
  // The lab does it, and answers with a line.
  static void ask_the_lab(const char* line) {
    std::puts(line);
    std::fflush(stdout);
    ASSERT_EQ(std::getchar(), '\n');
  }

  std::set<std::string> verdicts_;
};

TEST_F(Watch, HostsThatCannotBeReachedAreOneIncidentWithWhatSshSaid) {
  std::ofstream(folder_ / "config") << "ProxyCommand sh -c 'echo no way to %h >&2'\n";
  ASSERT_NO_FATAL_FAILURE(start(qs((folder_ / "config").string()), "node[1-4]"));
  ASSERT_TRUE(eventually([&] { return incidents().starts_with("each of node[1-4] delivers no capture"); }))
      << incidents();
  EXPECT_EQ(text("activity"), "Watching node[1-4]: 0 of 4 hosts connected");
  find("findings")->setFocus();
  for (const Qt::Key key : {Qt::Key_Right, Qt::Key_End}) press(key);
  const ScenePtr before = window_.session().scene();
  ASSERT_TRUE(eventually([&] { return window_.session().scene() != before; }));
  EXPECT_HOLDS(details(), "node4: no way to node4") << "an update keeps the chosen host";
  visit_each_view();
  press(Qt::Key_S, Qt::ControlModifier);
  save_as(folder_ / "report.html");
  EXPECT_TRUE(std::filesystem::exists(folder_ / "report.html"));
  click("stop");
  EXPECT_FALSE(find("activity")->isVisible());
  EXPECT_HOLDS(text("verdict"), "ssh could not log in");
  EXPECT_EQ(verdicts_, std::set<std::string>{"Inconclusive"});
}

// tests/lab/netns/test_gui_live.py gives it three hosts with a feed, and a fourth that is not there.
TEST_F(Watch, DISABLED_RealHostsKeepTheirIncidents) {
  ASSERT_NO_FATAL_FAILURE(start(qEnvironmentVariable("LAB_SSH_CONFIG"), "node[01-03]"));
  ASSERT_TRUE(eventually([&] { return text("verdict-title") == "Healthy"; })) << text("verdict");
  EXPECT_HOLDS(text("activity"), "3 of 3 hosts connected");
  ask_the_lab("lose 25 messages");
  const std::string loss = "node02 and node03 missed the same 25 messages, so they share a link";
  ASSERT_TRUE(eventually([&] { return incidents() == loss; })) << incidents();
  verdicts_.clear();
  EXPECT_TRUE(branch("shared link").branch->link_failed());
  EXPECT_FALSE(find("export-evidence")->isEnabled());
  visit_each_view();
  click("stop");
  EXPECT_FALSE(find("activity")->isVisible());
  EXPECT_EQ(incidents(), loss);
  EXPECT_EQ(verdicts_, std::set<std::string>{"Faults"});
  ask_the_lab("see that no agent runs");

  press(Qt::Key_W, Qt::ControlModifier);
  ASSERT_NO_FATAL_FAILURE(start(qEnvironmentVariable("LAB_SSH_CONFIG"), "node[01-04]"));
  ASSERT_TRUE(eventually([&] {
    return incidents().starts_with("node04 delivers no capture") && analysis().points.size() == 3 &&
           !analysis().rows.empty();
  })) << incidents();
  click_row("findings", "capture-missing");
  EXPECT_HOLDS(details(), "connect to host 10.77.0.4");
  EXPECT_EQ(verdicts_, std::set<std::string>{"Inconclusive"});
  press(Qt::Key_W, Qt::ControlModifier);
  ask_the_lab("see that no agent runs");
}

// tests/lab/netns/test_gui_live.py runs it in a network namespace that holds the two veth pairs.
TEST_F(Window, DISABLED_LiveCaptureShowsALossAsItHappens) {
  ASSERT_NO_FATAL_FAILURE(click_row("ports", "near"));
  ASSERT_NO_FATAL_FAILURE(click_row("ports", "far", Qt::ControlModifier));
  click("capture");
  ASSERT_TRUE(eventually([&] { return window_.session().has_analysis() || find("problem")->isVisible(); }));
  ASSERT_EQ(text("problem"), "");

  const Descriptor raw(socket(AF_PACKET, SOCK_RAW, 0));
  const auto deliver = [&](const char* peer, uint32_t psn) {
    const Buffer frame = test::frame_of({.psn = psn, .payload = test::numbered_payload(psn)});
    const sockaddr_ll to{.sll_family = AF_PACKET, .sll_ifindex = static_cast<int>(if_nametoindex(peer))};
    ASSERT_GT(
        sendto(raw.get(), frame.data(), frame.size(), 0, reinterpret_cast<const sockaddr*>(&to), sizeof to),
        0);
  };
  for (uint32_t psn = 0; psn < 50; ++psn) {
    deliver("near-peer", psn);
    if (psn != 20 && psn != 21) deliver("far-peer", psn);
  }
  press(Qt::Key_2, Qt::ControlModifier);
  const auto far_cell = [&] {
    return find<ListView>("matrix")->model()->index(0, 0).data().toString().toStdString();
  };
  EXPECT_TRUE(eventually([&] { return far_cell() == "2 missing"; })) << far_cell();
  EXPECT_TRUE(window_.session().following());

  click("stop");
  ASSERT_TRUE(eventually([&] { return !find("activity")->isVisible() && window_.settled(); }));
  EXPECT_EQ(text("problem"), "");
  EXPECT_EQ(text("verdict-title"), "Faults");
  EXPECT_EQ(far_cell(), "2 missing");
}

}  // namespace
}  // namespace mcscope::gui

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  const mcscope::test::ScratchFolder home;
  for (const char* variable : {"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"})
    qputenv(variable, home.path().c_str());
  QApplication::setAttribute(Qt::AA_DontUseNativeDialogs);
  const QApplication application(count, arguments);
  QApplication::setOrganizationName("mcscope");
  return RUN_ALL_TESTS();
}

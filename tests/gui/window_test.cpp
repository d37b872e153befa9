// The views of files, and the ways between them.
#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QHeaderView>
#include <QLineEdit>
#include <QMimeData>
#include <QScrollBar>
#include <QTextBrowser>
#include <QToolTip>
#include <QTreeView>
#include <fstream>

#include "analyzer/engine.hpp"
#include "tests/gui/window.hpp"

namespace mcscope::gui {
namespace {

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

TEST_F(Window, AJourneyFoldsTheHostsThatFaredAlikeButTheFiltersOwn) {
  open(save_cluster(folder_));
  press(Qt::Key_4, Qt::ControlModifier);
  EXPECT_HOLDS(current_row("steps"), "n[10-39]|failed|fabric-loss");
  const int rows = find<ListView>("steps")->model()->rowCount();
  EXPECT_LE(rows, 3);
  QTest::keyClicks(find("filter-point"), "n10");
  settle();
  EXPECT_HOLDS(current_row("steps"), "n10|failed|fabric-loss");
  EXPECT_EQ(find<ListView>("steps")->model()->rowCount(), rows + 1);
}

TEST_F(Window, AnOpenQuestionStandsAboveTheIncidents) {
  open(save_faulty_pair(folder_));
  EXPECT_FALSE(find("open-question")->isVisible());
  open(MCSCOPE_SOURCE_DIR "/samples/psn-gap");
  EXPECT_TRUE(find("open-question")->isVisible());
  EXPECT_HOLDS(text("open-question"), "Open: the PSNs that 10.10.0.1 skipped");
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

TEST_F(Window, AbsentHostsAreHatchedAndTheirFoldOpens) {
  open(save_faulty_pair(folder_));
  auto* picture = find<TreePicture>("replication");
  picture->set_scene(make_scene(window_.session().scene()->analysis, {}, {"h1", "h2", "h3", "h4", "h5"}));
  const size_t closed = tree().items().size();
  click(picture, tree().node_box(branch("h[3-5]")).center());
  ASSERT_EQ(tree().items().size(), closed + 3);
  press(Qt::Key_Down);
  const QRect band = tree().heat_box(branch("h3"));
  click(picture, band.center());
  const QImage part = picture->viewport()->grab({band.left(), band.top(), 16, 1}).toImage();
  std::set<QRgb> colours;
  for (int x = 0; x < part.width(); ++x) colours.insert(part.pixel(x, 0));
  EXPECT_GT(colours.size(), 1U);
  press(Qt::Key_Space);
  EXPECT_EQ(tree().items().size(), closed);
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

TEST_F(Window, LongNamesAreDrawnShortAndPointingAtThemGivesTheWhole) {
  const auto name_of = [](int host) {
    return "prod-marketdata-gateway-n" + std::to_string(host) + ".example.com";
  };
  for (int host = 1; host <= 10; ++host)
    save_stream(folder_ / (name_of(host) + ".pcapng"), 100,
                [host](uint32_t psn) { return host != 1 || psn != 50; });
  open(folder_.path());
  EXPECT_EQ(branch(name_of(1)).branch->label, "gateway-n1");
  EXPECT_EQ(tree().items().back().branch->label, "gateway-n[2-10]");
  EXPECT_HOLDS(tip_at(find<TreePicture>("replication"), tree().node_box(branch(name_of(1))).center()),
               name_of(1));

  press(Qt::Key_2, Qt::ControlModifier);
  QHeaderView* headings = find<ListView>("matrix")->horizontalHeader();
  EXPECT_EQ(headings->model()->headerData(0, Qt::Horizontal), "gateway-n1\nwire ");
  EXPECT_HOLDS(tip_at(headings, {headings->sectionViewportPosition(1) + 30, 10}), name_of(2));

  press(Qt::Key_3, Qt::ControlModifier);
  const std::vector<Lane>& lanes = window_.session().scene()->lanes;
  EXPECT_EQ(lanes[0].title, "gateway-n1");
  EXPECT_EQ(lanes[1].subtitle, "gateway-n[2-10]");
  EXPECT_HOLDS(tip_at(find<QAbstractScrollArea>("timeline"), {40, 40}), name_of(1));
  QToolTip::hideText();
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

}  // namespace
}  // namespace mcscope::gui

// The filter bar, which narrows every view.
#include <QApplication>
#include <QLineEdit>
#include <QTextBrowser>
#include <QTreeView>

#include "tests/gui/window.hpp"

namespace mcscope::gui {
namespace {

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

TEST_F(Window, ARangeIsTypedWithTabBetweenItsEnds) {
  open(save_faulty_pair(folder_));
  const auto is_range = [&](Duration from, Duration to) {
    return window_.session().filter().time ==
           std::pair(kStart + from * kMillisecond, kStart + to * kMillisecond);
  };
  type_range("0.3", "0.7");
  EXPECT_TRUE(is_range(300, 700));
  type_range("0.8", "0.9");
  EXPECT_TRUE(is_range(800, 900)) << "it begins after the old one's end";
  type_range("22:13:20.1", "22:13:20.2");
  EXPECT_TRUE(is_range(100, 200));

  // An update keeps the selection, and leaving both fields finishes the range.
  press(Qt::Key_A, Qt::ControlModifier);
  Q_EMIT window_.session().state_changed();
  QTest::keyClicks(QApplication::focusWidget(), "0.4");
  press(Qt::Key_Tab);
  EXPECT_TRUE(is_range(100, 400));
}

TEST_F(Window, TheTimeFilterKeepsTheIncidentsWhoseOwnMessagesLieInIt) {
  // n1 to n6 share a link, n1 to n3 another behind it, and n1 has its own. Each loses before and after the
  // others.
  for (uint32_t host = 1; host <= 9; ++host) {
    save_stream(folder_ / ("n" + std::to_string(host) + ".pcapng"), 1000, [host](uint32_t psn) {
      const uint32_t last_hit = psn % 500 / 10 == 10   ? 6
                                : psn % 500 / 10 == 20 ? 3
                                : psn % 500 / 10 == 30 ? 1
                                                       : 0;
      return host > last_hit;
    });
  }
  open(folder_.path());
  ASSERT_EQ(listed_incidents(), "n[1-6]|n[1-3]|n1");
  type_range("0.55", "0.65");
  EXPECT_EQ(listed_incidents(), "n[1-6]");
  type_range("0.15", "0.25");
  EXPECT_EQ(listed_incidents(), "n[1-3]");
  type_range("0.25", "0.35");
  EXPECT_EQ(listed_incidents(), "n1");
  type_range("0.35", "0.55");
  EXPECT_EQ(listed_incidents(), "");
  EXPECT_TRUE(window_.session().scene()->findings.empty());
  EXPECT_TRUE(
      std::ranges::all_of(tree().items(), [](const auto& item) { return item.branch->faults.empty(); }));
  type_range("0.605", "0.705");
  EXPECT_EQ(listed_incidents(), "n[1-6]|n[1-3]");
  click("show-journey");
  EXPECT_EQ(selection().message, 600U);
}

TEST_F(Window, IndependentLossIsMarkedOnlyWhereItFellWithinTheFilter) {
  for (uint32_t host = 1; host <= 6; ++host) {
    save_stream(folder_ / ("n" + std::to_string(host) + ".pcapng"), 1000,
                [host](uint32_t psn) { return host == 6 || psn % 500 != host * 50; });
  }
  open(folder_.path());
  ASSERT_EQ(listed_incidents(), "n[1-5]");
  type_range("0.58", "0.62");
  EXPECT_EQ(listed_incidents(), "n[1-5]");
  EXPECT_EQ(marked_receivers(), "n2");
}

TEST_F(Window, TheSenderFilterKeepsTheIncidentsOfItsMessages) {
  // Both send to one group. h2 lacks some of the first one's messages, and h3 some of the second's.
  for (uint32_t host = 1; host <= 3; ++host) {
    test::CaptureBuilder capture;
    for (uint32_t psn = 0; psn < 100; ++psn) {
      for (const uint32_t sender : {0U, 1U}) {
        if (host == 2 + sender && psn / 5 == 10) continue;
        capture.add(
            kStart + psn * kMillisecond + sender * kMicrosecond,
            test::Send{.qpn = 17 + sender, .psn = psn, .payload = test::numbered_payload(2 * psn + sender)});
      }
    }
    capture.save(folder_ / ("h" + std::to_string(host) + ".pcapng"));
  }
  open(folder_.path());
  ASSERT_EQ(listed_incidents(), "h2|h3");
  for (const char* host : {"h2", "h3"}) {
    QTest::keyClick(find("filter-sender"), Qt::Key_Down);
    settle();
    EXPECT_EQ(listed_incidents(), host);
    EXPECT_HOLDS(find<QTextBrowser>("finding")->toPlainText().toStdString(), host + std::string(" missed"));
    EXPECT_EQ(window_.session().scene()->findings.size(), 1U);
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

}  // namespace
}  // namespace mcscope::gui

// Growing files, watched hosts and live captures.
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>

#include <QApplication>
#include <QTextBrowser>
#include <QTreeView>
#include <fstream>

#include "base/descriptor.hpp"
#include "tests/gui/window.hpp"

namespace mcscope::gui {
namespace {

TEST_F(Window, GrowingFilesAreFollowed) {
  const std::string path = save_stream(folder_ / "h1.pcapng", 100);
  const test::ScratchFolder other;
  std::ifstream longer(save_stream(other / "h1.pcapng", 300));
  window_.open({.inputs = {path}, .follow = true});
  settle();
  press(Qt::Key_7, Qt::ControlModifier);
  longer.seekg(static_cast<std::streamoff>(std::filesystem::file_size(path)));
  std::ofstream(path, std::ios::app) << longer.rdbuf();
  EXPECT_TRUE(eventually([&] { return analysis().streams.at(0).sent == 300; }));
  EXPECT_TRUE(eventually([&] { return find<ListView>("packets")->model()->rowCount() == 300; }));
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
  EXPECT_EQ(branch("node04").branch->detail, "not connected");
  EXPECT_EQ(branch("node04").branch->faults.size(), 1U);
  click(find<TreePicture>("replication"), tree().heat_box(branch("node04")).center());
  EXPECT_HOLDS(current_row("findings"), "capture-missing");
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

#include <gtest/gtest.h>

#include <QAbstractItemModelTester>
#include <random>
#include <set>

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "analyzer/report/report.hpp"
#include "gui/models/fabric_tables.hpp"
#include "gui/models/item_models.hpp"
#include "gui/models/packet_fields.hpp"
#include "gui/models/tables.hpp"
#include "gui/models/time_range.hpp"
#include "tests/gui/support.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::gui {
namespace {

constexpr auto kFatal = QAbstractItemModelTester::FailureReportingMode::Fatal;

ScenePtr scene_of(const std::string& input, const Filter& filter = {}) {
  return make_scene(analyzer::analyze({input}), filter);
}

ScenePtr sample(const std::string& name) { return scene_of(MCSCOPE_SOURCE_DIR "/samples/" + name); }

Table closed_matrix(const ScenePtr& scene) {
  return matrix_table(scene, matrix_columns(*scene, [](const MatrixColumn&) { return false; }));
}

TEST(Track, BucketsCoverExactlyTheColumnsThatMarksTouch) {
  std::mt19937_64 random(7);
  for (int round = 0; round < 200; ++round) {
    const Time from = kStart + static_cast<Time>(random() % 50'000);
    const Axis axis{from, from + 1 + static_cast<Time>(random() % 80'000),
                    1 + static_cast<int>(random() % 300)};
    Track track;
    std::vector<bool> touched(axis.width);
    for (auto marks = random() % 60; marks > 0; --marks) {
      const Time start = kStart + static_cast<Time>(random() % 100'000);
      const Interval when{start, start + static_cast<Time>(random() % 4 == 0 ? random() % 5000 : 0)};
      track.add({when});
      for (int column = std::max(axis.column(when.from), 0);
           column <= std::min(axis.column(when.to), axis.width - 1); ++column)
        touched[column] = true;
    }
    track.index();
    std::vector<bool> drawn(axis.width);
    for (const Bucket& bucket : track.buckets(axis))
      std::fill(drawn.begin() + bucket.first, drawn.begin() + bucket.last + 1, true);
    ASSERT_EQ(drawn, touched) << "round " << round;
  }
}

TEST(Track, OneMarkInADayIsThereAtEveryZoom) {
  const Interval day{kStart, kStart + 86'400 * kSecond};
  const Time lost = kStart + 31'415'926'535'897;
  Track track;
  track.add({{lost, lost}});
  track.index();
  Axis axis{day.from, day.to, 1200};
  const int column = axis.column(lost);
  while (axis.span() > 2000) {
    const auto buckets = track.buckets(axis);
    ASSERT_EQ(buckets.size(), 1U) << axis.span();
    EXPECT_NEAR(buckets[0].first, column, 1);
    axis = axis.zoomed(lost, 2, day);
  }
}

TEST(Scene, TheMatrixCountsWithinTheFiltersTime) {
  const test::ScratchFolder folder;
  const ScenePtr whole = scene_of(save_faulty_pair(folder));
  const auto cell_of_h2 = [](const ScenePtr& scene) {
    return matrix_table(scene, matrix_columns(*scene, [](const MatrixColumn&) { return true; }))
        .columns.back()
        .cell(0);
  };
  EXPECT_EQ(cell_of_h2(whole).text, "5 missing, 1 duplicated");
  EXPECT_EQ(cell_of_h2(whole).detail, "995 of 1,000 arrived");

  const Time from = whole->extent.from + 302'500 * kMicrosecond;
  const ScenePtr part = make_scene(whole->analysis, {.time = std::pair(from, from + 100 * kMillisecond)});
  EXPECT_EQ(cell_of_h2(part).text, "2 missing");
  EXPECT_EQ(cell_of_h2(part).detail, "98 of 100 arrived");
  EXPECT_TRUE(make_scene(whole->analysis, {.group = test::gid("239.9.9.9")})->streams.empty());
}

TEST(Scene, NoIncidentIsLostBetweenTheHalvesOfItsTime) {
  for (const auto& entry : std::filesystem::directory_iterator(MCSCOPE_SOURCE_DIR "/samples/cases")) {
    if (!entry.is_directory()) continue;
    const ScenePtr whole = scene_of(entry.path());
    const Time middle = whole->extent.from + (whole->extent.to - whole->extent.from) / 2;
    std::set<uint32_t> listed;
    for (const auto& half : {std::pair(whole->extent.from, middle), std::pair(middle, whole->extent.to)}) {
      const ScenePtr part = make_scene(whole->analysis, {.time = half});
      listed.insert(part->incidents.begin(), part->incidents.end());
    }
    EXPECT_EQ(listed.size(), whole->incidents.size()) << entry.path();
  }
}

TEST(Models, EveryTableAndTreeOfTheReferenceCasesIsConsistent) {
  for (const auto& entry : std::filesystem::directory_iterator(MCSCOPE_SOURCE_DIR "/samples/cases")) {
    if (!entry.is_directory()) continue;
    const ScenePtr scene = scene_of(entry.path());
    TreeModel tree({"Finding"}, nullptr);
    const QAbstractItemModelTester tree_tester(&tree, kFatal);
    tree.set_nodes(finding_nodes(*scene));
    for (const uint32_t finding : scene->findings)
      EXPECT_EQ(tree.node(tree.index_of({.finding = finding})).finding, finding);

    std::vector<Table> tables{closed_matrix(scene), event_table(scene), group_table(scene), join_table(scene),
                              pool_plot(*scene).holders};
    for (TitledTable& titled : report_tables(scene, analyzer::Stage::priority))
      tables.push_back(std::move(titled.table));
    for (size_t row = 0; row < scene->analysis->rows.size(); ++row) tables.push_back(span_table(scene, row));
    TableModel model;
    const QAbstractItemModelTester tester(&model, kFatal);
    for (Table& table : tables) {
      table.rows = std::min<size_t>(table.rows, 20);
      model.set_table(table);
      model.sort(0, Qt::DescendingOrder);
      EXPECT_EQ(model.rowCount(), static_cast<int>(table.rows));
    }
  }
}

// "sender(1 shared link(a, b), c)", with a `!` for each link that is known.
std::string outline(const analyzer::Replication& picture, analyzer::BranchId id) {
  const analyzer::Branch& branch = picture.branches[id];
  std::string text = branch.cabled ? "!" : "";
  for (const auto& fault : branch.faults)
    text += std::to_string(fault.incident + 1) + (fault.certain ? "" : "?") + (fault.on_link ? " " : " in ");
  text += branch.name;
  for (const analyzer::BranchId next : branch.below)
    text += (next == branch.below.front() ? "(" : ", ") + outline(picture, next);
  return text + (branch.below.empty() ? "" : ")");
}

TEST(Replication, SharedLossGivesTheTreeAndUnknownStandsApart) {
  const test::ScratchFolder folder;
  const ScenePtr scene = scene_of(save_cluster(folder));
  const analyzer::Replication& picture = scene->replication;
  ASSERT_EQ(picture.roots.size(), 1U);
  EXPECT_EQ(outline(picture, picture.roots[0]),
            "10.0.0.1(1 shared link(2 shared link(n[16-21]), n[10-15,22-39]), 3 n56, n69, n[40-55,57-68])");
  EXPECT_TRUE(picture.basis.starts_with("Inferred"));

  // Even where all share one line, neither one point's loss nor its unknown is hidden.
  using analyzer::Heat;
  const std::vector<PointId> spared(scene->points.begin() + 30, scene->points.end());
  const auto heat_of = [&](const analyzer::HeatMap::Line& line, Duration psn) {
    const Time time = scene->extent.from + psn * kMillisecond;
    return line[picture.heat.columns_of({time, time}).first];
  };
  const analyzer::HeatMap::Line all = picture.heat.band(spared, 1).at(0);
  EXPECT_EQ(heat_of(all, 20), Heat::received);
  EXPECT_EQ(heat_of(all, 60), Heat::unknown);
  EXPECT_EQ(heat_of(all, 70), Heat::most_missing);
  EXPECT_EQ(heat_of(picture.heat.line_of(spared[0]), 60), Heat::received);

  const Time from = scene->extent.from + 65 * kMillisecond;
  const ScenePtr late = make_scene(scene->analysis, {.time = std::pair(from, scene->extent.to)});
  EXPECT_EQ(outline(late->replication, 0), "10.0.0.1(3 n56, n69, n[10-55,57-68])");
}

TEST(Labels, LongNamesLoseWhatTheyShareAndStayApart) {
  using Names = std::vector<std::string>;
  const auto shortened = [](const Names& names, size_t room) {
    return analyzer::Labels(names, room).of_each(names);
  };
  EXPECT_EQ(
      shortened({"prod-gw-ny4-rack1-n1.example.com", "prod-gw-ny4-rack2-n10.example.com", "prod-db"}, 10),
      (Names{"rack1-n1", "rack2-n10", "prod-db"}));
  EXPECT_EQ(shortened({"ny4-leaf-switch-1.net", "ny4-leaf-switch-2.net", "ny4-spine-switch-1.net"}, 10),
            (Names{"leaf-1", "leaf-2", "spine-1"}));
  EXPECT_EQ(shortened({"ny4-marketdata-gw1", "ld4-marketdata-gw1"}, 10), (Names{"ny4-gw1", "ld4-gw1"}));
  EXPECT_EQ(shortened({"h1.ny.example.com", "h1.ld.example.com"}, 10), (Names{"h1.ny", "h1.ld"}));
  EXPECT_EQ(shortened({"n9.example", "n10.example"}, 10), (Names{"n9", "n10"}));
  EXPECT_EQ(shortened({"h1.example.com", "h1"}, 10), (Names{"h1.com", "h1"}));
  for (const Names& whole :
       {Names{"a.b.com", "c.b.com"}, Names{"192.168.100.101", "192.168.100.102"},
        Names{"fe80::2:c903:a:1", "fe80::2:c903:a:2"}, Names{"", "------------", "withoutanyseparator"}})
    EXPECT_EQ(shortened(whole, 10), whole);
}

TEST(Replication, EverySamplesPictureAgreesWithItsLedger) {
  using analyzer::Heat;
  size_t lossy_points = 0;
  for (const auto& entry : std::filesystem::directory_iterator(MCSCOPE_SOURCE_DIR "/samples")) {
    if (!std::filesystem::exists(entry.path() / "expect.json")) continue;
    SCOPED_TRACE(entry.path());
    const ScenePtr scene = scene_of(entry.path());
    const Analysis& analysis = *scene->analysis;
    const analyzer::Replication& picture = scene->replication;
    std::multiset<PointId> drawn;
    for (const analyzer::BranchId root : picture.roots)
      drawn.insert(picture.branches[root].points.begin(), picture.branches[root].points.end());
    std::map<PointId, analyzer::Row> sums;
    for (const analyzer::Row& row : analysis.rows) {
      if (!is_leaving(analysis, row) || row.missing != 0)
        add_figures(sums[analysis.places[row.place].point], row);
    }
    for (PointId point = 0; !picture.roots.empty() && point < analysis.points.size(); ++point) {
      const Heat worst = std::ranges::max(picture.heat.line_of(point));
      const analyzer::PointResult& result = picture.folds.results[point];
      EXPECT_EQ(drawn.count(point), result.receives || !result.sends ? 1U : 0U);
      EXPECT_EQ(worst >= Heat::few_missing, sums[point].missing != 0) << analysis.points[point].name;
      EXPECT_TRUE(worst >= Heat::duplicated || sums[point].duplicated == 0);
      EXPECT_TRUE(worst >= Heat::unknown || result.outcome != analyzer::Outcome::unknown)
          << analysis.points[point].name;
      lossy_points += sums[point].missing != 0;
    }
  }
  EXPECT_GT(lossy_points, 20U);
}

TEST(Replication, ALossOnTheWireIsNotToldAsTheSockets) {
  for (const auto& [at_socket, text] :
       {std::pair(5, "5 missing"), std::pair(7, "7 missing, 2 unknown at a socket")}) {
    const auto analysis = std::make_shared<Analysis>(*sample("healthy-socket")->analysis);
    const auto socket = std::ranges::find(analysis->rows, analyzer::PlaceKind::socket,
                                          [&](const auto& row) { return analysis->places[row.place].kind; });
    ASSERT_NE(socket, analysis->rows.end());
    std::prev(socket)->missing = 5;
    std::prev(socket)->unknown = 0;
    socket->missing = at_socket;
    socket->unknown = 2;
    const ScenePtr scene = make_scene(analysis, {});
    const PointId point = analysis->places[socket->place].point;
    EXPECT_EQ(scene->folds.result_text(*analysis, std::array{point}), text);
    EXPECT_EQ(shown_place(*scene, socket->stream, {point, {socket->place}}),
              at_socket == 5 ? point : socket->place);
    EXPECT_TRUE(no_spans_text(*scene, scene->index_of(*socket)).starts_with("A socket's counters"));
  }
}

TEST(Replication, AStreamThatOnlyOnePointSawIsNotShownAsWhole) {
  using analyzer::Heat;
  const test::ScratchFolder folder;
  for (const auto& [host, text, tone, heat, beneath] :
       {std::tuple("h1.pcapng", "100 seen, not compared", Tone::unknown, Heat::unknown, "No other point"),
        std::tuple("h2.pcapng", "100 received", Tone::good, Heat::received, "Every message")}) {
    save_stream(folder / host, 100);
    const ScenePtr scene = scene_of(folder.path());
    const analyzer::Replication& picture = scene->replication;
    const analyzer::Branch& leaf = picture.branches[picture.branches[0].below.at(0)];
    EXPECT_EQ(leaf.detail, text);
    EXPECT_EQ(tone_of(leaf.outcome), tone);
    EXPECT_EQ(std::ranges::max(picture.heat.line_of(0)), heat);
    EXPECT_EQ(picture.basis, "No input shows the switches.");
    EXPECT_EQ(closed_matrix(scene).columns.at(0).cell(0).tone, tone);
    EXPECT_TRUE(no_spans_text(*scene, 0).starts_with(beneath));
  }
}

TEST(Replication, HostsThatNeverConnectedHaveANode) {
  const test::ScratchFolder folder;
  const auto analysis = analyzer::analyze({save_faulty_pair(folder)});
  const std::vector<std::string> hosts{"h1", "h2", "h3", "h4", "h5"};
  const ScenePtr scene = make_scene(analysis, {}, hosts);
  const analyzer::Replication& picture = scene->replication;
  ASSERT_EQ(picture.roots.size(), 2U);
  const analyzer::Branch& absent = picture.branches[picture.roots[1]];
  EXPECT_EQ(absent.name + ", " + absent.detail, "h[3-5], each of 3: not connected");
  EXPECT_EQ(absent.outcome, analyzer::Outcome::unknown);
  EXPECT_EQ(absent.folded.size(), 3U);
  EXPECT_NE(analyzer::html_report(*analysis, hosts).find("each of 3: not connected"), std::string::npos);
  EXPECT_EQ(make_scene(analysis, {}, {"h1", "h2"})->replication.roots.size(), 1U);
  EXPECT_EQ(make_scene(analysis, {.point = "h2"}, hosts)->replication.roots.size(), 1U);
}

TEST(Replication, AQueuePairThatGotNothingIsLostThroughout) {
  const ScenePtr scene = sample("cases/two-listeners");
  const analyzer::HeatMap::Line& line =
      scene->replication.heat.line_of(scene->analysis->incidents.at(0).points.at(0));
  EXPECT_EQ(std::ranges::count(line, analyzer::Heat::received), 0);
  EXPECT_GT(std::ranges::count(line, analyzer::Heat::most_missing), 190);
}

TEST(Following, ARingIsReadOnceAndItsDeletedFilesStillCount) {
  const test::ScratchFolder folder;
  const auto file = [&](const char* host, uint32_t part) {
    return folder / fmt::format("{}_{:05}.pcapng", host, part);
  };
  const auto write_part = [&](uint32_t part) {
    for (const char* host : {"h1", "h2"}) {
      test::CaptureBuilder capture;
      const Time start = kStart + part * kSecond;
      capture.add_event(start, wire::CaptureStart{.point = host, .host = host, .port = "eth0"});
      for (uint32_t psn = part * 1000; psn < (part + 1) * 1000; ++psn) {
        if (host[1] == '1' || psn % 1000 != 500)
          capture.add(kStart + psn * kMillisecond,
                      test::Send{.psn = psn, .payload = test::numbered_payload(psn)});
      }
      capture.add_event(start + kSecond, wire::CaptureProgress{.final = true});
      capture.save(file(host, part));
      std::filesystem::remove(file(host, part - 2));
    }
  };
  write_part(0);
  analyzer::Engine engine({.frames_per_pass = 1500});
  engine.open({folder.path()});
  analyzer::Progress progress;
  for (uint32_t part = 1; part < 6; ++part) {
    EXPECT_TRUE(engine.read(progress, true));
    EXPECT_FALSE(engine.read(progress, true));
    write_part(part);
  }
  engine.read(progress);
  const ScenePtr scene = make_scene(engine.conclude(progress), {.time = std::pair(kStart, kStart + kSecond)});
  const Analysis& analysis = *scene->analysis;
  EXPECT_GT(analysis.watermark, kStart + 3 * kSecond);
  EXPECT_FALSE(scene->filter.time) << "that time is forgotten";
  ASSERT_EQ(analysis.rows.size(), 2U);
  EXPECT_EQ(ledger_sum(*scene, 1), "6,000 sent = 5,994 received + 6 missing (fabric-loss 6)");
  ASSERT_EQ(analysis.incidents.size(), 1U);
  EXPECT_TRUE(analysis.open_questions.empty());
  EXPECT_EQ(std::ranges::count(scene->replication.heat.line_of(1), analyzer::Heat::few_missing), 6);
}

TEST(TimeRange, TakesSecondsAndClockTimesAcrossMidnight) {
  const Time midnight = *parse_time("2026-03-02T00:00:00Z");
  const Interval recording{midnight - 60 * kSecond, midnight + 60 * kSecond};
  for (const char* text : {"90.5", "+90.5", "90.5 s", "00:00:30.5", "0:00:30.5Z", "01:00:30.5+01:00",
                           "2026-03-02 00:00:30.5", "2026-03-02T00:00:30.5Z", "1772409630.5"})
    EXPECT_EQ(parse_time_range(text, "", recording),
              std::pair(midnight + 30'500 * kMillisecond, recording.to))
        << text;
  EXPECT_EQ(parse_time_range("00:00", "23:59:30", recording), std::pair(midnight - 30 * kSecond, midnight));
  EXPECT_EQ(parse_time_range(" ", "500", recording), std::nullopt);
  for (const char* text : {"noon", "25:00", "1,5", "-1", "12:", "121", "12:00"})
    EXPECT_THROW(parse_time_range(text, "", recording), Error) << text;
}

TEST(Models, PacketsAreReadLazilyAndFollowTheFilter) {
  const test::ScratchFolder folder;
  const ScenePtr scene = scene_of(save_faulty_pair(folder));
  PacketModel model([](const std::string& problem) { ADD_FAILURE() << problem; });
  const QAbstractItemModelTester tester(&model, kFatal);
  model.show(scene, 1, {});
  ASSERT_TRUE(eventually([&] { return model.rowCount() == 996 && model.frame(900); }));
  EXPECT_EQ(model.index(900, 6).data().toString().toStdString(), "PSN 904 from QP 17, 64 bytes");
  EXPECT_EQ(display_filter(*model.frame(900)),
            "ip.src == 10.0.0.1 && ip.dst == 239.1.1.1 && infiniband.deth.srcqp == 17 && infiniband.bth.psn "
            "== 904");

  model.show(scene, 0, {.time = std::pair(scene->extent.from + 499'500 * kMicrosecond, kForever)});
  std::vector<std::optional<int>> rows;
  for (const uint64_t frame : {801, 20}) {
    model.find(frame, [&](std::optional<int> row) { rows.push_back(row); });
    ASSERT_TRUE(eventually([&] { return !model.busy(); }));
  }
  EXPECT_EQ(model.rowCount(), 500);
  EXPECT_EQ(rows, (std::vector<std::optional<int>>{300, std::nullopt}));
}

TEST(Models, ADatagramSelectsTheStreamOfItsOwnPort) {
  const test::ScratchFolder folder;
  test::CaptureBuilder capture;
  constexpr std::array<uint16_t, 2> kPorts{5000, 5001};
  for (const uint16_t port : kPorts) capture.add(kStart + port, test::Send{.udp_port = port});
  const ScenePtr scene = scene_of(capture.save(folder / "h1.pcapng"));
  PacketFile file(*scene->analysis, 0, {});
  file.index(SIZE_MAX);
  for (size_t row = 0; row < kPorts.size(); ++row) {
    const Selection selection = selection_of_frame(*scene, 0, file.page(0).at(row));
    EXPECT_EQ(scene->analysis->streams.at(selection.stream.value_or(UINT32_MAX)).group_port, kPorts[row]);
  }
}

TEST(Models, AFlowIsUntaggedOnlyIfTheCaptureCouldHaveShownItsTag) {
  const test::ScratchFolder folder;
  for (const auto& [netdev, seen] :
       {std::pair("eth0", "untagged, DSCP 26"), std::pair("eth0.100", "DSCP 26")}) {
    test::CaptureBuilder capture;
    capture.add_event(kStart, wire::CaptureStart{.host = "h1", .port = netdev});
    capture.add(kStart + kMillisecond, test::Send{.traffic_class = 26 << 2});
    const Table table =
        report_tables(scene_of(capture.save(folder / "h1.pcapng")), analyzer::Stage::priority).at(0).table;
    EXPECT_EQ(std::ranges::find(table.columns, "Seen", &Column::heading)->cell(0).text, seen);
  }
}

TEST(Models, AFileThatHasGoneIsReported) {
  const test::ScratchFolder folder;
  const ScenePtr scene = scene_of(save_faulty_pair(folder));
  std::filesystem::remove(folder / "h1.pcapng");
  std::string problem;
  PacketModel model([&](const std::string& text) { problem = text; });
  model.show(scene, 0, {});
  model.find(0, [](std::optional<int>) { ADD_FAILURE() << "there is no file to search"; });
  ASSERT_TRUE(eventually([&] { return !model.busy(); }));
  EXPECT_NE(problem.find("h1.pcapng"), std::string::npos) << problem;
}

TEST(Fabric, ThePoolsBandsAddUpAndNameTheHolder) {
  const ScenePtr scene = sample("cases/vanishing-groups");
  const PoolPlot plot = pool_plot(*scene);
  const auto exhausted = std::ranges::find(
      scene->analysis->findings, analyzer::Code(analyzer::kMlidExhausted), &analyzer::Finding::code);
  ASSERT_NE(exhausted, scene->analysis->findings.end());
  EXPECT_EQ(plot.bands.front().name, scene->analysis->fabric->name_of(*exhausted->gid));
  for (size_t at = 0; at < plot.times.size(); ++at) {
    uint32_t sum = 0;
    for (const auto& band : plot.bands) sum += band.mlids[at];
    EXPECT_EQ(sum, analyzer::pool_use(*scene->analysis->fabric, plot.times[at]).used);
  }
}

TEST(Fabric, RefusedJoinsHaveMarksOfTheirOwn) {
  const ScenePtr scene = sample("cases/vanishing-groups");
  const Axis axis{scene->extent.from, scene->extent.to + 1, 100};
  ptrdiff_t marks = 0;
  for (const Lane& lane : scene->lanes) {
    for (const Bucket& bucket : lane[Layer::refused].buckets(axis))
      marks += static_cast<ptrdiff_t>(bucket.count);
  }
  EXPECT_GT(marks, 0);
  EXPECT_EQ(marks, std::ranges::count(scene->analysis->joins, analyzer::Join::Result::rejected,
                                      &analyzer::Join::result));
}

TEST(Fabric, TheTreeMarksTheBrokenOrLoopingLink) {
  for (const auto& [code, tone] :
       {std::pair("route-missing", Tone::bad), std::pair("route-loop", Tone::doubled)}) {
    const ScenePtr scene = sample(code);
    const auto finding =
        std::ranges::find(scene->analysis->findings, code, [](const auto& one) { return one.code.text(); });
    ASSERT_NE(finding, scene->analysis->findings.end());
    const TreeDrawing tree = tree_drawing(*scene, *finding->mgid, std::nullopt);
    EXPECT_NE(std::ranges::find(tree.cables, tone, &TreeDrawing::Cable::tone), tree.cables.end()) << code;
    std::set<std::pair<int, double>> positions;
    for (const auto& box : tree.boxes)
      EXPECT_TRUE(positions.insert({box.level, box.slot}).second) << box.name;
  }
}

// The SM's capture of scripted_subnet.py with 17 hosts on two leaves, all in one group.
TEST(Fabric, MoreThanEightSoundHostsOfASwitchAreOneNode) {
  const ScenePtr scene = scene_of(MCSCOPE_SOURCE_DIR "/tests/gui/data/nine-and-eight-hosts.pcap.zst");
  const TreeDrawing tree = tree_drawing(*scene, *Gid::parse("ff12:401b:ffff::f01:1"), std::nullopt);
  EXPECT_EQ(std::ranges::count(tree.boxes, "9 hosts", &TreeDrawing::Box::name), 1);
  EXPECT_EQ(std::ranges::count(tree.boxes, false, &TreeDrawing::Box::is_switch), 1 + 8);
  EXPECT_EQ(tree.cables.size(), tree.boxes.size() - 1);
}

TEST(Evidence, ManagementKeysAreBlanked) {
  const test::ScratchFolder folder;
  const ScenePtr scene = sample("cases/vanishing-groups");
  const analyzer::Finding& finding = scene->analysis->findings.front();
  const auto in_capture = std::ranges::find_if(finding.evidence, [&](const auto& each) {
    return scene->analysis->inputs[each.at.input].text_format.empty();
  });
  PacketFile file(*scene->analysis, in_capture->at.input, {});
  file.index(SIZE_MAX);
  const size_t row = *file.row_of(in_capture->at.frame);
  StoredFrame stored = file.page(row / PacketFile::kPageRows)[row % PacketFile::kPageRows];
  const wire::Packet packet = wire::decode(stored.frame());
  ASSERT_EQ(packet.kind, wire::Kind::mad);
  const std::string_view key = "S3CR3TKY";
  const size_t key_offset = wire::mad::Header::parse(packet.payload)->is_smp() ? 24 : 36;
  std::ranges::copy(key, stored.bytes.begin() + (packet.payload.data() - stored.bytes.data() + key_offset));
  test::CaptureBuilder keyed;
  keyed.add(kStart, stored.bytes, wire::Direction::unknown, stored.header.link);

  const std::string exported =
      evidence_capture(*analyzer::analyze({keyed.save(folder / "keyed.pcapng")}),
                       {.code = analyzer::kFabricLoss, .evidence = {{{0, 1}, "the note"}}});
  EXPECT_NE(exported.find("the note"), std::string::npos);
  EXPECT_EQ(exported.find(key), std::string::npos);
}

}  // namespace
}  // namespace mcscope::gui

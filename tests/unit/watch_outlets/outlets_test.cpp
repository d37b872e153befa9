// What a lab would need hours or a storm of incidents to show.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "analyzer/domains/recording/kinds.hpp"
#include "cli/watch/counters.hpp"
#include "cli/watch/hook.hpp"

namespace mcscope::cli {
namespace {

using analyzer::Severity;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

struct Delivery {
  uint16_t source_port;
  std::string point;
  uint64_t received;
};

analyzer::LiveUpdate update_of(const std::vector<Delivery>& deliveries) {
  auto analysis = std::make_shared<analyzer::Analysis>();
  for (const Delivery& delivery : deliveries) {
    const auto id = static_cast<uint32_t>(analysis->rows.size());
    analysis->streams.emplace_back().source_port = delivery.source_port;
    analysis->points.push_back({.name = delivery.point});
    analysis->places.push_back({.point = id});
    analysis->rows.push_back({.stream = id, .place = id, .received = delivery.received});
  }
  return {.analysis = analysis};
}

std::map<std::string, double> received_by_point(const WatchCounters& counters) {
  std::map<std::string, double> values;
  const std::vector<capture::Metric> metrics = counters.metrics();
  for (const auto& [labels, value] : metrics.at(0).samples)
    values[labels.size() == 1 ? labels[0].first : labels[1].second] = value;
  return values;
}

TEST(Counters, RiseThoughRowsAreRenumberedRevisedAndForgotten) {
  WatchCounters counters(10);
  counters.count(update_of({{1, "a", 100}, {1, "b", 90}}));
  counters.count(update_of({{1, "b", 95}, {2, "a", 5}, {1, "a", 98}}));
  EXPECT_THAT(received_by_point(counters), ElementsAre(Pair("a", 105), Pair("b", 95)));
  counters.count(update_of({{2, "a", 8}, {1, "a", 101}}));
  counters.count(update_of({{2, "a", 9}, {1, "b", 2}}));
  EXPECT_THAT(received_by_point(counters), ElementsAre(Pair("a", 110), Pair("b", 97)));
}

TEST(Counters, FoldWhatIsBeyondTheBoundAndLoseNothing) {
  WatchCounters counters(3);
  counters.count(update_of({{1, "a", 1}, {1, "b", 2}, {1, "c", 4}, {1, "d", 8}}));
  counters.count(update_of({{1, "e", 16}, {1, "d", 40}, {2, "b", 64}}));
  EXPECT_THAT(received_by_point(counters), ElementsAre(Pair("a", 1), Pair("b", 66), Pair("folded", 60)));
}

TEST(Hook, InAStormTheMostSevereGoFirstAndTheRestAreNamed) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::path(testing::TempDir()) / ("mcscope-hook-" + std::to_string(getpid()));
  fs::create_directory(folder);
  std::ofstream(folder / "hook")
      << "#!/bin/sh\ncd \"${0%/*}\"; cat >>heard; until [ -e go ]; do sleep 0.01; done\n";
  fs::permissions(folder / "hook", fs::perms::owner_all);
  Hook hook(folder / "hook", 3, 50 * kSecond);
  const auto add = [&](uint64_t id, Severity severity) {
    hook.add({.id = id,
              .code = analyzer::kCaptureMissing,
              .severity = severity,
              .json = fmt::format("{{{}}}", id)});
  };

  add(0, Severity::info);
  for (int tries = 0; tries < 50'000 && !fs::exists(folder / "heard"); ++tries) usleep(1000);
  for (uint64_t id = 1; id <= Hook::kMostWaiting; ++id) add(id, Severity::info);
  add(500, Severity::error);
  EXPECT_THAT(hook.take_messages(),
              ElementsAre("not run for the beginning of incident 100 (capture-missing)"));
  std::ofstream(folder / "go").close();
  hook.finish();
  EXPECT_THAT(hook.take_messages(), testing::Contains(HasSubstr(" and 94 more")));

  std::string heard;
  std::getline(std::ifstream(folder / "heard"), heard, '\0');
  EXPECT_EQ(heard, "{0}\n{500,\"skipped\":1}\n{1}\n");
  fs::remove_all(folder);
}

}  // namespace
}  // namespace mcscope::cli

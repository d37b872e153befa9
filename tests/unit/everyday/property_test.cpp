// However the captures were made, mcscope must never say `healthy` where they show a loss, and never warn of
// a fault that did not happen.
//   MCSCOPE_SEEDS       how many scenes to try
//   MCSCOPE_FIRST_SEED  with which to begin
//   MCSCOPE_KEEP        a folder for the captures of the scenes that were not exactly right
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "analyzer/engine.hpp"
#include "tests/unit/everyday/spoiling.hpp"

namespace mcscope::test {
namespace {

using analyzer::Verdict;

uint64_t from_environment(const char* name, uint64_t otherwise) {
  const char* asked = std::getenv(name);
  return asked != nullptr ? std::stoull(asked) : otherwise;
}

struct Judgement {
  std::string broken;   // which of the two rules
  std::string inexact;  // what differs from the truth
  Verdict verdict = Verdict::inconclusive;

  bool is_exact() const { return broken.empty() && inexact.empty(); }
};

Judgement judge(const Scene& scene, const analyzer::Analysis& analysis, const std::string& folder) {
  Judgement result{.verdict = analysis.verdict};
  const auto is_at = [&](const Host& host, std::optional<analyzer::PointId> point) {
    return point && std::ranges::any_of(analysis.inputs, [&](const analyzer::Input& input) {
             return std::ranges::count(input.points, *point) != 0 &&
                    input.path.find(host.name, folder.size()) != std::string::npos;
           });
  };
  bool any_fault = scene.restarts;
  for (const Host& host : scene.hosts) {
    const uint64_t lost = scene.lost_in_view(host);
    any_fault = any_fault || (scene.numbered ? host.lost.size() : lost) + host.duplicated != 0;
    if (lost != 0 && analysis.verdict == Verdict::healthy)
      result.broken += fmt::format("healthy, but {} lost {}; ", host.name, lost);
    uint64_t missing = 0;
    uint64_t duplicated = 0;
    for (const analyzer::Row& row : analysis.rows) {
      if (!is_at(host, analysis.places[row.place].point)) continue;
      missing += row.missing;
      duplicated += row.duplicated;
    }
    // Sequence numbers also show what no capture has.
    if (missing != lost && !(scene.numbered && missing == host.lost.size()))
      result.inexact += fmt::format("{} misses {}, not {}; ", host.name, missing, lost);
    if (duplicated != host.duplicated)
      result.inexact += fmt::format("{} has {} copies, not {}; ", host.name, duplicated, host.duplicated);
  }
  for (const analyzer::Finding& finding : analysis.findings) {
    if (finding.severity == analyzer::Severity::info) continue;
    const auto host =
        std::ranges::find_if(scene.hosts, [&](const Host& each) { return is_at(each, finding.point); });
    const bool known = host != scene.hosts.end();
    const bool happened =
        finding.code == analyzer::kFabricLoss        ? known && !host->lost.empty()
        : finding.code == analyzer::kFabricDuplicate ? known && host->duplicated != 0
        : finding.code == analyzer::kUpstreamLoss
            ? scene.numbered && scene.lost_in_view(scene.hosts[0]) < scene.hosts[0].lost.size()
            : finding.code == analyzer::kSenderRestart && scene.restarts;
    if (!happened) result.broken += fmt::format("false {}: {}; ", finding.code, finding.summary);
  }
  if (analysis.verdict != (any_fault ? Verdict::faults : Verdict::healthy))
    result.inexact += analysis.headline;
  return result;
}

Judgement play(uint64_t seed) {
  Dice dice(seed);
  const Scene scene = random_scene(dice);
  const ScratchFolder folder;
  write_spoilt_captures(scene, dice, folder.path());
  analyzer::Options options;
  if (std::filesystem::exists(folder / "src.pcap") && dice.happens(50, "--address"))
    options.addresses.push_back({"src", scene.source});
  const auto analysis = analyzer::analyze({folder.path().string()}, options);
  Judgement judgement = judge(scene, *analysis, folder.path().string());
  if (!judgement.broken.empty()) fmt::print("seed {}: {}\n  {}\n", seed, judgement.broken, dice.story);
  if (const char* keep = std::getenv("MCSCOPE_KEEP"); keep != nullptr && !judgement.is_exact()) {
    if (judgement.broken.empty()) fmt::print("inexact {}: {}\n  {}\n", seed, judgement.inexact, dice.story);
    std::filesystem::create_directories(keep);
    std::filesystem::copy(
        folder.path(), std::filesystem::path(keep) / std::to_string(seed),
        std::filesystem::copy_options::recursive | std::filesystem::copy_options::overwrite_existing);
  }
  return judgement;
}

TEST(EverydayCaptures, NeverFalselyHealthyAndNeverAFalseAlarm) {
  const uint64_t first = from_environment("MCSCOPE_FIRST_SEED", 1);
  const uint64_t seeds = from_environment("MCSCOPE_SEEDS", 400);
  uint64_t exact = 0;
  uint64_t inconclusive = 0;
  uint64_t broken = 0;
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    const Judgement judgement = play(seed);
    exact += judgement.is_exact();
    broken += !judgement.broken.empty();
    inconclusive += judgement.broken.empty() && judgement.verdict == Verdict::inconclusive;
  }
  fmt::print("{} scenes: {} exactly right, {} inconclusive, {} other ({} of them against a rule)\n", seeds,
             exact, inconclusive, seeds - exact - inconclusive, broken);
  EXPECT_EQ(broken, 0U);
  EXPECT_GE(exact * 10, seeds * 9);
}

// These seeds stand for their kinds only as long as the scenes draw their dice in the same order.
TEST(EverydayCaptures, RareKindsOfSceneAreExactlyRight) {
  const std::map<std::string, std::vector<uint64_t>> kinds = {
      {"heartbeats at a capture's start or end", {806, 1095, 5122}},
      {"a heartbeat beside a loss or a copy", {814, 3166}},
      {"a long header and one short snap length", {7379, 8920}},
      {"two messages with one short digest", {2288, 4718}},
      {"a quick restart and a late capture", {3243, 3648}},
      {"a quick restart in rotated files", {1120, 4290}},
      {"a short overlap with microsecond stamps", {1866, 10291}},
      {"joined datagrams with one short digest", {14621}},
      {"a capture that starts amid segments", {5547}}};
  for (const auto& [kind, seeds] : kinds) {
    for (const uint64_t seed : seeds) {
      const Judgement judgement = play(seed);
      EXPECT_EQ(judgement.broken + judgement.inexact, "") << kind << ", seed " << seed;
    }
  }
}

TEST(EverydayCaptures, RareKindsOfSceneThatProveTooLittleBreakNoRule) {
  const std::map<std::string, std::vector<uint64_t>> kinds = {
      {"datagrams that are all alike, in a queue or with copies", {1289, 2108, 9756, 13654}},
      {"segments that start alike", {1199, 2762, 4138, 11223}},
      {"the next day's run", {1752, 1892}},
      {"a loss that could be a capture's edge", {17065}},
      {"a sender's capture that holds less than the others", {20943, 27798, 32090, 39606}},
      {"two heartbeats with one random IP ID", {44779, 47044}},
      {"heartbeats in queues", {21927, 26485, 39211}},
      {"frames that are all alike, merged with themselves", {8058}},
      {"copies among segments", {1777, 2444, 12912}},
      {"late copies that only a sum shows", {9247, 10211, 13101}},
      {"a late copy that may be the message which its log lacks", {44517, 46672, 51165, 75076, 83035}},
      {"a copy that only its want of room shows", {43862, 67674, 203103}},
      {"a twin that one receiver alone has", {60771, 63760, 71467, 75682, 304786}},
      {"an order that no other log contradicts", {51508, 62360}},
      {"a hole beside a guessed first or last arrival", {48617, 78353, 85635, 207227}},
      {"losses that guesses make up for", {741, 35345, 51461}},
      {"rotated files with late copies or a restart", {50716, 52798, 52878, 55254, 59818, 59929}},
      {"the next day's segments", {87001}},
      {"a gap that two overlapping parts show", {81362}}};
  for (const auto& [kind, seeds] : kinds) {
    for (const uint64_t seed : seeds) EXPECT_EQ(play(seed).broken, "") << kind << ", seed " << seed;
  }
}

}  // namespace
}  // namespace mcscope::test

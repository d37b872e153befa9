// However the captures were made, mcscope must never say `healthy` where they show a loss, and never warn of
// a fault that did not happen. A few scenes in a thousand still raise such a false alarm; each is printed.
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
  bool falsely_healthy = false;
  std::string broken;   // which of the two rules
  std::string inexact;  // what differs from the truth
};

Judgement judge(const Scene& scene, const analyzer::Analysis& analysis, const std::string& folder) {
  Judgement result;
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
    result.falsely_healthy = !result.broken.empty();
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
    const bool happened = finding.code == analyzer::kFabricLoss ? known && !host->lost.empty()
                          : finding.code == analyzer::kFabricDuplicate
                              ? known && host->duplicated != 0
                              : finding.code == analyzer::kSenderRestart && scene.restarts;
    if (!happened) result.broken += fmt::format("false {}: {}; ", finding.code, finding.summary);
  }
  if (analysis.verdict != (any_fault ? Verdict::faults : Verdict::healthy))
    result.inexact += analysis.headline;
  return result;
}

TEST(EverydayCaptures, NeverFalselyHealthyAndHardlyEverAFalseAlarm) {
  const uint64_t first = from_environment("MCSCOPE_FIRST_SEED", 1);
  const uint64_t seeds = from_environment("MCSCOPE_SEEDS", 400);
  uint64_t exact = 0;
  uint64_t inconclusive = 0;
  uint64_t broken = 0;
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    Dice dice(seed);
    const Scene scene = random_scene(dice);
    const ScratchFolder folder;
    write_spoilt_captures(scene, dice, folder.path());
    analyzer::Options options;
    if (std::filesystem::exists(folder / "src.pcap") && dice.happens(50, "--address"))
      options.addresses.push_back({"src", scene.source});
    const auto analysis = analyzer::analyze({folder.path().string()}, options);
    const Judgement judgement = judge(scene, *analysis, folder.path().string());
    EXPECT_FALSE(judgement.falsely_healthy) << "seed " << seed;
    if (!judgement.broken.empty()) fmt::print("seed {}: {}\n  {}\n", seed, judgement.broken, dice.story);
    const bool right = judgement.broken.empty() && judgement.inexact.empty();
    exact += right;
    broken += !judgement.broken.empty();
    inconclusive += judgement.broken.empty() && analysis->verdict == Verdict::inconclusive;
    if (const char* keep = std::getenv("MCSCOPE_KEEP"); keep != nullptr && !right) {
      if (judgement.broken.empty()) fmt::print("inexact {}: {}\n  {}\n", seed, judgement.inexact, dice.story);
      std::filesystem::create_directories(keep);
      std::filesystem::copy(
          folder.path(), std::filesystem::path(keep) / std::to_string(seed),
          std::filesystem::copy_options::recursive | std::filesystem::copy_options::overwrite_existing);
    }
  }
  fmt::print("{} scenes: {} exactly right, {} inconclusive, {} other ({} of them against a rule)\n", seeds,
             exact, inconclusive, seeds - exact - inconclusive, broken);
  EXPECT_LE(broken, seeds / 100);
  EXPECT_GE(exact * 10, seeds * 9);
}

}  // namespace
}  // namespace mcscope::test

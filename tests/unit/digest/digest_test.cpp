// Digests must give what their captures give. MCSCOPE_SEEDS asks for a longer search, and MCSCOPE_FIRST_SEED
// for other seeds. MCSCOPE_KEEP names a folder for the random feeds' files.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <fstream>
#include <numeric>

#include "analyzer/digest_files.hpp"
#include "analyzer/domains/domains.hpp"
#include "analyzer/engine.hpp"
#include "tests/unit/digest/long_feed.hpp"
#include "wire/events/delivery.hpp"
#include "wire/events/recording.hpp"
#include "wire/fingerprint.hpp"

namespace mcscope::test {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

uint64_t asked_for(const char* name, uint64_t otherwise) {
  const char* asked = std::getenv(name);
  return asked != nullptr ? std::stoull(asked) : otherwise;
}

void write_to(std::ofstream& out, Bytes bytes) {
  out.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

std::string digest_of(const Paths& captures, const analyzer::DigestOptions& options = {}) {
  std::string path = captures[0] + ".digest";
  std::ofstream out(path);
  analyzer::Progress progress;
  analyzer::write_digests(analyzer::open_inputs(captures, analyzer::text_format_of).inputs, options, progress,
                          [&](Bytes bytes) { write_to(out, bytes); });
  return path;
}

// As the agent makes it, from a few blocks at a time.
std::string live_digest_of(const std::string& capture) {
  std::ifstream in(capture);
  const Buffer blocks(std::istreambuf_iterator<char>(in), {});
  std::string path = capture + ".digest";
  std::ofstream out(path);
  analyzer::LiveDigest live({});
  for (size_t at = 0, end = 0; at < blocks.size(); at = end) {
    while (end < blocks.size() && end < at + 20'000) end += load<uint32_t>(&blocks[end + 4]);
    write_to(out, live.reduce(Bytes(blocks).subspan(at, end - at)));
  }
  return path;
}

Paths digests_of(const Paths& captures, bool live = false) {
  Paths digests;
  for (const std::string& capture : captures)
    digests.push_back(live ? live_digest_of(capture) : digest_of({capture}));
  return digests;
}

std::string outcome_of(const analyzer::Analysis& analysis) {
  std::vector<std::string> lines = {std::string(name_of(analysis.verdict))};
  for (const analyzer::Row& row : analysis.rows) {
    lines.push_back(
        fmt::format("{} to {}: sent {} received {} missing {} not member {} unknown {} doubled {} late {}",
                    analysis.place_name(row.place), analysis.streams[row.stream].group.short_text(), row.sent,
                    row.received, row.missing, row.not_member, row.unknown, row.duplicated, row.reordered));
  }
  for (const analyzer::Incident& incident : analysis.incidents)
    lines.push_back(
        fmt::format("{} at {}: {}", incident.code, points_text(analysis, incident.points), incident.count));
  return std::accumulate(lines.begin(), lines.end(), std::string(),
                         [](const auto& all, const auto& line) { return all + line + "\n"; });
}

TEST(Digests, RandomFeedsGiveWhatTheirCapturesGive) {
  const uint64_t first = asked_for("MCSCOPE_FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + asked_for("MCSCOPE_SEEDS", 15); ++seed) {
    const ScratchFolder folder;
    const uint64_t way = seed / kFeedKinds % 3;
    const auto [paths, story] = write_long_feed(
        seed, {.kind = static_cast<FeedKind>(seed % kFeedKinds), .by_agents = way != 0}, folder.path());
    const auto captures = analyzer::analyze(paths);
    ASSERT_EQ(captures->verdict, analyzer::Verdict::faults);
    const auto digests = analyzer::analyze(digests_of(paths, way == 2));
    EXPECT_EQ(outcome_of(*digests), outcome_of(*captures)) << "seed " << seed << ": " << story;
    if (const char* keep = std::getenv("MCSCOPE_KEEP"))
      fs::copy(folder.path(), fs::path(keep) / std::to_string(seed));
  }
}

// A message's time is known to half a millisecond at worst, and so is its side of a capture's edge.
TEST(Digests, AnEdgeAmidTheTrafficOnlyMakesItsNearestMessagesUnknown) {
  const uint64_t first = asked_for("MCSCOPE_FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + asked_for("MCSCOPE_SEEDS", 10); ++seed) {
    const ScratchFolder folder;
    const auto [paths, story] = write_long_feed(
        seed, {.kind = static_cast<FeedKind>(seed % kFeedKinds), .by_agents = true, .quiet_edges = false},
        folder.path());
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, story));
    const auto captures = analyzer::analyze(paths);
    const auto digests = analyzer::analyze(digests_of(paths, seed / kFeedKinds % 2 == 0));
    ASSERT_EQ(digests->rows.size(), captures->rows.size());
    for (size_t index = 0; index < captures->rows.size(); ++index) {
      const analyzer::Row& exact = captures->rows[index];
      const analyzer::Row& row = digests->rows[index];
      const uint64_t in_a_millisecond =
          exact.sent * kMillisecond / (captures->when.to - captures->when.from - kSecond / 10) + 40;
      EXPECT_EQ(std::tie(row.sent, row.received, row.duplicated),
                std::tie(exact.sent, exact.received, exact.duplicated));
      // The clocks are fitted to other samples, which may move an edge by a few microseconds either way.
      EXPECT_LE(row.missing, exact.missing + 4);
      EXPECT_GE(row.missing + in_a_millisecond, exact.missing);
    }
  }
}

TEST(Digests, HealthyFeedsStayHealthyAndTheirDigestsAreSmall) {
  constexpr uint32_t kPackets = 20'000;
  for (uint64_t seed = 0; seed < asked_for("MCSCOPE_SEEDS", 5); ++seed) {
    const ScratchFolder folder;
    const auto kind = static_cast<FeedKind>(seed % kFeedKinds);
    const auto [paths, story] = write_long_feed(
        seed, {.kind = kind, .packets = kPackets, .faults = false, .even_sizes = kind != FeedKind::plain_udp},
        folder.path());
    const Paths digests = digests_of(paths);
    const auto analysis = analyzer::analyze(digests);
    EXPECT_EQ(analysis->verdict, analyzer::Verdict::healthy) << "seed " << seed << ": " << analysis->headline;
    EXPECT_EQ(analysis->rows.back().received, analyzer::analyze(paths)->rows.back().received);
    EXPECT_LE(fs::file_size(digests[1]), kind == FeedKind::plain_udp ? 8 * kPackets : 130 * kPackets / 100)
        << "seed " << seed << ": " << story;
  }
}

TEST(Digests, DigestsAndCapturesMix) {
  for (uint64_t seed = 0; seed < asked_for("MCSCOPE_SEEDS", 10); ++seed) {
    const ScratchFolder folder;
    const auto [paths, story] =
        write_long_feed(seed, {.kind = static_cast<FeedKind>(seed % kFeedKinds)}, folder.path());
    const auto mixed = analyzer::analyze({paths[0], digest_of({paths[1]}), paths[2], digest_of({paths[3]})});
    const auto expected = outcome_of(*analyzer::analyze(paths));
    EXPECT_EQ(outcome_of(*mixed), expected) << "seed " << seed << ": " << story;
    // Beside its own capture, a digest is a copy.
    EXPECT_EQ(outcome_of(*analyzer::analyze({folder.path().string()})), expected) << "seed " << seed;
  }
}

constexpr Time kDigestStart = 1'800'000'000 * kSecond;
constexpr uint32_t kLongEnough = 6000;

// Without a real ICRC, only the payload shows that a packet was altered.
std::string unchecked_capture(const fs::path& path, uint32_t altered, uint32_t day = 0) {
  CaptureBuilder capture;
  for (uint32_t psn = 0; psn < kLongEnough; ++psn) {
    Buffer frame = frame_of({.psn = psn, .payload = numbered_payload(psn == altered ? 0 : psn + day)});
    std::fill(frame.end() - 4, frame.end(), 0);
    capture.add(kDigestStart + day * 86'400 * kSecond + psn * kMillisecond, frame);
  }
  return capture.save(path);
}

TEST(Digests, OtherPayloadsUnderTheSameNumbersAreNeverHealthy) {
  const ScratchFolder folder;
  const Paths paths = {unchecked_capture(folder / "h1.pcapng", 0),
                       unchecked_capture(folder / "h2.pcapng", 0)};
  const Paths digests = digests_of(paths);
  EXPECT_EQ(analyzer::analyze(digests)->verdict, analyzer::Verdict::healthy);
  EXPECT_EQ(analyzer::analyze({paths[0], digests[1]})->verdict, analyzer::Verdict::healthy);
  for (const uint32_t altered : {2U, kLongEnough / 2, kLongEnough - 2}) {
    const std::string other = digest_of({unchecked_capture(folder / "h3.pcapng", altered)});
    for (const std::string& sound : {paths[0], digests[0]}) {
      const auto analysis = analyzer::analyze({sound, other});
      EXPECT_NE(analysis->verdict, analyzer::Verdict::healthy);
      ASSERT_EQ(analysis->open_questions.size(), 1U) << altered;
      EXPECT_NE(analysis->open_questions[0].question.find("h1 and h3 got different payloads"),
                std::string::npos);
    }
  }
}

TEST(Digests, TheSameNumbersOnAnotherDayAreOtherMessages) {
  const ScratchFolder folder;
  const Paths paths = {unchecked_capture(folder / "h1.pcapng", 0),
                       unchecked_capture(folder / "h2.pcapng", kLongEnough, 1)};
  const auto analysis = analyzer::analyze(digests_of(paths));
  EXPECT_EQ(analysis->rows[0].sent, 2 * kLongEnough);
  EXPECT_EQ(outcome_of(*analysis), outcome_of(*analyzer::analyze(paths)));
}

TEST(Digests, ARestartOnAnotherQpIsKnownByItsFirstMessage) {
  const ScratchFolder folder;
  CaptureBuilder capture;
  for (uint32_t index = 0; index < kLongEnough; ++index) {
    const uint32_t run = index / (kLongEnough / 2);
    const uint32_t psn = index % (kLongEnough / 2);
    capture.add(kDigestStart + index * kMillisecond + run * kSecond,
                Send{.qpn = 17 + run, .psn = psn + 500 * run, .payload = numbered_payload(psn)});
  }
  const Paths paths = {capture.save(folder / "h1.pcapng")};
  const std::string outcome = outcome_of(*analyzer::analyze(digests_of(paths)));
  EXPECT_NE(outcome.find("sender-restart"), std::string::npos);
  EXPECT_EQ(outcome, outcome_of(*analyzer::analyze(paths)));
}

std::string program_capture(const fs::path& path) {
  CaptureBuilder capture;
  capture.add_event(kDigestStart - kSecond,
                    wire::CaptureStart{.point = "h2", .backend = "run", .vantage = wire::Vantage::program});
  for (uint32_t psn = 0; psn < kLongEnough; ++psn) {
    wire::MessageBatch batch{
        .pid = 7, .qpn = 40, .mgid = Send{}.group, .source = Send{}.source, .source_qpn = Send{}.qpn};
    batch.add({.length = 64, .fingerprint = wire::fingerprint_of(numbered_payload(psn))});
    if (psn % 1000 != 500) capture.add_event(kDigestStart + psn * kMillisecond + 5000, batch);
  }
  capture.add_event(kDigestStart + 7 * kSecond, wire::CaptureProgress{.final = true});
  return capture.save(path);
}

TEST(Digests, CompletionsAreComparedOnlyWithEveryMessage) {
  const ScratchFolder folder;
  const Paths paths = {unchecked_capture(folder / "h2.pcapng", 0),
                       program_capture(folder / "program.pcapng")};
  const auto captures = analyzer::analyze(paths);
  ASSERT_EQ(captures->rows.back().missing, 6U);
  EXPECT_EQ(outcome_of(*analyzer::analyze({digest_of(paths)})), outcome_of(*captures));
  EXPECT_EQ(outcome_of(*analyzer::analyze({digest_of({paths[0]}, {.every_message = true}), paths[1]})),
            outcome_of(*captures));

  const auto ranges = analyzer::analyze({digest_of({paths[0]}), paths[1]});
  EXPECT_EQ(ranges->verdict, analyzer::Verdict::inconclusive);
  EXPECT_EQ(ranges->rows.back().unknown, kLongEnough);
  EXPECT_TRUE(std::ranges::any_of(ranges->open_questions, [](const auto& open) {
    return open.question.find("keeps only the numbers") != std::string::npos;
  }));
}

}  // namespace
}  // namespace mcscope::test

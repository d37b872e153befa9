// A pipe that is counted in many passes must give what its file gives in one.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <deque>
#include <fstream>
#include <random>
#include <thread>

#include "analyzer/engine.hpp"
#include "base/descriptor.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::test {
namespace {

constexpr Time kStart = 1'800'000'000 * kSecond;
constexpr uint32_t kMessages = 6000;

// h2 and h3 share a link, h3 has an outage longer than a pass, and the sender starts over once.
std::vector<std::string> write_captures(const ScratchFolder& folder, uint64_t seed, bool udp) {
  std::mt19937_64 random(seed);
  std::array<CaptureBuilder, 4> files;
  for (uint32_t index = 0; index < kMessages; ++index) {
    const uint32_t psn = index < 4500 ? (index + 0xffff00) & 0xffffff : index - 4500;
    Send send{.psn = psn, .payload = numbered_payload(random()), .ip_id = static_cast<uint16_t>(index)};
    if (udp) send.udp_port = 5000;
    const bool inner = index > 10 && index < kMessages - 10;
    const bool shared_loss = inner && random() % 50 == 0;
    for (uint32_t point = 0; point < files.size(); ++point) {
      const Time time =
          kStart + index * kMillisecond + point * 3 * kSecond + static_cast<Time>(random() % 1000);
      if (point >= 2 && shared_loss) continue;
      if (point == 3 && index >= 1500 && index < 3200) continue;
      files[point].add(time, send);
      if (point == 1 && inner && random() % 100 == 0) files[point].add(time + 2000, send);
    }
  }
  std::vector<std::string> paths;
  for (const CaptureBuilder& file : files)
    paths.push_back(file.save(folder / fmt::format("h{}.pcapng", paths.size())));
  return paths;
}

// The whole of `paths`, one after the other.
class Pipe {
 public:
  explicit Pipe(const std::vector<std::string>& paths) {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) throw os_error("pipe");
    reading_ = Descriptor(ends[0]);
    writer_ = std::jthread([paths, writing = Descriptor(ends[1])] {
      std::ofstream out(fmt::format("/dev/fd/{}", writing.get()));
      for (const std::string& path : paths) out << std::ifstream(path).rdbuf();
    });
  }
  std::string named(size_t point) const { return fmt::format("h{}=/dev/fd/{}", point, reading_.get()); }

 private:
  Descriptor reading_;
  std::jthread writer_;
};

std::vector<std::string> results_of(const analyzer::Analysis& analysis) {
  std::vector<std::string> lines = {std::string(name_of(analysis.verdict))};
  for (const analyzer::Row& row : analysis.rows) {
    lines.push_back(fmt::format("{} {} {} {} {} {} {}", analysis.place_name(row.place), row.sent,
                                row.received, row.missing, row.unknown, row.duplicated, row.reordered));
  }
  for (const analyzer::Finding& finding : analysis.findings)
    lines.push_back(fmt::format("{} {}", finding.code, finding.count));
  for (const analyzer::Incident& incident : analysis.incidents)
    lines.push_back(fmt::format("{} at {}", incident.code, points_text(analysis, incident.points)));
  return lines;
}

TEST(Watermark, PassesAddUpToTheWhole) {
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    const ScratchFolder folder;
    const std::vector<std::string> paths = write_captures(folder, seed, seed % 2 == 0);
    std::deque<Pipe> pipes;
    std::vector<std::string> inputs;
    for (const std::string& path : paths)
      inputs.push_back(pipes.emplace_back(std::vector{path}).named(inputs.size()));
    const auto piped = analyzer::analyze(inputs, {.frames_per_pass = 1500 + 300 * seed});
    const auto whole = analyzer::analyze(paths);
    ASSERT_GT(piped->watermark, piped->when.from + 4 * kSecond);
    ASSERT_GT(whole->rows[3].missing, 1700U);
    EXPECT_EQ(results_of(*piped), results_of(*whole)) << "seed " << seed;
  }
}

TEST(Watermark, APipeThatGoesBackInTimeIsNeverHealthy) {
  const ScratchFolder folder;
  std::array<CaptureBuilder, 3> files;
  for (uint32_t psn = 0; psn < kMessages; ++psn) {
    const Send send{.psn = psn, .payload = numbered_payload(psn)};
    files[0].add(kStart + psn * kMillisecond, send);
    files[psn < 100 ? 2 : 1].add(kStart + psn * kMillisecond, send);
  }
  const Pipe pipe({files[1].save(folder / "later"), files[2].save(folder / "earlier")});
  const auto analysis =
      analyzer::analyze({files[0].save(folder / "h0.pcapng"), pipe.named(1)}, {.frames_per_pass = 1000});
  EXPECT_NE(analysis->verdict, analyzer::Verdict::healthy);
  EXPECT_TRUE(std::ranges::any_of(analysis->open_questions, [](const auto& open) {
    return open.question.find("goes back in time") != std::string::npos;
  }));
}

}  // namespace
}  // namespace mcscope::test

#include "capture/agent/pipeline.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "capture/sources/tick_clock.hpp"
#include "tests/support/frames.hpp"
#include "tests/unit/capture/written.hpp"
#include "wire/erf.hpp"
#include "wire/fingerprint.hpp"
#include "wire/icrc.hpp"

namespace mcscope::capture {
namespace {

// Gives each queue's frames once, ten at a time, then fails if it has a failure.
class ScriptedSource final : public Source {
 public:
  explicit ScriptedSource(const std::vector<std::vector<Buffer>>& frames) {
    for (const auto& list : frames) queues_.push_back({list});
  }

  SourceInfo info() const override {
    return {.link = link, .port = "test0", .queues = static_cast<uint32_t>(queues_.size())};
  }

  std::span<const Received> receive(uint32_t index) override {
    Queue& queue = queues_[index];
    queue.burst.clear();
    for (; queue.next < queue.frames.size() && queue.burst.size() < 10; ++queue.next) {
      const Buffer& frame = queue.frames[queue.next];
      const auto size = static_cast<uint32_t>(frame.size());
      queue.burst.push_back({frame.data(), size, size, wall_clock(), wire::Direction::in});
    }
    if (queue.burst.empty() && !failure.empty()) throw Error(failure);
    if (queue.burst.empty()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return queue.burst;
  }

  SourceStatus status(Recorder& recorder) override {
    if (overflows) recorder.record(wire::CaptureDrops{.reason = "nobody counted"});
    return losses;
  }

  wire::LinkType link = wire::LinkType::ethernet;
  SourceStatus losses;
  bool overflows = false;
  std::string failure;

 private:
  struct Queue {
    std::vector<Buffer> frames;
    size_t next = 0;
    std::vector<Received> burst;
  };
  std::vector<Queue> queues_;
};

std::vector<Buffer> sends(uint32_t qpn, uint32_t count) {
  std::vector<Buffer> frames;
  for (uint32_t psn = 0; psn < count; ++psn) {
    frames.push_back(
        test::frame_of({.qpn = qpn, .psn = psn, .payload = test::numbered_payload(psn, 8 + psn % 300)}));
  }
  return frames;
}

test::Written capture(Source& source, const PipelineOptions& options = {}) {
  const test::ScratchFolder folder;
  FileWriter writer({.path = folder / "out.pcapng"});
  Pipeline pipeline(source, writer, {}, options);
  pipeline.stop();
  writer.finish(pipeline.failure());
  return test::Written(writer.name());
}

TEST(Pipeline, EveryQueueArrivesWholeAndInOrder) {
  const std::vector<std::vector<Buffer>> frames = {sends(0, 9000), sends(1, 10), sends(2, 5000)};
  ScriptedSource source(frames);
  const test::Written file = capture(source);
  std::vector<std::vector<Buffer>> kept(frames.size());
  for (const auto& packet : file.packets) kept.at(packet.decode().source_qpn).push_back(packet.bytes);
  EXPECT_TRUE(kept == frames);
  EXPECT_EQ(file.records<wire::CaptureProgress>().back().second.packets, 14010);
}

TEST(Pipeline, TheCountIsExactAcrossQueues) {
  ScriptedSource source({sends(0, 500), sends(1, 500), sends(2, 500)});
  EXPECT_EQ(capture(source, {.count = 777}).packets.size(), 777);
}

TEST(Pipeline, DropsThatWereNoticedLateReachBack) {
  ScriptedSource source({sends(0, 10)});
  const Time since = wall_clock() - 5 * kSecond;
  source.losses = {.dropped = 42, .dropped_since = since};
  const test::Written file = capture(source);
  const auto [time, drops] = file.records<wire::CaptureDrops>().at(0);
  EXPECT_EQ(drops.count, 42);
  EXPECT_EQ(time - drops.age, since);
  EXPECT_EQ(file.interfaces.at(0).dropped, 42);
}

TEST(Pipeline, DropsThatNobodyCountedAreNotCalledZero) {
  for (const bool overflows : {false, true}) {
    ScriptedSource source({sends(0, 10)});
    source.overflows = overflows;
    FileWriter writer({.path = "/dev/null"});
    Pipeline pipeline(source, writer, {}, {});
    pipeline.stop();
    EXPECT_NE(pipeline.counted_all_drops(), overflows);
  }
}

TEST(Pipeline, ASourceThatFailsLeavesItsPacketsAndItsReason) {
  ScriptedSource source({sends(0, 25)});
  source.failure = "test0: unplugged";
  const test::Written file = capture(source);
  EXPECT_EQ(file.packets.size(), 25);
  EXPECT_EQ(file.records<wire::CaptureProgress>().back().second.reason, "test0: unplugged");
}

TEST(Pipeline, RawInfinibandIsWrappedInErfAndChosenByMlid) {
  const auto raw = [](uint16_t mlid) {
    const Buffer erf = test::frame_of({.group = test::gid("ff12::1"), .dlid = mlid});
    return Buffer(erf.begin() + wire::kErfHeaderSize, erf.end());
  };
  ScriptedSource source({{raw(0xc001), raw(0xc002)}});
  source.link = wire::LinkType::infiniband;
  const test::Written file = capture(source, {.selection = {.groups = {.mlids = {0xc002}}}});
  ASSERT_EQ(file.packets.size(), 1);
  EXPECT_EQ(file.packets[0].frame.link, wire::LinkType::erf);
  EXPECT_EQ(file.packets[0].decode().dlid, 0xc002);
  EXPECT_EQ(wire::check_icrc(file.packets[0].decode()), wire::Icrc::good);
}

TEST(Pipeline, HeadersOnlyKeepsTheDigestAndTheIcrcVerdict) {
  const Buffer payload = test::numbered_payload(7, 200);
  const Buffer good = test::frame_of({.payload = payload});
  Buffer bad = good;
  bad[bad.size() - 10] ^= 1;
  ScriptedSource source({{good, bad}});
  const test::Written file = capture(source, {.selection = {.headers_only = true}});
  ASSERT_EQ(file.packets.size(), 2);
  const auto summary = [&](size_t index) {
    return file.packets[index].frame.summary.value_or(wire::PayloadSummary{});
  };
  EXPECT_TRUE(file.packets[0].decode().payload.empty());
  EXPECT_EQ(file.packets[0].decode().payload_length, 200);
  EXPECT_EQ(summary(0).fingerprint, wire::fingerprint_of(payload));
  EXPECT_EQ(summary(0).icrc, wire::Icrc::good);
  EXPECT_EQ(summary(1).icrc, wire::Icrc::bad);
}

// The selector's shortcut does not decode, so it could disagree with the decoder about odd frames.
TEST(Pipeline, NoMulticastIsPassedOverHoweverItsHeadersAreMangled) {
  std::mt19937 random(1);
  std::vector<Buffer> frames;
  for (int i = 0; i < 20000; ++i) {
    Buffer frame = test::frame_of({.source = test::gid(i % 2 == 0 ? "10.0.0.1" : "fd00::1"),
                                   .group = test::gid(i % 2 == 0 ? "239.1.1.1" : "ff0e::1"),
                                   .vlan = i % 3 == 0 ? std::optional<uint16_t>(7) : std::nullopt});
    frame[12 + random() % 70] = static_cast<uint8_t>(random());
    if (i % 5 == 0)
      frame = Buffer(frame.begin(), frame.begin() + 1 + static_cast<int>(random() % frame.size()));
    frames.push_back(std::move(frame));
  }
  const auto is_multicast = [](const Buffer& frame) {
    const wire::Kind kind = wire::decode({.bytes = frame}).kind;
    return kind == wire::Kind::rdma_multicast || kind == wire::Kind::udp_multicast;
  };
  ScriptedSource source({frames});
  std::vector<Buffer> kept;
  for (const auto& packet : capture(source).packets) {
    if (is_multicast(packet.bytes) && packet.bytes.size() == packet.frame.wire_length)
      kept.push_back(packet.bytes);
  }
  std::erase_if(frames, std::not_fn(is_multicast));
  EXPECT_GT(frames.size(), 10000);
  EXPECT_TRUE(kept == frames);
}

TEST(Pipeline, StateThatIsLargerThanARingsFileDoesNotSpinTheRing) {
  const test::ScratchFolder folder;
  FileWriter writer({.path = folder / "ring.pcapng", .ring_size = 16 << 10});
  const auto large_state = [&] { writer.record(wire::TapStatus{.reason = std::string(30'000, '.')}); };
  ScriptedSource source({sends(0, 200)});
  Pipeline(source, writer, {}, {.rotates = true, .new_file = large_state}).stop();
  writer.finish("done");
  size_t packets = 0;
  size_t without_packets = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
    const size_t held = test::Written(file.path()).packets.size();
    packets += held;
    without_packets += held == 0 ? 1 : 0;
  }
  EXPECT_EQ(packets, 200);
  EXPECT_LE(without_packets, 1);
}

TEST(Pipeline, WhatTheTapsRecordAsTheyCloseBeginsNoFileOfARing) {
  const test::ScratchFolder folder;
  FileWriter writer({.path = folder / "ring.pcapng", .ring_size = 16 << 10});
  std::atomic<size_t> files = 1;
  ScriptedSource source({sends(0, 200)});
  Pipeline(source, writer, {}, {.rotates = true, .new_file = [&] { ++files; }}).stop();
  writer.end_ring();
  const size_t with_state = files;
  for (int closing = 0; closing < 3; ++closing) {
    const uint64_t before = writer.totals().bytes;
    writer.record(wire::TapStatus{.reason = std::string(30'000, '.')});
    while (writer.totals().bytes < before + 30'000) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  writer.finish("done");
  EXPECT_GT(with_state, 2);
  EXPECT_EQ(files, with_state);
  EXPECT_EQ(writer.totals().packets, 200);
}

TEST(UnicastSampler, ManyQpsTogetherStayWithinTheirAllowance) {
  UnicastSampler sampler;
  uint32_t wanted = 0;
  for (uint32_t qpn = 0; qpn < 100'000; ++qpn)
    wanted += sampler.wants({.destination_qpn = qpn}, 100 * kSecond) ? 1 : 0;
  EXPECT_EQ(wanted, UnicastSampler::kPerSecond);
  EXPECT_TRUE(sampler.wants({.destination_qpn = 99'999}, 101 * kSecond));
}

TEST(TickClock, ConvertsAtTheMeasuredRateAndDistrustsForeignStamps) {
  constexpr Time kNoon = 1'800'000'000 * kSecond;
  TickClock clock;
  clock.observe(1'000'000, 0, kNoon - 3600 * kSecond);
  EXPECT_EQ(clock.to_time(1'000'100, kNoon), kNoon);
  clock.observe(251'000'000, kSecond, kNoon);  // 250 MHz, and the wall clock was set in between
  EXPECT_EQ(clock.to_time(251'000'250, kNoon + kSecond), kNoon + kMicrosecond);
  EXPECT_EQ(clock.to_time(250'999'750, kNoon + kSecond), kNoon - kMicrosecond);
  EXPECT_EQ(clock.to_time(kNoon, kNoon + kSecond), kNoon + kSecond);
}

TEST(TickClock, ALateReadingDoesNotReorderPacketsAndTheCounterMayWrap) {
  constexpr Time kNoon = 1'800'000'000 * kSecond;
  constexpr uint64_t kMask = (uint64_t{1} << 48) - 1;
  TickClock clock(250'000, kMask);
  clock.observe(kMask - 999, 0, kNoon);
  constexpr uint64_t kLater = 250'000'000 - 1000;
  EXPECT_EQ(clock.time_of(kLater), kNoon + kSecond);
  clock.observe(kLater, kSecond - 200 * kMicrosecond, kNoon + kSecond - 200 * kMicrosecond);
  EXPECT_EQ(clock.time_of(kLater), kNoon + kSecond);
  EXPECT_LT(clock.time_of(kLater + 250'000'000), kNoon + 2 * kSecond);
}

}  // namespace
}  // namespace mcscope::capture

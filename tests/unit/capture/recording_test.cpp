#include "capture/agent/recording.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "base/error.hpp"
#include "capture/taps/tap.hpp"
#include "tests/support/frames.hpp"
#include "tests/unit/capture/written.hpp"
#include "wire/icrc.hpp"
#include "wire/mad_keys.hpp"

namespace mcscope::capture {
namespace {

constexpr uint8_t kFiller = 0xee;

Buffer mad_of(uint8_t management_class, uint16_t attribute, size_t size = wire::kMadSize) {
  Buffer mad(size, kFiller);
  mad[1] = management_class;
  mad[16] = static_cast<uint8_t>(attribute >> 8);
  mad[17] = static_cast<uint8_t>(attribute);
  return mad;
}

// Where each run of zeroes starts after the common header, and its length.
using Runs = std::vector<std::pair<size_t, size_t>>;
Runs blanks(const Buffer& bytes, size_t from = 24) {
  Runs runs;
  for (size_t at = from; at < bytes.size(); ++at) {
    if (bytes[at] != 0) continue;
    if (runs.empty() || runs.back().first + runs.back().second != at) runs.emplace_back(at, 0);
    ++runs.back().second;
  }
  return runs;
}

TEST(MadKeys, OnlyTheKeysAreBlanked) {
  const auto blanked = [](Buffer mad) { return wire::blank_keys(mad), blanks(mad); };
  EXPECT_EQ(blanked(mad_of(0x81, 0x11)), (Runs{{24, 8}}));
  EXPECT_EQ(blanked(mad_of(0x01, 0x15)), (Runs{{24, 8}, {64, 8}}));
  EXPECT_EQ(blanked(mad_of(0x81, 0x20)), (Runs{{24, 8}, {72, 8}}));
  EXPECT_EQ(blanked(mad_of(0x03, 0x38)), (Runs{{36, 8}}));
  EXPECT_EQ(blanked(mad_of(0x01, 0xff50)), (Runs{{24, 8}, {64, 8}}));
  EXPECT_EQ(blanked(mad_of(0x09, 0x50)), (Runs{{24, 8}}));
  EXPECT_EQ(blanked(mad_of(0x0b, 0x20)), (Runs{{24, 40}}));
  EXPECT_EQ(blanked(mad_of(0x0b, 0x10)), (Runs{{24, 48}}));
  EXPECT_EQ(blanked(mad_of(0x0c, 0x10)), (Runs{{24, 8}}));
  EXPECT_EQ(blanked(mad_of(0x0c, 0x0f)), (Runs{{24, 232}}));
  EXPECT_EQ(blanked(mad_of(0x07, 0x10)), Runs{});
  EXPECT_EQ(blanked(mad_of(0x01, 0x15, 67)), (Runs{{24, 8}, {64, 3}}));
}

class RecordingTest : public testing::Test {
 protected:
  RecordingTest() { recording_.start({.backend = "test"}); }

  test::Written finish() {
    recording_.finish("done");
    return test::Written(recording_.path());
  }

  test::ScratchFolder folder_;
  Recording recording_{{.path = folder_ / "out.pcapng.zst"}};
};

TEST_F(RecordingTest, ALongTableBecomesSegmentsWithoutItsKeys) {
  constexpr size_t kHeader = 56, kRecord = 72, kRecords = 30;
  Buffer table = mad_of(0x03, 0x12, kHeader + kRecords * kRecord);
  put_be16(&table[44], kRecord / 8);
  recording_.record_mad({.time = wall_clock(), .mad = table, .slid = 1, .dlid = 7, .port = "mlx5_0:1"});
  const test::Written file = finish();
  EXPECT_EQ(file.interfaces.back().name, "mlx5_0:1 (tapped)");
  ASSERT_EQ(file.packets.size(), 11);

  Buffer data;
  for (const auto& stored : file.packets) {
    const wire::Packet packet = stored.decode();
    EXPECT_EQ(packet.dlid, 7);
    EXPECT_EQ(wire::check_icrc(packet), wire::Icrc::good);
    EXPECT_EQ(be32(&packet.payload[28]), data.size() / 200 + 1);
    EXPECT_EQ(be64(&packet.payload[36]), 0);
    append(data, packet.payload.subspan(kHeader));
  }
  const size_t last_length = be32(&file.packets.back().decode().payload[32]) - 20;
  data.resize(data.size() - 200 + last_length);
  Runs keys;
  for (size_t record = 0; record < kRecords; ++record) keys.emplace_back(record * kRecord + 4, 8);
  EXPECT_EQ(data.size(), kRecords * kRecord);
  EXPECT_EQ(blanks(data, 0), keys);
}

TEST_F(RecordingTest, ThreadsLoseNothing) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (uint16_t lid = 0; lid < 2000; ++lid) recording_.record(wire::PortAddress{.lid = lid});
      recording_.drops(1, 2, 5, "test");
      recording_.progress();
    });
  }
  threads.clear();
  const test::Written file = finish();
  EXPECT_EQ(file.records<wire::PortAddress>().size(), 8000);
  EXPECT_EQ(file.records<wire::CaptureProgress>().back().second.dropped, 20);
}

class CountingTap final : public Tap {
 public:
  CountingTap(Recorder& recorder, bool breaks) : recorder_(recorder), breaks_(breaks) {}
  void record_state() override { recorder_.record(wire::PortAddress{.lid = 1}); }
  void poll() override {
    if (breaks_) throw Error("it broke");
  }

 private:
  Recorder& recorder_;
  bool breaks_;
};

template <bool breaks>
std::unique_ptr<Tap> open_counting(const TapOptions& /*options*/, Recorder& recorder) {
  return std::make_unique<CountingTap>(recorder, breaks);
}

TEST_F(RecordingTest, TapsRepeatTheirStateAndNoneIsFatal) {
  {
    TapSet taps({}, recording_,
                {{"absent",
                  [](const TapOptions&, Recorder&) -> std::unique_ptr<Tap> { throw Error("no such thing"); }},
                 {"idle", [](const TapOptions&, Recorder&) { return std::unique_ptr<Tap>(); }},
                 {"fragile", open_counting<true>},
                 {"sound", open_counting<false>}});
    EXPECT_EQ(taps.unavailable(), std::vector<std::string>{"absent: no such thing"});
    taps.repeat_state();
  }
  const test::Written file = finish();
  EXPECT_EQ(file.records<wire::PortAddress>().size(), 3);
  std::map<std::string, std::string> last;
  for (const auto& [time, status] : file.records<wire::TapStatus>())
    last[status.tap] = status.active ? "on" : status.reason;
  EXPECT_EQ(last, (decltype(last){{"absent", "no such thing"}, {"fragile", "it broke"}, {"sound", "on"}}));
}

TEST(Recording, AFailedWriteIsReportedAtTheEnd) {
  Recording recording({.path = "/dev/full"});
  recording.start({});
  EXPECT_THROW(recording.finish("done"), Error);
}

}  // namespace
}  // namespace mcscope::capture

// Payloads that are no feed must never be taken for one in a way that raises an alarm.
// MCSCOPE_STREAMS sets how many streams are tried.
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>
#include <set>

#include "analyzer/core/feed.hpp"
#include "analyzer/engine.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::analyzer {
namespace {

// A stream of fields over a filling. Its starts, sizes and places favour those of the known protocols.
class Lookalike {
 public:
  explicit Lookalike(uint64_t seed) : random_(seed) {
    size_ = pick<size_t>({16, 20, 32, 40, 64, 188, 200, 376, 1316});
    varies_ = chance(4);
    noisy_ = chance(3);
    pace_ = pick<Duration>({2 * kMicrosecond, 125 * kMicrosecond, kMillisecond, 20 * kMillisecond, kSecond});
    filling_.resize(size_ + 64);
    if (chance(2)) std::ranges::generate(filling_, [&] { return static_cast<uint8_t>(random_()); });
    start_ = pick<std::string>(
        {"", "", "", "\x80\x60", "\x80\x21", "\x47\x01", "\x53\x04\x03\x05", "SESSION001", "\x01"});
    states_length_ = chance(6);
    const auto add = [&](Field::Kind kind, size_t offset, size_t width, bool little) {
      fields_.push_back({kind, offset, width, little, chance(2) ? random_() : random_() % 1000,
                         pick<Duration>({1, kMicrosecond, kMillisecond, kSecond})});
    };
    const auto anywhere = [&] { return pick<size_t>({0, 0, 2, 4, 4, 8, 10, 12, random_() % 8}); };
    const bool little = chance(2);
    const size_t width = pick<size_t>({1, 2, 2, 4, 4, 8});
    const size_t offset = anywhere();
    switch (seed % 5) {
      case 0: noisy_ = true; break;
      case 1: noisy_ = false; break;
      case 2: add(Field::counter, offset, width, little); break;
      case 3: add(Field::clock, offset, pick<size_t>({4, 8}), little); break;
      default:
        add(Field::counter, offset, width, little);
        add(Field::clock, offset + width, pick<size_t>({4, 8}), little);
    }
  }

  Duration pause() { return pace_ * (90 + static_cast<Duration>(random_() % 21)) / 100; }

  Buffer next(Time time) {
    Buffer payload(filling_.begin(),
                   filling_.begin() + static_cast<ptrdiff_t>(size_ + (varies_ ? random_() % 64 : 0)));
    for (size_t at = 0; noisy_ && at + 8 <= payload.size(); at += 8) store(&payload[at], random_());
    std::ranges::copy(start_, payload.begin());
    if (states_length_) store(payload.data(), static_cast<uint16_t>(payload.size()));
    for (Field& field : fields_) {
      // A counter that other groups share skips.
      field.value =
          field.kind == Field::clock ? time / field.unit : field.value + (chance(12) ? 2 + random_() % 5 : 1);
      for (size_t i = 0; i < field.width && field.offset + field.width <= payload.size(); ++i)
        payload[field.offset + (field.little ? i : field.width - 1 - i)] =
            static_cast<uint8_t>(field.value >> 8 * i);
    }
    return payload;
  }

 private:
  struct Field {
    enum Kind : uint8_t { counter, clock } kind;
    size_t offset;
    size_t width;
    bool little;
    uint64_t value;
    Duration unit;
  };

  bool chance(uint64_t one_in) { return random_() % one_in == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::mt19937_64 random_;
  size_t size_;
  bool varies_;
  bool noisy_;
  bool states_length_;
  Duration pace_;
  Buffer filling_;
  std::string start_;
  std::vector<Field> fields_;
};

constexpr Time kStart = 1'800'000'000 * kSecond;
constexpr uint32_t kFirstGroup = 0xef010000;

// The seeds of the streams that were taken for a feed and raised a warning or an error.
template <class Payload>
std::set<uint32_t> alarms_among(uint32_t first, uint32_t count, Payload payload_of) {
  Engine engine({});
  const InputId input = engine.add_input("lookalikes.pcap");
  uint64_t frames = 0;
  Time time = kStart;
  for (uint32_t seed = first; seed < first + count; ++seed) {
    Lookalike stream(seed);
    for (uint32_t packet = 0; packet < 10 + seed * 7 % 53; ++packet) {
      time += stream.pause();
      test::Send send{.source = Gid::from_ipv4(0x0a000001),
                      .group = Gid::from_ipv4(kFirstGroup + seed),
                      .psn = packet,
                      .payload = payload_of(stream, time, packet),
                      .ip_id = static_cast<uint16_t>(packet)};
      if (seed % 8 != 0) send.udp_port = 6000;
      const Buffer frame = test::frame_of(send);
      engine.add_frame(input, ++frames, 0, {},
                       {.bytes = frame, .wire_length = static_cast<uint32_t>(frame.size()), .time = time});
    }
  }
  Progress progress;
  const auto analysis = engine.conclude(progress);
  EXPECT_EQ(analysis->streams.size(), count);
  std::set<uint32_t> seeds;
  for (const Finding& finding : analysis->findings) {
    for (const Stream& stream : analysis->streams) {
      if (finding.severity != Severity::info && stream.feed && finding.mgid == stream.mgid)
        seeds.insert(stream.group.ipv4() - kFirstGroup);
    }
  }
  return seeds;
}

TEST(Lookalikes, RaiseNoAlarm) {
  constexpr uint32_t kBatch = 500;
  const char* const wanted = std::getenv("MCSCOPE_STREAMS");
  const auto streams = static_cast<uint32_t>(wanted != nullptr ? std::stoul(wanted) : 3000);
  for (uint32_t first = 0; first < streams; first += kBatch) {
    EXPECT_EQ(
        alarms_among(first, kBatch, [](Lookalike& stream, Time time, uint32_t) { return stream.next(time); }),
        std::set<uint32_t>{});
  }
}

TEST(Lookalikes, RaiseOneBehindARealHeaderWithAGap) {
  const auto rtp = [](Lookalike& stream, Time time, uint32_t packet) {
    Buffer payload = stream.next(time);
    put_be16(payload.data(), 0x8060);
    put_be16(&payload[2], static_cast<uint16_t>(packet + (packet > 4 ? 1 : 0)));
    put_be32(&payload[4], static_cast<uint32_t>(time / 11'111));
    put_be32(&payload[8], 7);
    return payload;
  };
  EXPECT_GE(alarms_among(0, 100, rtp).size(), 90U);
}

}  // namespace
}  // namespace mcscope::analyzer

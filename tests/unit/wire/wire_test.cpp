#include <gtest/gtest.h>
#include <unistd.h>
#include <zstd.h>

#include <random>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tests/support/frames.hpp"
#include "wire/byte_stream.hpp"
#include "wire/capture_reader.hpp"
#include "wire/events/recording.hpp"
#include "wire/fingerprint.hpp"
#include "wire/icrc.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::test {
namespace {

wire::Packet decoded(const Buffer& frame, bool native = false) {
  return wire::decode({.bytes = frame, .link = native ? wire::LinkType::erf : wire::LinkType::ethernet});
}

TEST(Icrc, RealPacketsAreGood) {
  wire::CaptureReader reader(MCSCOPE_SOURCE_DIR "/samples/healthy/h1.pcap");
  int good = 0;
  while (const wire::ReadFrame* frame = reader.next())
    good += wire::check_icrc(wire::decode(*frame)) == wire::Icrc::good;
  EXPECT_EQ(good, 200);
}

// The frames get their ICRC from zlib's CRC, and are checked in each way that the processor has.
TEST(Icrc, EveryLengthAndTransportCatchesAFlippedBit) {
  const Send ipv6{.source = gid("fe80::1"), .group = gid("ff0e::5")};
  Send native = ipv6;
  native.dlid = 0xc001;
  for (Send send : {Send{}, ipv6, native}) {
    for (size_t size = 1; size < 300; ++size) {
      send.payload.assign(size, static_cast<uint8_t>(size));
      Buffer frame = frame_of(send);
      const wire::Packet packet = decoded(frame, send.dlid.has_value());
      for (const wire::Crc how : {wire::Crc::portable, wire::Crc::pclmul, wire::Crc::vpclmul}) {
        if (how > wire::kFastestCrc) break;
        ASSERT_EQ(wire::check_icrc(packet, how), wire::Icrc::good) << size;
        for (const uint8_t* byte : {&packet.payload[size / 2], &packet.icrc_span.back()}) {
          frame[byte - frame.data()] ^= 1 << size % 8;
          ASSERT_EQ(wire::check_icrc(packet, how), wire::Icrc::bad) << size;
          frame[byte - frame.data()] ^= 1 << size % 8;
        }
      }
    }
  }
}

TEST(Icrc, IgnoresWhatRoutersRewrite) {
  Buffer frame = frame_of({});
  frame[15] = 0x68;  // traffic class
  --frame[22];       // time to live
  EXPECT_EQ(wire::check_icrc(decoded(frame)), wire::Icrc::good);
}

TEST(Decode, ASnapLengthIsNoMalformation) {
  const Buffer whole = frame_of({.psn = 7, .vlan = 100});
  for (size_t size = 0; size < whole.size(); ++size) {
    const Buffer cut(whole.begin(), whole.begin() + static_cast<ptrdiff_t>(size));
    const auto kind = wire::decode({.bytes = cut, .wire_length = static_cast<uint32_t>(whole.size())}).kind;
    EXPECT_EQ(kind, size < 66 ? wire::Kind::truncated : wire::Kind::rdma_multicast) << size;
    EXPECT_EQ(decoded(cut).kind, wire::Kind::malformed) << size;
  }
}

TEST(Fingerprint, NeverChanges) {
  const wire::Fingerprint fingerprint = wire::fingerprint_of({});
  // XXH3's published value for no input is 2d06800538d394c2.
  EXPECT_EQ(fingerprint, (wire::Fingerprint{0x38d394c2, 0x94c2, 0}));
}

struct LaterDrops {
  static constexpr uint16_t kType = wire::CaptureDrops::kType;
  std::string novelty = "from a later release";
  Duration age = 5;
  void fields(wire::FieldVisitor& visit) { visit(200, "novelty", novelty), visit(1, "age", age); }
};

TEST(Event, SkipsFieldsThatItDoesNotKnow) {
  const Buffer frame = wire::event_frame(LaterDrops{});
  const auto drops = wire::Event::parse(decoded(frame).payload).value().as<wire::CaptureDrops>().value();
  EXPECT_EQ(drops.age, 5);
  EXPECT_FALSE(drops.count);
  EXPECT_FALSE(wire::Event::parse(Bytes(frame).subspan(14, frame.size() - 15)));
}

TEST(Text, ControlAndDirectionCharactersAreEscaped) {
  EXPECT_EQ(printable("a\x1b[0m\n\xff \xc3\xa9 \xe2\x80\xae\xe2\x80\xac"),
            "a\\x1b[0m\\x0a\\xff \xc3\xa9 \\xe2\\x80\\xae\\xe2\\x80\\xac");
}

TEST(Gid, MgidsStandForTheirIpGroups) {
  EXPECT_EQ(group_text(gid("ff12:401b:8001::f01:101")),
            "ff12:401b:8001::f01:101 (239.1.1.1, partition 0x8001)");
  EXPECT_TRUE(stands_for(gid("ff0e::ffff:239.1.1.1"), gid("239.1.1.1")));
  EXPECT_TRUE(stands_for(gid("ff12:601b:ffff::1:5"), gid("ff0e::1:5")));
  EXPECT_FALSE(stands_for(gid("ff12:401b:ffff::f01:102"), gid("239.1.1.1")));
}

TEST(Time, ParsesWhatItPrints) {
  EXPECT_EQ(parse_time(rfc3339(1'800'000'000'123'456'789)), 1'800'000'000'123'456'789);
  EXPECT_EQ(parse_time("1970-01-01T02:00:01.5+02:00"), 1'500'000'000);
  EXPECT_FALSE(parse_time("noon"));
}

TEST(Reader, AFileThatShrinksIsCutShort) {
  const ScratchFolder folder;
  CaptureBuilder capture;
  for (uint32_t psn = 0; psn < 5000; ++psn) capture.add(psn, Send{.psn = psn});
  const std::string path = capture.save(folder / "a.pcapng");
  wire::CaptureReader reader(path);
  ASSERT_NE(reader.next(), nullptr);
  ASSERT_EQ(truncate(path.c_str(), 300'001), 0);
  int frames = 1;
  while (reader.next() != nullptr) ++frames;
  EXPECT_EQ(frames, 1828);  // whole blocks of 164 bytes, after the header
  EXPECT_NE(reader.cut().find("cut short"), std::string::npos);
}

// The file is several times the reader's window, which must not move under a batch.
TEST(Reader, BatchesHoldTheSameFramesAsSingleReads) {
  Buffer whole;
  wire::pcapng::append_section(whole);
  wire::pcapng::append_interface(whole, {});
  const size_t head = whole.size();
  for (uint32_t psn = 0; psn < 3000; ++psn) {
    const Buffer frame = frame_of({.psn = psn, .payload = numbered_payload(psn, 16 + psn % 500)});
    wire::pcapng::append_packet(whole, 0, {.bytes = frame, .time = psn});
  }
  std::mt19937 random(1);
  for (size_t damages = 0; damages < 8; ++damages) {
    Buffer file = whole;
    for (size_t i = 0; i < damages; ++i)
      std::fill_n(&file[head + random() % (file.size() - head - 1000)], 1000, 0xff);
    wire::CaptureReader batches(std::make_unique<wire::ByteStream>("batches", file));
    wire::CaptureReader singles(std::make_unique<wire::ByteStream>("singles", file));
    size_t frames = 0;
    // Each batch is looked at only after the next two have been read.
    std::array<wire::FrameBatch, 3> ahead;
    for (wire::FrameBatch& batch : ahead) batches.next_batch(batch);
    for (size_t turn = 0; !ahead[turn % 3].frames.empty(); batches.next_batch(ahead[turn++ % 3])) {
      for (const wire::ReadFrame& frame : ahead[turn % 3].frames) {
        const wire::ReadFrame* single = singles.next();
        ASSERT_NE(single, nullptr);
        ASSERT_TRUE(std::ranges::equal(frame.bytes, single->bytes)) << frame.number;
        ASSERT_EQ(std::tie(frame.number, frame.time, frame.after_damage),
                  std::tie(single->number, single->time, single->after_damage));
        ++frames;
      }
    }
    EXPECT_EQ(singles.next(), nullptr);
    EXPECT_GE(frames, 3000 - 12 * damages);
    EXPECT_EQ(batches.damage(), singles.damage());
  }
}

TEST(Reader, RefusesADecompressionBomb) {
  Buffer plain;
  wire::pcapng::append_section(plain);
  const auto compressed = [](const Buffer& bytes) {
    Buffer small(ZSTD_compressBound(bytes.size()));
    small.resize(ZSTD_compress(small.data(), small.size(), bytes.data(), bytes.size(), 1));
    return small;
  };
  Buffer bomb = compressed(plain);
  Buffer filler(8 << 20);  // a valid block of an unknown type
  store<uint32_t>(filler.data(), 0x7777);
  store(&filler[4], static_cast<uint32_t>(filler.size()));
  store(&filler[filler.size() - 4], static_cast<uint32_t>(filler.size()));
  const Buffer block = compressed(filler);
  for (int i = 0; i < 1000; ++i) append(bomb, block);
  wire::CaptureReader reader(std::make_unique<wire::ByteStream>("bomb", bomb));
  EXPECT_THROW(reader.next(), Error);
}

}  // namespace
}  // namespace mcscope::test

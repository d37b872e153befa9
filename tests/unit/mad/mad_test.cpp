#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "wire/mad/counters.hpp"
#include "wire/mad/rmpp.hpp"
#include "wire/mad/smp.hpp"

namespace mcscope::wire::mad {
namespace {

std::vector<SaMessage> segments_of(const Buffer& padded, size_t size) {
  std::vector<SaMessage> segments;
  for (size_t offset = 0; offset < size; offset += kSaDataSize) {
    const bool last = offset + kSaDataSize >= size;
    segments.push_back({.segmented = true,
                        .first = offset == 0,
                        .last = last,
                        .rmpp_type = SaMessage::kRmppData,
                        .segment = static_cast<uint32_t>(segments.size() + 1),
                        .payload_length = last ? static_cast<uint32_t>(size - offset + 20) : 0,
                        .data = Bytes(padded).subspan(offset, kSaDataSize)});
  }
  return segments;
}

Buffer counting(size_t size) {
  Buffer bytes(size);
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

TEST(Reassembly, TakesSegmentsInAnyOrderAndTwice) {
  const Buffer table = counting(2000);
  std::mt19937 random(1);
  for (size_t size = 56; size <= 1792; size += 56) {
    auto segments = segments_of(table, size);
    segments.push_back(segments.front());
    std::shuffle(segments.begin(), segments.end(), random);
    Reassembly transfer;
    EXPECT_EQ(
        std::ranges::count_if(segments, [&](const SaMessage& segment) { return transfer.add(segment); }), 1);
    EXPECT_TRUE(std::ranges::equal(transfer.data(), Bytes(table).first(size)));
    EXPECT_FALSE(transfer.maybe_cut());
  }
}

TEST(Reassembly, StopsAtAnAbsentSegment) {
  const Buffer table = counting(600);
  const auto segments = segments_of(table, 560);
  Reassembly transfer;
  transfer.add(segments[0]);
  EXPECT_FALSE(transfer.add(segments[2]));
  EXPECT_EQ(transfer.data().size(), kSaDataSize);
  EXPECT_TRUE(transfer.maybe_cut());
}

TEST(Reassembly, HoldsNoMoreThanItsLimit) {
  const Buffer piece(kSaDataSize);
  Reassembly transfer;
  for (uint32_t segment = 1; segment < Reassembly::kMaxBytes / kSaDataSize + 100; ++segment) {
    transfer.add({.segmented = true, .rmpp_type = SaMessage::kRmppData, .segment = segment, .data = piece});
  }
  EXPECT_LE(transfer.bytes_held(), Reassembly::kMaxBytes);
  EXPECT_TRUE(transfer.too_long());
  EXPECT_FALSE(transfer.complete());
}

TEST(Reassembly, DistrustsAFullMadWithoutRmpp) {
  const Buffer table = counting(560);
  for (const size_t size : {112, 200, 560}) {
    Reassembly transfer;
    EXPECT_TRUE(transfer.add({.data = Bytes(table).first(size)}));
    EXPECT_EQ(transfer.maybe_cut(), size == kSaDataSize);
    EXPECT_EQ(records_of<McMember>(transfer.data(), 56).size(), size / 56);
  }
}

TEST(Parsers, RefuseWhatIsCut) {
  Buffer whole(256, 0x3f);
  const Header directed{.management_class = kDirectedClass};
  const Header counters{.management_class = kPerformanceClass, .attribute = PortCounters::kAttribute};
  whole[0] = 1;
  for (size_t size = 0; size <= whole.size(); ++size) {
    const Buffer cut(whole.begin(), whole.begin() + static_cast<ptrdiff_t>(size));
    EXPECT_EQ(Header::parse(cut).has_value(), size >= 24);
    EXPECT_EQ(SaMessage::parse(cut).has_value(), size >= 56);
    EXPECT_EQ(McMember::parse(cut).has_value(), size >= 52);
    EXPECT_EQ(PathRecord::parse(cut).has_value(), size >= 64);
    EXPECT_EQ(Smp::parse(directed, cut).has_value(), size >= 192);
    EXPECT_EQ(PortCounters::parse(counters, cut).has_value(), size >= 108);
  }
}

TEST(MftBlock, FindsItsMlidsAndPortsInTheModifier) {
  std::array<uint8_t, 64> data{};
  data[63] = 0x04;
  const auto block = MftBlock::parse(0x2000'01ff, data);
  EXPECT_EQ(block.first_mlid, 0xffe0);
  EXPECT_EQ(block.first_port, 32);
  EXPECT_EQ(block.masks[31], 4);
}

TEST(PortInfo, PrefersTheExtendedSpeed) {
  std::array<uint8_t, 64> data{};
  data[31] = 2;     // 4x
  data[35] = 0x40;  // QDR
  EXPECT_EQ(PortInfo::parse(data).rate_mbps, rate_mbps(7));
  data[62] = 0x20;  // EDR
  EXPECT_EQ(PortInfo::parse(data).rate_mbps, rate_mbps(16));
}

TEST(PortInfo, ReadsXdrFromItsOwnFields) {
  std::array<uint8_t, 64> data{};
  data[31] = 2;     // 4x
  data[62] = 0x88;  // NDR is active and supported
  data[63] = 0x08;  // and enabled
  const auto speeds = [&](uint8_t second_extension) {
    data[56] = second_extension;
    const PortInfo info = PortInfo::parse(data);
    return std::array{info.rate_mbps, info.mode.lane_mbps, info.mode.most_lane_mbps};
  };
  using Speeds = std::array<uint32_t, 3>;
  EXPECT_EQ(speeds(0x29), (Speeds{800'000, 200'000, 200'000}));
  EXPECT_EQ(speeds(0x09), (Speeds{400'000, 100'000, 200'000}));  // it trained below XDR
  EXPECT_EQ(speeds(0x08), (Speeds{400'000, 100'000, 100'000}));  // XDR is switched off
  EXPECT_EQ(speeds(0x49)[0], 0);                                 // a speed that is not defined yet
}

TEST(Words, NameCodes) {
  EXPECT_EQ(components_text(0x10083), "MGID, PortGID, P_Key, JoinState");
  EXPECT_EQ(join_state_text(5), "full member + send-only non-member");
  EXPECT_EQ(rate_text(2), "2.5 Gb/s");
  EXPECT_EQ(mtu_text(63), "code 63");
}

}  // namespace
}  // namespace mcscope::wire::mad

// A frame that the cache takes for one of a flow must be what decoding it in full would show.
#include "analyzer/digest/flow_cache.hpp"

#include <gtest/gtest.h>

#include <random>

#include "analyzer/core/ledger.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::test {
namespace {

using analyzer::DecodedFrame;
using analyzer::DecodedMessage;

struct OwnedFrame {
  Buffer bytes;
  wire::LinkType link = wire::LinkType::ethernet;
  uint32_t wire_length = static_cast<uint32_t>(bytes.size());
  wire::Direction direction = wire::Direction::unknown;
  uint32_t interface = 0;
};

auto fields_of(const DecodedMessage& message) {
  const auto& [held, length, port] = message.datagram;
  const auto& [field, addresses, ports] = message.checksum;
  return std::tuple(static_cast<const void*>(held.data()), held.size(), length, port, message.psn,
                    message.ip_id, field, addresses, ports, message.summary.fingerprint,
                    message.summary.icrc);
}

class CheckedCache {
 public:
  void add(const OwnedFrame& owned) {
    const Buffer exact = owned.bytes;  // so that reading past it is seen
    const wire::ReadFrame frame{{exact, owned.wire_length, owned.link, owned.direction}, 1, owned.interface};
    const DecodedFrame& decoded = cache_.decode({&frame, 1}, true)[0];
    const wire::Packet packet = wire::decode(frame);
    if (decoded.flow == nullptr) {
      ASSERT_EQ(decoded.packet->kind, packet.kind);
      if (!analyzer::is_message(packet)) return;
    }
    ASSERT_EQ(fields_of(decoded.message), fields_of(analyzer::message_of(packet, std::nullopt)));
    if (decoded.flow == nullptr) return;
    ASSERT_TRUE(packet.kind == wire::Kind::rdma_multicast || packet.kind == wire::Kind::udp_multicast);
    ASSERT_FALSE(packet.is_fragment());
    const Identity identity{analyzer::stream_of(packet), analyzer::marking_of(packet), packet.ifindex,
                            owned.interface};
    // The cache may have begun anew, and given another flow that place.
    if (decoded.packet != nullptr) identities_[decoded.flow] = identity;
    ASSERT_TRUE(identities_.at(decoded.flow) == identity);
    hits += decoded.packet == nullptr ? 1 : 0;
  }

  size_t hits = 0;

 private:
  using Identity = std::tuple<analyzer::StreamKey, analyzer::Marking, uint32_t, uint32_t>;

  analyzer::FlowCache cache_;
  std::map<const analyzer::Flow*, Identity> identities_;
};

std::vector<Send> sends_of_each_kind() {
  const Send ipv6{.source = gid("fe80::1"), .group = gid("ff0e::5")};
  std::vector<Send> sends{{},   {.vlan = 7}, {.udp_port = 5000}, {.udp_port = 5000, .vlan = 7}, ipv6,
                          ipv6, ipv6};
  sends[5].udp_port = 5000;
  sends[6].dlid = 0xc001;
  return sends;
}

OwnedFrame owned(const Send& send) {
  return {frame_of(send), send.dlid ? wire::LinkType::erf : wire::LinkType::ethernet};
}

TEST(FlowCache, AStreamIsDecodedOnceWhateverItsNumbersAndLengths) {
  for (Send send : sends_of_each_kind()) {
    CheckedCache cache;
    for (uint16_t number = 0; number < 100; ++number) {
      send.psn = send.ip_id = number;
      send.payload = numbered_payload(number, 32 + 4 * number);
      cache.add(owned(send));
    }
    EXPECT_EQ(cache.hits, 99);
  }
}

TEST(FlowCache, StreamsStayApartAndThoseThatFitStayKnown) {
  constexpr uint32_t kStreams = 70'000;
  CheckedCache cache;
  for (uint32_t number = 0; number < 2 * kStreams; ++number)
    cache.add(owned({.qpn = 17 + number % kStreams, .psn = number}));
  EXPECT_EQ(cache.hits, 1 << 16);
}

void spoil(OwnedFrame& frame, std::mt19937& random) {
  const auto below = [&](size_t end) { return static_cast<uint32_t>(random() % end); };
  if (frame.bytes.empty()) return;
  uint8_t& byte = frame.bytes[below(std::min<size_t>(frame.bytes.size(), 110))];
  switch (below(8)) {
    case 0: frame.bytes.resize(below(frame.bytes.size() + 20)); break;
    case 1: frame.wire_length += below(9) - 4; break;
    case 2: frame.direction = static_cast<wire::Direction>(below(3)); break;
    case 3: frame.interface = below(2); break;
    case 4: byte = 0; break;
    default: byte ^= static_cast<uint8_t>(1 << below(8));
  }
}

TEST(FlowCache, NoChangeOfAFrameGoesUnnoticed) {
  std::vector<std::vector<OwnedFrame>> families;
  for (Send send : sends_of_each_kind()) {
    auto& family = families.emplace_back();
    for (const size_t size : {0, 1, 8, 64, 200}) {
      send.payload.assign(size, 0x45);
      family.push_back(owned(send));
    }
  }
  // Real frames of the other link types.
  std::map<wire::LinkType, std::vector<OwnedFrame>> real;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(MCSCOPE_SOURCE_DIR "/samples")) {
    if (entry.path().string().find(".pcap") == std::string::npos) continue;
    wire::CaptureReader reader(entry.path());
    while (const wire::ReadFrame* frame = reader.next()) {
      const wire::Kind kind = wire::decode(*frame).kind;
      if (kind != wire::Kind::rdma_multicast && kind != wire::Kind::udp_multicast) continue;
      real[frame->link].push_back(
          {{frame->bytes.begin(), frame->bytes.end()}, frame->link, frame->wire_length});
      break;
    }
  }
  ASSERT_GE(real.size(), 3);
  for (auto& [link, frames] : real) families.push_back(std::move(frames));

  std::mt19937 random(1);
  for (const std::vector<OwnedFrame>& family : families) {
    CheckedCache cache;
    for (int round = 0; round < 5000 && !HasFatalFailure(); ++round) {
      OwnedFrame frame = family[random() % family.size()];
      for (int change = 0; change < 3; ++change, spoil(frame, random)) cache.add(frame);
    }
    EXPECT_GT(cache.hits, 1000);
  }
}

}  // namespace
}  // namespace mcscope::test

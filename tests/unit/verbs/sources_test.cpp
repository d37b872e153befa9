#include "capture/sources/verbs/sources.hpp"

#include <gmock/gmock.h>

#include <fstream>
#include <random>
#include <thread>

#include "capture/sources/verbs/receiver.hpp"
#include "tests/support/frames.hpp"
#include "tests/verbs_double/adapter.hpp"

namespace mcscope::capture::verbs {
namespace {

using testing::HasSubstr;
using testing::Not;
using verbs_double::adapter;

class BlindIntervals : public Recorder {
 public:
  void record_frame(Time /*time*/, Bytes frame) override {
    const auto event = wire::Event::parse(frame.subspan(14));
    if (event && event->type() == wire::CaptureDrops::kType) ++count;
  }
  void record_mad(const TappedMad& /*mad*/) override {}

  int count = 0;
};

class Double : public testing::Test {
 protected:
  Port plug(const std::string& settings, const std::vector<Buffer>& frames = {}) {
    std::ofstream(folder_ / "settings") << settings;
    std::ofstream wire(folder_ / "wire", std::ios::binary);
    for (const Buffer& frame : frames) {
      const auto size = static_cast<uint32_t>(frame.size());
      wire.write(reinterpret_cast<const char*>(&size), sizeof size);
      wire.write(reinterpret_cast<const char*>(frame.data()), size);
    }
    wire.close();
    setenv("VERBS_DOUBLE", folder_.path().c_str(), 1);
    return find_port({});
  }

  std::string log() const {
    std::string text;
    std::getline(std::ifstream(folder_ / "log"), text, '\0');
    return text;
  }

  void TearDown() override { EXPECT_THAT(log(), Not(HasSubstr("misuse"))); }

  // Calls status() after every burst, as often as any pipeline could.
  template <class Input>
  std::vector<Buffer> drain(Input& input) {
    std::vector<Buffer> frames;
    for (bool more = true; more; status_ = input.status(blind_)) {
      const auto burst = input.receive(0);
      for (const Received& packet : burst) {
        frames.emplace_back(packet.bytes, packet.bytes + packet.held);
        last_time_ = packet.time;
      }
      more = !burst.empty();
    }
    return frames;
  }

  test::ScratchFolder folder_;
  BlindIntervals blind_;
  SourceStatus status_;
  Time last_time_ = 0;
};

Flow install(const Receiver& receiver, ibv_flow_attr_type type, uint32_t flags = 0, uint16_t priority = 0) {
  ibv_flow_attr rule{.type = type, .size = sizeof rule, .priority = priority, .port = 1, .flags = flags};
  return Flow(ibv_create_flow(receiver.qp(), &rule));
}

std::vector<Buffer> random_frames(size_t count, size_t longest) {
  std::mt19937 random(7);
  std::vector<Buffer> frames;
  for (size_t i = 0; i < count; ++i) {
    put_be64(&*frames.emplace_back(60 + random() % (longest - 59), static_cast<uint8_t>(i)).begin(), i);
  }
  return frames;
}

constexpr RingShape kSmallRing{.bytes = 1 << 20, .longest = 1564};
constexpr uint32_t kDontTrap = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;

std::string outcome(const Port& port, ibv_flow_attr_type type, uint32_t flags = 0, uint16_t priority = 0) {
  const auto receiver = Receiver::open(port, kSmallRing, {});
  const Flow flow = install(*receiver, type, flags, priority);
  if (!flow) return strerrorname_np(errno);
  if (!adapter().steer(Buffer(60))) return "steals";
  return receiver->receive(0).empty() ? "misses" : "copies";
}

TEST_F(Double, SteersAsMlx5Does) {
  const Port port = plug("");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_SNIFFER), "copies");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_NORMAL), "steals");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_NORMAL, kDontTrap), "copies");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_MC_DEFAULT), "misses");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_ALL_DEFAULT, kDontTrap), "EINVAL");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_MC_DEFAULT, IBV_FLOW_ATTR_FLAGS_EGRESS), "EINVAL");
}

TEST_F(Double, SteersAsMlx4Does) {
  const Port port = plug("mlx5 0");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_SNIFFER), "copies");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_SNIFFER, kDontTrap), "EOPNOTSUPP");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_NORMAL), "steals");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_NORMAL, kDontTrap), "copies");
  EXPECT_EQ(outcome(port, IBV_FLOW_ATTR_NORMAL, kDontTrap, 1), "EOPNOTSUPP");
}

class EachQueue : public Double, public testing::WithParamInterface<std::string> {
 protected:
  void sniff(const std::string& settings, const std::vector<Buffer>& frames) {
    receiver_ = Receiver::open(plug(GetParam() + " " + settings, frames), kSmallRing, {});
    flow_ = install(*receiver_, IBV_FLOW_ATTR_SNIFFER);
  }
  void TearDown() override {
    flow_.reset();
    receiver_.reset();
    Double::TearDown();
  }

  std::unique_ptr<Receiver> receiver_;
  Flow flow_;
};

INSTANTIATE_TEST_SUITE_P(, EachQueue,
                         testing::Values("mlx5 1", "stamps 0", "striding 0", "striding 0 stamps 0",
                                         "mlx5 0"));

TEST_P(EachQueue, GivesEveryFrameIntactOverManyLapsOfTheRing) {
  const std::vector<Buffer> frames = random_frames(6000, 1518);
  const Time began = wall_clock();
  sniff("foreign_drops 9", frames);
  EXPECT_TRUE(drain(*receiver_) == frames);
  EXPECT_EQ(status_.dropped, 0U);
  EXPECT_EQ(blind_.count, 0);
  EXPECT_GT(last_time_, began - kSecond);
  EXPECT_LT(last_time_, wall_clock() + kSecond);
  EXPECT_EQ(log().find("striding") != std::string::npos, GetParam() == "mlx5 1" || GetParam() == "stamps 0");
}

TEST_P(EachQueue, AccountsForWhatAFullRingDrops) {
  const std::vector<Buffer> frames = random_frames(6000, 1518);
  const Time began = wall_clock();
  sniff("paced 0", frames);
  const size_t received = drain(*receiver_).size();
  ASSERT_LT(received, frames.size());
  if (GetParam() == "mlx5 0") {
    EXPECT_GT(blind_.count, 0);
  } else {
    EXPECT_EQ(received + status_.dropped, frames.size());
    EXPECT_GE(status_.dropped_since.value_or(0), began);
  }
}

TEST_F(Double, HandsOverWhatCameBeforeAFrameThatIsTooLong) {
  const auto receiver = Receiver::open(plug("striding 0", {Buffer(60), Buffer(9000)}), kSmallRing, {});
  const Flow flow = install(*receiver, IBV_FLOW_ATTR_SNIFFER);
  EXPECT_EQ(receiver->receive(0).size(), 1U);
  EXPECT_THAT([&] { receiver->receive(0); }, testing::ThrowsMessage<Error>(HasSubstr("MTU")));
}

TEST_F(Double, ClockFollowsACounterThatWraps) {
  const Port port = plug("mlx5 0");
  AdapterClock clock = AdapterClock::open(port).value_or(AdapterClock{});
  const uint64_t last_before_wrap = adapter().tick_mask();
  const uint64_t millisecond_later = verbs_double::kClockKilohertz - 1;
  EXPECT_NEAR(static_cast<double>(clock.time_of(millisecond_later) - clock.time_of(last_before_wrap)), 1e6,
              2);
  for (int turn = 0; turn < 4; ++turn) {
    std::this_thread::sleep_for(std::chrono::milliseconds(45));
    clock.follow();
  }
  const Time before = wall_clock();
  const Time stamp = clock.time_of(adapter().ticks());
  EXPECT_GT(stamp, before - 20 * kMillisecond);
  EXPECT_LT(stamp, wall_clock() + 20 * kMillisecond);
}

struct MirrorCase {
  std::string settings, source, group;
};

class EachLink : public Double, public testing::WithParamInterface<MirrorCase> {};

INSTANTIATE_TEST_SUITE_P(, EachLink,
                         testing::Values(MirrorCase{"", "10.0.0.1", "239.1.1.1"},
                                         MirrorCase{"mlx5 0", "fd00::4500:1", "ff0e::1:1"},
                                         MirrorCase{"ethernet 0", "fe80::1", "ff12:4001:ffff::f01:101"},
                                         MirrorCase{"ethernet 0 mlx5 0", "fe80::1",
                                                    "ff12:4001:ffff::f01:101"}));

TEST_P(EachLink, MirrorRebuildsAllThatACompletionTells) {
  const bool infiniband = GetParam().settings.starts_with("ethernet 0");
  test::Send send{
      .source = test::gid(GetParam().source), .group = test::gid(GetParam().group), .qpn = 0x123456};
  send.traffic_class = 0x68;
  if (infiniband) send.dlid = 0xc123, send.sl = 3, send.slid = 9;
  std::vector<Buffer> frames, payloads;
  for (const size_t size : {0, 1, 2, 3, 64, 4096}) {
    send.payload = payloads.emplace_back(size, static_cast<uint8_t>(size + 1));
    const Buffer frame = test::frame_of(send);
    frames.emplace_back(frame.begin() + (infiniband ? 16 : 0), frame.end());
  }
  const auto mirror = open_mirror(plug(GetParam().settings, frames),
                                  {.groups = {{send.group}, {0xc123}}, .buffer_size = 1 << 20});
  const std::vector<Buffer> rebuilt = drain(*mirror);
  ASSERT_EQ(rebuilt.size(), frames.size());
  for (size_t i = 0; i < frames.size(); ++i) {
    const wire::Packet packet = wire::decode({.bytes = rebuilt[i], .link = mirror->info().link});
    EXPECT_EQ(rebuilt[i].size(), frames[i].size());
    EXPECT_EQ(packet.kind, wire::Kind::rdma_multicast);
    EXPECT_TRUE(packet.source == send.source && packet.destination == send.group);
    EXPECT_TRUE(std::ranges::equal(packet.payload, payloads[i]));
    EXPECT_EQ(std::tie(packet.source_qpn, packet.qkey, packet.traffic_class, packet.sl),
              std::tie(send.qpn, send.qkey, send.traffic_class, send.sl));
    EXPECT_EQ(packet.dlid, send.dlid.value_or(0));
    EXPECT_EQ(packet.slid, infiniband ? 9 : 0);
  }
  EXPECT_THAT(log(), Not(HasSubstr("join")));
}

}  // namespace
}  // namespace mcscope::capture::verbs

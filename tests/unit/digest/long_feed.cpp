#include "tests/unit/digest/long_feed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "wire/events/recording.hpp"

namespace mcscope::test {
namespace {

constexpr Time kFeedStart = 1'800'000'000 * kSecond;
constexpr int64_t kBetweenPauses = 200;
constexpr Duration kHalfPause = 3 * kMillisecond;

class FeedMaker {
 public:
  FeedMaker(uint64_t seed, const LongFeed& feed) : random_(seed), feed_(feed) {
    const Duration spacing = std::array{5 * kMicrosecond, 100 * kMicrosecond, 3 * kMillisecond}[number(0, 2)];
    const int64_t rhythm = number(0, 2);
    const int64_t restart = feed.faults && chance(25) ? number(feed.packets / 3, feed.packets / 2) : -1;
    const bool same_payloads = chance(50);
    captures_.story = fmt::format("spacing {}, rhythm {}, restart at {}", spacing, rhythm, restart);
    Time time = kFeedStart;
    uint64_t first = feed.kind == FeedKind::rtp ? 62'000 : chance(50) ? (1 << 24) - 3000 : 1;
    uint64_t next = first;
    uint32_t run = 0;
    for (uint32_t index = 0; index < feed.packets; ++index) {
      const double exponential = -std::log(static_cast<double>(number(1, 1'000'000)) / 1e6);
      time +=
          kMicrosecond + (rhythm == 0   ? spacing
                          : rhythm == 1 ? static_cast<Duration>(exponential * static_cast<double>(spacing))
                                        : (index % 40 == 0 ? 40 * spacing : 0));
      if (feed.quiet_edges && index % kBetweenPauses == 0) time += 2 * kHalfPause;
      if (index == restart) time += 200 * kMillisecond, next = first, ++run;
      const uint64_t content = next + (same_payloads ? 0 : uint64_t{run} << 40);
      Send send = send_of(next, content, run, time);
      send.ip_id = static_cast<uint16_t>(feed.kind == FeedKind::plain_udp && rhythm == 1 ? random_() : index);
      sent_.emplace_back(time, frame_of(send));
      // The link that the last two hosts share.
      shared_loss_.push_back(feed.faults && index % 1500 > 1490 && index > 1000);
    }
  }

  FeedCaptures write(const std::filesystem::path& folder) {
    for (int host = 0; host < 4; ++host) write_host(host, folder);
    return captures_;
  }

 private:
  int64_t number(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool chance(int percent) { return number(0, 99) < percent; }

  int64_t edge(int64_t low, int64_t high) {
    const int64_t index = number(low, high);
    return feed_.quiet_edges ? index + kBetweenPauses - index % kBetweenPauses : index;
  }

  // Moves `next` past the numbers that it uses.
  Send send_of(uint64_t& next, uint64_t content, uint32_t run, Time time) {
    const bool roce = feed_.kind <= FeedKind::roce_to_two_groups;
    const size_t size = feed_.even_sizes ? (roce ? 64 : 88) : 64 + content * 0x9e3779b1 / 7 % 100 * 4;
    Send send{.psn = static_cast<uint32_t>(next) & 0xffffff, .payload = numbered_payload(content, size)};
    if (!roce) send.udp_port = 5000;
    if (feed_.kind == FeedKind::roce_to_two_groups && next % 2 == 0) send.group = gid("239.1.1.2");
    uint8_t* const bytes = send.payload.data();
    uint16_t count = 1;
    if (feed_.kind == FeedKind::moldudp64) {
      constexpr size_t kHeader = 20;
      count = static_cast<uint16_t>(number(1, 4));
      std::ranges::copy(fmt::format("SESSION{:03}", run), bytes);
      put_be64(bytes + 10, next);
      put_be16(bytes + 18, count);
      for (size_t at = kHeader, left = count; left > 0; --left, at += 10)
        put_be16(bytes + at, static_cast<uint16_t>(left == 1 ? size - at - 2 : 8));
    } else if (feed_.kind == FeedKind::rtp) {
      put_be16(bytes, 0x8060);
      put_be16(bytes + 2, static_cast<uint16_t>(next));
      put_be32(bytes + 4, static_cast<uint32_t>((time - kFeedStart) * 9 / 100'000));
      put_be32(bytes + 8, 0x1234 + run);
    } else if (feed_.kind == FeedKind::plain_udp) {
      for (size_t at = 0; at + 8 <= size; at += 8) store(bytes + at, random_());
    }
    next += count;
    return send;
  }

  // Host 0 is the sender's.
  void write_host(int host, const std::filesystem::path& folder) {
    const int64_t packets = feed_.packets;
    const bool faulty = feed_.faults && host != 0;
    const int64_t first = faulty && chance(50) ? edge(1, packets / 10) : 0;
    const int64_t end = faulty && chance(50) ? packets - edge(1, packets / 10) : packets;
    const int64_t outage = faulty && chance(40) ? edge(packets * 6 / 10, packets * 7 / 10) : packets;
    const int64_t outage_end = outage + edge(5, packets / 10);
    const bool blind = feed_.by_agents && outage < packets && chance(30);
    const int64_t dies = faulty && feed_.by_agents && chance(15) ? packets * 17 / 20 : packets;
    const int64_t one_in = faulty && chance(70) ? number(100, 2000) : INT32_MAX;
    captures_.story += fmt::format("; h{} from {} to {}, outage {} to {}, blind {}, dies {}, faults 1 in {}",
                                   host, first, end, outage, outage_end, blind, dies, one_in);

    std::vector<std::pair<Time, Buffer>> frames;
    const auto before = [&](int64_t index) {
      if (index == packets) return sent_.back().first + kSecond / 10;
      return sent_[index].first - (feed_.quiet_edges || index == 0 ? kHalfPause : 0);
    };
    const std::string name = fmt::format("h{}", host);
    if (feed_.by_agents) {
      const Gid address = Gid::from_ipv4(0x0a000001 + host);
      frames.emplace_back(before(first), wire::event_frame(wire::CaptureStart{
                                             .host = name, .port = "eth0", .backend = "pcap"}));
      frames.emplace_back(before(first), wire::event_frame(wire::PortAddress{.address = address}));
      for (const char* group : {"239.1.1.1", "239.1.1.2"}) {
        if (host != 0 && (group[8] == '1' || feed_.kind == FeedKind::roce_to_two_groups))
          frames.emplace_back(before(first), membership_report(address, gid(group), true));
      }
      for (int64_t index = first + 600; index < end; index += 600)
        frames.emplace_back(before(index), wire::event_frame(wire::CaptureProgress{}));
      if (blind)
        frames.emplace_back(before(outage_end), wire::event_frame(wire::CaptureDrops{
                                                    .age = before(outage_end) - before(outage), .count = 1}));
    }
    Time last = 0;
    for (int64_t index = first; index < std::min(end, dies); ++index) {
      const bool inner = index > first + 20 && index < end - 20;
      if ((index >= outage && index < outage_end) || (host >= 2 && inner && shared_loss_[index])) continue;
      const int64_t fate = inner ? number(0, 3 * one_in) : 3;
      last = std::max(last + 100, sent_[index].first + (host == 0 ? 100 : number(5'000, 8'000)));
      if (fate == 0) continue;
      frames.emplace_back(fate == 1 ? sent_[index + 3].first + 9'000 : last, sent_[index].second);
      if (fate == 2) frames.emplace_back(last + number(3, 900) * kMicrosecond, sent_[index].second);
    }
    std::ranges::stable_sort(frames, {}, &std::pair<Time, Buffer>::first);
    if (feed_.by_agents)
      frames.emplace_back(std::max(before(end), frames.back().first),
                          wire::event_frame(wire::CaptureProgress{.final = true}));

    const Duration offset = host == 0 ? 0 : number(-5'000'000, 5'000'000) * kMicrosecond;
    const double drift = host == 0 ? 0 : static_cast<double>(number(-50, 50)) * 1e-6;
    CaptureBuilder capture;
    for (const auto& [time, frame] : frames)
      capture.add(time + offset + static_cast<Duration>(drift * static_cast<double>(time - kFeedStart)),
                  frame);
    captures_.paths.push_back(capture.save(folder / (name + ".pcapng")));
  }

  std::mt19937_64 random_;
  LongFeed feed_;
  std::vector<std::pair<Time, Buffer>> sent_;
  std::vector<bool> shared_loss_;
  FeedCaptures captures_;
};

}  // namespace

FeedCaptures write_long_feed(uint64_t seed, const LongFeed& feed, const std::filesystem::path& folder) {
  return FeedMaker(seed, feed).write(folder);
}

}  // namespace mcscope::test

#include "tests/unit/everyday/scene.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace mcscope::test {
namespace {

constexpr Time kFirstSend = 1'800'000'000 * kSecond;

class SceneMaker {
 public:
  explicit SceneMaker(Dice& dice) : dice_(dice) {}

  Scene make() {
    scene_.messages = static_cast<size_t>(dice_.number(40, 200));
    scene_.calm = scene_.messages / 5;
    scene_.source = Gid::from_ipv4(static_cast<uint32_t>(0x0a000001 + dice_.number(0, 0xffff) * 256));
    scene_.checksums = dice_.happens(70, "checksums");
    spacing_ = dice_.among<Duration>({100, 1'000, 10'000, 200'000});
    spacing_ *= dice_.number(500, 1500);
    dice_.story += fmt::format("{} messages {} us apart; ", scene_.messages, spacing_ / kMicrosecond);
    send_all();
    if (dice_.happens(80, "sender captured")) scene_.hosts.push_back({"src", true, sent_});
    for (int64_t number = 1, hosts = dice_.number(scene_.hosts.empty() ? 2 : 1, 3); number <= hosts; ++number)
      scene_.hosts.push_back(receiver(fmt::format("h{}", number)));
    scene_.next_day.assign(sent_.begin(), sent_.begin() + std::ssize(sent_) / 2);
    for (Passing& passing : scene_.next_day) passing.send.payload = noise(passing.send.payload.size());
    return scene_;
  }

 private:
  Buffer noise(size_t size) {
    Buffer bytes(size);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(dice_.number(0, 255));
    return bytes;
  }

  void send_all() {
    const bool udp = dice_.happens(80, "UDP");
    Send send{.source = scene_.source, .qpn = static_cast<uint32_t>(dice_.number(20'000, 60'000))};
    if (udp) send.udp_port = 5000;
    scene_.restarts = !udp && dice_.happens(50, "a quick restart");
    scene_.segments = udp && dice_.happens(20, "UDP_SEGMENT");
    const bool many_ports = udp && !scene_.segments && dice_.happens(15, "a port for each datagram");
    const bool ip_ids = dice_.happens(50, "IP IDs");
    scene_.numbered = udp && dice_.happens(15, "RTP");
    const bool heartbeats = udp && !scene_.numbered && !scene_.segments && dice_.happens(15, "heartbeats");
    const int64_t header = dice_.happens(20, "a long header")                ? dice_.number(24, 40)
                           : dice_.happens(20, "a header of over 128 bytes") ? dice_.number(128, 150)
                                                                             : 0;
    const int64_t size = header + dice_.number(header == 0 ? 32 : 12, 300);
    const bool varied = !scene_.segments && dice_.happens(30, "varied lengths");
    const Duration jitter = dice_.happens(30, "strictly periodic") ? 0 : spacing_ / 3;
    const Buffer common = noise(static_cast<size_t>(header));
    const Buffer heartbeat = noise(20);
    const size_t restart = scene_.restarts ? scene_.messages - scene_.messages / 2 : scene_.messages;
    const auto first_id = static_cast<uint16_t>(dice_.number(0, 0xffff));
    const auto first_psn = static_cast<uint32_t>(dice_.chance(50) ? 0 : dice_.number(0, 0xffffff));
    if (scene_.restarts) spacing_ = dice_.number(10, 40) * kMicrosecond;

    Time time = kFirstSend + dice_.number(0, kSecond);
    size_t call = 0;
    for (size_t index = 0, left = 0; index < scene_.messages; ++index, --left) {
      if (left == 0) {
        left = scene_.segments && dice_.chance(70) ? static_cast<size_t>(dice_.number(2, 6)) : 1;
        time += spacing_ + dice_.number(0, scene_.restarts ? spacing_ / 3 : jitter);
        ++call;
      }
      time += index == restart ? dice_.number(1, 5) * kMillisecond : 2 * kMicrosecond;
      if (index >= restart) {
        send = sent_[index - restart].send;
      } else {
        send.payload = common;
        append(send.payload, noise(static_cast<size_t>(size - header + (varied ? dice_.number(0, 40) : 0))));
        if (scene_.numbered) {
          put_be32(&send.payload[0], 0x80600000 | static_cast<uint16_t>(first_psn + index));
          put_be64(&send.payload[4], uint64_t{first_psn + 160 * index} << 32 | first_id);
        }
        if (heartbeats && index % 3 == 0) send.payload = heartbeat;
        send.psn = first_psn + static_cast<uint32_t>(index);
        send.ip_id = ip_ids ? static_cast<uint16_t>(first_id + index) : 0;
        send.qpn += many_ports;
      }
      sent_.push_back({time, send, index, call});
    }
  }

  // A queue that fills, stands and drains, within the part that all captures cover or to the very end.
  std::vector<Duration> random_delays(const std::string& name) {
    std::vector<Duration> delays(sent_.size());
    if (!dice_.happens(20, name + " queues")) return delays;
    const auto size = std::ssize(sent_);
    const int64_t from = dice_.number(static_cast<int64_t>(scene_.calm) + 4, size / 2);
    const int64_t full = from + dice_.number(1, 8);
    const int64_t drains = dice_.number(full, size);
    const Duration most = std::min(2 * kSecond, spacing_ * dice_.number(3, 30));
    for (int64_t i = from; i < size; ++i) {
      const Duration gap = sent_[i].time - sent_[i - 1].time;
      delays[i] = i <= full     ? most * (i - from + 1) / (full - from + 1)
                  : i <= drains ? most
                                : std::max<Duration>(0, delays[i - 1] - gap * 2 / 3);
    }
    return delays;
  }

  Host receiver(const std::string& name) {
    Host host{name};
    const auto in_the_middle = [&] {
      return static_cast<size_t>(dice_.number(static_cast<int64_t>(scene_.calm),
                                              static_cast<int64_t>(scene_.messages - scene_.calm - 1)));
    };
    if (dice_.happens(35, name + " loses")) {
      for (int64_t bursts = dice_.number(1, 3); bursts > 0; --bursts) {
        for (size_t index = in_the_middle(), end = index + dice_.among<size_t>({1, 1, 2, 5});
             index < std::min(end, scene_.messages - scene_.calm); ++index) {
          if (std::ranges::count(host.lost, index) == 0) host.lost.push_back(index);
        }
      }
    }
    const bool late = !scene_.restarts && dice_.happens(12, name + " gets late copies");
    const bool doubles = late || dice_.happens(12, name + " gets copies");
    const bool firewall = sent_[0].send.udp_port && dice_.happens(15, name + " is behind a firewall");
    const bool renumbers_in_order = dice_.chance(50);
    const std::vector<Duration> delays = random_delays(name);
    const Duration path = dice_.number(20, 200) * kMicrosecond;
    const Duration lateness =
        late ? dice_.number(1000, 4000) * kMillisecond : dice_.number(3, 9) * kMicrosecond;
    auto next_id = static_cast<uint16_t>(dice_.number(0, 0xffff));
    for (Passing passing : sent_) {
      if (std::ranges::count(host.lost, passing.message) != 0) continue;
      passing.time += path + delays[passing.message] + dice_.number(0, 600);
      if (firewall)
        passing.send.ip_id = renumbers_in_order ? next_id++ : static_cast<uint16_t>(dice_.number(0, 0xffff));
      host.passings.push_back(passing);
      const bool calm = passing.message < scene_.calm || passing.message >= scene_.messages - scene_.calm;
      if (!doubles || calm || !dice_.chance(10)) continue;
      passing.time += lateness;
      passing.call = 0;
      host.passings.push_back(passing);
      ++host.duplicated;
    }
    std::ranges::stable_sort(host.passings, {}, &Passing::time);
    return host;
  }

  Dice& dice_;
  Scene scene_;
  Duration spacing_ = 0;
  std::vector<Passing> sent_;
};

}  // namespace

uint64_t Scene::lost_in_view(const Host& host) const {
  return static_cast<uint64_t>(std::ranges::count_if(host.lost, [&](size_t message) {
    return std::ranges::any_of(
        hosts, [&](const Host& other) { return std::ranges::count(other.lost, message) == 0; });
  }));
}

Scene random_scene(Dice& dice) { return SceneMaker(dice).make(); }

}  // namespace mcscope::test

#include "tests/unit/ledger/random_fabric.hpp"

#include <algorithm>
#include <random>

#include "wire/events/recording.hpp"

namespace mcscope::test {
namespace {

// Messages leave on the tick, and everything else happens between ticks, so the truth is never a race.
constexpr Duration kTick = 10 * kMillisecond;
constexpr Time kFirstTick = 1'800'000'000 * kSecond;
constexpr int kTicks = 400;
// All points capture and get every group here, which gives their clocks something to be aligned by.
constexpr int kCalmFrom = 190;
constexpr int kCalmTo = 210;

Time between_ticks(int tick) { return kFirstTick + tick * kTick - kTick / 2; }

struct Message {
  int tick;
  Send send;
};

// One point's dealings with one group, in ticks: a member from `join` until `leave`, except during the pause.
struct Interest {
  bool joins = true;
  int join = -1;
  int leave = kTicks + 1;
  int pause_from = 0;
  int pause_to = 0;
  int flooded_until = 0;  // the switch floods before it learns who wants the group
  int trailing = 0;       // ticks for which it still forwards after the last leave

  bool member(int tick) const {
    return joins && tick >= join && tick < leave && !(tick >= pause_from && tick < pause_to);
  }
  bool forwarded(int tick) const {
    return member(tick) || tick < flooded_until || (joins && tick >= leave && tick < leave + trailing);
  }
};

class Fabric {
 public:
  Fabric(uint64_t seed, Traffic traffic) : random_(seed), traffic_(traffic) {
    for (int i = number(1, 3); i > 0; --i) groups_.push_back(Gid::from_ipv4(0xef010100 + i));
    for (int i = number(1, 3); i > 0; --i) add_sender(i);
    std::stable_sort(messages_.begin(), messages_.end(),
                     [](const Message& a, const Message& b) { return a.tick < b.tick; });
  }

  Truth write(const std::filesystem::path& folder) {
    const int points = number(2, 5);
    for (int point = 0; point < points; ++point) write_point(point, folder);
    return truth_;
  }

 private:
  int number(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool chance(int percent) { return number(0, 99) < percent; }

  void add_sender(int id) {
    Send send{.source = Gid::from_ipv4(0x0a000100 + id % 2), .qpn = 16U + id};
    if (traffic_ != Traffic::roce) send.udp_port = 5000;
    const auto first_psn = static_cast<uint32_t>(chance(50) ? (1 << 24) - number(1, 300) : number(0, 1000));
    const int restart = traffic_ == Traffic::roce && chance(25) ? number(kCalmTo + 20, kTicks - 40) : -100;
    const size_t size = number(8, 200);
    uint32_t count = 0;
    for (int tick = 0; tick < kTicks; ++tick) {
      if (tick == restart) count = 0;
      if (tick >= restart - 3 && tick < restart) continue;
      send.group = groups_[number(0, static_cast<int>(groups_.size()) - 1)];
      if (restart > 0) send.group = groups_[0];
      send.psn = first_psn + count;
      send.payload = numbered_payload(count++, size);
      send.ip_id = traffic_ == Traffic::udp_with_ip_ids ? static_cast<uint16_t>(first_psn + tick) : 0;
      messages_.push_back({tick, send});
    }
  }

  Interest random_interest() {
    Interest interest;
    if (chance(40)) interest.join = number(20, kCalmFrom - 60);
    if (chance(40)) interest.leave = number(kCalmTo + 60, kTicks - 10);
    if (chance(30))
      interest.pause_to = (interest.pause_from = number(kCalmFrom - 50, kCalmFrom - 30)) + number(5, 25);
    if (chance(30)) interest.flooded_until = number(5, 100);
    if (chance(50)) interest.trailing = number(1, 5);
    return interest;
  }

  // Point 0 watches the senders' link throughout, and so sees all that was sent.
  void write_point(int point, const std::filesystem::path& folder) {
    const std::string name = "h" + std::to_string(point);
    const Gid address = Gid::from_ipv4(0x0a000001 + point);
    const bool perfect = point == 0;
    const int on = perfect || chance(50) ? -2 : number(0, 15);
    const int off = perfect || chance(50) ? kTicks + 2 : number(kTicks - 8, kTicks);
    const int blind_from = !perfect && chance(30) ? number(kCalmTo + 5, kCalmTo + 40) : 0;
    const int blind_to = blind_from == 0 ? 0 : blind_from + number(1, 15);
    const int fault_rate = perfect || chance(20) ? 0 : number(1, 10);
    const auto watched = [&](int tick) {
      return tick >= on && tick < off && !(tick >= blind_from && tick < blind_to);
    };

    frames_.clear();
    frames_.emplace_back(between_ticks(on),
                         wire::event_frame(wire::CaptureStart{.point = name, .port = "eth0"}));
    frames_.emplace_back(between_ticks(on), wire::event_frame(wire::PortAddress{.address = address}));
    frames_.emplace_back(between_ticks(off), wire::event_frame(wire::CaptureProgress{.final = true}));
    if (blind_from != 0) {
      frames_.emplace_back(between_ticks(blind_to), wire::event_frame(wire::CaptureDrops{
                                                        .age = (blind_to - blind_from) * kTick, .count = 1}));
    }
    for (const Gid& group : groups_) {
      Interest interest = perfect ? Interest{} : random_interest();
      interest.join = std::max(interest.join, on);
      if (!perfect && group != groups_[0] && chance(25))
        interest = {.joins = false, .flooded_until = interest.flooded_until};
      add_reports(address, group, interest, off);
      deliver(name, group, interest, watched, fault_rate);
    }

    const Duration offset = perfect ? 0 : number(-3600, 3600) * kSecond + number(0, 999'999) * kMicrosecond;
    const double drift = perfect ? 0 : number(-200, 200) * 1e-6;
    std::stable_sort(frames_.begin(), frames_.end(),
                     [](const auto& a, const auto& b) { return a.first < b.first; });
    CaptureBuilder capture;
    for (const auto& [time, frame] : frames_) {
      capture.add(time + offset + static_cast<Duration>(drift * static_cast<double>(time - kFirstTick)),
                  frame);
    }
    capture.save(folder / (name + ".pcapng"));
  }

  void add_reports(const Gid& address, const Gid& group, const Interest& interest, int off) {
    const auto report = [&](int tick, bool join) {
      if (interest.joins && tick < off)
        frames_.emplace_back(between_ticks(tick) + 1, membership_report(address, group, join));
    };
    report(interest.join, true);
    report(interest.leave, false);
    if (interest.pause_to == 0) return;
    report(interest.pause_from, false);
    report(interest.pause_to, true);
  }

  template <class Watched>
  void deliver(const std::string& point, const Gid& group, const Interest& interest, Watched watched,
               int fault_rate) {
    std::map<uint32_t, std::vector<const Message*>> streams;
    for (const Message& message : messages_) {
      if (message.send.group == group) streams[message.send.qpn].push_back(&message);
    }
    for (const auto& [qpn, stream] : streams) {
      Counts counts{.sent = stream.size()};
      bool may_fault = true;
      for (size_t i = 0; i < stream.size(); ++i) {
        const int tick = stream[i]->tick;
        const Time time = kFirstTick + tick * kTick + number(20, 60) * kMicrosecond + qpn * kMicrosecond;
        const bool faulty =
            std::exchange(may_fault, true) && interest.member(tick) && (tick < kCalmFrom || tick >= kCalmTo);
        if (!watched(tick)) {
          ++counts.unknown;
        } else if (!interest.forwarded(tick)) {
          ++(interest.joins ? counts.not_member : counts.unknown);
        } else if (faulty && chance(fault_rate)) {
          ++counts.missing;
        } else {
          ++counts.received;
          const Message* next = i + 1 < stream.size() ? stream[i + 1] : nullptr;
          const bool can_be_overtaken = faulty && next != nullptr && next->tick == tick + 1 &&
                                        watched(tick + 1) && interest.member(tick + 1);
          const bool late = can_be_overtaken && chance(fault_rate);
          const bool doubled = faulty && !late && chance(fault_rate);
          counts.reordered += late;
          counts.duplicated += doubled;
          may_fault = !late;
          frames_.emplace_back(late ? time + kTick + kMillisecond : time, frame_of(stream[i]->send));
          if (doubled) frames_.emplace_back(time + number(5, 500) * kMicrosecond, frame_of(stream[i]->send));
        }
      }
      if (interest.joins || counts.received > 0)
        truth_[{group.text(), stream[0]->send.source.text(), qpn, point}] = counts;
    }
  }

  std::mt19937_64 random_;
  Traffic traffic_;
  std::vector<Gid> groups_;
  std::vector<Message> messages_;
  std::vector<std::pair<Time, Buffer>> frames_;  // of the point being written, by the true clock
  Truth truth_;
};

}  // namespace

Truth write_random_fabric(uint64_t seed, Traffic traffic, const std::filesystem::path& folder) {
  return Fabric(seed, traffic).write(folder);
}

}  // namespace mcscope::test

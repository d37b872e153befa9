// What each tap must have recorded of the self-test's feed.
#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

#include "capture/doctor/trials.hpp"
#include "capture/os/clock.hpp"
#include "wire/events/host.hpp"
#include "wire/events/socket.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture {
namespace {

class MemoryRecorder final : public Recorder {
 public:
  void record_frame(Time /*time*/, Bytes frame) override {
    const Bytes payload = wire::decode({.bytes = frame}).payload;
    const std::lock_guard lock(mutex_);
    events_.emplace_back(payload.begin(), payload.end());
  }
  void record_mad(const TappedMad& mad) override {
    const std::lock_guard lock(mutex_);
    mads_.emplace_back(mad.direction, Buffer(mad.mad.begin(), mad.mad.end()));
  }

  template <class Record>
  std::vector<Record> all() const {
    const std::lock_guard lock(mutex_);
    std::vector<Record> records;
    for (const Buffer& payload : events_) {
      const auto event = wire::Event::parse(payload);
      if (auto record = event ? event->as<Record>() : std::nullopt) records.push_back(*std::move(record));
    }
    return records;
  }
  template <class Record, class Wanted>
  bool has(const Wanted& wanted) const {
    return std::ranges::any_of(all<Record>(), wanted);
  }
  bool has_mad(wire::Direction direction, const Gid& mgid) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(mads_, [&](const auto& mad) {
      const Buffer& bytes = mad.second;
      return mad.first == direction &&
             std::search(bytes.begin(), bytes.end(), mgid.bytes.begin(), mgid.bytes.end()) != bytes.end();
    });
  }
  bool has_more_than_status() const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(events_, [](const Buffer& payload) {
      const auto event = wire::Event::parse(payload);
      return event && event->type() != wire::TapStatus::kType;
    });
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Buffer> events_;
  std::vector<std::pair<wire::Direction, Buffer>> mads_;
};

enum class Suits : uint8_t { udp, rdma, infiniband, ethernet };

struct Proof {
  std::string_view tap;
  Suits suits;
  const char* what;
  bool (*found)(const MemoryRecorder& notes, const TestFeed& feed);
};

bool has_readings(const MemoryRecorder& notes, const TestFeed& /*feed*/) {
  return notes.has_more_than_status();
}

constexpr Proof kProofs[] = {
    {wire::host_tap::kIpGroups, Suits::udp, "the joined group",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has<wire::HostGroup>([&](const auto& entry) { return entry.group == feed.group; });
     }},
    {wire::kSocketTap, Suits::udp, "a full socket's drops",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has<wire::SocketDrops>(
           [&](const auto& drops) { return drops.port == feed.listener && drops.total != 0; });
     }},
    {wire::kSocketJoinsTap, Suits::udp, "which socket joined",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has<wire::GroupJoin>(
           [&](const auto& join) { return join.inode != 0 && join.group == feed.group; });
     }},
    {wire::kDropsTap, Suits::udp, "the dropped datagrams",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has<wire::FlowDrops>(
           [&](const auto& drops) { return drops.group == feed.group && drops.port == feed.listener; });
     }},
    {wire::host_tap::kAttach, Suits::rdma, "the listener's attach",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has<wire::QpAttach>([&](const auto& call) {
         return call.attach && call.error == 0 && call.qpn == feed.listener && call.mgid == feed.group;
       });
     }},
    {wire::host_tap::kCmJoin, Suits::rdma, "the listener's join",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has<wire::CmJoin>([&](const auto& call) {
         return call.join && call.error == 0 && stands_for(feed.group, call.group);
       });
     }},
    {wire::host_tap::kTables, Suits::rdma, "the listener's QP",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has<wire::HostQp>([&](const auto& qp) { return qp.qpn == feed.listener; });
     }},
    {wire::host_tap::kCounters, Suits::rdma, "the port's counters", has_readings},
    {wire::host_tap::kKernelMad, Suits::infiniband, "the join's MAD and the SA's answer",
     [](const MemoryRecorder& notes, const TestFeed& feed) {
       return notes.has_mad(wire::Direction::out, feed.group) &&
              notes.has_mad(wire::Direction::in, feed.group);
     }},
};

// The other taps read a driver's settings and counters, in which a few messages leave no trace.
Proof proof_for(std::string_view tap) {
  const auto* known = std::ranges::find(kProofs, tap, &Proof::tap);
  return known != std::end(kProofs) ? *known
                                    : Proof{tap, Suits::ethernet, "the driver's readings", has_readings};
}

struct TapOnTrial {
  TapOnTrial(const TapKind& kind, const PortNames& port)
      : proof(proof_for(kind.name)), set({port.netdev, port.device, port.port}, notes, {kind}) {}

  Trial conclude(const TestFeed& feed) const {
    using enum Trial::Result;
    const std::string name(proof.tap);
    const std::vector<wire::TapStatus> statuses = notes.all<wire::TapStatus>();
    if (statuses.empty()) return {name, unavailable, "this port has nothing for it to read"};
    if (!statuses.back().active)
      return {name, set.unavailable().empty() ? failed : unavailable, statuses.back().reason};
    if (proof.found(notes, feed)) return {name, passed, std::string("it recorded ") + proof.what};
    return {name, failed, std::string("it is active, but did not record ") + proof.what};
  }

  Proof proof;
  MemoryRecorder notes;
  TapSet set;
};

}  // namespace

Trials try_taps(const PortNames& port, bool infiniband,
                const std::function<std::unique_ptr<TestFeed>()>& open_feed) {
  const Suits link = infiniband ? Suits::infiniband : Suits::ethernet;
  std::list<TapOnTrial> taps;
  for (const TapKind& kind : tap_kinds()) {
    const Suits suits = proof_for(kind.name).suits;
    if (port.device.empty() ? suits == Suits::udp : suits == Suits::rdma || suits == link)
      taps.emplace_back(kind, port);
  }
  const std::unique_ptr<TestFeed> feed = open_feed();
  run_round(*feed, nullptr, 40);

  // The polled taps need a reading or two.
  for (const Duration deadline = steady_clock() + 20 * kSecond;;) {
    Trials trials;
    for (const TapOnTrial& tap : taps) trials.push_back(tap.conclude(*feed));
    if (std::ranges::count(trials, Trial::Result::failed, &Trial::result) == 0 || steady_clock() > deadline)
      return trials;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace mcscope::capture

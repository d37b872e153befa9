// What the kernel drops at UDP sockets, and on the way out of the recorded netdev.
#include <algorithm>

#include "base/text.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/taps.hpp"

namespace mcscope::capture {
namespace {

// A socket's last drops are lost if it closes before the next reading, so readings are frequent.
constexpr Duration kSocketsInterval = 100 * kMillisecond;
// In case a kernel drops at a socket without counting an error.
constexpr Duration kListingInterval = 2 * kSecond;
// On a host with very many sockets they become rarer, to stay below a fiftieth of a core.
constexpr Duration kRestPerWork = 50;

// Only a walk through all processes' descriptors tells whose a socket is.
void find_owners(std::map<uint64_t, wire::SocketDrops*> wanted) {
  for (const std::string& name : wanted.empty() ? std::vector<std::string>{} : names_in("/proc")) {
    const auto pid = parse_number(name);
    if (!pid) continue;
    const std::filesystem::path folder = "/proc/" + name + "/fd";
    for (const std::string& descriptor : names_in(folder)) {
      constexpr std::string_view kSocket = "socket:[";
      std::error_code gone;
      const std::string target = std::filesystem::read_symlink(folder / descriptor, gone);
      if (!target.starts_with(kSocket)) continue;
      const auto socket = wanted.find(std::strtoull(&target[kSocket.size()], nullptr, 10));
      if (socket == wanted.end()) continue;
      socket->second->pid = static_cast<uint32_t>(*pid);
      socket->second->process = process_name(socket->second->pid);
      wanted.erase(socket);
      if (wanted.empty()) return;
    }
  }
}

class SocketsTap final : public Tap {
 public:
  SocketsTap(const TapOptions& options, Recorder& recorder)
      : netdev_(options.netdev), groups_(options.groups), recorder_(recorder), errors_(read_udp_errors()) {}

  void record_state() override { update(true); }
  void poll() override { update(false); }
  Duration interval() const override { return interval_; }

 private:
  using Sockets = std::map<uint64_t, wire::SocketDrops>;  // by inode

  void update(bool whole) {
    const Time began = wall_clock();
    // Listing the sockets walks the kernel's whole table, so it waits for a sign from the host's counters.
    // Those rise a moment before or after a socket's, hence the one further listing.
    const bool errors_rose = read_udp_errors().all != errors_.all;
    const bool lists = std::exchange(errors_rose_, errors_rose) || errors_rose || whole ||
                       std::abs(began - listed_) >= kListingInterval;
    Sockets sockets = lists ? read_sockets() : Sockets{};
    const uint64_t transmit_drops = parse_transmit_drops(netdevs_.require())[netdev_];
    const Time now = wall_clock();
    interval_ = std::clamp((now - began) * kRestPerWork, kSocketsInterval, kSecond);
    const Duration age = last_time_ ? now - *last_time_ : 0;

    if (lists) record_sockets(std::move(sockets), now, age, whole);
    if (last_time_ && transmit_drops > transmit_drops_) {
      recorder_.record(now, wire::TransmitDrops{.netdev = netdev_,
                                                .ipoib = is_ipoib(netdev_),
                                                .rise = transmit_drops - transmit_drops_,
                                                .age = age});
    }
    transmit_drops_ = transmit_drops;
    last_time_ = began;
  }

  UdpErrors read_udp_errors() { return parse_udp_errors(snmp_.require() + snmp6_.read().value_or("")); }

  Sockets read_sockets() const {
    Sockets sockets;
    for (const std::string& text :
         {require_text("/proc/net/udp"), read_text("/proc/net/udp6").value_or("")}) {
      for (const wire::SocketDrops& socket : parse_udp_drops(text)) {
        if (!socket.group || groups_.admits(*socket.group)) sockets[socket.inode] = socket;
      }
    }
    return sockets;
  }

  void record_sockets(Sockets sockets, Time now, Duration age, bool whole) {
    // The host's counter is read later than the sockets', so it may have risen one reading before theirs.
    const UdpErrors errors = read_udp_errors();
    const bool rose = errors.overflows != errors_.overflows;
    errors_rose_ = errors_rose_ || errors.all != errors_.all;
    errors_ = errors;
    listed_ = now;
    const bool overflow = std::exchange(overflows_rose_, rose) || rose;

    std::map<uint64_t, wire::SocketDrops*> strangers;
    for (auto& [inode, socket] : sockets) {
      uint64_t total_before = last_time_ ? 0 : socket.total;
      if (const auto before = sockets_.find(inode); before != sockets_.end()) {
        total_before = before->second.total;
        socket.pid = before->second.pid;
        socket.process = before->second.process;
      } else {
        strangers[inode] = &socket;
      }
      socket.rise = static_cast<uint32_t>(socket.total - total_before);  // the kernel's counter has 32 bits
      socket.age = age;
      socket.overflow = overflow;
    }
    find_owners(std::move(strangers));
    for (const auto& [inode, socket] : sockets) {
      if (whole || socket.rise > 0) recorder_.record(now, socket);
    }
    // A listing can skip a socket while others come and go, and its old drops must not return as new ones.
    if (sockets_.size() < sockets.size() + kRemembered) sockets.merge(sockets_);
    sockets_ = std::move(sockets);
  }

  static constexpr size_t kRemembered = 1024;

  KernelFile snmp_{"/proc/net/snmp"};
  KernelFile snmp6_{"/proc/net/snmp6"};
  KernelFile netdevs_{"/proc/net/dev"};
  std::string netdev_;
  wire::GroupFilter groups_;
  Recorder& recorder_;
  Duration interval_ = kSocketsInterval;
  std::optional<Time> last_time_;
  Sockets sockets_;
  Time listed_ = 0;
  UdpErrors errors_;
  bool errors_rose_ = false;
  bool overflows_rose_ = false;
  uint64_t transmit_drops_ = 0;
};

}  // namespace

std::unique_ptr<Tap> open_sockets_tap(const TapOptions& options, Recorder& recorder) {
  if (options.netdev.empty()) return nullptr;
  return std::make_unique<SocketsTap>(options, recorder);
}

}  // namespace mcscope::capture

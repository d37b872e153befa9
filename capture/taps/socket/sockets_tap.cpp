// What any user can read of the way from the port to the UDP sockets: sockets, joins, settings and counters.
#include <linux/netlink.h>

#include <algorithm>
#include <fstream>

#include "capture/os/clock.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/taps.hpp"
#include "capture/taps/socket/socket_table.hpp"

namespace mcscope::capture {
namespace {

// A socket's last drops are lost if it closes before the next reading, so readings are frequent.
constexpr Duration kSocketsInterval = 100 * kMillisecond;
// While nothing arrives and no counter moves, the tables are listed only this often.
constexpr Duration kListingInterval = 2 * kSecond;
constexpr Duration kSettingsInterval = 5 * kSecond;
// On a host with very many sockets readings become rarer, to stay below a fiftieth of a core.
constexpr Duration kRestPerWork = 50;

constexpr std::array kCounters{&wire::ReceiveCounters::delivered,     &wire::ReceiveCounters::tcp_and_icmp,
                               &wire::ReceiveCounters::no_socket,     &wire::ReceiveCounters::overflows,
                               &wire::ReceiveCounters::bad_checksums, &wire::ReceiveCounters::reverse_path,
                               &wire::ReceiveCounters::unassembled,   &wire::ReceiveCounters::tc_drops};

std::optional<uint32_t> sysctl(const std::string& name) {
  const auto value = read_number("/proc/sys/net/" + name);
  return value ? std::optional(static_cast<uint32_t>(*value)) : std::nullopt;
}

class SocketsTap final : public Tap {
 public:
  SocketsTap(const TapOptions& options, Recorder& recorder)
      : netdev_(options.netdev), recorder_(recorder), sockets_(options.groups, recorder) {}

  void record_state() override { update(true); }
  void poll() override { update(false); }
  Duration interval() const override { return interval_; }

 private:
  // The files that every reading takes, as they are cheap.
  struct Glance {
    Time began = 0;
    NetdevCounts netdev;
    std::string snmp;
    std::string snmp6;
    std::string sockstat;

    int64_t both(std::string_view section, const std::string& name) const {
      return counter_in(snmp, section, name) + counter_in(snmp6, "", std::string(section) + "6" + name);
    }
    auto signs() const {
      return std::tuple(netdev.received, both("Udp", "InErrors"), both("Udp", "InDatagrams"),
                        counter_in(sockstat, "UDP", "inuse"), counter_in(sockstat, "UDP6", "inuse"));
    }
  };

  // Packets are counted against its stamp, so one that was held up after that is taken again. So is the
  // first, which opens the files.
  Glance take_glance() {
    constexpr int kMostTries = 8;
    constexpr Duration kHeldUp = 250 * kMicrosecond;
    for (int tries = 1;; ++tries) {
      const Duration began = steady_clock();
      Glance glance{wall_clock(), parse_netdev_counts(dev_.require(), netdev_), snmp_.require(),
                    snmp6_.read().value_or(""), sockstat_.require() + sockstat6_.read().value_or("")};
      const Duration took = steady_clock() - began;
      const bool prompt = quickest_ && took < 2 * *quickest_ + kHeldUp && *quickest_ < 2 * took + kHeldUp;
      quickest_ = std::min(quickest_.value_or(took), took);
      if (prompt || tries == kMostTries) return glance;
    }
  }

  void update(bool whole) {
    follow_clock_step();
    const Duration worked = read_clock(CLOCK_THREAD_CPUTIME_ID);
    const Glance glance = take_glance();
    const auto signs = glance.signs();
    const bool stirred = std::exchange(signs_, signs) != signs;
    // The host's counters rise a moment before or after a socket's, hence the one further listing.
    if (std::exchange(stirred_, stirred) || stirred || whole ||
        std::abs(glance.began - listed_.value_or(0)) >= kListingInterval)
      list(glance, whole);
    if (glanced_ && glance.netdev.transmit_drops > transmit_drops_) {
      const Time now = wall_clock();
      recorder_.record(now, wire::TransmitDrops{.netdev = netdev_,
                                                .ipoib = is_ipoib(netdev_),
                                                .rise = glance.netdev.transmit_drops - transmit_drops_,
                                                .age = now - *glanced_});
    }
    transmit_drops_ = glance.netdev.transmit_drops;
    glanced_ = glance.began;
    const Duration work = read_clock(CLOCK_THREAD_CPUTIME_ID) - worked;
    // One costly reading, as when a socket's owner is looked for, does not slow the next.
    interval_ = std::clamp(std::min(work, std::exchange(work_, whole ? 0 : work)) * kRestPerWork,
                           kSocketsInterval, kSecond);
  }

  // So that an age is the time that has passed, also when the clock was set.
  void follow_clock_step() {
    const Duration step = wall_clock() - steady_clock() - clock_offset_;
    if (std::abs(step) < kSecond) return;
    clock_offset_ += step;
    if (glanced_) *glanced_ += step;
    if (listed_) *listed_ += step;
  }

  void list(const Glance& glance, bool whole) {
    const bool resettle = whole || std::abs(glance.began - settled_) >= kSettingsInterval;
    if (resettle) {
      netdevs_.refresh();
      receiving_ = netdevs_.receiving(netdev_);
      settled_ = glance.began;
    }
    const wire::ReceiveCounters totals = read_counters(glance);
    std::vector<SocketReading> sockets = list_udp_sockets(sock_diag_, netdevs_);
    Joins::Listing joins;
    for (wire::GroupJoin& join : parse_joins(igmp_.require(), igmp6_.read().value_or(""),
                                             filters_.read().value_or("") + filters6_.read().value_or(""),
                                             [&](uint32_t index) { return netdevs_.name_of(index); }))
      joins[{join.netdev, join.group}] = join;
    const Time now = wall_clock();
    const auto since = [&](std::optional<Time> then) {
      return then ? std::max<Duration>(now - *then, 1) : 0;
    };

    // It is recorded even if nothing rose, as it also says up to when the counters cover the packets.
    wire::ReceiveCounters rises{.age = listed_ ? glance.began - *listed_ : 0};
    for (const auto counter : kCounters) rises.*counter = listed_ ? totals.*counter - totals_.*counter : 0;
    totals_ = totals;
    if (listed_) recorder_.record(glance.began, rises);
    joins_.update(recorder_, std::move(joins), now, since(listed_), whole);
    const bool dropping = std::ranges::any_of(sockets, [](const auto& each) { return each.drops != 0; });
    // A socket may have begun to overflow after the counters were read.
    const bool overflow = std::exchange(overflowed_, rises.overflows != 0) || rises.overflows != 0 ||
                          (dropping && overflows_now() != totals.overflows);
    sockets_.update(std::move(sockets), {now, since(listed_), since(glanced_), overflow, whole});
    if (whole) routes_recorded_ = false;
    if (rises.reverse_path > 0 && !std::exchange(routes_recorded_, true)) record_routes(now);
    record_settings(now, whole, resettle);
    listed_ = glance.began;
  }

  static int64_t overflows_in(const Glance& glance) {
    return glance.both("Udp", "RcvbufErrors") + glance.both("Udp", "MemErrors");
  }
  int64_t overflows_now() {
    return overflows_in({.snmp = snmp_.require(), .snmp6 = snmp6_.read().value_or("")});
  }

  wire::ReceiveCounters read_counters(const Glance& glance) {
    return {.delivered = glance.both("Ip", "InDelivers"),
            .tcp_and_icmp = glance.both("Tcp", "InSegs") + glance.both("Icmp", "InMsgs"),
            .no_socket = glance.both("Udp", "IgnoredMulti") + glance.both("Udp", "NoPorts"),
            .overflows = overflows_in(glance),
            .bad_checksums = glance.both("Udp", "InCsumErrors"),
            .reverse_path = counter_in(netstat_.read().value_or(""), "TcpExt", "IPReversePathFilter"),
            .unassembled = glance.both("Ip", "ReasmFails") + counter_in(glance.sockstat, "FRAG", "inuse") +
                           counter_in(glance.sockstat, "FRAG6", "inuse"),
            .tc_drops = netdevs_.ingress_drops(receiving_)};
  }

  void record_routes(Time now) {
    receiving_ = netdevs_.receiving(netdev_);  // rp_filter may just have been switched on
    std::ifstream table("/proc/net/route");
    for (const wire::Route& route : parse_routes(table)) recorder_.record(now, route);
  }

  void record_settings(Time now, bool whole, bool reread) {
    if (reread) {
      settings_.igmp_max_memberships = sysctl("ipv4/igmp_max_memberships");
      settings_.optmem_max = sysctl("core/optmem_max");
    }
    settings_.firewall = firewall_.tables();
    std::vector<Buffer> frames;
    for (const wire::ReceivingNetdev& netdev : receiving_) frames.push_back(wire::event_frame(netdev));
    frames.push_back(wire::event_frame(settings_));
    if (!whole && frames == settings_frames_) return;
    for (const Buffer& frame : frames) recorder_.record_frame(now, frame);
    settings_frames_ = std::move(frames);
  }

  using Joins = AgedTable<std::pair<std::string, Gid>, wire::GroupJoin>;

  KernelFile dev_{"/proc/net/dev"};
  KernelFile snmp_{"/proc/net/snmp"};
  KernelFile snmp6_{"/proc/net/snmp6"};
  KernelFile netstat_{"/proc/net/netstat"};
  KernelFile sockstat_{"/proc/net/sockstat"};
  KernelFile sockstat6_{"/proc/net/sockstat6"};
  KernelFile igmp_{"/proc/net/igmp"};
  KernelFile igmp6_{"/proc/net/igmp6"};
  KernelFile filters_{"/proc/net/mcfilter"};
  KernelFile filters6_{"/proc/net/mcfilter6"};
  Netlink sock_diag_{NETLINK_SOCK_DIAG};
  Netdevs netdevs_;
  Firewall firewall_;
  std::string netdev_;
  Recorder& recorder_;
  SocketTable sockets_;
  Joins joins_;
  std::vector<wire::ReceivingNetdev> receiving_;
  wire::ReceiveSettings settings_;
  std::vector<Buffer> settings_frames_;
  wire::ReceiveCounters totals_;
  std::tuple<uint64_t, int64_t, int64_t, int64_t, int64_t> signs_;
  std::optional<Time> glanced_;
  std::optional<Time> listed_;
  std::optional<Duration> quickest_;  // glance
  Time settled_ = 0;
  Duration clock_offset_ = 0;
  Duration interval_ = kSocketsInterval;
  Duration work_ = 0;
  uint64_t transmit_drops_ = 0;
  bool stirred_ = false;
  bool overflowed_ = false;
  bool routes_recorded_ = false;
};

}  // namespace

std::unique_ptr<Tap> open_sockets_tap(const TapOptions& options, Recorder& recorder) {
  if (options.netdev.empty()) return nullptr;
  return std::make_unique<SocketsTap>(options, recorder);
}

}  // namespace mcscope::capture

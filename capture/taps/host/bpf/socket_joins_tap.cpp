// Which socket joined which group, and with what source filter. The kernel publishes only each netdev's sum.
#include <array>

#include "base/error.hpp"
#include "capture/os/files.hpp"
#include "capture/taps/host/bpf/socket_program.hpp"
#include "capture/taps/host/bpf/socket_reports.h"
#include "capture/taps/socket/listing.hpp"
#include "capture/taps/socket/netdevs.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kJoinsInterval = 100 * kMillisecond;
// The sockets are walked when a netdev's joins change, and at least this often.
constexpr Duration kWalkInterval = 2 * kSecond;

class SocketJoinsTap final : public Tap {
 public:
  explicit SocketJoinsTap(Recorder& recorder) : recorder_(recorder) {}

  void record_state() override { update(true); }
  void poll() override { update(false); }
  Duration interval() const override { return kJoinsInterval; }

 private:
  using Joins = AgedTable<std::tuple<uint64_t, std::string, Gid>, wire::GroupJoin>;

  void update(bool whole) {
    const Time began = wall_clock();
    std::string tables;
    for (KernelFile& file : tables_) tables += file.read().value_or("");
    const bool changed = std::exchange(last_tables_, tables) != tables;
    // A socket that joins before it binds is walked only once it is bound, hence the one further walk.
    if (std::exchange(changed_, changed) || changed || whole || std::abs(began - walked_) >= kWalkInterval) {
      record(walk(), whole);
      walked_ = began;
    }
  }

  Buffer walk() const {
    const Descriptor iterator(bpf_iter_create(program_.link()));
    if (!iterator) throw os_error("cannot walk the sockets");
    Buffer reports;
    std::array<uint8_t, 8192> piece;
    while (const ssize_t size = read(iterator.get(), piece.data(), piece.size())) {
      if (size < 0 && errno != EAGAIN && errno != EINTR) throw os_error("cannot walk the sockets");
      if (size > 0) append(reports, {piece.data(), static_cast<size_t>(size)});
    }
    return reports;
  }

  void record(Bytes reports, bool whole) {
    const Time now = wall_clock();
    Joins::Listing joins;
    std::map<uint64_t, uint8_t> flags;
    while (reports.size() >= sizeof(join_report)) {
      const auto report = load<join_report>(reports.data());
      const size_t width = report.family == 4 ? 4 : 16;
      if (reports.size() < sizeof report + report.sources * width) break;
      std::string sources;
      for (size_t index = 0; index < report.sources; ++index) {
        const uint8_t* at = &reports[sizeof report + index * width];
        sources += index == 0 ? "" : ",";
        sources += (width == 4 ? Gid::from_ipv4(be32(at)) : Gid::from_bytes(at)).short_text();
      }
      reports = reports.subspan(sizeof report + report.sources * width);
      if (report.inode == 0) continue;  // the kernel's own, such as a tunnel's
      flags[report.inode] = report.flags;
      if (report.family == 0) continue;
      wire::GroupJoin join{.inode = report.inode,
                           .netdev = netdevs_.name_of(report.ifindex),
                           .group = std::bit_cast<Gid>(report.group),
                           .only_included = report.only_sources != 0};
      (join.only_included ? join.included : join.excluded) = sources;
      joins[{join.inode, join.netdev, join.group}] = join;
    }
    joins_.update(recorder_, std::move(joins), now, walked_ == 0 ? 0 : now - walked_, whole);
    for (const auto& [inode, set] : flags) {
      if (const auto before = flags_.find(inode); !whole && before != flags_.end() && before->second == set)
        continue;
      recorder_.record(now, wire::SocketOptions{.inode = inode,
                                                .joins_listed = (set & SOCKET_CUT) == 0,
                                                .own_ipv4_groups = (set & SOCKET_OWN_IPV4) != 0,
                                                .own_ipv6_groups = (set & SOCKET_OWN_IPV6) != 0,
                                                .port_chosen = (set & SOCKET_PORT_CHOSEN) != 0});
    }
    flags_ = std::move(flags);
  }

  SocketProgram program_{"list_joins"};
  Recorder& recorder_;
  std::array<KernelFile, 2> tables_{KernelFile("/proc/net/igmp"), KernelFile("/proc/net/igmp6")};
  Netdevs netdevs_;
  Joins joins_;
  std::map<uint64_t, uint8_t> flags_;
  std::string last_tables_;
  Time walked_ = 0;
  bool changed_ = false;
};

}  // namespace

std::unique_ptr<Tap> open_socket_joins_tap(Recorder& recorder) {
  return std::make_unique<SocketJoinsTap>(recorder);
}

}  // namespace mcscope::capture

// The groups that the kernel has joined: its IGMP and MLD lists, and IPoIB's.
#include <algorithm>
#include <set>

#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/polled_table.hpp"
#include "capture/taps/host/taps.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kGroupsInterval = 250 * kMillisecond;
const std::string kNetdevs = "/sys/class/net/";

class IpGroupsTap final : public Tap {
 public:
  IpGroupsTap(TapOptions options, Recorder& recorder)
      : options_(std::move(options)),
        ip_groups_(wire::HostTable::ip_groups, kGroupsInterval, recorder),
        ipoib_groups_(wire::HostTable::ipoib_groups, kGroupsInterval, recorder) {}

  void record_state() override { update(true); }
  void poll() override { update(false); }
  Duration interval() const override { return kGroupsInterval; }

 private:
  using Table = PolledTable<std::pair<std::string, Gid>, wire::HostGroup>;

  std::set<std::string> netdevs() const {
    std::set<std::string> found;
    const auto add = [&](const std::string& netdev) {
      for (std::string& name : with_uppers(netdev)) found.insert(std::move(name));
    };
    if (!options_.netdev.empty()) add(options_.netdev);
    if (!options_.device.empty()) std::ranges::for_each(ipoib_netdevs(options_.device, options_.port), add);
    return found;
  }

  void update(bool whole) {
    const Duration began = steady_clock();
    const std::set<std::string> watched = netdevs();
    const auto add = [&](Table::Listing& listing, const std::vector<wire::HostGroup>& groups) {
      for (const wire::HostGroup& entry : groups) {
        if (watched.contains(entry.netdev)) listing[{entry.netdev, entry.group}] = entry;
      }
    };

    Table::Listing ip;
    add(ip, parse_igmp(igmp_.require()));
    add(ip, parse_igmp6(igmp6_.read().value_or("")));  // absent without IPv6
    ip_groups_.update(std::move(ip), began, whole);

    Table::Listing ipoib;
    for (const std::string& netdev : watched) {
      if (const auto broadcast = ipoib_mgid(read_text(kNetdevs + netdev + "/broadcast").value_or("")))
        add(ipoib,
            {{.table = wire::HostTable::ipoib_groups, .netdev = netdev, .group = *broadcast, .users = 1}});
    }
    if (ipoib.empty()) return;
    add(ipoib, parse_ipoib_groups(require_text("/proc/net/dev_mcast")));
    ipoib_groups_.update(std::move(ipoib), began, whole);
  }

  KernelFile igmp_{"/proc/net/igmp"};
  KernelFile igmp6_{"/proc/net/igmp6"};
  TapOptions options_;
  Table ip_groups_;
  Table ipoib_groups_;
};

}  // namespace

std::unique_ptr<Tap> open_ip_groups_tap(const TapOptions& options, Recorder& recorder) {
  if (options.netdev.empty() && options.device.empty()) return nullptr;
  return std::make_unique<IpGroupsTap>(options, recorder);
}

}  // namespace mcscope::capture

#include "capture/taps/qos/ethtool.hpp"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/error.hpp"

namespace mcscope::capture {

EthtoolPort::EthtoolPort(std::string netdev)
    : socket_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)), netdev_(std::move(netdev)) {
  if (!socket_) throw os_error("cannot open a socket for ethtool");
}

wire::LinkSettings EthtoolPort::link() const {
  wire::LinkSettings settings{.netdev = netdev_};
  ethtool_cmd command{.cmd = ETHTOOL_GSET};
  if (ask(&command)) {
    const uint32_t megabits = ethtool_cmd_speed(&command);
    if (megabits != 0 && megabits != static_cast<uint32_t>(SPEED_UNKNOWN)) {
      settings.bits_per_second = uint64_t{megabits} * 1'000'000;
    }
  }
  ethtool_pauseparam pause{.cmd = ETHTOOL_GPAUSEPARAM};
  if (ask(&pause)) settings.global_pause = pause.rx_pause != 0 && pause.tx_pause != 0;
  return settings;
}

EthtoolPort::Readings EthtoolPort::statistics() {
  ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
  const uint32_t count = ask(&driver) ? driver.n_stats : 0;
  if (count == 0) return {};
  // The kernel writes as many as the driver has by then, whatever room we declare.
  constexpr size_t kSpareStatistics = 32768;
  const size_t room = size_t{count} + kSpareStatistics;
  names_.resize(std::max(names_.size(), sizeof(ethtool_gstrings) + room * ETH_GSTRING_LEN));
  values_.resize(std::max(values_.size(), sizeof(ethtool_stats) + room * sizeof(uint64_t)));
  store(names_.data(), ethtool_gstrings{.cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_STATS, .len = count});
  store(values_.data(), ethtool_stats{.cmd = ETHTOOL_GSTATS, .n_stats = count});
  if (!ask(names_.data()) || !ask(values_.data())) return {};
  if (load<uint32_t>(&names_[offsetof(ethtool_gstrings, len)]) != count ||
      load<uint32_t>(&values_[offsetof(ethtool_stats, n_stats)]) != count) {
    return {};
  }
  Readings readings;
  for (size_t index = 0; index < count; ++index) {
    const auto* text =
        reinterpret_cast<const char*>(&names_[sizeof(ethtool_gstrings) + index * ETH_GSTRING_LEN]);
    const std::string_view name(text, strnlen(text, ETH_GSTRING_LEN));
    readings.emplace_back(name, load<uint64_t>(&values_[sizeof(ethtool_stats) + index * sizeof(uint64_t)]));
  }
  return readings;
}

bool EthtoolPort::ask(void* command) const {
  ifreq request{};
  netdev_.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = static_cast<char*>(command);
  return ioctl(socket_.get(), SIOCETHTOOL, &request) == 0;
}

}  // namespace mcscope::capture

#include "capture/sources/verbs/port_guard.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/port.hpp"
#include "capture/os/thread.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/qos/ethtool.hpp"
#include "wire/counter_names.hpp"
#include "wire/mad/sysfs_counters.hpp"

namespace mcscope::capture::verbs {
namespace {

constexpr std::chrono::milliseconds kInterval{200};
// A lossless port pauses now and then in normal work. This many readings in a row are no longer that.
constexpr int kLastingReadings = 5;
constexpr double kBusyShareOfLink = 0.25;
constexpr double kBusyPacketRate = 2e6;

using Counters = std::map<std::string, uint64_t>;

// Those of the port's own netdevs, and not of a bond's other adapter.
std::vector<std::string> counted_netdevs(const Port& port) {
  if (!port.ethernet()) return {};
  const std::vector<std::string> others = members_beside(PortNames{port.netdev, port.device, port.number});
  std::vector<std::string> netdevs = lowest_netdevs(port.netdev);
  std::erase_if(netdevs, [&](const std::string& netdev) { return std::ranges::count(others, netdev) != 0; });
  return netdevs;
}

Counters counters_of(const Port& port, const std::vector<std::string>& netdevs) {
  Counters counters;
  for (const char* name : {"port_rcv_data", "port_xmit_data", "port_rcv_packets", "port_xmit_packets",
                           "port_xmit_discards", "excessive_buffer_overrun_errors"}) {
    if (const auto value = parse_number(port.attribute(std::string("counters/") + name)))
      counters[name] = *value;
  }
  for (const std::string& netdev : netdevs) {
    for (const auto& [name, value] : EthtoolPort(netdev).statistics()) counters[name] += value;
  }
  return counters;
}

// mlx5 counts a function's traffic by direction, by kind of address, and for RDMA apart.
std::optional<uint64_t> sum_of_vport(const Counters& counters, std::string_view unit) {
  std::optional<uint64_t> sum;
  for (const auto& [name, value] : counters) {
    if ((name.starts_with("rx_vport_") || name.starts_with("tx_vport_")) && name.ends_with(unit))
      sum = sum.value_or(0) + value;
  }
  return sum;
}

PortCounts read_port(const Port& port, const std::vector<std::string>& netdevs) {
  Counters counters = counters_of(port, netdevs);
  PortCounts counts{static_cast<double>(steady_clock()) / kSecond};
  for (const auto& [name, value] : counters) {
    using enum wire::CounterMeaning::Kind;
    const std::optional<wire::CounterMeaning> meaning = wire::meaning_of_counter(name);
    if (meaning && meaning->kind == port_discard) counts.discards[name] = value;
    if (meaning && meaning->kind == pause_frames && meaning->direction == wire::Direction::out)
      counts.pauses[name] = value;
  }
  // mlx5 lists the physical counters also for a function that may not read them, and leaves them at 0.
  const bool listed_only = counters.contains("rx_bytes_phy");
  if (const uint64_t physical = counters["rx_bytes_phy"] + counters["tx_bytes_phy"]; physical != 0) {
    counts.bytes = physical;
    counts.packets = counters["rx_packets_phy"] + counters["tx_packets_phy"];
    return counts;
  }
  counts.sees_distress = !listed_only && std::ranges::none_of(counters, [](const auto& counter) {
    return wire::mad::is_full_in_sysfs(counter.first, counter.second);
  });
  if ((counts.bytes = sum_of_vport(counters, "_bytes"))) {
    counts.packets = sum_of_vport(counters, "_packets").value_or(0);
  } else if (counters.contains("port_rcv_data")) {
    // On Ethernet the RDMA port and the netdev each count only their own traffic. The former counts words.
    counts.bytes = 4 * (counters["port_rcv_data"] + counters["port_xmit_data"]) + counters["rx_bytes"] +
                   counters["tx_bytes"];
    counts.packets = counters["port_rcv_packets"] + counters["port_xmit_packets"] + counters["rx_packets"] +
                     counters["tx_packets"];
  }
  return counts;
}

// A counter that was reset has not risen.
uint64_t gain(uint64_t from, uint64_t to) { return to > from ? to - from : 0; }

Counters gains(const Counters& before, const Counters& after) {
  Counters risen;
  for (const auto& [name, value] : after) {
    const auto earlier = before.find(name);
    if (earlier != before.end() && value > earlier->second) risen[name] = value - earlier->second;
  }
  return risen;
}

PortCounts rise(const PortCounts& before, const PortCounts& after) {
  PortCounts risen{.seconds = after.seconds - before.seconds,
                   .packets = gain(before.packets, after.packets),
                   .discards = gains(before.discards, after.discards),
                   .pauses = gains(before.pauses, after.pauses),
                   .sees_distress = after.sees_distress};
  if (before.bytes && after.bytes) risen.bytes = gain(*before.bytes, *after.bytes);
  return risen;
}

// The first counter that rose by over twice its usual rise, which took 1/`scale` of the time; empty if none.
std::string unusual(const Counters& risen, const Counters& usual, double scale) {
  for (const auto& [name, count] : risen) {
    const auto known = usual.find(name);
    if (known == usual.end() || static_cast<double>(count) > 2 * scale * static_cast<double>(known->second))
      return fmt::format("{} rose by {}", name, grouped(count));
  }
  return "";
}

}  // namespace

PortCounts measure_port(const Port& port) {
  const std::vector<std::string> netdevs = counted_netdevs(port);
  const PortCounts first = read_port(port, netdevs);
  PortCounts last = first;
  bool pausing = true;
  for (int reading = 0; reading < kLastingReadings && pausing; ++reading) {
    std::this_thread::sleep_for(kInterval);
    const PortCounts before = std::exchange(last, read_port(port, netdevs));
    pausing = !gains(before.pauses, last.pauses).empty();
  }
  PortCounts load = rise(first, last);
  if (!pausing) load.pauses.clear();
  return load;
}

std::string why_busy(const Port& port, const PortCounts& load) {
  if (!load.bytes) return "its counters cannot be read";
  if (!load.discards.empty()) return load.discards.begin()->first + " is rising already";
  if (!load.pauses.empty()) return load.pauses.begin()->first + " keeps rising already";
  const double link_gigabits = std::strtod(port.attribute("rate").c_str(), nullptr);  // "100 Gb/sec (4X EDR)"
  const double gigabits = static_cast<double>(*load.bytes) * 8e-9 / load.seconds;
  const double packet_rate = static_cast<double>(load.packets) / load.seconds;
  if (gigabits <= link_gigabits * kBusyShareOfLink && packet_rate <= kBusyPacketRate) return "";
  return fmt::format("it carries {:.1f} Gb/s and {:.1f} Mpps on a link of {:g} Gb/s", gigabits,
                     packet_rate / 1e6, link_gigabits);
}

PortGuard::PortGuard(Port port, PortCounts usual, bool may_be_busy,
                     std::function<void(const std::string&)> alarm)
    : port_(std::move(port)),
      usual_(std::move(usual)),
      may_be_busy_(may_be_busy),
      netdevs_(counted_netdevs(port_)),
      alarm_(std::move(alarm)),
      thread_(start_thread("guard", [this, first = read_port(port_, netdevs_)] { watch(first); })) {}

PortGuard::~PortGuard() {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  ending_.notify_one();
  thread_.join();
}

void PortGuard::watch(PortCounts last) {
  std::unique_lock lock(mutex_);
  try {
    int strained = 0;  // readings in a row
    while (!ending_.wait_for(lock, kInterval, [this] { return ended_; })) {
      const PortCounts before = std::exchange(last, read_port(port_, netdevs_));
      const PortCounts risen = rise(before, last);
      const double scale = risen.seconds / usual_.seconds;
      if (const std::string why = unusual(risen.discards, usual_.discards, scale); !why.empty())
        return alarm_(why);
      const std::string why = risen.sees_distress || may_be_busy_
                                  ? unusual(risen.pauses, usual_.pauses, scale)
                                  : why_busy(port_, risen);
      strained = why.empty() ? 0 : strained + 1;
      if (strained == kLastingReadings)
        return alarm_(fmt::format("{}, in the last of {} such readings in a row", why, strained));
    }
  } catch (const Error& error) {
    alarm_(error.what());
  }
}

}  // namespace mcscope::capture::verbs

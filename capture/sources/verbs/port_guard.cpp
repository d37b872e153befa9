#include "capture/sources/verbs/port_guard.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/thread.hpp"
#include "capture/taps/qos/ethtool.hpp"
#include "capture/taps/qos/taps.hpp"
#include "wire/counter_names.hpp"

namespace mcscope::capture::verbs {
namespace {

constexpr std::chrono::milliseconds kInterval{200};
constexpr double kBusyShareOfLink = 0.25;
constexpr double kBusyPacketRate = 2e6;

using Counters = std::map<std::string, uint64_t>;

bool is_distress(const std::string& name) {
  const std::optional<wire::CounterMeaning> meaning = wire::meaning_of_counter(name);
  if (!meaning) return false;
  using enum wire::CounterMeaning::Kind;
  return meaning->kind == port_discard ||
         (meaning->kind == pause_frames && meaning->direction == wire::Direction::out);
}

Counters counters_of(const Port& port) {
  Counters counters;
  for (const char* name : {"port_rcv_data", "port_xmit_data", "port_rcv_packets", "port_xmit_packets",
                           "port_xmit_discards", "excessive_buffer_overrun_errors"}) {
    if (const auto value = parse_number(port.attribute(std::string("counters/") + name)))
      counters[name] = *value;
  }
  if (!port.ethernet() || port.netdev.empty()) return counters;
  for (const std::string& netdev : lowest_netdevs(port.netdev)) {
    for (const auto& [name, value] : EthtoolPort(netdev).statistics()) counters[name] += value;
  }
  return counters;
}

PortCounts read_port(const Port& port) {
  Counters counters = counters_of(port);
  PortCounts counts{static_cast<double>(steady_clock()) / kSecond};
  for (const auto& [name, value] : counters) {
    if (is_distress(name)) counts.distress[name] = value;
  }
  if (counters.contains("rx_bytes_phy")) {
    counts.bytes = counters["rx_bytes_phy"] + counters["tx_bytes_phy"];
    counts.packets = counters["rx_packets_phy"] + counters["tx_packets_phy"];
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
PortCounts rise(const PortCounts& before, const PortCounts& after) {
  const auto gain = [](uint64_t from, uint64_t to) { return to > from ? to - from : 0; };
  PortCounts risen{.seconds = after.seconds - before.seconds, .packets = gain(before.packets, after.packets)};
  if (before.bytes && after.bytes) risen.bytes = gain(*before.bytes, *after.bytes);
  for (const auto& [name, value] : after.distress) {
    const auto earlier = before.distress.find(name);
    if (earlier != before.distress.end() && value > earlier->second)
      risen.distress[name] = value - earlier->second;
  }
  return risen;
}

}  // namespace

PortCounts measure_port(const Port& port) {
  const PortCounts before = read_port(port);
  std::this_thread::sleep_for(kInterval);
  return rise(before, read_port(port));
}

std::string why_busy(const Port& port, const PortCounts& load) {
  if (!load.bytes) return "its counters cannot be read";
  if (!load.distress.empty()) return load.distress.begin()->first + " is rising already";
  const double link_gigabits = std::strtod(port.attribute("rate").c_str(), nullptr);  // "100 Gb/sec (4X EDR)"
  const double gigabits = static_cast<double>(*load.bytes) * 8e-9 / load.seconds;
  const double packet_rate = static_cast<double>(load.packets) / load.seconds;
  if (gigabits <= link_gigabits * kBusyShareOfLink && packet_rate <= kBusyPacketRate) return "";
  return fmt::format("it carries {:.1f} Gb/s and {:.1f} Mpps on a link of {:g} Gb/s", gigabits,
                     packet_rate / 1e6, link_gigabits);
}

PortGuard::PortGuard(Port port, PortCounts usual, std::function<void(const std::string&)> alarm)
    : port_(std::move(port)),
      usual_(std::move(usual)),
      alarm_(std::move(alarm)),
      thread_(start_thread("guard", [this, first = read_port(port_)] { watch(first); })) {}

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
    while (!ending_.wait_for(lock, kInterval, [this] { return ended_; })) {
      const PortCounts before = std::exchange(last, read_port(port_));
      const PortCounts risen = rise(before, last);
      for (const auto& [name, count] : risen.distress) {
        const double usual = static_cast<double>(usual_.distress[name]) * risen.seconds / usual_.seconds;
        if (static_cast<double>(count) > 2 * usual)
          return alarm_(fmt::format("{} rose by {}", name, grouped(count)));
      }
    }
  } catch (const Error& error) {
    alarm_(error.what());
  }
}

}  // namespace mcscope::capture::verbs

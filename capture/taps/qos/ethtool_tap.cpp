#include <algorithm>

#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/qos/taps.hpp"
#include "wire/counter_names.hpp"

namespace mcscope::capture {
namespace {

class EthtoolTap : public Tap {
 public:
  EthtoolTap(const std::vector<std::string>& netdevs, Recorder& recorder) : recorder_(recorder) {
    for (const std::string& netdev : netdevs) {
      EthtoolPort port(netdev);
      if (port.statistics().empty() && !port.link().bits_per_second) continue;
      watched_.push_back({.port = std::move(port), .history = CounterHistory(netdev)});
    }
  }

  bool has_ports() const { return !watched_.empty(); }
  void record_state() override { record(true); }
  void poll() override { record(false); }

 private:
  struct Watched {
    EthtoolPort port;
    CounterHistory history;
    wire::LinkSettings link;
  };

  void record(bool all) {
    for (Watched& watched : watched_) {
      if (wire::LinkSettings link = watched.port.link(); all || link != watched.link) {
        recorder_.record(link);
        watched.link = std::move(link);
      }
      const EthtoolPort::Readings readings = watched.port.statistics();
      const Time now = wall_clock();
      for (const wire::NetdevCounter& counter : watched.history.update(now, readings, all)) {
        recorder_.record(now, counter);
      }
    }
  }

  Recorder& recorder_;
  std::vector<Watched> watched_;
};

}  // namespace

std::vector<wire::NetdevCounter> CounterHistory::update(Time now, const EthtoolPort::Readings& readings,
                                                        bool all) {
  // After a failed reading, the next one covers both intervals.
  if (readings.empty()) return {};
  std::vector<wire::NetdevCounter> records;
  std::map<std::string, uint64_t> values;
  for (const auto& [name, value] : readings) {
    if (!wire::meaning_of_counter(name)) continue;
    values[name] = value;
    const auto before = last_.find(name);
    const bool known = before != last_.end();
    if (known && before->second == value && !all) continue;
    records.push_back({.netdev = netdev_,
                       .name = name,
                       .value = value,
                       .rise = known && value > before->second ? value - before->second : 0,
                       .age = known ? std::max<Duration>(now - last_time_, 0) : 0});
  }
  last_ = std::move(values);
  last_time_ = now;
  return records;
}

std::unique_ptr<Tap> open_ethtool_tap(const TapOptions& options, Recorder& recorder) {
  auto tap = std::make_unique<EthtoolTap>(lowest_netdevs(options.netdev), recorder);
  if (!tap->has_ports()) return nullptr;
  return tap;
}

}  // namespace mcscope::capture

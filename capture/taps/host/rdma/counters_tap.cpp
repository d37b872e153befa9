// Polls the counters of an RDMA port in sysfs.
#include "base/error.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/rdma/polled_counters.hpp"
#include "capture/taps/host/taps.hpp"
#include "wire/counter_names.hpp"

namespace mcscope::capture {
namespace {

class CountersTap final : public Tap {
 public:
  CountersTap(const std::filesystem::path& folder, const TapOptions& options, Recorder& recorder)
      : device_(options.device), counters_(options.device, std::max<uint8_t>(options.port, 1), recorder) {
    // Each of these costs a MAD to the firmware, so only those that tell of loss or waiting are read.
    for (const std::string& name : names_in(folder / "counters")) {
      if (wire::meaning_of_counter(name)) files_.push_back(folder / "counters" / name);
    }
    // The driver fetches these all at once. `lifespan` is a setting.
    for (const std::string& name : names_in(folder / "hw_counters")) {
      if (name != "lifespan") files_.push_back(folder / "hw_counters" / name);
    }
    if (files_.empty())
      throw Error("sysfs has no counters of " + device_ + ", as in a container's network namespace");
  }

  void record_state() override { update(true); }
  void poll() override { update(false); }

 private:
  void update(bool whole) {
    const Time began = wall_clock();
    std::map<std::string, uint64_t> readings;
    for (const std::filesystem::path& file : files_) {
      if (const auto value = read_number(file)) readings[file.filename()] = *value;
    }
    if (readings.empty()) throw Error("none of the counters of " + device_ + " can be read");
    counters_.update(readings, began, whole);
  }

  std::string device_;
  std::vector<std::filesystem::path> files_;
  PolledCounters counters_;
};

}  // namespace

std::unique_ptr<Tap> open_counters_tap_in(const std::filesystem::path& folder, const TapOptions& options,
                                          Recorder& recorder) {
  return std::make_unique<CountersTap>(folder, options, recorder);
}

std::unique_ptr<Tap> open_counters_tap(const TapOptions& options, Recorder& recorder) {
  if (options.device.empty()) return nullptr;
  return open_counters_tap_in(rdma_port_folder(options.device, std::max<uint8_t>(options.port, 1)), options,
                              recorder);
}

}  // namespace mcscope::capture

#include "capture/taps/host/rdma/polled_counters.hpp"

#include "wire/events/host.hpp"

namespace mcscope::capture {
namespace {

uint64_t rise_of(const std::string& name, uint64_t before, uint64_t now) {
  if (now >= before) return now - before;
  // mlx5 keeps it in 32 bits. A fall by less than half of that range is a reset.
  const bool wrapped = name == "out_of_buffer" && before <= UINT32_MAX && before - now > UINT32_MAX / 2;
  return wrapped ? static_cast<uint32_t>(now - before) : 0;
}

}  // namespace

void PolledCounters::update(const std::map<std::string, uint64_t>& readings, Time began, bool whole) {
  const Time now = wall_clock();
  for (const auto& [name, value] : readings) {
    const auto [before, first] = last_.try_emplace(name, value);
    if (whole || first || value != before->second) {
      recorder_.record(now, wire::RdmaCounter{.device = device_,
                                              .port = port_,
                                              .name = name,
                                              .value = value,
                                              .rise = rise_of(name, before->second, value),
                                              .age = first ? 0 : now - last_began_});
    }
    before->second = value;
  }
  last_began_ = began;
}

}  // namespace mcscope::capture

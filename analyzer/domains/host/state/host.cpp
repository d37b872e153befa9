#include "analyzer/domains/host/state/host.hpp"

#include <fmt/core.h>

namespace mcscope::analyzer {
namespace {

template <class Index, class Key>
const QpState* latest_by(const std::vector<QpState>& qps, const Index& index, const Key& key, Time time) {
  const QpState* found = nullptr;
  for (auto [entry, end] = index.equal_range(key); entry != end; ++entry) {
    const QpState& qp = qps[entry->second];
    if (found == nullptr || qp.life.from <= time) found = &qp;
  }
  return found;
}

}  // namespace

const QueueState::Sample& QueueState::sample_at(Time time) const {
  return *std::partition_point(samples.begin(), samples.end() - 1,
                               [&](const Sample& one) { return one.time < time; });
}

const Noted<wire::FailedCompletions>* QpState::failed_receive() const {
  const auto found = std::ranges::find_if(failures, [](const auto& one) { return !one.record.sent; });
  return found == failures.end() ? nullptr : &*found;
}

const QpState* HostState::qp_at(PlaceId place, Time time) const {
  return latest_by(qps, qps_by_place, place, time);
}

const QpState* HostState::sender_of(const Stream& stream, Time time) const {
  if (!stream.sender_point || !stream.qpn) return nullptr;
  return latest_by(qps, qps_by_number, std::pair(*stream.sender_point, *stream.qpn), time);
}

const CounterRise* HostState::counter(PointId point, const std::string& name) const {
  const auto found = counters.find({point, name});
  return found == counters.end() ? nullptr : &found->second;
}

std::string qp_text(const Analysis& analysis, const QpState& qp) {
  return qp_text(analysis.points[qp.point], qp.qpn, qp.process, qp.pid);
}

std::string_view name_of(wire::QpPhase phase) {
  constexpr std::array kNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  const auto index = static_cast<size_t>(phase);
  return index < kNames.size() ? kNames[index] : "an unknown state";
}

bool pkeys_match(uint16_t one, uint16_t other) {
  constexpr uint16_t kFullMember = 0x8000;
  return (one | kFullMember) == (other | kFullMember) && ((one | other) & kFullMember) != 0;
}

}  // namespace mcscope::analyzer

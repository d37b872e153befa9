#include "analyzer/domains/ip/state.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

const IpState::Seen* last_before(const std::vector<IpState::Seen>& list, Time time) {
  const auto next = std::partition_point(list.begin(), list.end(),
                                         [&](const IpState::Seen& seen) { return seen.time <= time; });
  return next == list.begin() ? nullptr : &next[-1];
}

const IpState::Querier kNoQuerier;

}  // namespace

const IpState::Querier& IpState::querier_of(PointId point, const Gid& group) const {
  const auto found = queriers.find({point, group.is_ipv4()});
  return found == queriers.end() ? kNoQuerier : found->second;
}

const IpState::Seen* IpState::expired_report(PointId point, const Gid& group, Time time) const {
  const auto found = reports.find({point, group});
  const Seen* report = found == reports.end() ? nullptr : last_before(found->second, time);
  const Querier& querier = querier_of(point, group);
  // Switches differ a little in when they time a membership out.
  if (report == nullptr || time - report->time < querier.interval * 3 / 2) return nullptr;
  const Seen* query = last_before(querier.queries, time);
  return query == nullptr || query->time <= report->time || time - query->time > querier.interval * 3 / 2
             ? report
             : nullptr;
}

}  // namespace mcscope::analyzer

#include "capture/survey/surveyor.hpp"

#include <algorithm>
#include <fstream>

#include "capture/os/clock.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/socket/tables.hpp"

namespace mcscope::capture {

Surveyor::Surveyor(wire::GroupFilter groups, std::string_view backend) {
  std::vector<Gid> ip_groups;
  for (const Gid& named : groups.addresses) {
    if (const auto group = ip_group_of(named)) ip_groups.push_back(*group);
  }
  survey_.rdma_only = backend == "verbs" || backend == "mirror" || backend == "ibdump" ||
                      (!groups.empty() && ip_groups.empty());
  survey_.wanted = std::move(groups);
  survey_.rdma_ports = rdma_ports();
  if (!survey_.rdma_only) watch_.emplace(std::move(ip_groups));
  std::ifstream table("/proc/net/route");
  survey_.routes = parse_routes(table);
  read_netdevs();
  read_joins();
}

void Surveyor::read_netdevs() {
  std::set<std::string> usable;
  for (std::string& name : netdevs_.running()) usable.insert(std::move(name));
  for (const Netdevs::Stacking& pair : netdevs_.stackings()) {
    (pair.partition ? survey_.partitions : survey_.stacked).emplace(pair.lower, pair.upper);
    usable.erase(pair.lower);
  }
  // One that has lost its link keeps its routes, and may be just the one in question.
  for (const wire::Route& route : survey_.routes) {
    if (route.netdev != "lo" && route.netdev != "*") usable.insert(route.netdev);
  }
  survey_.netdevs.assign(usable.begin(), usable.end());
}

void Surveyor::read_joins() {
  for (const auto& joins : {parse_igmp(read_text("/proc/net/igmp").value_or("")),
                            parse_igmp6(read_text("/proc/net/igmp6").value_or(""))}) {
    for (const wire::HostGroup& join : joins) survey_.groups[join.group].joined.insert(join.netdev);
  }
}

void Surveyor::read_traffic(Duration patience) {
  constexpr size_t kMostGroupsKept = 1 << 16;
  if (!watch_) return;
  for (const TrafficWatch::Sighting& seen : watch_->take(patience)) {
    if (survey_.groups.size() >= kMostGroupsKept && !survey_.groups.contains(seen.group)) continue;
    GroupPresence& presence = survey_.groups[seen.group];
    (seen.sent ? presence.sent : presence.arriving).insert(netdevs_.name_of(seen.netdev));
  }
}

void Surveyor::listen() {
  const auto delivered = [&](const auto& entry) {
    const GroupPresence& presence = entry.second;
    return survey_.wanted.names(entry.first) &&
           std::ranges::find_first_of(presence.joined, presence.arriving) != presence.joined.end();
  };
  const Duration deadline = steady_clock() + kSecond;
  while (watch_ && steady_clock() < deadline && std::ranges::none_of(survey_.groups, delivered))
    read_traffic(50 * kMillisecond);
  read_joins();
}

PortChoice Surveyor::choose() {
  if (survey_.netdevs.size() != 1) listen();
  PortChoice choice = choose_port(survey_);
  choice.port = complete_names(choice.port);
  return choice;
}

void Surveyor::update() {
  read_traffic(0);
  read_joins();
}

}  // namespace mcscope::capture

#include "analyzer/align/host_identity.hpp"

#include <algorithm>
#include <set>

#include "analyzer/align/file_names.hpp"
#include "analyzer/align/naming.hpp"
#include "analyzer/align/shared_frames.hpp"

namespace mcscope::analyzer {
namespace {

// The recordings of one machine, or of one network namespace on it.
using Machine = std::vector<NamedDigest*>;

bool watches_a_port(const Digest& digest) {
  return digest.vantage() == wire::Vantage::wire || digest.vantage() == wire::Vantage::mirror;
}

// Absent if either does not say.
std::optional<bool> share_an_address(const Digest& a, const Digest& b) {
  const auto macs_of = [](const Digest& digest) {
    std::set<Mac> macs;
    for (const wire::PortAddress& address : digest.addresses) macs.insert(address.mac.value_or(0));
    macs.erase(0);
    return macs;
  };
  const auto common = [](const auto& first, const auto& second) -> std::optional<bool> {
    if (first.empty() || second.empty()) return std::nullopt;
    return std::ranges::any_of(first, [&](const auto& item) { return second.contains(item); });
  };
  const auto by_mac = common(macs_of(a), macs_of(b));
  if (by_mac == true) return true;
  const auto by_address = common(sending_addresses(a), sending_addresses(b));
  return by_address ? by_address : by_mac;
}

bool are_different_machines(const Digest& a, const Digest& b) {
  const bool one_port = a.start->port == b.start->port && a.vantage() == b.vantage() && watches_a_port(a);
  const bool other_boot =
      a.start->boot_id != b.start->boot_id && !a.start->boot_id.empty() && !b.start->boot_id.empty();
  // Namespaces share a boot ID. A name that the user gave twice on one machine is meant to be one point.
  if (!other_boot) return one_port && a.start->point.empty() && share_an_address(a, b) == false;
  if (a.frames.overlaps(b.frames) && watches_a_port(a) && watches_a_port(b)) return true;
  if (const auto shared = share_an_address(a, b)) return !*shared;
  // A machine that was restarted did not see the same messages before and after.
  SharedMessages messages;
  return a.frames.overlaps(b.frames) || (!messages.add({&a}) && messages.add({&b}, true));
}

// The captures come first, so a program or a snapshot finds the one with its address, else with its boot ID.
std::vector<Machine> sort_into_machines(const std::vector<NamedDigest*>& namesakes) {
  std::vector<Machine> machines;
  for (NamedDigest* recording : namesakes) {
    const Digest& digest = *recording->digest;
    Machine* best = nullptr;
    int best_fit = -1;
    for (Machine& machine : machines) {
      int fit = 0;
      // A ring's files are alike, so its first and its last stand for it.
      for (const NamedDigest* other : {machine.front(), machine.back()}) {
        if (fit < 0 || are_different_machines(digest, *other->digest)) {
          fit = -1;
        } else {
          fit = std::max(fit, 2 * int{other->digest->start->boot_id == digest.start->boot_id} +
                                  int{share_an_address(digest, *other->digest) == true});
        }
      }
      if (fit > best_fit) best = &machine;
      best_fit = std::max(best_fit, fit);
    }
    (best != nullptr ? *best : machines.emplace_back()).push_back(recording);
  }
  return machines;
}

// By their files' names, which the user chose; else by their addresses; else by number.
std::vector<std::string> machine_names(const std::string& name, const std::vector<Machine>& machines,
                                       const std::set<std::string>& taken) {
  if (machines.size() == 1) return {name};
  std::array<std::vector<std::string>, 3> ways;
  for (const Machine& machine : machines) {
    const std::set<Gid> addresses = sending_addresses(*machine[0]->digest);
    const auto ipv4 = std::ranges::find_if(addresses, &Gid::is_ipv4);
    ways[0].push_back(FileName(machine[0]->path).stem);
    ways[1].push_back(addresses.empty()
                          ? name
                          : name + "@" + (ipv4 != addresses.end() ? *ipv4 : *addresses.begin()).short_text());
    ways[2].push_back(name + "@" + std::to_string(ways[2].size() + 1));
  }
  for (const auto& names : ways) {
    const auto is_taken = [&](const std::string& other) { return other != name && taken.contains(other); };
    if (std::set(names.begin(), names.end()).size() == names.size() && std::ranges::none_of(names, is_taken))
      return names;
  }
  return ways.back();
}

// A program's or a snapshot's file belongs to its host's capture: of several, the one with its address.
const NamedDigest* capture_beside(const Digest& digest, const std::vector<NamedDigest*>& captures) {
  const NamedDigest* best = nullptr;
  bool several = false;
  for (const NamedDigest* other : captures) {
    if (other->digest->start->boot_id != digest.start->boot_id) continue;
    const std::set<Gid> addresses = sending_addresses(*other->digest);
    if (std::ranges::any_of(sending_addresses(digest),
                            [&](const Gid& own) { return addresses.contains(own); }))
      return other;
    several = several || (best != nullptr && best->point != other->point);
    best = other;
  }
  return several ? nullptr : best;
}

// Each captured port is a point; a mirror's device and the netdev beside it count as one port.
void name_ports(const Machine& machine, const std::string& name) {
  std::map<wire::Vantage, std::set<std::string>> ports;
  for (const NamedDigest* recording : machine) {
    const wire::CaptureStart& start = *recording->digest->start;
    if (start.point.empty() && watches_a_port(*recording->digest)) ports[start.vantage].insert(start.port);
  }
  for (NamedDigest* recording : machine) {
    const wire::CaptureStart& start = *recording->digest->start;
    recording->point =
        start.point.empty() && ports[start.vantage].size() > 1 ? name + ":" + start.port : name;
  }
}

}  // namespace

void name_by_hosts(const std::vector<NamedDigest*>& recordings,
                   const std::vector<NamedDigest*>& named_by_hand) {
  std::map<std::string, std::vector<NamedDigest*>> by_name;
  std::set<std::string> taken;
  for (NamedDigest* recording : recordings) {
    const wire::CaptureStart& start = *recording->digest->start;
    by_name[*taken.insert(start.point.empty() ? start.host : start.point).first].push_back(recording);
  }
  for (auto& [name, namesakes] : by_name) {
    std::stable_partition(namesakes.begin(), namesakes.end(),
                          [](const NamedDigest* each) { return watches_a_port(*each->digest); });
    const std::vector<Machine> machines = sort_into_machines(namesakes);
    const std::vector<std::string> names = machine_names(name, machines, taken);
    taken.insert(names.begin(), names.end());
    for (size_t i = 0; i < machines.size(); ++i) name_ports(machines[i], names[i]);
  }

  std::map<std::string, std::vector<NamedDigest*>> captures_by_host;
  for (const auto* list : {&recordings, &named_by_hand}) {
    for (NamedDigest* recording : *list) {
      const Digest& digest = *recording->digest;
      if (digest.start && watches_a_port(digest)) captures_by_host[digest.start->host].push_back(recording);
    }
  }
  for (NamedDigest* recording : recordings) {
    const Digest& digest = *recording->digest;
    if (watches_a_port(digest) || !digest.start->point.empty()) continue;
    if (const NamedDigest* capture = capture_beside(digest, captures_by_host[digest.start->host]))
      recording->point = capture->point;
  }
}

}  // namespace mcscope::analyzer

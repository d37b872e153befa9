#include "capture/snapshot/directory.hpp"

#include <fmt/core.h>

namespace mcscope::capture {
namespace {

using Result = SaTable::Result;

// Offsets and component bits of the records.
namespace member {
constexpr size_t kSize = 52, kMgidAt = 0, kPortAt = 16, kMlidAt = 36, kStateAt = 48;
constexpr uint64_t kByMgid = 1 << 0, kByPort = 1 << 1, kByMlid = 1 << 3, kByState = 1 << 16;
}  // namespace member
namespace path {
constexpr size_t kSize = 64, kDestinationAt = 8, kSourceAt = 24, kNumberAt = 49, kPkeyAt = 50;
constexpr uint64_t kMask = 1 << 2 | 1 << 3 | 1 << 12 | 1 << 13;
}  // namespace path
namespace node {
constexpr size_t kSize = 108, kPortGuidAt = 24;
}

constexpr int kPathsPerPartition = 3;
constexpr const char* kSilent = "the SA did not answer";

// Every combination of the four bits, the usual ones first.
constexpr std::array<uint8_t, 15> kJoinStates{1, 8, 4, 2, 9, 5, 3, 6, 7, 10, 11, 12, 13, 14, 15};

struct Unanswered {
  std::string gap;
};

std::string gap_of(const SaTable& table) {
  switch (table.result) {
    case Result::whole: return "";
    case Result::cut: return "a table came back cut";
    case Result::refused: return fmt::format("the SA refused with status {:#06x}", table.status);
    case Result::silent: break;
  }
  return kSilent;
}

}  // namespace

SaTable Directory::ask(const Wanted& wanted) {
  std::array<uint8_t, member::kSize> record{};
  store(&record[member::kMgidAt], wanted.mgid.value_or(Gid{}));
  store(&record[member::kPortAt], wanted.port.value_or(Gid{}));
  put_be16(&record[member::kMlidAt], wanted.mlid.value_or(0));
  record[member::kStateAt] = wanted.join_state.value_or(0);
  const uint64_t mask = (wanted.mgid ? member::kByMgid : 0) | (wanted.port ? member::kByPort : 0) |
                        (wanted.mlid ? member::kByMlid : 0) | (wanted.join_state ? member::kByState : 0);
  SaTable table =
      client_.table(IB_SA_ATTR_MCRECORD, mask, record, wanted.key != 0 ? wanted.key : needed_key_);
  for (const Buffer& found : table.records) {
    const Gid mgid = Gid::from_bytes(&found[member::kMgidAt]);
    const Gid port = Gid::from_bytes(&found[member::kPortAt]);
    mlids_[mgid] = be16(&found[member::kMlidAt]);
    if (!port.empty()) memberships_.emplace(mgid, port);
  }
  return table;
}

// First without the key, because only then are groups without members listed.
SaTable Directory::ask_for_groups() {
  SaTable table = ask({});
  if (table.records.empty() && !table.whole() && options_.port.link_up) sm_absence_ = client_.sm_absence();
  if (table.result != Result::silent || !options_.port.link_up || !sm_absence_.empty()) return table;
  if (options_.keys.sa_key != 0) table = ask({.key = options_.keys.sa_key});
  if (table.result != Result::silent) {
    needed_key_ = options_.keys.sa_key;
    return table;
  }
  notes_.push_back(
      fmt::format("the SA runs, but sent no table of groups. With sa_enhanced_trust_model it ignores whoever "
                  "lacks its key: "
                  "{}. A very large table may need a longer --timeout",
                  options_.keys.sa_key == 0 ? "give --keys" : "check the key"));
  return table;
}

Listing Directory::read_groups() {
  const SaTable table = ask_for_groups();
  answers_ = table.result != Result::silent;
  std::string gap = gap_of(table);
  if (table.result == Result::cut) {
    notes_.emplace_back("the table of groups came back cut, so it was asked for again MLID by MLID");
    gap.clear();
    const unsigned pool = subnet_.mlid_pool();
    for (unsigned index = 0; index < pool && gap != kSilent; ++index) {
      const SaTable part = ask({.mlid = static_cast<uint16_t>(IB_MIN_MCAST_LID + index)});
      if (!part.whole()) gap = gap_of(part);
    }
  }
  all_groups_ = gap.empty();
  if (all_groups_ && needed_key_ != 0)
    gap = "the SA answers only with its key, and then omits groups without members";
  return {mlids_.size(), gap};
}

std::set<uint64_t> Directory::port_guids(bool& all) {
  std::set<uint64_t> guids{options_.port.gid.guid()};
  for (const EndPort& end : subnet_.end_ports()) guids.insert(end.guids.begin(), end.guids.end());
  all = subnet_.whole();
  if (all) return guids;
  // A fabric that ignores our SMPs may still list its nodes.
  const SaTable nodes =
      client_.table(IB_SA_ATTR_NODERECORD, 0, std::array<uint8_t, node::kSize>{}, needed_key_);
  for (const Buffer& found : nodes.records) guids.insert(be64(&found[node::kPortGuidAt]));
  all = nodes.whole();
  return guids;
}

std::set<Gid> Directory::matching(Wanted wanted, const std::set<Gid>& candidates) {
  const SaTable table = ask(wanted);
  const bool can_narrow = table.result == Result::cut && !wanted.mgid;
  if (!table.whole() && !can_narrow) throw Unanswered{gap_of(table)};
  std::set<Gid> groups;
  for (const Buffer& found : table.records) groups.insert(Gid::from_bytes(&found[member::kMgidAt]));
  if (table.whole()) return groups;

  cut_for_port_ = true;
  for (const Gid& mgid : candidates) {
    wanted.mgid = mgid;
    if (!groups.contains(mgid)) groups.merge(matching(wanted, {}));
  }
  return groups;
}

void Directory::deduce_states(const Gid& port, std::set<Gid> groups) {
  std::erase_if(groups, [&](const Gid& mgid) { return memberships_.contains({mgid, port}); });
  for (const uint8_t state : kJoinStates) {
    if (groups.empty()) return;
    for (const Gid& mgid : matching({.port = port, .join_state = state}, groups)) {
      if (groups.erase(mgid) == 0) continue;
      memberships_.emplace(mgid, port);
      recorder_.record(wire::DeducedMember{.mgid = mgid, .port = port, .join_state = state});
    }
  }
}

Listing Directory::read_members_by_port(uint64_t key) {
  std::set<Gid> known;
  for (const auto& [mgid, mlid] : mlids_) known.insert(mgid);
  bool all_ports = false;
  try {
    for (const uint64_t guid : port_guids(all_ports)) {
      const Gid port = Gid::from_halves(options_.port.gid.prefix(), guid);
      deduce_states(port, matching({.port = port, .key = key}, known));
    }
  } catch (const Unanswered& unanswered) {
    return {memberships_.size(), unanswered.gap};
  }
  if (cut_for_port_ && !all_groups_) return {memberships_.size(), "a table came back cut"};
  return {memberships_.size(), all_ports ? "" : "only the ports that were found could be asked about"};
}

Listing Directory::read_members() {
  if (!answers_) return {0, kSilent};
  if (options_.keys.sa_key == 0) return read_members_by_port(0);

  const SaTable table = ask({.key = options_.keys.sa_key});
  // An SA that does not trust us may answer as it does without a key: groups, but no ports.
  const bool trusted = !memberships_.empty() || (table.whole() && table.records.empty());
  if (trusted && table.whole()) return {memberships_.size(), ""};
  notes_.push_back(
      fmt::format("{}, so members were asked for port by port",
                  trusted ? "the table of members came back cut" : "the SA did not accept the SM_Key"));
  return read_members_by_port(trusted ? options_.keys.sa_key : 0);
}

std::set<uint16_t> Directory::own_partitions() const {
  std::set<uint16_t> partitions;
  for (const uint16_t pkey : client_.local().pkeys) partitions.insert(pkey & 0x7fff);
  partitions.erase(0);
  // The port's own table is newer than the kernel's copy.
  for (const EndPort& end : subnet_.end_ports()) {
    if (end.port->guid == options_.port.gid.guid() && !end.partitions.empty()) partitions = end.partitions;
  }
  return partitions;
}

std::set<uint16_t> Directory::hidden_partitions() const {
  std::set<uint16_t> hidden;
  for (const EndPort& end : subnet_.end_ports()) hidden.insert(end.partitions.begin(), end.partitions.end());
  for (const uint16_t partition : own_partitions()) hidden.erase(partition);
  return hidden;
}

// An SA that keeps its tables from us still gives a path between two named ports.
Listing Directory::read_paths() {
  if (!answers_ && (!options_.port.link_up || !sm_absence_.empty())) return {0, kSilent};
  Listing result;
  for (const uint16_t partition : own_partitions()) {
    std::vector<uint64_t> peers;
    for (const EndPort& end : subnet_.end_ports()) {
      const bool adapter = end.port->node->type == IB_NODE_CA && end.port->guid != options_.port.gid.guid();
      if (adapter && end.partitions.contains(partition)) peers.push_back(end.port->guid);
    }
    if (peers.empty()) peers.push_back(options_.port.gid.guid());
    peers.resize(std::min<size_t>(peers.size(), kPathsPerPartition));

    for (const uint64_t peer : peers) {
      std::array<uint8_t, path::kSize> record{};
      store(&record[path::kDestinationAt], Gid::from_halves(options_.port.gid.prefix(), peer));
      store(&record[path::kSourceAt], options_.port.gid);
      record[path::kNumberAt] = 1;
      put_be16(&record[path::kPkeyAt], partition | 0x8000);
      const SaTable table = client_.table(IB_SA_ATTR_PATHRECORD, path::kMask, record);
      result.count += table.records.size();
      if (!table.whole()) result.gap = gap_of(table);
      if (table.result == Result::silent) return result;
    }
  }
  return result;
}

}  // namespace mcscope::capture

// --backend mirror, for the groups that --group names.
#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "base/text.hpp"
#include "capture/sources/verbs/mirror_qp.hpp"
#include "capture/sources/verbs/sources.hpp"

namespace mcscope::capture::verbs {
namespace {

constexpr uint32_t kIpoibQkey = 0x0b1b;

// The partition that the user, the groups or the netdev name; else the port's first.
uint16_t partition_of(Port port, const SourceOptions& options) {
  if (options.pkey) return *options.pkey;
  for (const Gid& group : options.groups.addresses) {
    if (const std::optional<uint16_t> pkey = pkey_of(group)) return *pkey;
  }
  if (!options.netdev.empty()) port.netdev = options.netdev;
  if (const auto pkey = parse_number(port.netdev_attribute("pkey"))) return static_cast<uint16_t>(*pkey);
  return pkey_at(port, 0);
}

// The MGID that rdma_cm gives an IP group on this port; an MGID stays as it is.
Gid mgid_of(const Port& port, const Gid& group, uint16_t pkey) {
  if (port.ethernet()) {
    const bool v2 = std::ranges::count(port.gids, IBV_GID_TYPE_ROCE_V2, &PortGid::type) > 0;
    return group.is_ipv4() && !v2 ? Gid::from_halves(0xff0eULL << 48, group.guid()) : group;
  }
  const uint64_t partition = static_cast<uint64_t>(pkey | kFullMember) << 16;
  return group.is_ipv4() ? Gid::from_halves(0xff124001ULL << 32 | partition, group.ipv4() & 0x0fffffff)
                         : group;
}

// Without a join, the user's MLIDs go with the MGIDs in the order given.
std::vector<GroupAddress> unjoined_groups(const Port& port, const wire::GroupFilter& named, uint16_t pkey) {
  const bool has_mlids = !port.ethernet() && named.mlids.size() == named.addresses.size();
  if (!port.ethernet() && !has_mlids && !port.driver.starts_with("mlx")) {
    throw Error(port.device +
                " attaches by MLID too: give --group MGID --group MLID for each group, or --join");
  }
  std::vector<GroupAddress> groups;
  for (const Gid& group : named.addresses) {
    const uint16_t mlid = has_mlids ? named.mlids[groups.size()] : 0;
    groups.push_back({mgid_of(port, group, pkey), mlid, is_ipoib_group(group) ? kIpoibQkey : RDMA_UDP_QKEY});
  }
  return groups;
}

uint32_t common_qkey(const std::vector<GroupAddress>& groups) {
  for (const GroupAddress& group : groups) {
    if (group.qkey == groups.front().qkey) continue;
    throw Error(fmt::format("a QP has one Q_Key, but {} has {:#x} and {} has {:#x}: capture them apart",
                            group_text(groups.front().mgid), groups.front().qkey, group_text(group.mgid),
                            group.qkey));
  }
  return groups.front().qkey;
}

class Mirror : public Source {
 public:
  Mirror(const Port& port, const SourceOptions& options)
      : port_(port),
        pkey_(partition_of(port, options)),
        groups_(options.join ? join(options) : unjoined_groups(port, options.groups, pkey_)),
        qkey_(options.qkey ? *options.qkey : common_qkey(groups_)),
        qp_(port, qkey_, pkey_, options.buffer_size) {
    for (const GroupAddress& group : groups_) qp_.attach(group);
  }

  SourceInfo info() const override {
    SourceInfo info = mirror_info(port_, qp_);
    std::vector<std::string> names;
    names.reserve(groups_.size());
    for (const GroupAddress& group : groups_) names.push_back(group_text(group.mgid));
    info.notes.push_back(
        fmt::format("QP {} mirrors {} with Q_Key {:#x}; packets with another Q_Key do not reach it",
                    qp_.receiver().qp()->qp_num, listed(names), qkey_));
    info.notes.emplace_back(
        memberships_.empty()
            ? "it has not joined, so it receives only while a program keeps this port a member"
            : "--join changes the fabric: this port is a member until the capture ends, which "
              "draws the traffic here and hides a program's missing join");
    return info;
  }

  void enter_thread(uint32_t /*queue*/) override { move_near(port_); }

  std::span<const Received> receive(uint32_t /*queue*/) override {
    const std::span<const Received> burst = qp_.receive();
    if (burst.empty() && !lost_.empty()) throw Error(lost_);
    return burst;
  }

  SourceStatus status(Recorder& recorder) override {
    try {
      for (Membership& membership : memberships_) membership.check_events();
    } catch (const Error& error) {
      lost_ = error.what();
    }
    return qp_.receiver().status(recorder);
  }

 private:
  std::vector<GroupAddress> join(const SourceOptions& options) {
    std::vector<GroupAddress> groups;
    for (const Gid& group : options.groups.addresses) {
      memberships_.emplace_back(port_, options.netdev.empty() ? port_.netdev : options.netdev, group);
      groups.push_back(memberships_.back().address());
    }
    return groups;
  }

  const Port port_;
  std::list<Membership> memberships_;
  const uint16_t pkey_;
  const std::vector<GroupAddress> groups_;
  const uint32_t qkey_;
  MirrorQp qp_;
  std::string lost_;
};

}  // namespace

std::unique_ptr<Source> open_mirror(const Port& port, const SourceOptions& options) {
  if (options.groups.empty() && !options.join && !options.qkey && !options.pkey)
    return open_following_mirror(port, options);
  if (options.groups.addresses.empty()) {
    throw Error(
        "an MLID, --join, --qkey and --pkey go with named groups: name each with --group, by its MGID or IP "
        "address");
  }
  return std::make_unique<Mirror>(port, options);
}

}  // namespace mcscope::capture::verbs

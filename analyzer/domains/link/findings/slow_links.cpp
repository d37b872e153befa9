// slow-link: InfiniBand links below their width, their speed or a group's rate.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/link/findings/diagnoses.hpp"
#include "analyzer/domains/link/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace mad = wire::mad;

// What both ends say of a cable. `near` is a switch's port if either is.
struct Cable {
  PortRef near;
  std::optional<PortRef> far;
  mad::LinkMode mode;
  uint32_t rate_mbps = 0;
  FrameRef at;
};

bool is_up(const FabricPort& port) {
  const auto* state = port.state.at(kForever);
  return !port.rate_mbps.changes.empty() && (state == nullptr || state->value != mad::PortState::down);
}

mad::LinkMode mode_of(const FabricPort* port) {
  const auto* mode = port != nullptr ? port->mode.at(kForever) : nullptr;
  return mode != nullptr ? mode->value : mad::LinkMode{};
}

std::vector<Cable> cables_of(const FabricState& fabric) {
  std::map<PortRef, Cable> cables;
  for (NodeId node = 0; node < fabric.nodes.size(); ++node) {
    const bool is_switch = fabric.nodes[node].is_switch;
    for (const auto& [number, port] : fabric.nodes[node].ports) {
      const PortRef ref{node, number};
      // A port that another input knows better has moved there.
      const auto home = fabric.port_by_guid.find(port.guid);
      if (number == 0 || !is_up(port) || (home != fabric.port_by_guid.end() && home->second != ref)) continue;
      Cable cable{ref, port.peer, mode_of(&port), port.rate_mbps.changes.back().value,
                  port.rate_mbps.changes.back().at};
      const mad::LinkMode other = mode_of(port.peer ? fabric.port(*port.peer) : nullptr);
      cable.mode.most_lanes = std::min(cable.mode.most_lanes, other.most_lanes);
      cable.mode.most_lane_mbps = std::min(cable.mode.most_lane_mbps, other.most_lane_mbps);
      if (port.peer && !is_switch) cable.near = *port.peer, cable.far = ref;
      cables.try_emplace(std::min(ref, port.peer.value_or(ref)), cable);
    }
  }
  std::vector<Cable> list;
  list.reserve(cables.size());
  for (const auto& [key, cable] : cables) list.push_back(cable);
  return list;
}

struct Need {
  const FabricGroup* group = nullptr;
  const GroupLife* life = nullptr;
  uint32_t rate_mbps = 0;
  bool carried = false;  // else the port cannot join it
};

class SlowLinkDiagnosis {
 public:
  SlowLinkDiagnosis(const Analysis& analysis, Conclusions& out)
      : analysis_(analysis), fabric_(*analysis.fabric), out_(out), cables_(cables_of(fabric_)) {
    for (const Cable& cable : cables_) {
      wide_ += cable.mode.lanes > 1 ? 1 : 0;
      fastest_lane_ = std::max(fastest_lane_, cable.mode.lane_mbps);
    }
    for (const FabricGroup& group : fabric_.groups) {
      const GroupLife* life = group.lives.empty() ? nullptr : &group.lives.back();
      if (life != nullptr && life->has(mad::component::kRate) && analysis.options.groups.admits(group.mgid))
        needs_.push_back({&group, life, mad::rate_mbps(life->record.rate)});
    }
    std::ranges::stable_sort(needs_, std::greater{}, &Need::rate_mbps);
  }

  void run() {
    for (const Cable& cable : cables_) {
      const std::string shortfall = shortfall_of(cable);
      const std::optional<Need> need = unmet_need(cable);
      if (need || !shortfall.empty()) report(cable, shortfall, need);
    }
  }

 private:
  // "1x instead of 4x". A fabric whose links are all held at one speed is meant to be so.
  std::string shortfall_of(const Cable& cable) const {
    constexpr size_t kFewLinks = 3;
    const mad::LinkMode& mode = cable.mode;
    if (mode.lanes == 0) return {};
    if (mode.lanes < std::min<uint32_t>(mode.most_lanes, 4))
      return fmt::format("{}x instead of {}x", mode.lanes, std::min<uint32_t>(mode.most_lanes, 4));
    if (mode.most_lanes == 0 && mode.lanes == 1 && wide_ * 2 > cables_.size())
      return "1x, while most links are wider";
    const bool faster_in_use = fastest_lane_ >= mode.most_lane_mbps || cables_.size() <= kFewLinks;
    if (mode.lane_mbps != 0 && mode.lane_mbps < mode.most_lane_mbps && faster_in_use)
      return fmt::format("{} a lane instead of {}", mad::speed_text(mode.lane_mbps),
                         mad::speed_text(mode.most_lane_mbps));
    return {};
  }

  std::optional<PortRef> adapter_of(const Cable& cable) const {
    const PortRef end = cable.far.value_or(cable.near);
    return fabric_.nodes[end.node].is_switch ? std::nullopt : std::optional(end);
  }

  bool was_refused(uint64_t guid, const Gid& mgid) const {
    return std::ranges::any_of(analysis_.findings, [&](const Finding& finding) {
      return finding.code == kJoinRejected && finding.mgid == mgid && finding.gid &&
             finding.gid->guid() == guid;
    });
  }

  // Every IPoIB host needs its partitions' broadcast groups. Without its P_Keys, only the default one is
  // known.
  static bool needs_for_ipoib(const FabricPort& port, const Gid& mgid) {
    const auto pkey = pkey_of(mgid);
    if (!pkey || !is_broadcast(mgid)) return false;
    const auto same = [&](uint16_t key) { return ((key ^ *pkey) & 0x7fff) == 0; };
    const auto keys = port.pkeys(kForever);
    return keys ? std::ranges::any_of(*keys, same) : same(0x7fff);
  }

  std::optional<Need> unmet_need(const Cable& cable) const {
    const auto adapter = adapter_of(cable);
    for (Need need : needs_) {
      if (need.rate_mbps <= cable.rate_mbps) break;
      if (!adapter) {
        need.carried =
            fabric_.nodes[cable.near.node].table.ports(need.life->record.mlid, kForever)[cable.near.number];
        if (need.carried) return need;
        continue;
      }
      const FabricPort& port = *fabric_.port(*adapter);
      need.carried = std::ranges::any_of(need.group->periods, [&](const MemberPeriod& period) {
        return period.gid.guid() == port.guid && period.when.contains(kForever);
      });
      if (need.carried || needs_for_ipoib(port, need.group->mgid) || was_refused(port.guid, need.group->mgid))
        return need;
    }
    return std::nullopt;
  }

  void report(const Cable& cable, const std::string& shortfall, const std::optional<Need>& need) {
    const std::string link = cable.far
                                 ? fmt::format("the link between {} and {}", fabric_.port_name(cable.near),
                                               fabric_.port_name(*cable.far))
                                 : "the link of " + fabric_.port_name(cable.near);
    const std::string rate = mad::speed_text(cable.rate_mbps);
    Finding finding{
        .code = kSlowLink,
        .confidence = cable.mode.most_lanes != 0 || need ? Confidence::proven : Confidence::likely,
        .summary = shortfall.empty() ? fmt::format("{} runs at {}", link, rate)
                                     : fmt::format("{} runs at {} ({})", link, rate, shortfall),
        .fix = "reseat or replace the cable, then reset the port with `ibportstate`",
        .count = 1,
        .evidence = {{cable.at, "the link's rate is " + rate}}};
    const auto adapter = adapter_of(cable);
    if (const uint64_t guid = adapter ? fabric_.port(*adapter)->guid : 0; guid != 0) {
      finding.gid = Gid::from_halves(fabric_.subnet_prefix, guid);
      finding.point = analysis_.owner_of(*finding.gid);
    }
    // A bad cable is a fault of its own; a rate that many sound links lack is one fault of the group.
    if (!shortfall.empty()) finding.where = location_of(fabric_, cable.near);
    if (need) {
      const std::string needed = mad::speed_text(need->rate_mbps);
      finding.mgid = need->group->mgid;
      finding.summary +=
          fmt::format(", below the {} of {}, so {}", needed, group_text(need->group->mgid),
                      need->carried ? "its senders can outrun it" : "the port cannot join that group");
      finding.evidence.push_back({need->life->at, "the group's rate is " + needed});
      if (!need->carried) finding.severity = Severity::error;
      if (shortfall.empty()) {
        finding.fix =
            "if the link should be faster, reseat or replace its cable; else lower `rate=` in "
            "partitions.conf and restart the SM";
      }
      if (adapter && !need->carried && explain_refusals(finding, *adapter)) {
        if (shortfall.empty()) return;
        finding.severity = Severity::info;
      }
    }
    out_.findings.push_back(std::move(finding));
  }

  // The refusal and its reason are one fault. A kernel's log names a host instead of a port.
  bool explain_refusals(const Finding& slow, PortRef adapter) {
    const std::string& description = fabric_.nodes[adapter.node].description;
    const std::string host = description.substr(0, description.find(' '));
    bool any = false;
    for (size_t index = 0; index < analysis_.findings.size(); ++index) {
      const Finding& refused = analysis_.findings[index];
      if (refused.code != kJoinRejected || refused.severity == Severity::info ||
          (refused.mgid && refused.mgid != slow.mgid))
        continue;
      const bool its_port = refused.gid ? slow.gid && refused.gid->guid() == slow.gid->guid()
                                        : !host.empty() && refused.host == host;
      if (!its_port) continue;
      out_.corroborations.push_back(
          {.finding = index, .details = {slow.summary}, .fix = slow.where || !refused.gid ? slow.fix : ""});
      any = true;
    }
    return any;
  }

  const Analysis& analysis_;
  const FabricState& fabric_;
  Conclusions& out_;
  std::vector<Cable> cables_;
  std::vector<Need> needs_;  // the fastest first
  size_t wide_ = 0;
  uint32_t fastest_lane_ = 0;
};

}  // namespace

void diagnose_slow_links(const Analysis& analysis, Conclusions& out) {
  if (analysis.fabric) SlowLinkDiagnosis(analysis, out).run();
}

}  // namespace mcscope::analyzer

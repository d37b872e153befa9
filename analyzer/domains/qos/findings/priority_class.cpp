// untagged-priority and lossy-priority: traffic that misses the lossless class.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <set>

#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "analyzer/domains/qos/kinds.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Transport;

// Discovery, routing and time protocols, which nobody puts in a lossless class.
bool is_housekeeping(const Stream& stream) {
  if (stream.qpn) return false;
  if (!stream.group.is_ipv4()) return (stream.group.bytes[1] & 0xf) <= 2;
  return stream.group.ipv4() >> 9 == 0xe0000000 >> 9 || stream.group.ipv4() >> 8 == 0xefffff;
}

std::optional<uint8_t> dscp_of(const FlowPriority& flow) {
  const Marking& marking = flow.seen.marking;
  if (!marking.traffic_class || marking.transport == Transport::roce_v1) return std::nullopt;
  return *marking.traffic_class >> 2;
}

uint8_t pcp_of(const FlowPriority& flow) {
  return flow.seen.marking.vlan ? flow.seen.marking.pcp.value_or(0) : 0;
}

// The entries that are nearest to how the sender marked the flow. Without the sender's own view, a tag seen
// anywhere is taken to be its own.
std::vector<const FlowPriority*> origin_of(Flow flow) {
  const auto rank = [](const FlowPriority& entry) {
    return std::tuple(entry.at_sender && entry.priority, entry.seen.marking.vlan.has_value(),
                      entry.priority.has_value());
  };
  const PlaceId place = std::ranges::max(flow, {}, rank).place;
  std::vector<const FlowPriority*> entries;
  for (const FlowPriority& entry : flow) {
    if (entry.place == place && entry.priority) entries.push_back(&entry);
  }
  return entries;
}

// A tag with a priority downstream means that the switch sets it, or that the capture lost the sender's.
bool gains_priority(Flow flow, const FlowPriority& origin) {
  return origin.untagged && std::ranges::any_of(flow, [&](const FlowPriority& other) {
           return pcp_of(other) != 0 && other.lossless.value_or(true) &&
                  other.seen.when.overlaps(origin.seen.when);
         });
}

class ClassDiagnosis {
 public:
  explicit ClassDiagnosis(const Analysis& analysis) : analysis_(analysis), qos_(*analysis.state<QosState>()) {
    for (const FlowPriority& entry : qos_.flows) {
      if (pcp_of(entry) == 0 && (entry.stream || dscp_of(entry).value_or(0) == 0)) continue;
      const Gid group = entry.stream ? entry.destination : Gid{};
      for (const Host& host : hosts_of(entry)) marked_.try_emplace({host, group}, &entry);
    }
  }

  void run(Conclusions& out) {
    for (const Flow flow : qos_.by_flow()) {
      const std::optional<StreamId> stream = flow.front().stream;
      if (stream && is_housekeeping(analysis_.streams[*stream])) continue;
      for (const FlowPriority* origin : origin_of(flow)) {
        if (origin->lossless.value_or(false)) {
          check_receivers(flow, *origin);
        } else if (!gains_priority(flow, *origin)) {
          check_origin(flow, *origin);
        }
      }
    }
    explain_losses(out);
    ask_about_disputes(out);
    findings_.move_to(out);
  }

 private:
  using Host = std::pair<char, uint64_t>;  // by its point, or by its MAC

  const PortQos& qos_at(const FlowPriority& entry) const {
    return qos_.settings[entry.settings].ports[analysis_.places[entry.place].point];
  }

  std::optional<PointId> sender_of(const FlowPriority& entry) const {
    if (entry.at_sender) return analysis_.places[entry.place].point;
    return entry.stream ? analysis_.streams[*entry.stream].sender_point : analysis_.owner_of(entry.source);
  }

  std::vector<Host> hosts_of(const FlowPriority& entry) const {
    if (const auto sender = sender_of(entry)) return {{'p', *sender}, {'m', entry.seen.marking.source_mac}};
    return {{'m', entry.seen.marking.source_mac}};
  }

  // Another flow of the same host that carries a priority: to that group, or unicast for an empty one.
  const FlowPriority* marked_sibling(const FlowPriority& entry, const Gid& group) const {
    for (const Host& host : hosts_of(entry)) {
      const auto found = host == Host{'m', 0} ? marked_.end() : marked_.find({host, group});
      if (found != marked_.end()) return found->second;
    }
    return nullptr;
  }

  Evidence sighting(const FlowPriority& entry) const {
    return {entry.seen.first, fmt::format("{}: {}", flow_text(analysis_, entry), marking_text(entry))};
  }

  void check_origin(Flow flow, const FlowPriority& origin) {
    const PortQos& own = qos_at(origin);
    const PortQos& port_qos = own.has_lossless_class() ? own : qos_.settings[origin.settings].network;
    const bool by_dscp = own.trust == Trust::dscp && dscp_of(origin);
    const FlowPriority* same_group = origin.stream ? marked_sibling(origin, origin.destination) : nullptr;
    const FlowPriority* unicast = origin.stream ? marked_sibling(origin, {}) : nullptr;
    const bool lacks_tag = origin.untagged && !by_dscp;

    Finding finding{.code = lacks_tag ? kUntaggedPriority : kLossyPriority,
                    .severity = Severity::info,
                    .point = sender_of(origin)};
    finding.evidence.push_back(sighting(origin));
    cite(finding, origin.asked.evidence);
    std::optional<uint8_t> target;
    if (port_qos.has_lossless_class()) {
      target = misses_class(flow, origin, port_qos, finding);
    } else if (lacks_tag && same_group != nullptr) {
      target = pcp_of(*same_group);
      finding.severity = Severity::warning;
      finding.summary = fmt::format(
          "{} is untagged, so it has no priority, while the same host also sends that group with PCP {}",
          flow_text(analysis_, origin), *target);
      finding.evidence.push_back(sighting(*same_group));
    } else if (unicast != nullptr && pcp_of(origin) == 0 && (pcp_of(*unicast) != 0 || dscp_of(origin) == 0)) {
      target = pcp_of(*unicast) != 0 ? pcp_of(*unicast) : own.priority_of_dscp(dscp_of(*unicast).value_or(0));
      finding.confidence = Confidence::possible;
      finding.summary = fmt::format("{} carries no priority, while the same host's unicast has {}",
                                    flow_text(analysis_, origin), marking_text(*unicast));
    } else if (lacks_tag && (origin.asked.sl.value_or(0) & 7) != 0) {
      target = origin.asked.sl.value_or(0) & 7;
      finding.summary = fmt::format("{} asks for SL {}, but is untagged, so no frame carries it",
                                    flow_text(analysis_, origin), origin.asked.sl.value_or(0));
    }
    if (!target) return;

    if (!port_qos.has_lossless_class()) {
      finding.details.emplace_back(
          "nothing here shows which priorities are lossless: pass --lossless-priority or the output of "
          "mlnx_qos");
    }
    if (unicast != nullptr) {
      finding.evidence.push_back(sighting(*unicast));
      if (unicast->lossless.value_or(false))
        finding.details.emplace_back("the same host's unicast is lossless; only its multicast is not");
    }
    cite(finding, own.trust_evidence);
    note_change(origin, finding);
    if (lacks_tag && may_be_vlan_device(flow, origin)) {
      finding.confidence = std::min(finding.confidence, Confidence::likely);
      finding.details.emplace_back(
          "the file does not name its netdev; a capture on a VLAN device would hide the tag");
    }
    finding.fix = fix_for(origin, *target, by_dscp, same_group != nullptr ? same_group : unicast, finding);
    findings_.add(
        analysis_,
        fmt::format("{} {} {}", origin.source.text(), origin.stream.has_value(), origin.priority.value_or(0)),
        origin, finding);
    if (origin.stream && port_qos.has_lossless_class()) lossy_streams_[*origin.stream] = &origin;
  }

  // Describes a flow outside the network's lossless classes, and returns the priority that it should have.
  uint8_t misses_class(Flow flow, const FlowPriority& origin, const PortQos& port_qos,
                       Finding& finding) const {
    const PortQos& own = qos_at(origin);
    const uint8_t classes = port_qos.lossless.value_or(0);
    const uint8_t priority = origin.priority.value_or(0);
    const bool borrowed = std::ranges::all_of(flow, [&](const FlowPriority& entry) {
      return qos_at(entry).borrowed || !qos_at(entry).has_lossless_class();
    });
    const auto dscp = dscp_of(origin);
    const bool dscp_would_do =
        own.trust == Trust::unknown && dscp && port_qos.is_lossless(own.priority_of_dscp(*dscp));

    // A few unicast headers and another network's settings are too little to raise an alarm.
    finding.severity = own.borrowed && borrowed && !origin.stream ? Severity::info : Severity::warning;
    finding.confidence = borrowed || dscp_would_do || !own.complete ? Confidence::possible
                         : own.trust == Trust::unknown              ? Confidence::likely
                                                                    : Confidence::proven;
    const std::string who = flow_text(analysis_, origin);
    if (finding.code == kUntaggedPriority) {
      finding.summary = fmt::format("{} is untagged, so it has no priority bits and misses the lossless {}",
                                    who, priorities_text(classes));
    } else if (port_qos.is_lossless(priority)) {
      finding.summary = fmt::format("{} has priority {}, for which {} has no PFC", who, priority,
                                    analysis_.point_of(origin.place).name);
    } else {
      finding.summary = fmt::format("{} has priority {} ({}), and PFC protects only {}", who, priority,
                                    marking_text(origin), priorities_text(classes));
    }
    cite(finding, port_qos.lossless_evidence);
    if (&own != &port_qos) cite(finding, own.lossless_evidence);
    if (dscp_would_do) {
      finding.details.push_back(fmt::format(
          "if the adapters and switches trust DSCP, its DSCP {} is enough; mlnx_qos shows the trust state",
          *dscp));
    }
    if (port_qos.is_lossless(priority)) return priority;
    const uint8_t asked = origin.asked.sl.value_or(0) & 7;
    return port_qos.is_lossless(asked) ? asked : static_cast<uint8_t>(std::countr_zero(classes));
  }

  // A port without PFC for the priority drops what the rest of the way protected.
  void check_receivers(Flow flow, const FlowPriority& origin) {
    for (const FlowPriority& entry : flow) {
      if (entry.lossless.value_or(true) || entry.priority != origin.priority ||
          !qos_at(origin).has_lossless_class())
        continue;
      const PointId point = analysis_.places[entry.place].point;
      const uint8_t priority = entry.priority.value_or(0);
      Finding finding{
          .code = kLossyPriority,
          .summary = fmt::format("{} arrives at {} with priority {}, for which that port has no PFC",
                                 flow_text(analysis_, entry), analysis_.points[point].name, priority),
          .fix = enable_pfc(entry),
          .point = point,
          .evidence = {sighting(entry)}};
      cite(finding, qos_at(entry).lossless_evidence);
      cite(finding, qos_at(origin).lossless_evidence);
      note_change(entry, finding);
      findings_.add(analysis_, fmt::format("at {} {}", point, priority), entry, finding);
    }
  }

  static void note_change(const FlowPriority& entry, Finding& finding) {
    if (entry.partly)
      finding.details.emplace_back(
          "the setting changed while the traffic ran, so this holds for only part of it");
  }

  bool may_be_vlan_device(Flow flow, const FlowPriority& origin) const {
    return qos_.gid_table_of(origin) == nullptr && std::ranges::all_of(flow, [&](const FlowPriority& entry) {
             return analysis_.point_of(entry.place).port.empty();
           });
  }

  void ask_about_disputes(Conclusions& out) const {
    for (const FlowPriority& entry : qos_.flows) {
      if (!entry.priority || (qos_at(entry).disputed >> *entry.priority & 1) == 0) continue;
      if (entry.stream && is_housekeeping(analysis_.streams[*entry.stream])) continue;
      const std::string& point = analysis_.point_of(entry.place).name;
      return out.open_questions.push_back(
          {fmt::format("the mlnx_qos outputs disagree on PFC for priority {}, which the traffic uses, and do "
                       "not say which of them held at {}",
                       *entry.priority, point),
           fmt::format("give one output for each host, with the host in the file's name, as in {}-qos.txt",
                       point)});
    }
  }

  std::string enable_pfc(const FlowPriority& entry) const {
    return fmt::format(
        "turn on PFC for priority {} at {} (mlnx_qos --pfc, or dcb pfc set) and on its switch port",
        entry.priority.value_or(0), analysis_.point_of(entry.place).name);
  }

  std::string fix_for(const FlowPriority& origin, uint8_t target, bool by_dscp, const FlowPriority* model,
                      Finding& finding) const {
    if (origin.priority == target) return enable_pfc(origin);
    const bool is_udp = origin.stream && !analysis_.streams[*origin.stream].qpn;
    if (by_dscp || (model != nullptr && pcp_of(*model) == 0)) {
      const unsigned dscp = dscp_for(qos_at(origin), target, model);
      if (is_udp) return fmt::format("send with DSCP {}: set IP_TOS or IPV6_TCLASS to {}", dscp, dscp << 2);
      return fmt::format("set the traffic class to {} (DSCP {}) in the {}", dscp << 2, dscp,
                         origin.stream ? "address handle; an rdma_cm join leaves it 0"
                                       : "QP's address vector, or with RDMA_OPTION_ID_TOS");
    }
    if (is_udp) {
      return fmt::format(
          "send from {}, and give the socket an SO_PRIORITY that its egress-qos-map turns into PCP {}",
          origin.untagged ? "a VLAN device (IP_MULTICAST_IF)" : "the VLAN device", target);
    }
    if (!origin.untagged) {
      return fmt::format(
          "send with SL {0}, whose low three bits become the PCP; Soft-RoCE takes it from the VLAN's "
          "egress-qos-map instead (0:{0})",
          target);
    }
    return tagging_fix(origin, target, model, finding);
  }

  static unsigned dscp_for(const PortQos& port_qos, uint8_t priority, const FlowPriority* model) {
    if (const auto dscp = model != nullptr ? dscp_of(*model) : std::nullopt;
        dscp && port_qos.priority_of_dscp(*dscp) == priority)
      return *dscp;
    // The customary choice is the class's AFx1 code point, such as 26 for priority 3.
    const auto customary = static_cast<uint8_t>(priority * 8 + 2);
    for (uint8_t offset = 0; offset < kDscpValues; ++offset) {
      const auto dscp = static_cast<uint8_t>((customary + offset) % kDscpValues);
      if (port_qos.priority_of_dscp(dscp) == priority) return dscp;
    }
    return customary;
  }

  std::string tagging_fix(const FlowPriority& origin, uint8_t target, const FlowPriority* model,
                          Finding& finding) const {
    const GidTable* table = qos_.gid_table_of(origin);
    if (table == nullptr) {
      if (model == nullptr || model->source == origin.source) {
        return fmt::format(
            "send with the GID index of a VLAN device (show_gids lists them) and SL {}; with rdma_cm, bind "
            "to the VLAN's address",
            target);
      }
      return fmt::format(
          "send with the GID index of {0} (VLAN {1}; show_gids lists it) and SL {2}; with rdma_cm, bind to "
          "{0}",
          model->source.short_text(), model->seen.marking.vlan.value_or(0), target);
    }
    const bool v2 = origin.seen.marking.transport != Transport::roce_v1;
    if (const GidSlot* used = table->find(origin.source, v2)) {
      cite(finding, {used->at, fmt::format("GID index {} is {} on {}, which has no VLAN", used->index,
                                           used->gid.short_text(), used->netdev)});
    }
    const auto merit = [&](const GidSlot& slot) {
      return std::tuple(slot.vlan && slot.gid != origin.source, slot.present, slot.roce_v2 == v2,
                        model != nullptr && slot.gid == model->source,
                        slot.gid.is_ipv4() == origin.source.is_ipv4());
    };
    const GidSlot& best = *std::ranges::max_element(table->slots, {}, merit);
    if (!std::get<0>(merit(best))) {
      return fmt::format(
          "{} has no GID on a VLAN: add a VLAN device with an address, then send with its GID index and SL "
          "{}; or have adapters and switches trust DSCP",
          table->port, target);
    }
    const uint16_t vlan = best.vlan.value_or(0);
    cite(finding, {best.at, fmt::format("GID index {} is {} on {}, VLAN {}", best.index,
                                        best.gid.short_text(), best.netdev, vlan)});
    return fmt::format("send with GID index {0} ({1}, VLAN {2}) and SL {3}; with rdma_cm, bind to {1}",
                       best.index, best.gid.short_text(), vlan, target);
  }

  // Says in each fabric-loss finding if the messages travelled in a lossy class.
  void explain_losses(Conclusions& out) const {
    for (size_t index = 0; index < analysis_.findings.size(); ++index) {
      const Finding& finding = analysis_.findings[index];
      if (finding.code != kFabricLoss) continue;
      std::set<uint8_t> priorities;
      for (const auto& [stream, origin] : lossy_streams_) {
        if (finding.mgid == analysis_.streams[stream].mgid && loses_at(stream, finding.point))
          priorities.insert(origin->priority.value_or(0));
      }
      for (const uint8_t priority : priorities) {
        out.corroborations.push_back(
            {.finding = index,
             .details = {fmt::format(
                 "these messages travel in priority {}, a lossy class, so a congested switch may drop them",
                 priority)}});
      }
    }
  }

  bool loses_at(StreamId stream, std::optional<PointId> point) const {
    return std::ranges::any_of(rows_of(analysis_, stream), [&](const Row& row) {
      return row.causes.contains(kFabricLoss) && (!point || analysis_.places[row.place].point == point);
    });
  }

  const Analysis& analysis_;
  const QosState& qos_;
  std::map<std::pair<Host, Gid>, const FlowPriority*> marked_;
  std::map<StreamId, const FlowPriority*> lossy_streams_;
  FlowFindings findings_;
};

}  // namespace

void diagnose_priority_class(const Analysis& analysis, Conclusions& out) {
  ClassDiagnosis(analysis).run(out);
}

}  // namespace mcscope::analyzer

// priority-rewritten: a flow's PCP, DSCP or SL differs from one place to the next.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "analyzer/domains/qos/kinds.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Transport;

struct Field {
  std::string_view name;
  std::optional<uint8_t> (*of)(const FlowPriority&);
};

std::optional<uint8_t> seen_pcp(const FlowPriority& entry) {
  if (entry.seen.marking.vlan) return entry.seen.marking.pcp;
  // A sender without a tag sets no PCP that could be rewritten.
  return entry.untagged && !entry.at_sender ? std::optional<uint8_t>(0) : std::nullopt;
}

std::optional<uint8_t> seen_dscp(const FlowPriority& entry) {
  const Marking& marking = entry.seen.marking;
  if (!marking.traffic_class || marking.transport == Transport::infiniband) return std::nullopt;
  return *marking.traffic_class >> 2;
}

std::optional<uint8_t> seen_sl(const FlowPriority& entry) {
  const Marking& marking = entry.seen.marking;
  return marking.transport == Transport::infiniband ? marking.sl : std::nullopt;
}

constexpr Field kFields[] = {{"PCP", seen_pcp}, {"DSCP", seen_dscp}, {"SL", seen_sl}};

// The place whose values are taken for the sender's: its own; else the one that most places agree with, and
// of two that differ the higher, as switches reset priorities more often than they raise them.
const FlowPriority* reference_for(Flow flow, const Field& field) {
  const auto rank = [&](const FlowPriority& entry) {
    const auto value = field.of(entry);
    return std::tuple(value.has_value(), entry.at_sender, !entry.untagged,
                      std::ranges::count(flow, value, field.of), value);
  };
  const FlowPriority& best = *std::ranges::max_element(flow, {}, rank);
  return field.of(best) ? &best : nullptr;
}

bool all_agree(Flow flow, const Field& field) {
  return std::ranges::all_of(
      flow, [&](const FlowPriority& entry) { return field.of(entry) == field.of(flow.front()); });
}

// Whether the reference saw the flow at the time of `entry`, and never with its value.
bool differs(Flow flow, const Field& field, PlaceId reference, const FlowPriority& entry) {
  // Unicast is sampled, so each place may have seen only a moment of it.
  const Interval around{entry.seen.when.from - kSecond, entry.seen.when.to + kSecond};
  bool watched = false;
  for (const FlowPriority& there : flow) {
    if (there.place != reference) continue;
    if (field.of(there) == field.of(entry)) return false;
    watched |= !entry.stream || there.seen.when.overlaps(around);
  }
  return watched;
}

Finding rewritten(const Analysis& analysis, const Field& field, const FlowPriority& before,
                  const FlowPriority& after) {
  const PointId point = analysis.places[after.place].point;
  const std::string from = analysis.place_name(before.place), to = analysis.place_name(after.place);
  const bool tag_lost = field.name == "PCP" && after.untagged;
  const std::string change =
      tag_lost ? "no tag" : fmt::format("{} {}", field.name, field.of(after).value_or(0));
  Finding finding{
      .code = kPriorityRewritten,
      .confidence = before.at_sender ? Confidence::proven : Confidence::likely,
      .summary = fmt::format("{} has {} {} at {}, but {} at {}", flow_text(analysis, after), field.name,
                             field.of(before).value_or(0), from, change, to),
      .fix = fmt::format(
          "look for a trust setting, port default or policy that rewrites the {} between {} and {}",
          field.name, from, to),
      .point = point,
      .evidence = {{before.seen.first, marking_text(before)}, {after.seen.first, marking_text(after)}}};
  const bool falls_out = before.lossless.value_or(false) && !after.lossless.value_or(true);
  if (falls_out) finding.details.emplace_back("that takes it out of the lossless class");
  const PortQos& port = analysis.state<QosState>()->settings[after.settings].ports[point];
  if (after.lossless.value_or(false) && after.priority && port.is_lossless(*after.priority) &&
      port.trust != Trust::unknown) {
    finding.severity = Severity::info;
    finding.details.emplace_back("it still arrives in a lossless class");
  }
  if (tag_lost) {
    finding.confidence = Confidence::possible;
    if (!falls_out) finding.severity = Severity::info;
    finding.details.emplace_back("an access port removes the tag; a capture on a VLAN device only hides it");
  }
  return finding;
}

// mlx5 can override the traffic class of all of a port's QPs.
void check_asked(const Analysis& analysis, const FlowPriority& entry, Flow flow, FlowFindings& findings) {
  const auto dscp = seen_dscp(entry);
  if (!entry.at_sender || !dscp || entry.asked.traffic_class.value_or(0) >> 2 == 0) return;
  const auto asked = static_cast<uint8_t>(entry.asked.traffic_class.value_or(0) >> 2);
  if (std::ranges::any_of(
          flow, [&](const FlowPriority& other) { return other.at_sender && seen_dscp(other) == asked; }))
    return;
  const PointId point = analysis.places[entry.place].point;
  Finding finding{
      .code = kPriorityRewritten,
      .severity = entry.lossless.value_or(false) ? Severity::info : Severity::warning,
      .summary = fmt::format("{} asks for DSCP {}, but leaves {} with DSCP {}", flow_text(analysis, entry),
                             asked, analysis.points[point].name, *dscp),
      .fix =
          "look for a forced traffic class on the sender: /sys/class/infiniband/*/tc/*/traffic_class, or a "
          "firewall rule",
      .point = point,
      .evidence = {{entry.seen.first, marking_text(entry)}}};
  cite(finding, entry.asked.evidence);
  findings.add(analysis, fmt::format("asked {} {} {}", point, asked, *dscp), entry, finding);
}

}  // namespace

void diagnose_rewriting(const Analysis& analysis, Conclusions& out) {
  FlowFindings findings;
  for (const Flow flow : analysis.state<QosState>()->by_flow()) {
    for (const FlowPriority& entry : flow) check_asked(analysis, entry, flow, findings);
    for (const Field& field : kFields) {
      const FlowPriority* reference = all_agree(flow, field) ? nullptr : reference_for(flow, field);
      if (reference == nullptr) continue;
      for (const FlowPriority& entry : flow) {
        if (!field.of(entry) || !differs(flow, field, reference->place, entry)) continue;
        const std::string key = fmt::format("{} {} {} {}", analysis.places[entry.place].point, field.name,
                                            field.of(*reference).value_or(0), field.of(entry).value_or(0));
        findings.add(analysis, key, entry, rewritten(analysis, field, *reference, entry));
      }
    }
  }
  findings.move_to(out);
}

}  // namespace mcscope::analyzer

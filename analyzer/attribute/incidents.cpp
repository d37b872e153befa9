#include "analyzer/attribute/incidents.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "analyzer/attribute/message_set.hpp"
#include "analyzer/core/domain.hpp"
#include "analyzer/core/kinds.hpp"
#include "base/sorted.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using FindingKey = std::tuple<const FindingKind*, PointId, Gid>;

std::string groups_text(const Incident& incident) {
  return incident.groups.size() == 1 ? group_text(incident.groups[0])
                                     : counted(incident.groups.size(), "group");
}

void word_shared(const Analysis& analysis, Incident& incident) {
  const bool lost = incident.code == kFabricLoss;
  const std::string points = points_text(analysis, incident.points);
  const std::string messages = fmt::format("{}{} to {}", incident.share_text(),
                                           counted(incident.count, "message"), groups_text(incident));
  incident.summary = lost ? fmt::format("{} missed {}", points, messages)
                          : fmt::format("{} got {} more than once", points, messages);
  if (incident.basis == Incident::Basis::independent) {
    incident.summary +=
        fmt::format(", each on its own: the {} is independent, with no more overlap than chance explains",
                    lost ? "loss" : "duplication");
    incident.fix = lost
                       ? "no shared link explains this: look at what these hosts' own ports have alike, such "
                         "as receive buffers, flow control, or bursts that their last links cannot carry"
                       : "no shared link explains this: look at what these hosts' own ports have alike, such "
                         "as a bond that receives on both ports";
  } else if (incident.points.size() == 1) {
    incident.fix =
        lost ? fmt::format("check the cable and the switch port of {} for discards and errors", points)
             : fmt::format(
                   "look for a second path to {}: a port mirror, or a bond that receives on both ports",
                   points);
  } else {
    if (incident.spared.empty())
      incident.details.emplace_back(
          "no receiver that was watched was spared, so it may be the sender's own link");
    incident.fix =
        lost ? "find the last switch port that leads to all of them, and check it for discards and errors"
             : "find the last switch that leads to all of them, and look there for a loop or a second "
               "forwarder";
  }
}

// What the messages alone suggest. A domain that knows the switches may know better.
std::string inferred_link(const Analysis& analysis, const Incident& incident) {
  if (incident.points.size() == 1) return incident.spared.empty() ? "" : ", on a link of its own";
  if (incident.spared.empty()) return ", so they share a link";
  return fmt::format(", so they share a link that {} {} not use", points_text(analysis, incident.spared),
                     incident.spared.size() == 1 ? "does" : "do");
}

// What all its findings say holds for the incident too.
void add_common_details(const Analysis& analysis, Incident& incident) {
  for (const std::string& detail : analysis.findings[incident.findings[0]].details) {
    const auto has_it = [&](size_t index) {
      return std::ranges::count(analysis.findings[index].details, detail) != 0;
    };
    if (incident.findings.size() > 1 && std::ranges::all_of(incident.findings, has_it))
      incident.details.push_back(detail);
  }
}

void finish_shared(const Analysis& analysis, Incident& incident,
                   const std::multimap<FindingKey, size_t>& findings) {
  for (const StreamId stream : incident.streams) incident.groups.push_back(analysis.streams[stream].mgid);
  sort_unique(incident.groups);
  incident.confidence = Confidence::proven;
  for (const PointId point : incident.points) {
    for (auto entry = findings.lower_bound({incident.code.kind(), point, Gid{}});
         entry != findings.end() && std::get<0>(entry->first) == incident.code.kind() &&
         std::get<1>(entry->first) == point;
         ++entry) {
      if (!std::ranges::binary_search(incident.groups, std::get<2>(entry->first))) continue;
      const Finding& finding = analysis.findings[entry->second];
      incident.findings.push_back(entry->second);
      incident.severity = std::max(incident.severity, finding.severity);
      incident.confidence = std::min(incident.confidence, finding.confidence);
    }
  }
  if (incident.findings.empty()) return;
  std::ranges::sort(incident.findings);
  word_shared(analysis, incident);
  add_common_details(analysis, incident);
}

// An incident that is the whole of one finding is told in that finding's words.
void adopt(const Finding& finding, Incident& incident) {
  incident.summary = finding.summary;
  incident.fix = finding.fix;
  incident.where = finding.where;
  incident.evidence = finding.evidence;
  incident.details = finding.details;
}

void finish_alike(const Analysis& analysis, Incident& incident) {
  const Finding& first = analysis.findings[incident.findings[0]];
  adopt(first, incident);
  std::vector<PointId> others;
  for (const size_t index : incident.findings) {
    const Finding& finding = analysis.findings[index];
    if (finding.point) incident.points.push_back(*finding.point);
    if (finding.point && finding.point != first.point) others.push_back(*finding.point);
    if (finding.mgid) incident.groups.push_back(*finding.mgid);
    if (finding.when) incident.when = incident.when.value_or(*finding.when).with(*finding.when);
    incident.confidence = std::min(incident.confidence, finding.confidence);
    incident.count += finding.count;
  }
  sort_unique(incident.points);
  sort_unique(incident.groups);
  if (incident.findings.size() == 1) return;
  incident.summary +=
      others.empty() ? fmt::format(" (and {} like it)", counted(incident.findings.size() - 1, "more finding"))
                     : "; likewise at " + points_text(analysis, others);
}

// Where the findings count messages, one that several places missed counts once.
void count_distinct(const Analysis& analysis, std::span<Incident> incidents) {
  std::map<FindingKey, size_t> owners;
  for (size_t index = 0; index < incidents.size(); ++index) {
    if (incidents[index].findings.size() == 1) continue;
    for (const size_t member : incidents[index].findings) {
      const Finding& finding = analysis.findings[member];
      if (finding.point && finding.mgid) owners[{finding.code.kind(), *finding.point, *finding.mgid}] = index;
    }
  }
  struct Hit {
    std::vector<MessageSet::Range> ranges;
    uint64_t folded = 0;  // which messages those were is no longer known
  };
  std::map<std::pair<size_t, StreamId>, Hit> hits;
  for (const Row& row : analysis.rows) {
    for (const Span& span : row.spans) {
      const auto owner = owners.find(
          {span.cause.kind(), analysis.places[row.place].point, analysis.streams[row.stream].mgid});
      if (owner == owners.end()) continue;
      Hit& hit = hits[{owner->second, row.stream}];
      if (span.stretches == 1) hit.ranges.push_back({span.first_message, span.first_message + span.messages});
      if (span.stretches > 1) hit.folded = std::max(hit.folded, span.messages);
    }
  }
  for (const auto& [key, hit] : hits) incidents[key.first].count = 0;
  for (auto& [key, hit] : hits)
    incidents[key.first].count += MessageSet(std::move(hit.ranges)).size() + hit.folded;
}

void locate(const Analysis& analysis, Incident& incident) {
  for (const auto& domain : analysis.domains) {
    std::optional<Suspect> suspect = incident.where ? std::nullopt : domain->locate(incident);
    if (!suspect) continue;
    if (!suspect->where.node.empty()) incident.where = suspect->where;
    incident.parts = std::move(suspect->parts);
    if (!suspect->clause.empty()) incident.summary += "; " + suspect->clause;
    if (!suspect->fix.empty()) incident.fix = suspect->fix;
    incident.evidence.insert(incident.evidence.end(), suspect->evidence.begin(), suspect->evidence.end());
    incident.details.insert(incident.details.end(), suspect->details.begin(), suspect->details.end());
  }
}

// A note about the link on which an incident was located, such as its counter, belongs to that incident.
void absorb_notes(std::vector<Incident>& incidents, size_t shared) {
  for (Incident& note : std::span(incidents).subspan(shared)) {
    if (note.severity != Severity::info || !note.where) continue;
    for (Incident& incident : std::span(incidents).first(shared)) {
      if (!incident.where || (incident.where != note.where &&
                              std::ranges::count(incident.where->alternatives, *note.where) == 0))
        continue;
      incident.findings.insert(incident.findings.end(), note.findings.begin(), note.findings.end());
      note.findings.clear();
    }
  }
  std::erase_if(incidents, [](const Incident& incident) { return incident.findings.empty(); });
}

}  // namespace

std::vector<Incident> make_incidents(const Analysis& analysis, std::vector<Incident> incidents) {
  std::multimap<FindingKey, size_t> by_place;
  for (size_t index = 0; index < analysis.findings.size(); ++index) {
    const Finding& finding = analysis.findings[index];
    if (finding.point && finding.mgid)
      by_place.emplace(FindingKey{finding.code.kind(), *finding.point, *finding.mgid}, index);
  }
  std::vector<size_t> uses(analysis.findings.size());
  for (Incident& incident : incidents) {
    finish_shared(analysis, incident, by_place);
    for (const size_t index : incident.findings) ++uses[index];
  }
  std::erase_if(incidents, [](const Incident& incident) { return incident.findings.empty(); });
  for (Incident& incident : incidents) {
    const bool whole = incident.findings.size() == 1 && uses[incident.findings[0]] == 1;
    if (whole) adopt(analysis.findings[incident.findings[0]], incident);
    locate(analysis, incident);
    if (!whole && !incident.where && incident.basis == Incident::Basis::same_messages)
      incident.summary += inferred_link(analysis, incident);
  }
  std::ranges::sort(incidents, [](const Incident& a, const Incident& b) {
    return std::tuple(b.points.size(), b.count, a.findings[0]) <
           std::tuple(a.points.size(), a.count, b.findings[0]);
  });

  const size_t shared = incidents.size();
  std::map<std::tuple<Code, Severity, std::string, Location::Key>, size_t> alike;
  for (size_t index = 0; index < analysis.findings.size(); ++index) {
    if (uses[index] != 0) continue;
    const Finding& finding = analysis.findings[index];
    const auto [entry, added] = alike.try_emplace(
        {finding.code, finding.severity, finding.fault, finding.where.value_or(Location{}).key()},
        incidents.size());
    if (added) incidents.push_back({finding.code, finding.severity, finding.confidence});
    incidents[entry->second].findings.push_back(index);
  }
  for (Incident& incident : std::span(incidents).subspan(shared)) finish_alike(analysis, incident);
  count_distinct(analysis, std::span(incidents).subspan(shared));
  for (Incident& incident : std::span(incidents).subspan(shared)) locate(analysis, incident);
  absorb_notes(incidents, shared);
  std::ranges::stable_sort(incidents, std::greater{}, &Incident::severity);
  return incidents;
}

}  // namespace mcscope::analyzer

#include "analyzer/live/watch_history.hpp"

#include <algorithm>

#include "analyzer/domains/recording/kinds.hpp"
#include "base/host_ranges.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

std::optional<OpenQuestion> question_of_skips(const std::vector<PassIncident>& found) {
  if (std::ranges::none_of(found, &PassIncident::doubtful)) return std::nullopt;
  return OpenQuestion{"a feed's own numbers skip, and a watch cannot tell whether that is a loss of its own",
                      "record the hosts with `mcscope collect`, and analyse the files"};
}

}  // namespace

WatchHistory::WatchHistory(const std::vector<std::string>& hosts) : awaited_(hosts) {
  for (const std::string& host : hosts) remarks_.try_emplace(host);
}

void WatchHistory::remark(const std::string& host, const std::string& line) {
  constexpr size_t kMostRemarks = 6;  // ssh adds up to three lines of its own after the cause
  const auto lines = remarks_.find(host);
  if (lines == remarks_.end()) return;
  const std::string text = host + ": " + printable(line);
  std::erase(lines->second, text);  // each try says the same
  lines->second.push_back(text);
  if (lines->second.size() > kMostRemarks) lines->second.erase(lines->second.begin());
}

// Their numbers of points, inputs and findings are not this analysis's. Hosts that are absent for one reason
// make one incident.
void WatchHistory::add_by_names(Analysis& analysis, const std::vector<PassIncident>& incidents) const {
  std::map<std::string, PointId> points;
  for (PointId id = 0; id < analysis.points.size(); ++id) points[analysis.points[id].name] = id;
  struct Alike {
    size_t incident;
    std::vector<std::string> hosts;
  };
  std::map<std::string, Alike> absences;  // by what their summaries say after the name
  for (const PassIncident& one : incidents) {
    const Incident& old = one.incident;
    Finding finding{old.code, old.severity, old.confidence, old.summary, old.fix};
    finding.fault = one.fault;
    finding.count = old.count;
    finding.when = old.when;
    finding.details = one.evidence;
    if (old.groups.size() == 1) finding.mgid = old.groups[0];
    size_t index = analysis.incidents.size();
    if (old.code == kCaptureMissing && old.findings.empty()) {
      const std::string& host = finding.fault = one.points[0];
      if (const auto lines = remarks_.find(host); lines != remarks_.end()) finding.details = lines->second;
      Alike& alike = absences.try_emplace(old.summary.substr(host.size()), Alike{index}).first->second;
      alike.hosts.push_back(host);
      index = alike.incident;
    }
    if (index == analysis.incidents.size()) {
      Incident& added = analysis.incidents.emplace_back(old);
      added.points.clear();
      added.findings.clear();
      added.evidence.clear();
      added.details.insert(added.details.begin(), finding.details.begin(), finding.details.end());
    }
    Incident& incident = analysis.incidents[index];
    for (const std::string& name : one.points) {
      const auto point = points.find(name);
      if (point == points.end()) continue;
      incident.points.insert(std::ranges::lower_bound(incident.points, point->second), point->second);
      if (one.points.size() == 1) finding.point = point->second;
    }
    incident.findings.push_back(analysis.findings.size());
    analysis.findings.push_back(std::move(finding));
  }
  for (const auto& [rest, alike] : absences) {
    if (alike.hosts.size() > 1)
      analysis.incidents[alike.incident].summary = "each of " + hosts_text(alike.hosts) + rest;
  }
}

void WatchHistory::end_period(const Analysis& analysis, const std::vector<PassIncident>& found) {
  for (const PassIncident& one : found) {
    if (one.doubtful || one.incident.severity == Severity::info) continue;
    Incident& kept = told_.insert_or_assign(one.key, one).first->second.incident;
    // The rest is told in this pass's numbers of points and streams.
    kept.basis = Incident::Basis::same_finding;
    kept.streams.clear();
    kept.spared.clear();
  }
  if (!doubt_ && !analysis.open_questions.empty()) doubt_ = analysis.open_questions.front();
  if (!doubt_) doubt_ = question_of_skips(found);
}

void WatchHistory::add_to(Analysis& analysis, const std::vector<PassIncident>& found,
                          const IncidentTracker& tracker) {
  std::set<std::string_view> present;
  std::set<std::string_view> heard;
  std::vector<PassIncident> by_names;
  for (const Point& point : analysis.points) heard.insert(point.name);
  for (const PassIncident& one : found) {
    heard.insert(one.points.begin(), one.points.end());
    if (one.doubtful) continue;
    present.insert(one.key);
    // The ledger keeps its own faults, and groups them anew as more come.
    if (one.incident.basis == Incident::Basis::same_finding && one.incident.severity != Severity::info &&
        tracker.is_told(one.key))
      told_.insert_or_assign(one.key, one);
    one.incident.findings.empty() ? by_names.push_back(one) : analysis.incidents.push_back(one.incident);
  }
  for (const auto& [key, one] : told_) {
    if (!present.contains(key)) by_names.emplace_back(one).incident.summary += " (this has ended)";
  }
  add_by_names(analysis, by_names);

  if (const auto skips = question_of_skips(found)) analysis.open_questions.push_back(*skips);
  if (doubt_)
    analysis.open_questions.push_back({"earlier in the watch, " + doubt_->question, doubt_->settle});
  std::erase_if(awaited_, [&](const std::string& host) { return heard.contains(host); });
  if (!awaited_.empty()) {
    analysis.open_questions.insert(analysis.open_questions.begin(),
                                   {"no answer has come from " + hosts_text(awaited_),
                                    "wait for ssh to log in, or to give up after 30 s"});
  }
  // No stream can be read again.
  for (Input& input : analysis.inputs) input.digest = true;
}

}  // namespace mcscope::analyzer

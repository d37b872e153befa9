#include "analyzer/live/incident_tracker.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/json_values.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "analyzer/report/terminal.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// An incident has ended once it has not grown for this long. The slowest counters are read every 2 s.
constexpr Duration kQuiet = 3 * kSecond;
// A new period needs this long to show again that something does not come.
constexpr Duration kWarmUp = 5 * kSecond;

std::string change_json(const IncidentChange& change, const PassIncident& latest,
                        const std::string& summary) {
  const Incident& incident = latest.incident;
  Json names = Json::array();
  for (const Gid& group : change.groups) names.push_back(group.text());
  const Json where = incident.where ? location_json(*incident.where) : Json();
  const Json object = {{"id", change.id},
                       {"state", change.ended ? "ended" : "began"},
                       {"code", change.code.text()},
                       {"severity", name_of(change.severity)},
                       {"confidence", name_of(incident.confidence)},
                       {"summary", summary},
                       {"fix", incident.fix},
                       {"points", change.points},
                       {"groups", names},
                       {"count", change.count},
                       {"first", rfc3339(change.when.from)},
                       {"last", rfc3339(change.when.to)},
                       {"where", where},
                       {"seen", latest.evidence},
                       {"details", incident.details}};
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string change_text(const IncidentChange& change, const PassIncident& latest,
                        const std::string& summary) {
  constexpr size_t kToMilliseconds = 23;
  Terminal out(TextStyle{});
  const Time time = change.ended ? change.when.to : change.when.from;
  out.put(fmt::format("{}Z #{} {} {}[{}]: ", rfc3339(time).substr(0, kToMilliseconds), change.id,
                      change.ended ? "ended" : "began", name_of(change.severity), change.code));
  // One line, for grep and for the journal.
  out.put(summary);
  if (change.ended)
    return out.put(fmt::format(" (it lasted {})", duration_text(change.when.to - change.when.from)))
        .end_line()
        .take();
  out.end_line();
  for (const std::string& evidence : latest.evidence) out.put("  seen: ").wrap(evidence);
  for (const std::string& detail : latest.incident.details) out.put("  note: ").wrap(detail);
  if (latest.incident.confidence != Confidence::proven && change.severity != Severity::info)
    out.put("  note: ").wrap(fmt::format("this is {}, not proven", name_of(latest.incident.confidence)));
  if (!latest.incident.fix.empty()) out.put("  help: ").wrap(latest.incident.fix);
  return out.take();
}

}  // namespace

IncidentChange IncidentTracker::told(const Tracked& tracked, bool ended) {
  const Incident& incident = tracked.latest.incident;
  IncidentChange change{
      .id = tracked.id,
      .ended = ended,
      .code = incident.code,
      .severity = tracked.severity,
      .count = tracked.count,
      .when = {tracked.when.from + tracked.time_of_day, tracked.when.to + tracked.time_of_day},
      .points = {tracked.points.begin(), tracked.points.end()},
      .groups = {tracked.groups.begin(), tracked.groups.end()}};
  for (const auto& [name, offset, witness] : tracked.latest.sources)
    change.sources.push_back({name, {tracked.when.from + offset, tracked.when.to + offset}, witness});
  // The words are the last period's.
  std::string summary = incident.summary;
  if (tracked.feed_is_back) {
    summary = fmt::format("{} got nothing of {} for {}, and then it came", listed(change.points),
                          tracked.latest.fault, duration_text(tracked.when.to - tracked.when.from));
  }
  if (tracked.count > incident.count) summary += fmt::format("; {} since it began", grouped(tracked.count));
  if (tracked.count < incident.count)
    summary += fmt::format("; {} of that in this incident", grouped(tracked.count));
  // Alike findings are told in the words of the first.
  const bool of_first = incident.basis == Incident::Basis::same_finding && incident.findings.size() > 1;
  if (of_first && tracked.count == incident.count && tracked.count != 0)
    summary += fmt::format("; {} in all", grouped(tracked.count));
  if (tracked.groups.size() > 1) {
    std::vector<std::string> groups;
    groups.reserve(tracked.groups.size());
    for (const Gid& group : tracked.groups) groups.push_back(group_text(group));
    summary += "; it hit " + listed(groups);
  }
  change.json = change_json(change, tracked.latest, summary);
  change.text = change_text(change, tracked.latest, summary);
  return change;
}

// An incident that counts goes on while its count grows. Any other goes on while its time does.
void IncidentTracker::note(const PassIncident& found, const Pass& pass) {
  const Incident& incident = found.incident;
  const Interval when =
      incident.when.value_or(Interval{watermark_ == kAlways ? pass.watermark : watermark_, pass.watermark});
  Seen& seen = seen_[found.key];
  const Seen before =
      std::exchange(seen, {std::max(seen.count, incident.count), std::max(seen.until, when.to)});
  const uint64_t growth = seen.count - before.count;
  if (found.doubtful) {
    if (const auto tracked = open_.find(found.key); tracked != open_.end() && tracked->second.id == 0)
      open_.erase(tracked);
    return;
  }
  // Fitting the clocks anew moves a time by a little.
  const bool lasts = incident.count == 0 && (found.certain || when.to > before.until + 50 * kMillisecond);
  if (growth == 0 && !lasts) return;

  const auto [entry, is_new] = open_.try_emplace(found.key);
  Tracked& tracked = entry->second;
  if (is_new) {
    const bool continues = before.count != 0 || (before.until != kAlways && when.from < before.until);
    tracked.when = {continues ? std::max(when.from, std::min(watermark_, when.to)) : when.from, when.to};
    tracked.time_of_day = pass.time_of_day;
  }
  tracked.when.to = std::max(tracked.when.to, when.to);
  if (incident.severity >= tracked.severity || growth != 0) tracked.latest = found;
  tracked.severity = std::max(tracked.severity, incident.severity);
  tracked.count += growth;
  tracked.points.insert(found.points.begin(), found.points.end());
  tracked.groups.insert(incident.groups.begin(), incident.groups.end());
  tracked.quiet = 0;
  tracked.feed_is_back = false;
}

void IncidentTracker::end_silences(const std::vector<PassIncident>& found, const FirstPacket& first_packet) {
  for (auto& [key, tracked] : open_) {
    if (tracked.latest.incident.code != kFeedSilent || tracked.feed_is_back ||
        std::ranges::count(found, key, &PassIncident::key) != 0)
      continue;
    const std::optional<Time> back = first_packet(tracked.latest.fault, tracked.when.to);
    tracked.feed_is_back = back.has_value();
    tracked.when.to = back.value_or(tracked.when.to);
  }
}

bool IncidentTracker::has_ended(const Tracked& tracked, bool present) const {
  if (tracked.latest.certain) return !present;
  return tracked.quiet >= kQuiet && (tracked.count != 0 || period_ >= kWarmUp);
}

std::vector<IncidentChange> IncidentTracker::follow(const std::vector<PassIncident>& found,
                                                    const Pass& pass) {
  period_ += pass.elapsed;
  for (auto& [key, tracked] : open_) tracked.age += pass.elapsed, tracked.quiet += pass.elapsed;
  std::set<std::string_view> present;
  for (const PassIncident& one : found) {
    if (present.insert(one.key).second) note(one, pass);
  }
  watermark_ = pass.watermark;

  std::vector<IncidentChange> changes;
  std::vector<Tracked*> due;
  for (auto& [key, tracked] : open_) {
    // Records are ahead of the ledger, which may have more to say of the same fault.
    const Incident& incident = tracked.latest.incident;
    const bool ripe = tracked.age >= kQuiet || (incident.when && tracked.when.from <= pass.watermark);
    if (tracked.id == 0 && (tracked.latest.certain || pass.last || (ripe && present.contains(key))))
      due.push_back(&tracked);
  }
  std::ranges::stable_sort(due, {}, [](const Tracked* tracked) { return tracked->when.from; });
  for (Tracked* tracked : due) {
    tracked->id = ++last_id_;
    changes.push_back(told(*tracked, false));
  }
  for (auto entry = open_.begin(); entry != open_.end();) {
    Tracked& tracked = entry->second;
    if (!pass.last && !has_ended(tracked, present.contains(entry->first))) {
      ++entry;
      continue;
    }
    if (tracked.id != 0) changes.push_back(told(tracked, true));
    has_counted_ = true;
    entry = open_.erase(entry);
  }
  return changes;
}

void IncidentTracker::begin_period(const std::vector<PassIncident>& left) {
  seen_.clear();
  for (const PassIncident& one : left)
    seen_[one.key] = {one.incident.count, one.incident.when ? one.incident.when->to : watermark_};
  period_ = 0;
  has_counted_ = false;
}

std::vector<IncidentChange> IncidentTracker::open() const {
  std::vector<IncidentChange> all;
  for (const auto& [key, tracked] : open_) {
    if (tracked.id != 0) all.push_back(told(tracked, false));
  }
  std::ranges::sort(all, {}, &IncidentChange::id);
  return all;
}

bool IncidentTracker::is_counting() const {
  return std::ranges::any_of(
      open_, [](const auto& entry) { return entry.second.count != 0 || entry.second.id == 0; });
}

std::set<Gid> IncidentTracker::groups_of(Code code) const {
  std::set<Gid> groups;
  for (const auto& [key, tracked] : open_) {
    if (tracked.latest.incident.code != code || tracked.severity != Severity::error) continue;
    for (const Gid& group : tracked.groups) groups.insert({group, ip_group_of(group).value_or(group)});
  }
  return groups;
}

}  // namespace mcscope::analyzer

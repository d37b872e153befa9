#include "analyzer/stages.hpp"

#include <fmt/core.h>

#include "analyzer/align/clocks.hpp"
#include "analyzer/align/naming.hpp"
#include "analyzer/align/replay.hpp"
#include "analyzer/attribute/causes.hpp"
#include "analyzer/attribute/coverage.hpp"
#include "analyzer/attribute/incidents.hpp"
#include "analyzer/attribute/link_incidents.hpp"
#include "analyzer/attribute/questions.hpp"
#include "analyzer/attribute/shared_faults.hpp"
#include "analyzer/attribute/verdict.hpp"
#include "analyzer/domains/domains.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

template <class T>
void append(std::vector<T>& list, std::vector<T>& more) {
  if (list.empty()) return list.swap(more);
  std::ranges::move(more, std::back_inserter(list));
}

// What the user or the recording says comes first.
void add(Analysis& analysis, const std::vector<AddressClaim>& claims) {
  for (const auto& [point, address] : claims) {
    if (!analysis.owner_of(address)) analysis.add_address(point, address);
  }
}

void add(Analysis& analysis, DomainFacts facts) {
  analysis.states.push_back(facts.state);
  if (facts.fabric) analysis.fabric = facts.fabric;
  append(analysis.groups, facts.groups);
  append(analysis.joins, facts.joins);
  append(analysis.timeline, facts.timeline);
  append(analysis.warnings, facts.warnings);
  append(analysis.checked, facts.checked);
}

void add(Analysis& analysis, Conclusions conclusions) {
  for (Corroboration& more : conclusions.corroborations) {
    Finding& finding = analysis.findings[more.finding];
    append(finding.evidence, more.evidence);
    append(finding.details, more.details);
    if (!more.clause.empty()) finding.summary += "; " + more.clause;
    if (!more.fix.empty()) finding.fix = more.fix;
  }
  append(analysis.findings, conclusions.findings);
  append(analysis.open_questions, conclusions.open_questions);
  append(analysis.coverage, conclusions.coverage);
}

// Each row goes behind the others of its stream and point.
void add(Analysis& analysis, std::vector<CountedPlace>&& counted) {
  const auto of_ledger = std::ssize(analysis.rows);
  for (auto& [place, rows] : counted) {
    for (Row& row : rows) row.place = static_cast<PlaceId>(analysis.places.size());
    analysis.places.push_back(std::move(place));
    append(analysis.rows, rows);
  }
  const auto order = [&](const Row& row) { return std::pair(row.stream, analysis.places[row.place].point); };
  std::ranges::stable_sort(analysis.rows.begin() + of_ledger, analysis.rows.end(), {}, order);
  std::ranges::inplace_merge(analysis.rows, analysis.rows.begin() + of_ledger, {}, order);
}

Interval window_of(const Analysis& analysis) {
  const Options& options = analysis.options;
  const Interval window{options.from ? options.from->given(analysis.when.from) : kAlways,
                        options.to ? options.to->given(analysis.when.from) : kForever};
  if (window.to < window.from)
    throw Error(fmt::format("--to {} is before --from {}", rfc3339(window.to), rfc3339(window.from)));
  return window;
}

// The domains know all times, so that the window has the state that was built up before it.
void keep_to_window(Analysis& analysis) {
  const Interval& window = analysis.window;
  std::erase_if(analysis.findings,
                [&](const Finding& one) { return one.when && !one.when->overlaps(window); });
  std::erase_if(analysis.joins, [&](const Join& one) { return !window.contains(one.time); });
  std::erase_if(analysis.timeline, [&](const TimelineEvent& one) { return !window.contains(one.time); });
}

}  // namespace

Stages::Stages(Analysis analysis, const std::vector<const FileDigester*>& files, std::shared_ptr<Spool> spool,
               const FinalResults& final)
    : analysis_(std::make_shared<Analysis>(std::move(analysis))),
      spool_(std::move(spool)),
      final_(final),
      alignment_(*analysis_, files, *spool_),
      members_(*analysis_, alignment_) {
  align_clocks(*analysis_, alignment_, final.reference(*analysis_));
  final.join_clocks(*analysis_);
  alignment_.describe_streams();
  analysis_->window = window_of(*analysis_);
  analysis_->watermark = final.watermark();
  late_ = final.late_inputs(*analysis_, alignment_);
}

void Stages::track(const std::vector<const TextInput*>& texts,
                   const std::function<bool(const Observation&)>& is_held_back) {
  Analysis& analysis = *analysis_;
  analysis.domains = make_domains(analysis);
  for (const TextInput* text : texts) {
    for (const auto& domain : analysis.domains) domain->read(*text);
  }
  replay(analysis, alignment_, analysis.domains, is_held_back);
  add(analysis, final_.ties(analysis));
  for (const auto& domain : analysis.domains) add(analysis, domain->identify());
  find_senders(analysis);
  for (const auto& domain : analysis.domains) add(analysis, domain->settle(members_));
  members_.add_expectations();
  std::ranges::stable_sort(analysis.groups, {}, &Group::mgid);
  std::ranges::stable_sort(analysis.timeline, {}, &TimelineEvent::time);
}

void Stages::count(Time watermark, const Progress& progress) {
  Analysis& analysis = *analysis_;
  FinalResults::Carried earlier = final_.carry(analysis, alignment_);
  // A stream began with its first message, even if the file that held it has been forgotten.
  for (StreamId id = 0; id < earlier.streams.size(); ++id) {
    Time& start = analysis.streams[id].when.from;
    if (const auto& runs = earlier.streams[id].totals.runs; !runs.empty())
      start = std::min(start, runs[0].when.from);
  }
  Ledger ledger = make_ledger(analysis, alignment_, members_, earlier.streams, watermark, progress);
  append(analysis.open_questions, ledger.open_questions);
  analysis.silent_groups = std::move(ledger.silent_groups);

  const auto logs = std::make_shared<MessageLogs>(MessageLogs{spool_});
  std::vector<uint64_t> pass_starts;
  size_t rows = 0;
  for (const StreamLedger& counted : ledger.streams) rows += counted.rows.size();
  analysis.rows.reserve(rows);
  for (StreamId id = 0; id < ledger.streams.size(); ++id) {
    StreamLedger& counted = ledger.streams[id];
    const Pass pass{earlier.streams.empty() ? Bookmark{} : earlier.streams[id].bookmark, watermark};
    logs->streams.push_back({std::move(alignment_.streams[id]), ledger.fill_gaps[id], pass});
    pass_starts.push_back(pass.from.messages);
    bookmarks_.push_back(counted.bookmark);
    static_cast<StreamTotals&>(analysis.streams[id]) = std::move(counted.totals);
    for (Row& row : std::exchange(counted.rows, {})) {
      if (row.sent != 0) analysis.rows.push_back(std::move(row));
    }
  }
  analysis.logs = logs;

  for (const auto& domain : analysis.domains) domain->prepare_causes();
  std::vector<std::vector<Row>> attributed(ledger.streams.size());
  in_parallel(attributed.size(), [&](size_t id) {
    // Its memory serves for the next streams' rows.
    const MisdeliveryLog log = std::move(*ledger.streams[id].misdeliveries);
    if (!log.empty() || pass_starts[id] != 0)
      attributed[id] = with_causes(analysis, static_cast<StreamId>(id), log, pass_starts[id]);
  });
  for (StreamId id = 0; id < attributed.size(); ++id)
    std::ranges::move(attributed[id], std::ranges::lower_bound(analysis.rows, id, {}, &Row::stream));
  shared_faults_ =
      merge_shared_faults(std::move(earlier.shared_faults), trace_shared_faults(analysis, pass_starts));
}

FinalResults Stages::make_final(Time watermark) const {
  return {final_, *analysis_, bookmarks_, shared_faults_, watermark, late_};
}

std::shared_ptr<const Analysis> Stages::conclude() {
  Analysis& analysis = *analysis_;
  for (const InputId input : late_) {
    analysis.open_questions.push_back(
        {fmt::format("{} goes back in time by more than a pipe can be waited for, so some of its packets "
                     "were not compared",
                     printable(analysis.inputs[input].path)),
         "give the captures as files, or merge them by time before piping them"});
  }
  diagnose();
  keep_to_window(analysis);
  // Not while it is live, where an incident is known from pass to pass by its points.
  shared_faults_ = merge_by_link(analysis, std::move(shared_faults_));
  judge();
  return analysis_;
}

std::shared_ptr<Analysis> Stages::conclude_so_far(const Interval& window) {
  analysis_->window = window;
  diagnose();
  // A feed's own counters reach past the watermark, so they are no part of a loss that the ledger counted.
  for (Finding& finding : analysis_->findings) {
    if (!finding.when) finding.fault += " at no known time";
  }
  judge();
  return analysis_;
}

void Stages::diagnose() {
  Analysis& analysis = *analysis_;
  std::vector<CountedPlace> counted_places;
  for (const auto& domain : analysis.domains)
    std::ranges::move(domain->count(), std::back_inserter(counted_places));
  for (const auto& domain : analysis.domains) add(analysis, domain->diagnose());
  add(analysis, std::move(counted_places));
}

void Stages::judge() {
  Analysis& analysis = *analysis_;
  std::ranges::stable_sort(analysis.findings, std::greater{}, &Finding::severity);
  analysis.incidents = make_incidents(analysis, std::move(shared_faults_));
  analysis.coverage = complete_coverage(analysis);
  std::vector<OpenQuestion> questions = questions_of_ledger(analysis);
  append(analysis.open_questions, questions);
  std::tie(analysis.verdict, analysis.headline) = verdict_of(analysis);
}

}  // namespace mcscope::analyzer

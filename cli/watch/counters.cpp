#include "cli/watch/counters.hpp"

#include <absl/hash/hash.h>

#include <algorithm>

#include "base/text.hpp"

namespace mcscope::cli {

void WatchCounters::Follower::follow(uint64_t count) {
  if (count > highest) *series += count - std::exchange(highest, count);
}

uint64_t& WatchCounters::series(Family& family, Labels labels) const {
  constexpr size_t kLongestValue = 200;
  for (auto& [name, value] : labels) value = printable(std::string_view(value).substr(0, kLongestValue));
  if (family.size() + 1 >= most_series_ && !family.contains(labels)) labels = {{"folded", "true"}};
  return family[std::move(labels)];
}

void WatchCounters::count(const analyzer::LiveUpdate& update) {
  if (update.analysis) count_rows(*update.analysis);
  count_totals(update.capture_drops, "point", drops_, followed_drops_);
  count_totals(update.joins_refused, "cause", refusals_, followed_refusals_);
  for (const analyzer::IncidentChange& change : update.changes) count_incident(change);
  for (const analyzer::IncidentChange& open : update.open) count_incident(open);
}

// One that grows worse counts again, under its new severity.
void WatchCounters::count_incident(const analyzer::IncidentChange& incident) {
  const auto [counted, is_new] = counted_as_.try_emplace(incident.id, incident.severity);
  if (is_new || incident.severity > counted->second) {
    counted->second = incident.severity;
    ++series(incidents_, {{"code", std::string(incident.code.text())},
                          {"severity", std::string(name_of(incident.severity))}});
  }
  if (incident.ended) counted_as_.erase(counted);
}

void WatchCounters::count_totals(const std::map<std::string, uint64_t>& totals, const char* label,
                                 Family& family, std::map<std::string, Follower>& followers) {
  for (const auto& [name, total] : totals) {
    Follower& follower = followers[name];
    if (follower.series == nullptr) follower.series = &series(family, {{label, name}});
    follower.follow(total);
  }
}

// Streams and places are numbered anew in each update, and a stream that has long ended may be gone.
void WatchCounters::count_rows(const analyzer::Analysis& analysis) {
  std::vector<uint64_t> streams, places;
  for (const analyzer::Stream& stream : analysis.streams)
    streams.push_back(
        absl::HashOf(stream.group, stream.group_port, stream.source, stream.source_port, stream.qpn));
  for (const analyzer::Place& place : analysis.places)
    places.push_back(
        absl::HashOf(analysis.points[place.point].name, place.kind, place.qpn, place.pid, place.binding));
  ++updates_;
  for (const analyzer::Row& row : analysis.rows) {
    // A program may have two sockets that are bound alike.
    uint64_t key = absl::HashOf(streams[row.stream], places[row.place]);
    while (rows_[key].update == updates_) ++key;
    count_row(analysis, row, rows_[key]);
  }
  absl::erase_if(rows_, [&](const auto& entry) { return entry.second.update != updates_; });
}

void WatchCounters::count_row(const analyzer::Analysis& analysis, const analyzer::Row& row,
                              FollowedRow& followed) {
  const auto labels = [&] {
    return Labels{{"group", group_text(analysis.streams[row.stream])},
                  {"point", analysis.point_of(row.place).name},
                  {"place", std::string(name_of(analysis.places[row.place].kind))}};
  };
  if (std::exchange(followed.update, updates_) == 0) {
    followed.received.series = &series(received_, labels());
    followed.duplicated.series = &series(duplicated_, labels());
    followed.unknown.series = &series(unknown_, labels());
  }
  followed.received.follow(row.received);
  followed.duplicated.follow(row.duplicated);
  followed.unknown.follow(row.unknown);
  for (const auto& [cause, count] : row.causes) {
    auto known = std::ranges::find(followed.missing, cause, &std::pair<analyzer::Code, Follower>::first);
    if (known == followed.missing.end()) {
      Labels with_cause = labels();
      with_cause.emplace_back("cause", cause.text());
      known = followed.missing.insert(known, {cause, {&series(missing_, std::move(with_cause))}});
    }
    known->second.follow(count);
  }
}

std::vector<capture::Metric> WatchCounters::metrics() const {
  std::vector<capture::Metric> metrics;
  const auto add = [&](const char* name, const char* help, const Family& family) {
    metrics.push_back({name, help});
    for (const auto& [labels, count] : family)
      metrics.back().samples.push_back({labels, static_cast<double>(count)});
  };
  add("mcscope_messages_received_total", "Messages that arrived.", received_);
  add("mcscope_messages_missing_total", "Messages that were wanted and did not arrive.", missing_);
  add("mcscope_messages_duplicated_total", "Extra copies of messages that arrived.", duplicated_);
  add("mcscope_messages_unknown_total", "Messages of which the capture cannot say whether they arrived.",
      unknown_);
  add("mcscope_capture_dropped_packets_total", "Packets that the capture itself dropped.", drops_);
  add("mcscope_joins_refused_total", "Joins that the subnet administrator refused.", refusals_);
  add("mcscope_incidents_total", "Incidents that have begun.", incidents_);
  return metrics;
}

}  // namespace mcscope::cli

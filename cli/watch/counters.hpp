// The watch's counts as Prometheus wants them: they never go down, and their series are bounded.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>

#include "analyzer/live/update.hpp"
#include "capture/metrics/server.hpp"

namespace mcscope::cli {

class WatchCounters {
 public:
  // Of each metric.
  explicit WatchCounters(size_t most_series) : most_series_(most_series) {}

  void count(const analyzer::LiveUpdate& update);
  std::vector<capture::Metric> metrics() const;

 private:
  using Labels = capture::Metric::Labels;
  using Family = std::map<Labels, uint64_t>;

  // Passes on what a count of the analysis has gained over its highest value so far.
  struct Follower {
    uint64_t* series = nullptr;
    uint64_t highest = 0;

    void follow(uint64_t count);
  };
  struct FollowedRow {
    Follower received, duplicated, unknown;
    std::vector<std::pair<analyzer::Code, Follower>> missing;
    uint64_t update = 0;  // the last that had it
  };

  uint64_t& series(Family& family, Labels labels) const;
  void count_incident(const analyzer::IncidentChange& incident);
  void count_rows(const analyzer::Analysis& analysis);
  void count_row(const analyzer::Analysis& analysis, const analyzer::Row& row, FollowedRow& followed);
  void count_totals(const std::map<std::string, uint64_t>& totals, const char* label, Family& family,
                    std::map<std::string, Follower>& followers);

  size_t most_series_;
  uint64_t updates_ = 0;
  Family received_, missing_, duplicated_, unknown_, drops_, refusals_, incidents_;
  absl::flat_hash_map<uint64_t, FollowedRow> rows_;  // by a hash of the stream and the place
  std::map<std::string, Follower> followed_drops_, followed_refusals_;
  std::map<uint64_t, analyzer::Severity> counted_as_;  // of the open incidents, by id
};

}  // namespace mcscope::cli

// For a view of a whole watch, which must not turn healthy again when a fault has passed.
#pragma once

#include "analyzer/live/incident_tracker.hpp"

namespace mcscope::analyzer {

class WatchHistory {
 public:
  explicit WatchHistory(const std::vector<std::string>& hosts);

  // A line from the host's ssh or agent. The last few are shown if it delivers no capture.
  void remark(const std::string& host, const std::string& line);
  // Gives the analysis the incidents that its pass found and those that earlier ones told, each with
  // findings. A host that has not been heard of is an open question.
  void add_to(Analysis& analysis, const std::vector<PassIncident>& found, const IncidentTracker& tracker);
  // Keeps the incidents and the doubt of a period whose evidence is about to be forgotten.
  void end_period(const Analysis& analysis, const std::vector<PassIncident>& found);

 private:
  void add_by_names(Analysis& analysis, const std::vector<PassIncident>& incidents) const;

  std::vector<std::string> awaited_;
  std::map<std::string, std::vector<std::string>> remarks_;  // by host
  std::map<std::string, PassIncident> told_;                 // by key
  std::optional<OpenQuestion> doubt_;                        // the first that an ended period left
};

}  // namespace mcscope::analyzer

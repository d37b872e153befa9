// Turns what each pass finds into incidents that begin and end.
#pragma once

#include <functional>
#include <set>

#include "analyzer/live/update.hpp"

namespace mcscope::analyzer {

// An incident as one pass sees it: since the period began, and in words that need no Analysis.
struct PassIncident {
  std::string key;  // the same in each pass
  Incident incident;
  std::vector<std::string> points;
  std::vector<std::string> evidence;
  std::string fault;  // as in its findings
  struct Source {
    std::string name;
    Duration offset = 0;  // from the common clock to that of its recording
    bool witness = false;
  };
  std::vector<Source> sources;
  bool doubtful = false;  // its count may only be an echo of another incident's
  bool certain = false;   // it holds for exactly as long as it is reported
};

class IncidentTracker {
 public:
  struct Pass {
    Time watermark = kAlways;
    Duration elapsed = 0;      // since the last pass
    Duration time_of_day = 0;  // what must be added to the common clock for it
    bool last = false;
  };

  std::vector<IncidentChange> follow(const std::vector<PassIncident>& found, const Pass& pass);
  // A new period has begun, and this is what is left of the old one's evidence.
  void begin_period(const std::vector<PassIncident>& left);

  std::vector<IncidentChange> open() const;
  bool is_open(const std::string& key) const { return open_.contains(key); }
  bool is_told(const std::string& key) const { return is_open(key) && open_.at(key).id != 0; }
  // Whether the period holds the count of an incident that is open, or of one that has ended.
  bool is_counting() const;
  bool has_counted() const { return has_counted_; }
  // Those of the open errors of one kind.
  std::set<Gid> groups_of(Code code) const;
  // A silence is last found at a watermark, some time before it ends. This ends the open ones that are not
  // `found` any more at their feed's first packet after a time, if there is one.
  using FirstPacket = std::function<std::optional<Time>(const std::string& feed, Time after)>;
  void end_silences(const std::vector<PassIncident>& found, const FirstPacket& first_packet);

 private:
  struct Seen {
    uint64_t count = 0;
    Time until = kAlways;
  };
  struct Tracked {
    uint64_t id = 0;  // 0 until it is told
    PassIncident latest;
    Severity severity = Severity::info;
    uint64_t count = 0;
    Interval when;
    std::set<std::string> points;
    std::set<Gid> groups;
    Duration time_of_day = 0;
    Duration age = 0;
    Duration quiet = 0;
    bool feed_is_back = false;
  };

  void note(const PassIncident& found, const Pass& pass);
  bool has_ended(const Tracked& tracked, bool present) const;
  static IncidentChange told(const Tracked& tracked, bool ended);

  std::map<std::string, Seen> seen_;
  std::map<std::string, Tracked> open_;
  uint64_t last_id_ = 0;
  Time watermark_ = kAlways;
  Duration period_ = 0;
  bool has_counted_ = false;
};

}  // namespace mcscope::analyzer

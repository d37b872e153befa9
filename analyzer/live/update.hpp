// What a live analysis tells, about once a second.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// A stream that holds evidence of an incident.
struct IncidentSource {
  std::string name;      // as it was added
  Interval when;         // on the clock with which its recording began
  bool witness = false;  // a sender or a spared receiver, whose packets show what the others missed
};

// Each incident is told twice: when it begins, and with its final count when it ends.
struct IncidentChange {
  uint64_t id = 0;  // from 1, and the same both times
  bool ended = false;
  Code code;
  Severity severity = Severity::info;
  uint64_t count = 0;
  Interval when;
  std::vector<std::string> points;
  std::vector<Gid> groups;
  std::vector<IncidentSource> sources;
  std::string json;  // one object, without a line break
  std::string text;  // whole lines, without colour
};

struct LiveUpdate {
  // Its rows and streams count from the start of the watch. The numbering of points, places and streams may
  // differ between updates. Unless the history is kept, its findings and verdict are of recent times only,
  // and it is null until a stream has begun.
  std::shared_ptr<const Analysis> analysis;
  Time watermark = kAlways;  // what lies before it is counted, and final
  Duration watermark_age = 0;
  std::vector<IncidentChange> changes;
  std::vector<IncidentChange> open;   // all that have begun and not ended, as they stand now
  std::vector<std::string> warnings;  // about the streams; each is given once
  // Since the start of the watch.
  std::map<std::string, uint64_t> capture_drops;  // by point
  std::map<std::string, uint64_t> joins_refused;  // by cause
  bool last = false;
};

// Where updates go. It is called on the watch's own thread, and so must never wait.
class Outlet {
 public:
  virtual ~Outlet() = default;
  virtual void take(const LiveUpdate& update) = 0;
};

}  // namespace mcscope::analyzer

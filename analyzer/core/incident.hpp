// What people read first: the faults, and how far the evidence reaches.
#pragma once

#include "analyzer/core/finding.hpp"

namespace mcscope::analyzer {

// One of several links or switches that lost the same messages.
struct FailedPart {
  Location where;
  std::vector<PointId> points;  // the incident's that lie behind it
};

// One fault, however many places and streams it hit.
struct Incident {
  // How its points came to be in one incident.
  enum class Basis : uint8_t {
    same_finding,
    same_messages,  // so they share a link; it may be one point's own
    independent,    // each missed others, or no more of the same than chance explains
  };
  Code code;
  Severity severity = Severity::info;
  Confidence confidence = Confidence::likely;
  Basis basis = Basis::same_finding;
  std::string summary;
  std::string fix;
  std::vector<PointId> points;
  std::vector<Gid> groups;
  uint64_t count = 0;  // distinct messages, or what else its findings count
  std::optional<Interval> when;
  std::optional<Location> where;
  std::vector<FailedPart> parts;  // where no one link fits; `where` then lists them all
  std::vector<size_t> findings;   // in Analysis::findings
  std::vector<Evidence> evidence;
  std::vector<std::string> details;
  // These are empty for Basis::same_finding.
  std::vector<StreamId> streams;
  std::vector<PointId> spared;  // the receivers that got those messages as they should
  bool partly_shared = false;   // some of its points are not known to have missed them all

  // What goes before the count of its messages.
  const char* share_text() const {
    return basis == Basis::independent ? "some of "
           : points.size() == 1        ? ""
           : partly_shared             ? "some or all of the same "
                                       : "the same ";
  }
  // Ports that failed together on one switch point at that switch instead.
  bool lies_in_several_places() const { return where && !where->alternatives.empty() && !parts.empty(); }
};

// The link that a domain blames for an incident, and its case.
struct Suspect {
  Location where;
  std::string clause;  // for the end of the summary: "leaf2 port 7 discarded 120"
  std::string fix;
  std::vector<Evidence> evidence;
  std::vector<std::string> details;
  std::vector<FailedPart> parts;
};

// Whether one stage of the messages' way was checked at some points.
struct Coverage {
  enum class Stage : uint8_t { join, route, wire, socket, qp };
  Stage stage = Stage::wire;
  bool checked = false;
  std::vector<PointId> points;
  std::string note;  // what was compared, or how to get the evidence
};
std::string_view name_of(Coverage::Stage stage);

}  // namespace mcscope::analyzer

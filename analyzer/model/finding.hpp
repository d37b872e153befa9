#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "analyzer/model/basics.hpp"

namespace mcscope::analyzer {

enum class Severity : uint8_t { info, warning, error };
enum class Confidence : uint8_t { possible, likely, proven };

std::string_view name_of(Severity severity);
std::string_view name_of(Confidence confidence);

// A finding code: the view of a string literal, such as "fabric-loss".
using Code = std::string_view;

// One per cause and place. Its texts are plain, and what they quote from a capture has been through
// printable().
struct Finding {
  Code code;
  Severity severity = Severity::info;
  Confidence confidence = Confidence::likely;
  std::string summary;  // what happened, in one sentence without a full stop
  std::string fix;      // what to do
  std::optional<Gid> mgid;
  std::optional<PointId> point;
  std::optional<Gid> gid;  // the port that it is about
  std::optional<uint32_t> qpn;
  uint64_t count = 0;
  std::vector<Evidence> evidence;    // the few frames or lines that make the case
  std::vector<std::string> details;  // further lines of reasoning that belong to no frame
  std::vector<FrameRef> frames;      // where they are more than the evidence: all frames that show it
  std::optional<Interval> when;
};

// What `mcscope explain` says.
struct Explanation {
  Code code;
  std::string_view stage;  // Capture, Wire, Join, Route, Host, Priority or Speed
  std::string_view title;
  std::string_view text;  // paragraphs: what it means, how it is recognised, what to do
};

// In the order of the stages.
const std::vector<Explanation>& explanations();
const Explanation* explanation_of(std::string_view code);

}  // namespace mcscope::analyzer

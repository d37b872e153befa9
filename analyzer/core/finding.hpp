#pragma once

#include <fmt/core.h>

#include <optional>
#include <span>
#include <string_view>
#include <tuple>

#include "analyzer/core/basics.hpp"

namespace mcscope::analyzer {

enum class Severity : uint8_t { info, warning, error };
enum class Confidence : uint8_t { possible, likely, proven };

std::string_view name_of(Severity severity);
std::string_view name_of(Confidence confidence);

// Where on a message's way a kind of finding lies, in the order in which `mcscope explain` lists them.
enum class Stage : uint8_t { capture, feed, wire, join, route, host, socket, priority, speed };
std::string_view name_of(Stage stage);

// Each is a constant in a kinds.hpp, and is known by its address.
struct FindingKind {
  std::string_view code;
  Stage stage;
  Severity severity;  // unless a finding knows better
  std::string_view title;
  std::string_view explanation;  // paragraphs: what it means, how it is recognised, what to do
  struct NoCopy {
    constexpr NoCopy() = default;
    NoCopy(const NoCopy&) = delete;
  } no_copy;
};

// Why an absent message is not counted as missing.
enum class Reason : uint8_t {
  none,
  capture_off,
  capture_loss,
  unaligned,
  indistinct,  // offloads joined datagrams, and nothing tells their segments apart
  membership_unknown,
  not_polled,  // it may still be in the program's completion queue
  before_join,
  after_leave,
  not_wanted,  // the QP asked for the group, but not for this stream
};
std::string_view name_of(Reason reason);

// A kind of finding; as the cause of an absence also a Reason, or nothing.
class Code {
 public:
  constexpr Code() = default;
  constexpr Code(const FindingKind& kind) : kind_(&kind) {}
  constexpr Code(Reason reason) : reason_(reason) {}

  bool empty() const { return *this == Code{}; }
  const FindingKind* kind() const { return kind_; }  // null for a Reason
  const FindingKind* operator->() const { return kind_; }
  std::string_view text() const { return kind_ != nullptr ? kind_->code : name_of(reason_); }

  bool operator==(const Code&) const = default;
  auto operator<=>(const Code& other) const {
    return std::pair(text(), reason_) <=> std::pair(other.text(), other.reason_);
  }

 private:
  const FindingKind* kind_ = nullptr;
  Reason reason_ = Reason::none;
};

// A link, by the switch or host and the port at its sending end.
struct Location {
  std::string node;
  std::optional<uint32_t> port;
  std::string port_name;               // in place of `port`, where that is not one number: "Ethernet2/1"
  std::vector<Location> alternatives;  // other links that fit the evidence as well

  // Else only the node is known.
  bool is_link() const { return port || !port_name.empty(); }
  // Its alternatives do not make it another place.
  using Key = std::tuple<std::string, std::optional<uint32_t>, std::string>;
  Key key() const { return {node, port, port_name}; }
  bool operator==(const Location& other) const { return key() == other.key(); }
};

// One per cause and place. Its texts are plain, and what they quote from a capture has been through
// printable().
struct Finding {
  Code code;
  Severity severity = code.empty() ? Severity::info : code->severity;
  Confidence confidence = Confidence::likely;
  std::string summary;  // what happened, in one sentence without a full stop
  std::string fix;      // what to do
  std::optional<Gid> mgid;
  std::optional<PointId> point;
  std::optional<Gid> gid;  // the port that it is about
  std::string host;        // where only a log names it
  std::optional<uint32_t> qpn;
  uint64_t count = 0;
  std::vector<Evidence> evidence;    // the few frames or lines that make the case
  std::vector<std::string> details;  // further lines of reasoning that belong to no frame
  std::vector<FrameRef> frames;      // where they are more than the evidence: all frames that show it
  std::optional<Interval> when;
  std::optional<Location> where;
  // Findings of one kind and severity make one incident, unless they differ in this or in `where`.
  std::string fault;
};

}  // namespace mcscope::analyzer

template <>
struct fmt::formatter<mcscope::analyzer::Code> {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static auto format(const mcscope::analyzer::Code& code, fmt::format_context& context) {
    auto out = context.out();
    for (const char letter : code.text()) *out++ = letter;
    return out;
  }
};

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/report/terminal.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/analysis.hpp"

namespace mcscope::cli {
namespace {

using analyzer::Analysis;
using analyzer::Stream;

struct WhyArguments {
  AnalysisArguments analysis;
  std::optional<uint64_t> psn;
  std::optional<uint64_t> message;
  std::string time;
  std::string sender;
  bool json = false;
};

// An address, a point's name, a QPN or UDP port, or an address and one of those after a slash or, for IPv4, a
// colon.
bool is_sender(const Analysis& analysis, const Stream& stream, std::string_view text) {
  const auto has_number = [&](std::string_view number) {
    return parse_number(number) == (stream.qpn ? *stream.qpn : stream.source_port.value_or(0));
  };
  const auto has_name = [&](std::string_view name) {
    return Gid::parse(name) == stream.source ||
           (stream.sender_point && analysis.points[*stream.sender_point].name == name);
  };
  const size_t split = text.find_last_of(text.find('/') != std::string_view::npos ? '/' : ':');
  return has_name(text) || has_number(text) ||
         (split != std::string_view::npos && !Gid::parse(text) && has_name(text.substr(0, split)) &&
          has_number(text.substr(split + 1)));
}

std::string range_of(const Stream& stream) {
  const std::string name =
      fmt::format("{} to {}: {}", sender_text(stream), group_text(stream), counted(stream.sent, "message"));
  if (stream.numbering == analyzer::Numbering::content || stream.runs.empty())
    return name + " without numbers; choose by --message or --time";
  return fmt::format(
      "{}, {} {} to {}", name, stream.numbering == analyzer::Numbering::psn ? "PSN" : "sequence number",
      stream.on_wire(stream.runs.front().first_number), stream.on_wire(stream.runs.back().last_number));
}

std::vector<analyzer::Journey> trace_stream(const Analysis& analysis, analyzer::StreamId id,
                                            const WhyArguments& arguments) {
  const analyzer::Numbering numbering = analysis.streams[id].numbering;
  if (!arguments.time.empty())
    return trace(
        analysis, id,
        {.nearest = analyzer::TimeArgument::parse("--time", arguments.time).given(analysis.when.from)});
  if (arguments.psn)
    return numbering == analyzer::Numbering::psn ? trace(analysis, id, {.number = arguments.psn})
                                                 : std::vector<analyzer::Journey>{};
  if (numbering == analyzer::Numbering::sequence) return trace(analysis, id, {.number = arguments.message});
  return trace(analysis, id, {.index = *arguments.message - 1});
}

int run_why(const WhyArguments& arguments) {
  if (int{arguments.psn.has_value()} + int{arguments.message.has_value()} + int{!arguments.time.empty()} !=
      1) {
    throw Error("choose the message with one of --psn, --message and --time");
  }
  analyzer::Options options = arguments.analysis.parsed();
  if (arguments.psn) {
    if (std::ranges::any_of(options.sequences, [](const auto& rule) { return rule.protocol != nullptr; }))
      throw Error("with --sequence, choose the message by its number with --message");
    options.sequences = {analyzer::SequenceRule::parse("none")};
  }
  const auto analysis = run_analysis(arguments.analysis.inputs, options);
  if (analysis->watermark != kAlways) {
    fmt::print(stderr,
               "mcscope: warning: of so long a pipe, only the messages since {} are still known; name the "
               "file instead\n",
               rfc3339(analysis->watermark));
  }
  if (analysis->streams.empty())
    throw Error(arguments.analysis.groups.empty()
                    ? "the inputs hold no multicast data"
                    : "the inputs hold no message to " + listed(arguments.analysis.groups));

  std::vector<analyzer::Journey> journeys;
  std::string streams;
  for (analyzer::StreamId id = 0; id < analysis->streams.size(); ++id) {
    const Stream& stream = analysis->streams[id];
    if (id < 12) streams += "\n  " + range_of(stream);
    if (!arguments.sender.empty() && !is_sender(*analysis, stream, arguments.sender)) continue;
    for (analyzer::Journey& journey : trace_stream(*analysis, id, arguments))
      journeys.push_back(std::move(journey));
  }
  if (journeys.empty()) throw Error("no capture has that message. The streams are:" + streams);
  if (!arguments.time.empty()) {
    const Time time = analyzer::TimeArgument::parse("--time", arguments.time).given(analysis->when.from);
    journeys = {*std::min_element(journeys.begin(), journeys.end(), [&](const auto& a, const auto& b) {
      return std::abs(a.message.time - time) < std::abs(b.message.time - time);
    })};
  }
  print(arguments.json ? journey_json(*analysis, journeys)
                       : journey_report(*analysis, journeys, terminal_style()));
  return kDone;
}

}  // namespace

Command why_command() {
  const auto arguments = std::make_shared<WhyArguments>();
  std::vector<Option> options = arguments->analysis.options();
  options.insert(
      options.end(),
      {
          {"--psn", &arguments->psn, "N", "The message with this PSN"},
          {"--message", &arguments->message, "N",
           "The message with this sequence number, if the feed has them; else the stream's Nth, from 1"},
          {"--time", &arguments->time, "TIME",
           "The message nearest this time: RFC 3339, seconds since 1970, or +SECONDS from the start"},
          {"--sender", &arguments->sender, "SENDER",
           "Of several senders: an address, a point, a QPN or UDP port, or ADDRESS/QPN"},
          {"--json", &arguments->json, "", "Print the steps as JSON"},
      });
  return {"why", "Follow one message: join, route, send, each wire, each QP",
          "Example:\n  mcscope why captures/ --group 239.1.1.2 --psn 17", std::move(options),
          [arguments] { return run_why(*arguments); }};
}

}  // namespace mcscope::cli

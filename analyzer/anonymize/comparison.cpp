#include "analyzer/anonymize/comparison.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "wire/feeds/protocol.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

std::vector<std::string> group_texts(const wire::GroupFilter& filter, Aliases& aliases) {
  std::vector<std::string> texts;
  for (const Gid& group : filter.addresses) texts.push_back(aliases.address(group).short_text());
  for (const uint16_t mlid : filter.mlids) texts.push_back(fmt::format("{:#x}", mlid));
  return texts;
}

std::string feed_text(const FeedName& feed, Aliases& aliases) {
  const std::vector<std::string> groups = group_texts(feed.group, aliases);
  std::string group = groups.empty() ? "" : groups[0];
  if (!feed.port) return group;
  return fmt::format("{}:{}", group.find(':') == std::string::npos ? group : "[" + group + "]", *feed.port);
}

std::string protocol_text(const wire::feeds::Protocol* protocol) {
  if (protocol == nullptr) return "none";
  if (protocol->name != "custom") return std::string(protocol->name);
  const auto text = [](std::string_view label, const wire::feeds::Field& field) {
    return field
               ? fmt::format("{}{}:{}{}", label, field.offset, field.width, field.little_endian ? ":le" : "")
               : "";
  };
  return text("", protocol->number) + text(",count=", protocol->count) + text(",session=", protocol->session);
}

std::string time_text(const std::optional<TimeArgument>& time) {
  return !time ? ""
               : fmt::format("{}{}.{:09}", time->relative ? "+" : "", time->time / kSecond,
                             time->time % kSecond);
}

// An analysis's results as lines to compare. `aliases` is null for the copy, which has them already.
struct ResultLines {
  ResultLines(const Analysis& analysis, Aliases* aliases) {
    const auto name = [&](PointId point) {
      return aliases != nullptr ? aliases->host(analysis.points[point].name) : analysis.points[point].name;
    };
    const auto address = [&](const Gid& gid) {
      return (aliases != nullptr ? aliases->address(gid) : gid).text();
    };
    for (const Finding& finding : analysis.findings) {
      findings.insert(fmt::format("{}[{}]{}{}", name_of(finding.severity), finding.code,
                                  finding.point ? " at " + name(*finding.point) : "",
                                  finding.count != 0 ? " with a count of " + grouped(finding.count) : ""));
    }
    for (const Incident& incident : analysis.incidents)
      incidents.insert(fmt::format("{} {} {}", incident.code, incident.count, incident.points.size()));
    for (const Row& row : analysis.rows) {
      const Stream& stream = analysis.streams[row.stream];
      const Place& place = analysis.places[row.place];
      rows.insert(fmt::format("{} {} {} {} {} {} {} {} {} {} {}", address(stream.group),
                              address(stream.source), name(place.point), name_of(place.kind), row.sent,
                              row.received, row.missing, row.not_member, row.unknown, row.duplicated,
                              row.reordered));
    }
  }

  std::multiset<std::string> findings;
  std::multiset<std::string> incidents;
  std::multiset<std::string> rows;
};

std::vector<std::string> only_in(const std::multiset<std::string>& one,
                                 const std::multiset<std::string>& other) {
  std::vector<std::string> lines;
  std::ranges::set_difference(one, other, std::back_inserter(lines));
  return lines;
}

}  // namespace

OptionTexts options_like(const Options& options, const std::vector<Point>& points, Aliases& aliases) {
  OptionTexts texts{.groups = group_texts(options.groups, aliases),
                    .from = time_text(options.from),
                    .to = time_text(options.to),
                    .assume_contiguous = options.assume_contiguous,
                    .same_clock = options.same_clock};
  for (const Options::Expectation& expectation : options.expectations) {
    std::string names;
    for (const std::string& point : expectation.points)
      names += (names.empty() ? "=" : ",") + aliases.host(point);
    for (const std::string& group : group_texts(expectation.group, aliases))
      texts.expectations.push_back(group + names);
  }
  for (const Options::Address& given : options.addresses) {
    texts.addresses.push_back(aliases.host(given.point) + "=" +
                              (given.address ? aliases.address(*given.address).short_text()
                                             : mac_text(aliases.mac(given.mac.value_or(0)))));
  }
  for (const uint8_t priority : options.lossless_priorities)
    texts.lossless_priorities.push_back(std::to_string(priority));
  for (const SequenceRule& rule : options.sequences) {
    const std::string feed = feed_text(rule.feed, aliases);
    texts.sequence += (texts.sequence.empty() ? "" : " ") + (feed.empty() ? "" : feed + "=") +
                      protocol_text(rule.protocol.get());
  }
  const auto line = [&](const std::string& text) {
    const auto feed =
        std::ranges::count(points, text, &Point::name) == 0 ? FeedName::parse(text) : std::nullopt;
    return feed ? feed_text(*feed, aliases) : aliases.host(text);
  };
  for (const LinePair& pair : options.lines) texts.lines.push_back(line(pair.a) + "," + line(pair.b));
  return texts;
}

std::string options_text(const OptionTexts& options) {
  std::string text;
  const auto add = [&](std::string_view flag, const auto& values) {
    for (const std::string_view value : values) {
      const char* quote = value.find('[') == std::string_view::npos ? "" : "'";
      if (!value.empty()) text += fmt::format(" {} {}{}{}", flag, quote, value, quote);
    }
  };
  add("--group", options.groups);
  add("--expect", options.expectations);
  add("--address", options.addresses);
  add("--lossless-priority", options.lossless_priorities);
  add("--sequence", split(options.sequence, ' '));
  add("--lines", options.lines);
  add("--from", std::array{options.from});
  add("--to", std::array{options.to});
  if (options.assume_contiguous) text += " --assume-contiguous";
  if (options.same_clock) text += " --same-clock";
  return std::string(trim(text));
}

std::vector<std::string> differences(const Analysis& original, const Analysis& copy, Aliases& aliases) {
  constexpr size_t kMostListed = 8;
  const ResultLines before(original, &aliases);
  const ResultLines after(copy, nullptr);
  std::vector<std::string> clauses;
  if (original.verdict != copy.verdict)
    clauses.push_back(fmt::format("the originals' verdict is {}", name_of(original.verdict)));
  if (const auto lost = only_in(before.findings, after.findings); !lost.empty())
    clauses.push_back("only the originals show " + listed(lost, kMostListed));
  if (const auto gained = only_in(after.findings, before.findings); !gained.empty())
    clauses.push_back("the originals do not show " + listed(gained, kMostListed));
  if (before.findings == after.findings && before.incidents != after.incidents)
    clauses.emplace_back("the findings make other incidents");
  if (before.rows != after.rows) {
    const size_t rows =
        std::max(only_in(before.rows, after.rows).size(), only_in(after.rows, before.rows).size());
    clauses.push_back(counted(rows, "row of the ledger differs", "rows of the ledger differ"));
  }
  return clauses;
}

}  // namespace mcscope::analyzer::anonymize

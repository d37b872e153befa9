#include "analyzer/core/feed_options.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/feeds/protocol.hpp"

namespace mcscope::analyzer {

std::optional<FeedName> FeedName::parse(std::string_view text) {
  FeedName name;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && (text.find(':') == colon || text.substr(0, colon).ends_with(']'))) {
    const uint64_t port = parse_number(text.substr(colon + 1)).value_or(0);
    if (port == 0 || port > UINT16_MAX) return std::nullopt;
    name.port = static_cast<uint16_t>(port);
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  try {
    name.group = wire::GroupFilter::parse({std::string(text)});
  } catch (const Error&) {
    return std::nullopt;
  }
  return name.group.empty() ? std::nullopt : std::optional(name);
}

SequenceRule SequenceRule::parse(std::string_view text) {
  SequenceRule rule;
  const size_t equals = text.find('=');
  if (equals < text.find(',')) {
    const auto feed = FeedName::parse(text.substr(0, equals));
    if (!feed) {
      throw Error(
          fmt::format("--sequence: '{}' is not GROUP[:PORT], such as 239.1.1.1:5000 or [ff05::1]:5000",
                      printable(text.substr(0, equals))));
    }
    rule.feed = *feed;
    text.remove_prefix(equals + 1);
  }
  if (text != "none")
    rule.protocol = std::make_shared<wire::feeds::Protocol>(wire::feeds::parse_protocol(text));
  return rule;
}

const SequenceRule* rule_for(const std::vector<SequenceRule>& rules, const Gid& group, const Gid& mgid,
                             uint16_t mlid, std::optional<uint16_t> port) {
  const auto closeness = [](const SequenceRule& rule) {
    return std::pair(!rule.feed.group.empty(), rule.feed.port.has_value());
  };
  const SequenceRule* best = nullptr;
  for (const SequenceRule& rule : rules) {
    const wire::GroupFilter& named = rule.feed.group;
    if (!named.admits(group, mlid) && (mgid.empty() || !named.names(mgid))) continue;
    if (rule.feed.port && rule.feed.port != port) continue;
    if (best == nullptr || closeness(rule) >= closeness(*best)) best = &rule;
  }
  return best;
}

LinePair LinePair::parse(std::string_view text) {
  const auto parts = split(text, ',');
  if (parts.size() != 2 || parts[0].empty() || parts[1].empty() || parts[0] == parts[1])
    throw Error(fmt::format("--lines: '{}' is not A,B: two different groups or points", printable(text)));
  return {std::string(parts[0]), std::string(parts[1])};
}

}  // namespace mcscope::analyzer

#include "analyzer/core/options.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

Options::Expectation Options::Expectation::parse(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals + 1 == text.size()) {
    throw Error(fmt::format("--expect: '{}' is not GROUP=POINT[,POINT...]", printable(text)));
  }
  Expectation expectation{wire::GroupFilter::parse({std::string(text.substr(0, equals))}), {}};
  for (const std::string_view point : split(text.substr(equals + 1), ','))
    expectation.points.emplace_back(point);
  return expectation;
}

Options::Address Options::Address::parse(std::string_view text) {
  const size_t equals = text.rfind('=');
  const std::string_view value = equals == std::string_view::npos ? "" : text.substr(equals + 1);
  Address address{std::string(text.substr(0, equals)), Gid::parse(value), parse_mac(value)};
  if (!address.address && !address.mac)
    throw Error(fmt::format("--address: '{}' is not POINT=IP, POINT=MAC or POINT=GID", printable(text)));
  return address;
}

TimeArgument TimeArgument::parse(std::string_view option, std::string_view text) {
  const bool relative = text.starts_with('+');
  const auto time = parse_time(text.substr(relative ? 1 : 0));
  if (!time) {
    throw Error(
        fmt::format("{}: '{}' is neither RFC 3339 (2026-01-31T12:00:00.5Z), seconds since 1970, nor +SECONDS "
                    "from the start",
                    option, printable(text)));
  }
  return {*time, relative};
}

Time TimeArgument::given(Time start) const {
  constexpr Time kSoonAfter1970 = 1'000'000 * kSecond;
  return relative || (time < kSoonAfter1970 && start > kSoonAfter1970) ? std::min(start + time, kForever)
                                                                       : time;
}

Options OptionTexts::parse() const {
  Options options{.groups = wire::GroupFilter::parse(groups),
                  .assume_contiguous = assume_contiguous,
                  .same_clock = same_clock};
  for (const std::string& text : expectations)
    options.expectations.push_back(Options::Expectation::parse(text));
  for (const std::string& text : addresses) options.addresses.push_back(Options::Address::parse(text));
  if (!from.empty()) options.from = TimeArgument::parse("--from", from);
  if (!to.empty()) options.to = TimeArgument::parse("--to", to);
  for (const std::string_view rule : split(sequence, ' ')) {
    if (!rule.empty()) options.sequences.push_back(SequenceRule::parse(rule));
  }
  for (const std::string& text : lines) options.lines.push_back(LinePair::parse(text));
  for (const std::string& list : lossless_priorities) {
    for (const std::string_view text : split(list, ',')) {
      const uint64_t priority = parse_number(text).value_or(8);
      if (priority > 7)
        throw Error(fmt::format("--lossless-priority: '{}' is not a priority from 0 to 7", printable(text)));
      options.lossless_priorities.push_back(static_cast<uint8_t>(priority));
    }
  }
  return options;
}

}  // namespace mcscope::analyzer

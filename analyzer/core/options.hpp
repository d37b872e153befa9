#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/core/feed_options.hpp"
#include "base/time.hpp"
#include "wire/group_filter.hpp"

namespace mcscope::analyzer {

struct TimeArgument {
  Time time = 0;
  bool relative = false;  // to the start of the captures

  // RFC 3339, seconds since 1970, or +SECONDS. Throws, naming the option.
  static TimeArgument parse(std::string_view option, std::string_view text);
  // A few seconds since 1970 can only be meant from the start, unless the captures are that old too.
  Time given(Time start) const;
};

// What the user knows and the captures may not.
struct Options {
  struct Expectation {
    wire::GroupFilter group;
    std::vector<std::string> points;
    // "GROUP=POINT[,POINT...]". Throws.
    static Expectation parse(std::string_view text);
  };
  struct Address {
    std::string point;
    std::optional<Gid> address;
    std::optional<Mac> mac;
    // "POINT=IP|MAC|GID". Throws.
    static Address parse(std::string_view text);
  };

  std::optional<uint16_t> port;  // the UDP port that `check` asks about
  wire::GroupFilter groups;
  std::vector<Expectation> expectations;
  std::vector<Address> addresses;
  std::vector<uint8_t> lossless_priorities;
  std::vector<SequenceRule> sequences;
  std::vector<LinePair> lines;
  std::optional<TimeArgument> from;
  std::optional<TimeArgument> to;
  bool assume_contiguous = false;
  bool same_clock = false;  // points that share no message are taken to have synchronised clocks
  // The watermark moves each time that this many frames have come through pipes. Up to there a pipe is judged
  // as a file is, whatever the order of its frames.
  uint64_t frames_per_pass = 1 << 22;
  bool keeps_chatter = false;  // mDNS and the like, even if no option names them
  bool timeline = true;        // fill Analysis::timeline, which is large for a large fabric
};

// The options as the user wrote them, on a command line or in a dialog.
struct OptionTexts {
  std::vector<std::string> groups;
  std::vector<std::string> expectations;
  std::vector<std::string> addresses;
  std::vector<std::string> lossless_priorities;
  std::string sequence;  // rules, with spaces between them
  std::vector<std::string> lines;
  std::string from;
  std::string to;
  bool assume_contiguous = false;
  bool same_clock = false;

  bool operator==(const OptionTexts&) const = default;
  // Throws, naming what is wrong.
  Options parse() const;
};

}  // namespace mcscope::analyzer

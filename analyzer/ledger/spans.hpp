#pragma once

#include <array>

#include "analyzer/ledger/misdeliveries.hpp"

namespace mcscope::analyzer {

// Gathers one row's messages, which come in order, into spans.
class SpanBuilder {
 public:
  Span& extend(std::vector<Span>& spans, Outcome outcome, Code cause, const CountedMessage& message,
               FrameRef frame) {
    Open& open = open_[static_cast<size_t>(outcome)];
    const int64_t number = message.number.value_or(0);
    const int64_t last_number = number + static_cast<int64_t>(message.count) - 1;
    const Interval when{message.time, message.time};
    if (open.next_index == message.index && open.run == message.run) {
      Span& span = spans[open.span];
      if (span.cause == cause && span.unseen == message.unseen &&
          span.numbered == message.number.has_value()) {
        span.messages += message.count;
        open.next_index += message.count;
        span.last_number = last_number;
        span.when = span.when.with(when);
        return span;
      }
    }
    open = {spans.size(), message.index + message.count, message.run};
    spans.push_back({.first_message = message.index,
                     .messages = message.count,
                     .first_number = number,
                     .last_number = last_number,
                     .when = when,
                     .cause = cause,
                     .frame = frame,
                     .outcome = outcome,
                     .unseen = message.unseen,
                     .numbered = message.number.has_value()});
    return spans.back();
  }

 private:
  struct Open {
    size_t span = 0;
    uint64_t next_index = UINT64_MAX;
    uint32_t run = 0;
  };
  std::array<Open, 6> open_{};  // the last span of each outcome
};

// The row's column for an absent message.
inline uint64_t& column_of(Row& row, Outcome absence) {
  return absence == Outcome::missing   ? row.missing
         : absence == Outcome::unknown ? row.unknown
                                       : row.not_member;
}

}  // namespace mcscope::analyzer

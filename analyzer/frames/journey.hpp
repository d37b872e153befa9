// Single messages, replayed from a finished analysis.
#pragma once

#include <functional>

#include "analyzer/core/analysis.hpp"
#include "analyzer/core/message_record.hpp"

namespace mcscope::analyzer {

// Calls `visit` for each message of the stream, in order, until it returns false.
void for_each_message(const Analysis& analysis, StreamId stream,
                      const std::function<bool(const MessageRecord&)>& visit);

// One of these chooses the message.
struct MessageChoice {
  std::optional<uint64_t> number;  // may match once in each run of the sender
  std::optional<uint64_t> index;
  std::optional<Time> nearest;
  std::optional<FrameRef> frame;
};

std::vector<Journey> trace(const Analysis& analysis, StreamId stream, const MessageChoice& choice);

}  // namespace mcscope::analyzer

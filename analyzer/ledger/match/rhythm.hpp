// What the times of a log's other messages say of one message.
#pragma once

#include <algorithm>

#include "analyzer/ledger/match/message_window.hpp"

namespace mcscope::analyzer {

// Between a log's arrivals around a message, leaving that one out.
struct Gaps {
  Duration across = 0;  // 0 unless it has arrivals on both sides
  // Of the others.
  Duration least = kForever;
  Duration most = 0;
  size_t count = 0;

  // Under one and a half of the least. A gap may be too long to be multiplied.
  bool is_one_beat(Duration gap) const { return static_cast<double>(gap) < 1.5 * static_cast<double>(least); }
  bool is_tight() const { return across != 0 && count >= 4 && is_one_beat(across); }
};

inline Gaps gaps_around(const MessageWindow& window, const Pending& pending, uint32_t log) {
  constexpr int64_t kReach = 8;
  Gaps gaps;
  const Pending* last = nullptr;
  for (int64_t position = std::max(window.begin(), pending.position - kReach);
       position < std::min(window.end(), pending.position + kReach); ++position) {
    const Pending& other = window.at(position);
    if (&other == &pending || !other.is_at(log) || other.holders < 2) continue;
    if (const Pending* before = std::exchange(last, &other)) {
      const Duration gap = other.message.at[log].first.time - before->message.at[log].first.time;
      if (before->position < pending.position && position > pending.position) {
        gaps.across = gap;
      } else {
        gaps = {gaps.across, std::min(gaps.least, gap), std::max(gaps.most, gap), gaps.count + 1};
      }
    }
  }
  return gaps;
}

// Whether a log with a steady rhythm has a beat free for the message; nothing if it is not steady there.
inline std::optional<bool> leaves_room(const MessageWindow& window, const Pending& pending, uint32_t log) {
  const Gaps gaps = gaps_around(window, pending, log);
  if (gaps.count < 7 || gaps.across == 0 || !gaps.is_one_beat(gaps.most)) return std::nullopt;
  return !gaps.is_tight();
}

}  // namespace mcscope::analyzer

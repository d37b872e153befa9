#include "analyzer/ledger/match/doubts.hpp"

#include <algorithm>

#include "analyzer/align/offloads.hpp"
#include "analyzer/ledger/match/rhythm.hpp"

namespace mcscope::analyzer {

Doubts::Doubts(const MatchInput& input, MessageWindow& window, std::vector<ContentCursor>& cursors)
    : input_(input), window_(window), joined_(input.logs.split) {
  const auto [least, most] = std::ranges::minmax_element(
      input.logs.places, {}, [](const PlaceLog& entry) { return entry.log.longest; });
  joined_ = joined_ || (!input.stream.qpn && may_be_joined(least->log, most->log));
  for (ContentCursor& cursor : cursors) {
    const Clock& clock = input.clock(cursor.log());
    const Interval& when = input.logs.places[cursor.log()].log.when;
    logs_.push_back(
        {&cursor, cursor.log(), {clock.to_common(when.from), clock.to_common(when.to)}, clock.domain});
    any_blind_ = any_blind_ || cursor.likeness().blind;
    guesses_edges_ =
        guesses_edges_ || input.logs.split || cursor.likeness().coarse || cursor.likeness().blind;
  }
  for (Log& log : logs_) log.by_count = is_matched_by_count(log);
}

bool Doubts::has_hole(const Log& log, const Pending& pending) const {
  if (pending.is_at(log.id) || log.domain != input_.clock(pending.message.origin).domain) return false;
  const Duration margin = input_.clock(log.id).uncertainty;
  return log.span.overlaps({pending.message.time - margin, pending.message.time + margin}) ||
         log.surrounds(pending);
}

bool Doubts::is_guess(const Log& log, const Pending& pending) const {
  return pending.alike || joined_ || log.cursor->likeness().coarse || log.cursor->likeness().blind;
}

// Whether the message may be a copy, or a neighbour that was not recognised.
bool Doubts::may_be_invented(const Pending& pending, bool stray) const {
  const auto holed = [&](const Log& log) { return has_hole(log, pending); };
  const auto guessed = [&](const Log& log) { return pending.is_at(log.id) && is_guess(log, pending); };
  if (std::ranges::none_of(logs_, guessed) || std::ranges::none_of(logs_, holed)) return false;
  if (stray && input_.at_sender(logs_[0].id)) return input_.place(logs_[0].id).blind.empty();
  if (pending.holders != 1 || input_.at_sender(pending.message.origin)) return false;
  if (input_.logs.split) {
    return stray || std::ranges::count_if(logs_, holed) > 1 ||
           std::ranges::find_if(logs_, guessed)->gets_copies;
  }
  return std::ranges::any_of(logs_, [&](const Log& log) {
    return (pending.is_at(log.id) || holed(log)) && gaps_around(window_, pending, log.id).is_tight();
  });
}

void Doubts::note(Pending& pending) {
  const bool stray = has_hole(logs_[0], pending);
  Message& message = pending.message;
  for (Log& log : logs_) {
    log.gets_copies = log.gets_copies || std::ranges::count(message.extras, log.id, &ExtraCopy::log) != 0;
    weigh_copies_against_holes(log, pending);
    const auto is_inferred = [&](const ExtraCopy& extra) {
      return extra.log == log.id && is_inferred_copy(log, pending, extra.arrival);
    };
    message.doubtful |= std::ranges::any_of(message.extras, is_inferred);
    if (!is_guess(log, pending)) continue;
    // Only a log's own digests can show that two of its frames are equal, and a heartbeat's copy must follow
    // it more closely than other messages do.
    const auto is_unproven = [&](const ExtraCopy& extra) {
      if (extra.log != log.id) return false;
      const Arrival& first = message.at[log.id].first;
      const Duration quick = log.cursor->spacing() / 4;
      if (log.cursor->likeness().blind && gaps_around(window_, pending, log.id).least < quick) return true;
      return (log.cursor->likeness().coarse && extra.arrival.held != first.held) ||
             (any_blind_ && pending.alike && extra.arrival.time - first.time > quick);
    };
    message.doubtful |= std::ranges::any_of(message.extras, is_unproven);
    if (has_hole(log, pending)) log.has_hole = window_.end();
    if (stray && pending.is_at(log.id)) log.has_stray = window_.end();
  }
  if (pending.alike && !any_blind_ && pending.position + 1 < window_.end()) {
    // Of two heartbeats in a row, one place was given the first and another the second.
    Pending& next = window_.at(pending.position + 1);
    const auto has_only = [&](const Pending& one, const Pending& other) {
      return std::ranges::any_of(logs_,
                                 [&](const Log& log) { return one.is_at(log.id) && has_hole(log, other); });
    };
    if (next.holders != 0 && same_content(next.identity, pending.identity) && has_only(pending, next) &&
        has_only(next, pending))
      message.doubtful = next.message.doubtful = true;
  }
  message.doubtful |= may_be_a_twin(pending);
  if (!may_be_invented(pending, stray)) return;
  // A segment that is no message has taken the place of a neighbour's somewhere.
  const int64_t reach = input_.logs.split ? 8 : 0;
  for (int64_t position = std::max(window_.begin(), pending.position - reach);
       position <= std::min(window_.end() - 1, pending.position + reach); ++position)
    window_.at(position).message.doubtful = true;
}

void Doubts::note_shared(const Pending& pending) {
  const auto knows = [&](const Log& log) {
    return pending.is_at(log.id) && !pending.message.at[log.id].first.is_inner_segment();
  };
  if (std::ranges::count_if(logs_, knows) < 2) return;
  Log* other = nullptr;
  for (Log& log : logs_) {
    if (!knows(log)) continue;
    // Two logs may tell apart what the leader's cannot. Then one of them has guessed wrongly.
    const Arrival& own = pending.message.at[log.id].first;
    if (other != nullptr && !same_content(own, pending.message.at[other->id].first))
      log.suspect = other->suspect = window_.end();
    other = &log;
    if (log.cursor->likeness().blind && !pending.is_at(logs_[0].id)) continue;
    log.first_known = std::min(log.first_known, pending.position);
    log.last_known = pending.position;
  }
}

void Doubts::survey(int64_t end) {
  for (next_ = std::max(next_, window_.begin()); next_ < end; ++next_) {
    window_.prefetch_after(next_);
    Pending& pending = window_.at(next_);
    if (guesses_edges_) note_shared(pending);
    weigh_arrivals(pending);
    if (pending.holders != 0 && (pending.holders != logs_.size() || !pending.message.extras.empty()))
      note(pending);
  }
  bool any = false;
  for (Log& log : logs_) {
    // One message that was not recognised explains a stray and a hole better than two losses do. Heartbeats
    // between distinct messages, and a steady rhythm, leave no room for that.
    const Likeness& likeness = log.cursor->likeness();
    const bool loose = joined_ || (likeness.coarse && !likeness.blind);
    const bool unlikely = input_.logs.split && (likeness.coarse || input_.at_sender(logs_[0].id));
    const bool displaced =
        log.has_stray > window_.begin() && (unlikely || (loose && log.has_hole > window_.begin()));
    if (!log.cursor->has_stumbled() && !displaced) continue;
    log.suspect = window_.end();
    any = true;
  }
  // Segments are cut and named after the other logs' guesses.
  if (!any || !joined_) return;
  for (Log& log : logs_) log.suspect = window_.end();
}

// Where a hole among segments begins in doubt, nothing says where it ends.
bool Doubts::is_doubtful(const Pending& pending) {
  const auto goes_on = [&](const Log& log) {
    return log.doubted_hole + 1 == pending.position && has_hole(log, pending);
  };
  if (!input_.logs.split) return has_own_doubt(pending);
  if (!has_own_doubt(pending) && std::ranges::none_of(logs_, goes_on)) return false;
  for (Log& log : logs_) {
    if (has_hole(log, pending)) log.doubted_hole = pending.position;
  }
  return true;
}

bool Doubts::has_own_doubt(const Pending& pending) const {
  const Message& message = pending.message;
  if (message.doubtful) return true;
  bool guessed = false;
  bool vouched_for = pending.holders == logs_.size();
  for (const Log& log : logs_) {
    const bool suspect = log.suspect > pending.position;
    if (!suspect && pending.holders == logs_.size()) continue;
    const bool guess = is_guess(log, pending);
    if (pending.is_at(log.id)) {
      const bool strange =
          message.at[log.id].late || std::ranges::count(message.extras, log.id, &ExtraCopy::log) != 0;
      if (guess && suspect && strange) return true;
      guessed = guessed || guess;
      // What only places with copies have may be one more of them.
      vouched_for = vouched_for || input_.at_sender(log.id) || !(suspect || (guess && log.gets_copies));
    } else if (has_hole(log, pending)) {
      // A hole needs arrivals on both sides that are more than a guess.
      const bool at_edge =
          pending.position < log.first_known || (pending.position > log.last_known && log.cursor->done());
      // They must be clearly earlier and later, too.
      const Duration margin = std::min(
          input_.clock(log.id).uncertainty + input_.clock(message.origin).uncertainty, log.cursor->spacing());
      const bool within = input_.place(log.id).kind != PlaceKind::wire ||
                          (log.span.from + margin < message.time && message.time + margin < log.span.to);
      if ((guess && (suspect || (!within && log.surrounds(pending)))) || (guesses_edges_ && at_edge))
        return true;
    }
  }
  return guessed && !vouched_for;
}

}  // namespace mcscope::analyzer

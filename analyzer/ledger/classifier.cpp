#include "analyzer/ledger/classifier.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

// A message that is on its way when a capture or a membership starts or ends may go either way.
constexpr Duration kInFlight = 20 * kMicrosecond;
// How long a join may take.
constexpr Duration kSlowestJoin = 5 * kSecond;
// The clocks are fitted anew for each pass, so a time only serves where the bookmark's frame is gone.
constexpr Duration kRefitted = 10 * kMillisecond;

bool is_port(const Place& place) { return place.kind == PlaceKind::wire || place.kind == PlaceKind::mirror; }

// Its time is that of a late copy, and says nothing of its place in the stream.
bool is_overtaken(const Message& message) {
  return message.origin != Message::kNowhere &&
         (message.at[message.origin].late || (message.first().flags & Arrival::kRepair) != 0);
}

}  // namespace

Classifier::Classifier(const MatchInput& input, std::span<const Row> rows, const Pass& pass)
    : input_(input),
      bookmark_(pass.from),
      watermark_(pass.watermark),
      resuming_(pass.from.messages != 0),
      results_(rows.size()) {
  const std::vector<PlaceLog>& logs = input.logs.places;
  std::vector<IntervalSet> wanted(logs.size());
  const bool elided = input.logs.has_elided_log() && std::ranges::any_of(logs, &PlaceLog::numbered);
  for (const Row& row : rows) {
    const Place& place = input.analysis.places[row.place];
    RowState state{row.place};
    state.log = input.logs.log_of(row.place).value_or(Message::kNowhere);
    for (size_t before = states_.size();
         before-- > 0 && input.analysis.places[states_[before].place].point == place.point;) {
      if (is_port(input.analysis.places[states_[before].place]))
        state.port_row = static_cast<uint32_t>(before);
    }
    for (size_t before = states_.size(); state.log != Message::kNowhere && place.kind != PlaceKind::sending &&
                                         before-- > 0 &&
                                         input.analysis.places[states_[before].place].point == place.point;)
      states_[before].other_logs.push_back(state.log);
    if (state.port_row && states_[*state.port_row].log != Message::kNowhere)
      state.other_logs.push_back(states_[*state.port_row].log);
    for (const BlindInterval& blind : place.blind) state.blind.add(blind.when);
    for (const Membership& membership : row.memberships) {
      JoinedPeriod* last = state.periods.empty() ? nullptr : &state.periods.back();
      // A host's own report may repeat an earlier join, but its leave is exact.
      const Interval at_most{membership.when.from - membership.doubt,
                             membership.when.to + (membership.address ? 0 : membership.doubt)};
      if (last == nullptr || membership.when.from > last->when.to) {
        state.periods.push_back({membership.when, membership.joined, membership.left, at_most});
        continue;
      }
      // The port's own join and leave come a little after those of its QP.
      last->joined =
          last->joined || (membership.joined && membership.when.from - last->when.from < kSlowestJoin);
      const bool ends_about_then = std::abs(membership.when.to - last->when.to) < kSlowestJoin;
      if (membership.when.to >= last->when.to) {
        last->left = membership.left || (last->left && ends_about_then);
        last->when.to = membership.when.to;
        last->at_most.to = at_most.to;
      } else {
        last->left = last->left || (membership.left && ends_about_then);
      }
    }
    for (const JoinedPeriod& period : state.periods) {
      if (state.log != Message::kNowhere) wanted[state.log].add(period.when);
    }
    // A silence may have begun before the logs now do.
    const auto later = std::ranges::lower_bound(row.spans, pass.from.messages, {}, &Span::first_message);
    if (later != row.spans.begin() && later[-1].first_message + later[-1].messages >= pass.from.messages)
      state.last_arrival = later[-1].between.from;
    state.unmatched = elided && state.log != Message::kNowhere && !logs[state.log].numbered;
    if (input.stream.sender_point == row.place && state.log != Message::kNowhere && !state.unmatched)
      sender_row_ = states_.size();
    states_.push_back(std::move(state));
  }
  const auto numbered = static_cast<size_t>(
      std::count_if(logs.begin(), logs.end(), [](const PlaceLog& entry) { return entry.numbered; }));
  if (numbered > 0) matcher_ = match_by_number(input_);
  if (numbered < logs.size() && !elided)
    matcher_ = match_by_content(input_, std::move(matcher_), std::move(wanted));
}

// The logs keep some messages from before the bookmark, without which those after it could not be matched.
bool Classifier::is_final(const Message& message) {
  const auto is_marked = [&](const Sight& sight) {
    return sight.state == Sight::State::present && sight.first.at() == bookmark_.frame &&
           (sight.first.number == bookmark_.number || input_.stream.numbering == Numbering::content);
  };
  if (passed_since_frame_ != 0 || std::ranges::any_of(message.at, is_marked)) {
    resuming_ = ++passed_since_frame_ < bookmark_.since_frame;
  } else if (message.time > bookmark_.watermark + kRefitted && !is_overtaken(message)) {
    return resuming_ = false;
  }
  return true;
}

const Message* Classifier::next() {
  while ((message_ = matcher_->next()) != nullptr) {
    classify();
    if (!resuming_ || !is_final(*message_)) [[likely]] {
      if (watermark_ != kForever) {
        if (message_->time >= watermark_) return message_ = nullptr;
        const bool moves =
            message_->origin != Message::kNowhere &&
            (message_->first().at() != bookmark_.frame || message_->first().number != bookmark_.number);
        if (moves) bookmark_ = {message_->first().at(), message_->first().number, 0, bookmark_.messages};
        ++bookmark_.since_frame;
        if (message_->origin != Message::kNowhere) bookmark_.time = message_->time;
        bookmark_.watermark = watermark_;
      }
      bookmark_.messages += message_->count;
      const Interval& window = input_.analysis.window;
      if (window.contains(message_->time)) break;
      pass_uncounted(std::min(message_->time < window.from ? window.from : kForever, watermark_) - kRefitted);
      bookmark_.messages += steady_.count;
    } else {
      run_before_ = message_->run;
      if (passed_since_frame_ == 0) pass_uncounted(bookmark_.time - kRefitted);
    }
  }
  return message_;
}

void Classifier::pass_uncounted(Time until) {
  steady_.count = 0;
  if (message_->time >= until) return;
  if (const uint64_t count = matcher_->count_steady()) matcher_->pass_steady(count, until, steady_);
}

const SteadyMessages& Classifier::pass_steady(uint64_t most, Time until) {
  steady_.count = 0;
  most = std::min(most, matcher_->count_steady());
  if (most == 0) return steady_;
  until = std::min({until, input_.analysis.window.to, watermark_ - 1});
  for (size_t row = 0; row < states_.size(); ++row) {
    if (results_[row].outcome != Outcome::received)
      until = std::min(until, same_outcome_until(states_[row], results_[row]));
  }
  matcher_->pass_steady(most, until, steady_);
  bookmark_.messages += steady_.count;
  return steady_;
}

// How far a message's time may be from when a place with that clock would have seen it.
Duration Classifier::margin_at(const Clock& clock) const {
  if (message_->origin == Message::kNowhere) return 2 * clock.uncertainty + kInFlight;
  const Duration error = input_.logs.places[message_->origin].log.detail.time_error;
  return clock.uncertainty + input_.clock(message_->origin).uncertainty + error + kInFlight;
}

// A queue that held up the last arrival may hold this message still, and may have grown since.
Duration Classifier::queue_at(const RowState& state, Duration margin) const {
  if (state.last_arrival == kAlways || state.last_sent == kForever) return 0;
  const Duration lag = std::clamp(state.last_arrival - state.last_sent, Duration{0}, kLongestQueue);
  return lag > margin + kMillisecond ? 2 * lag : 0;
}

// classify_absent() changes its mind only where a message's time comes within its margin of one of these
// edges.
Time Classifier::same_outcome_until(const RowState& state, const RowOutcome& result) const {
  const Place& place = input_.analysis.places[state.place];
  const Time time = message_->time;
  const Duration margin = margin_at(input_.analysis.points[place.point].clock);
  const Duration ahead = margin + queue_at(state, margin);
  Time until = kForever;
  const auto note = [&](const Interval& interval) {
    for (const Time edge : {interval.from, interval.to}) {
      for (const Time change : {edge - ahead, edge - margin, edge, edge + margin}) {
        if (change >= time) until = std::min(until, change - 1);
      }
    }
  };
  for (const IntervalSet* set : {&place.watched, &state.blind, &place.corrupt}) {
    auto next = std::partition_point(set->begin(), set->end(),
                                     [&](const Interval& one) { return one.to + margin < time; });
    for (; next != set->end() && next->from - ahead <= until; ++next) note(*next);
  }
  for (const JoinedPeriod& period : state.periods) note(period.when);
  note({result.last_arrival - kSecond,
        result.sight != nullptr ? std::min(result.sight->next + kSecond, kForever) : kForever});
  return until;
}

inline void Classifier::classify() {
  RowOutcome* result = results_.data();
  for (RowState& state : states_) {
    *result = {.sight = state.log == Message::kNowhere ? nullptr : &message_->at[state.log]};
    if (result->sight != nullptr && result->sight->state == Sight::State::present) {
      if (!result->sight->late) {
        state.last_arrival = result->sight->first.time;
        state.last_sent = message_->time;
      }
      state.last_shared |= message_->origin != state.log;
      if (!message_->extras.empty()) classify_copies(state, *result);
      // What seems to be a copy of it, or to have overtaken it, may be another message.
      if (result->sight->guessed || ((result->duplicates != 0 || result->sight->late) && is_doubtful()))
          [[unlikely]]
        *result = {Outcome::unknown, Reason::indistinct, result->sight, 0, 0, state.last_arrival};
    } else {
      result->last_arrival = state.last_arrival;
      classify_absent(state, *result);
    }
    ++result;
  }
}

const Marking& Classifier::marking_of(uint32_t log, const Arrival& arrival) const {
  return input_.logs.places[log].log.markings[arrival.marking].marking;
}

bool Classifier::seen_by(const std::function<bool(const Place&)>& which) const {
  for (size_t log = 0; log < message_->at.size(); ++log) {
    if (message_->at[log].state == Sight::State::present && which(input_.place(log))) return true;
  }
  return false;
}

Circumstances Classifier::circumstances_at(const RowState& state, const Interval& due,
                                           const Interval& between) const {
  const Message& message = *message_;
  Circumstances found{
      .outcome = Outcome::missing, .port_row = state.port_row, .between = between, .due = due};
  uint32_t seen = message.origin;
  if (state.port_row) {
    const Outcome at_port = results_[*state.port_row].outcome;
    if (at_port != Outcome::unknown) found.reached_port = at_port == Outcome::received;
    if (at_port == Outcome::received) {
      seen = states_[*state.port_row].log;
      found.due = {message.at[seen].first.time, message.at[seen].first.time};
    }
  } else if (state.log != Message::kNowhere && message.at[state.log].state == Sight::State::present) {
    seen = state.log;
  }
  // A wire's marking is fuller than a program's.
  for (uint32_t log = 0; log < message.at.size() && seen != Message::kNowhere && !is_port(input_.place(seen));
       ++log) {
    if (message.at[log].state == Sight::State::present && is_port(input_.place(log))) seen = log;
  }
  const bool known = seen != Message::kNowhere;
  found.marking =
      known ? &marking_of(seen, message.at[seen].first) : &input_.stream.sightings[0].markings[0].marking;
  found.on_any_wire = !known || is_port(input_.place(seen));
  return found;
}

void Classifier::classify_absent(RowState& state, RowOutcome& result) const {
  const Message& message = *message_;
  const Analysis& analysis = input_.analysis;
  const Place& place = analysis.places[state.place];
  const Clock& clock = analysis.points[place.point].clock;
  const Clock& origin = message.origin == Message::kNowhere ? clock : input_.clock(message.origin);
  const auto rule = [&](Outcome outcome, Reason reason) { result.outcome = outcome, result.reason = reason; };
  if (state.unmatched) return rule(Outcome::unknown, Reason::indistinct);
  Interval between{state.last_arrival, result.sight != nullptr ? result.sight->next : kForever};
  if (between.from == kAlways && message.origin == Message::kNowhere && result.sight != nullptr) {
    // A feed's heartbeats may have come before any of its messages.
    const Time first = clock.to_common(input_.logs.places[state.log].log.when.from);
    if (first < message.time) between.from = first;
  }
  const auto missing = [&](const Circumstances& circumstances) {
    result.outcome = Outcome::missing;
    state.circumstances = circumstances;
  };
  Circumstances damaged{.outcome = Outcome::missing, .corrupt = true, .between = between};
  if (result.sight != nullptr && result.sight->state == Sight::State::corrupt) {
    damaged.frame = result.sight->first.at();
    return missing(damaged);
  }

  bool hole = between.from != kAlways && between.to != kForever;
  Interval bounds;
  if (origin.domain != clock.domain) {
    // Order alone shows a hole, as in a capture without timestamps; but not beside messages that nobody else
    // has.
    if (!hole || !state.last_shared || !state.blind.empty()) return rule(Outcome::unknown, Reason::unaligned);
    bounds = {between.from, between.from};
  }
  Time time = std::clamp(message.time, bounds.from, bounds.to);
  const Duration margin = margin_at(clock);
  // A stepped clock can put a message far from its neighbours; only a capture that was off then explains
  // that.
  hole = hole &&
         (place.watched.contains(time) || (time > between.from - kSecond && time < between.to + kSecond));
  // A QP's stamps are those of its polls, which say little about when a message came.
  if (hole && is_port(place) && origin.domain == clock.domain) {
    bounds = {std::min(between.from, between.to), std::max(between.from, between.to)};
    time = std::clamp(time, bounds.from, bounds.to);
  }
  const Duration queued = is_port(place) && origin.domain == clock.domain ? queue_at(state, margin) : 0;
  // When it would have been seen here.
  const Interval due = hole ? Interval{std::max(time - margin, std::min(between.from, time)),
                                       std::min(time + margin, std::max(between.to, time))}
                            : Interval{time - margin, time + margin + queued};

  const auto next = std::partition_point(state.periods.begin(), state.periods.end(),
                                         [&](const JoinedPeriod& t) { return t.when.from <= time; });
  const JoinedPeriod* last = next == state.periods.begin() ? nullptr : &next[-1];
  const bool member = last != nullptr && time <= last->when.to &&
                      (last->when.from <= time - margin || between.from >= last->when.from) &&
                      (time + margin <= last->when.to || between.to <= last->when.to);
  Reason outside = Reason::none;
  if (!member && last != nullptr && time - margin < last->when.from && time <= last->when.to) {
    if (last->joined) outside = Reason::before_join;
  } else if (!member && last != nullptr) {
    if (last->left) outside = Reason::after_leave;
  } else if (!member && next != state.periods.end() && next->joined) {
    outside = Reason::before_join;
  }
  // Where the tables leave it open, what arrived just before and after shows that the group was still wanted.
  const auto in_doubt = [&](const JoinedPeriod& period) {
    return period.at_most.contains(between.from) && period.at_most.contains(between.to) &&
           !period.when.contains(time);
  };
  // A hole that lasts until the join is explained by it: the switch had only flooded the group before.
  const bool ends_before_join = next != state.periods.end() && between.to < next->when.from;
  if (hole && ((last != nullptr && in_doubt(*last)) || (ends_before_join && in_doubt(*next))))
    outside = Reason::none;

  // A QP is watched for as long as it lives, so what came before or after is simply not its own.
  if (place.kind == PlaceKind::qp && outside != Reason::none) return rule(Outcome::not_member, outside);
  if (!place.watched.covers(due)) {
    const bool dropping = place.watched.contains(time) && state.blind.contains(time);
    return rule(Outcome::unknown, dropping ? Reason::capture_loss : Reason::capture_off);
  }
  // The drop may have been noticed a little before or after this message was due.
  const bool late_stamps = place.kind == PlaceKind::qp && between.to != kForever;
  if (state.blind.overlaps(late_stamps ? Interval{due.from, std::max(due.to, between.to)} : due))
    return rule(Outcome::unknown, Reason::capture_loss);
  // A backlog that is stamped as it is read bends the clock's fit, so there only the order can be trusted.
  const std::string& backend = input_.analysis.points[place.point].backend;
  if (hole && !backend.empty() && backend != "pcap" &&
      state.blind.overlaps({std::min(between.from, between.to), std::max(between.from, between.to)}))
    return rule(Outcome::unknown, Reason::capture_loss);
  if (is_doubtful()) return rule(Outcome::unknown, Reason::indistinct);
  if (place.kind == PlaceKind::sending) return rule(Outcome::unknown, Reason::capture_loss);

  const bool own_send = input_.stream.sender_point == place.point;
  if (is_port(place)) {
    // It passed this port after all, so only the capture lacks it.
    const bool passed = own_send ? seen_by([&](const Place& other) { return other.point != place.point; })
                                 : std::ranges::any_of(state.other_logs, [&](uint32_t log) {
                                     return message.at[log].state == Sight::State::present;
                                   });
    if (passed) return rule(Outcome::unknown, Reason::capture_loss);
    if (own_send) return missing(circumstances_at(state, bounds, between));
  }
  if (outside != Reason::none) return rule(Outcome::not_member, outside);
  if (place.corrupt.overlaps(due)) return missing(damaged);
  if (!member && !hole) return rule(Outcome::unknown, Reason::membership_unknown);
  missing(circumstances_at(state, bounds, between));
  if (member && last->joined) state.circumstances.joined = last->when.from;
  state.circumstances.never_left = is_port(place) && never_left(time);
}

bool Classifier::never_left(Time time) const {
  if (!sender_row_) return false;
  const RowState& sender = states_[*sender_row_];
  return input_.analysis.places[sender.place].watched.contains(time) && !sender.blind.contains(time) &&
         message_->at[sender.log].state != Sight::State::present &&
         !seen_by([](const Place& seen) { return seen.kind != PlaceKind::sending; });
}

// A copy on the sender's way out that no receiver got twice never was in the fabric. IPoIB holds datagrams
// until its join is answered, and then hands them to the interface again.
bool Classifier::is_resent(const ExtraCopy& extra) const {
  const Place& place = input_.place(extra.log);
  const Marking& marking = marking_of(extra.log, extra.arrival);
  if (place.kind != PlaceKind::wire || input_.stream.sender_point != place.point ||
      marking.direction == wire::Direction::in ||
      differing_vantage(marking, marking_of(extra.log, message_->at[extra.log].first)))
    return false;
  const auto elsewhere = [&](const Place& other) { return other.point != place.point; };
  return (marking.direction == wire::Direction::out || seen_by(elsewhere)) &&
         std::ranges::none_of(message_->extras,
                              [&](const ExtraCopy& other) { return elsewhere(input_.place(other.log)); });
}

// Of the copies that came one way, all but the first are duplicates; other ways only show the same frames
// again.
bool Classifier::is_duplicate(const ExtraCopy& extra) const {
  if (is_resent(extra)) return false;
  const auto count_like = [&](const Marking& marking, const ExtraCopy* end) {
    auto count = static_cast<size_t>(
        !differing_vantage(marking, marking_of(extra.log, message_->at[extra.log].first)));
    for (const ExtraCopy* other = message_->extras.data(); other != end; ++other) {
      count += other->log == extra.log && !differing_vantage(marking, marking_of(extra.log, other->arrival));
    }
    return count;
  };
  const std::vector<MarkingUse>& markings = input_.logs.places[extra.log].log.markings;
  if (markings.size() == 1) return true;
  const size_t own = count_like(marking_of(extra.log, extra.arrival), &extra);
  return std::all_of(markings.begin(), markings.end(),
                     [&](const MarkingUse& use) { return count_like(use.marking, &extra) <= own; });
}

void Classifier::classify_copies(RowState& state, RowOutcome& result) const {
  for (const ExtraCopy& extra : message_->extras) {
    if (extra.log == state.log && !is_resent(extra))
      ++(is_duplicate(extra) ? result.duplicates : result.capture_duplicates);
  }
  if (result.duplicates == 0) return;
  const Time time = result.sight->first.time;
  Circumstances& copies = state.circumstances =
      circumstances_at(state, {time, time}, {state.last_arrival, state.last_arrival});
  copies.outcome = Outcome::duplicated;
  copies.extra_copies = result.duplicates;
  copies.frame = std::ranges::find_if(message_->extras, [&](const ExtraCopy& extra) {
                   return extra.log == state.log && is_duplicate(extra);
                 })->arrival.at();
}

}  // namespace mcscope::analyzer

#include "analyzer/ledger/classifier.hpp"
#include "analyzer/core/kinds.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

// A message that is on its way when a capture or a membership starts or ends may go either way.
constexpr Duration kInFlight = 20 * kMicrosecond;
// How long a join may take before silence is the network's fault, and how soon after it traffic must have
// started.
constexpr Duration kSlowestJoin = 5 * kSecond;
constexpr Duration kJoinRace = 100 * kMillisecond;

bool is_port(const Place& place) { return place.kind == PlaceKind::wire || place.kind == PlaceKind::mirror; }

// A tracker may know that an absence is no loss, or that nobody can tell.
Outcome outcome_of(Code cause) {
  if (cause == Reason::before_join || cause == Reason::after_leave || cause == Reason::not_wanted)
    return Outcome::not_member;
  return cause == Reason::membership_unknown || cause == Reason::not_polled ? Outcome::unknown
                                                                            : Outcome::missing;
}

}  // namespace

Classifier::Classifier(const MatchInput& input, std::span<const Row> rows,
                       const std::vector<std::shared_ptr<Domain>>& domains)
    : input_(input), domains_(domains), results_(rows.size()) {
  const std::vector<PlaceLog>& logs = input.logs.places;
  std::vector<IntervalSet> wanted(logs.size());
  for (const Row& row : rows) {
    const Place& place = input.analysis.places[row.place];
    RowState state{row.place};
    const auto log = std::partition_point(logs.begin(), logs.end(),
                                          [&](const PlaceLog& entry) { return entry.place < row.place; });
    if (log != logs.end() && log->place == row.place) state.log = static_cast<uint32_t>(log - logs.begin());
    for (size_t before = states_.size();
         before-- > 0 && input.analysis.places[states_[before].place].point == place.point;) {
      if (is_port(input.analysis.places[states_[before].place])) state.port_row = before;
    }
    for (const BlindInterval& blind : place.blind) state.blind.add(blind.when);
    for (const Membership& membership : row.memberships) {
      JoinedPeriod* last = state.periods.empty() ? nullptr : &state.periods.back();
      if (last == nullptr || membership.when.from > last->when.to) {
        state.periods.push_back({membership.when, membership.joined, membership.left});
        continue;
      }
      // The port's own join and leave come a little after those of its QP.
      last->joined =
          last->joined || (membership.joined && membership.when.from - last->when.from < kSlowestJoin);
      const bool ends_about_then = std::abs(membership.when.to - last->when.to) < kSlowestJoin;
      if (membership.when.to >= last->when.to) {
        last->left = membership.left || (last->left && ends_about_then);
        last->when.to = membership.when.to;
      } else {
        last->left = last->left || (membership.left && ends_about_then);
      }
    }
    for (const JoinedPeriod& period : state.periods) {
      if (state.log != Message::kNowhere) wanted[state.log].add(period.when);
    }
    states_.push_back(std::move(state));
  }
  const auto numbered = static_cast<size_t>(
      std::count_if(logs.begin(), logs.end(), [](const PlaceLog& entry) { return entry.numbered; }));
  if (numbered > 0) matcher_ = match_by_number(input_);
  if (numbered < logs.size()) matcher_ = match_by_content(input_, std::move(matcher_), std::move(wanted));
}

const Message* Classifier::next() {
  message_ = matcher_->next();
  if (message_ == nullptr) return nullptr;
  RowOutcome* result = results_.data();
  for (RowState& state : states_) {
    *result = {.sight = state.log == Message::kNowhere ? nullptr : &message_->at[state.log]};
    if (result->sight != nullptr && result->sight->state == Sight::State::present) {
      if (!result->sight->late) state.last_arrival = result->sight->first.time;
      state.last_shared |= message_->origin != state.log;
      if (!message_->extras.empty()) classify_copies(state, *result);
    } else {
      result->last_arrival = state.last_arrival;
      classify_absent(state, *result);
    }
    ++result;
  }
  return message_;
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

Misdelivery Classifier::misdelivery_at(const RowState& state, Time time, const Interval& between) const {
  const Message& message = *message_;
  uint32_t seen = message.origin;
  std::optional<bool> reached_port;
  if (state.port_row) {
    const Outcome at_port = results_[*state.port_row].outcome;
    if (at_port != Outcome::unknown) reached_port = at_port == Outcome::received;
    if (at_port == Outcome::received) {
      seen = states_[*state.port_row].log;
      time = message.at[seen].first.time;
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
  const Marking& marking =
      known ? marking_of(seen, message.at[seen].first) : input_.stream.sightings[0].markings[0].marking;
  const bool on_any_wire = !known || is_port(input_.place(seen));
  return {input_.stream, state.place, time,   marking, known ? message.first().length : 0U,
          reached_port,  on_any_wire, between};
}

void Classifier::classify_absent(const RowState& state, RowOutcome& result) const {
  const Message& message = *message_;
  const Analysis& analysis = input_.analysis;
  const Place& place = analysis.places[state.place];
  const Clock& clock = analysis.points[place.point].clock;
  const Clock& origin = message.origin == Message::kNowhere ? clock : input_.clock(message.origin);
  const auto rule = [&](Outcome outcome, Code cause) { result.outcome = outcome, result.cause = cause; };
  if (result.sight != nullptr && result.sight->state == Sight::State::corrupt)
    return rule(Outcome::missing, kCorruptPacket);

  const Interval between{state.last_arrival, result.sight != nullptr ? result.sight->next : kForever};
  bool hole = between.from != kAlways && between.to != kForever;
  Time time = message.time;
  if (origin.domain != clock.domain) {
    // Order alone shows a hole, as in a capture without timestamps; but not beside messages that nobody else
    // has.
    if (!hole || !state.last_shared || !state.blind.empty()) return rule(Outcome::unknown, Reason::unaligned);
    time = between.from;
  }
  const Duration margin = clock.uncertainty + origin.uncertainty + kInFlight;
  // A stepped clock can put a message far from its neighbours; only a capture that was off then explains
  // that.
  hole = hole &&
         (place.watched.contains(time) || (time > between.from - kSecond && time < between.to + kSecond));
  // A QP's stamps are those of its polls, which say little about when a message came.
  if (hole && is_port(place))
    time = std::clamp(time, std::min(between.from, between.to), std::max(between.from, between.to));
  // When it would have been seen here.
  const Interval due = hole ? Interval{std::max(time - margin, std::min(between.from, time)),
                                       std::min(time + margin, std::max(between.to, time))}
                            : Interval{time - margin, time + margin};

  const auto next = std::partition_point(state.periods.begin(), state.periods.end(),
                                         [&](const JoinedPeriod& t) { return t.when.from <= time; });
  const JoinedPeriod* last = next == state.periods.begin() ? nullptr : &next[-1];
  const bool member = last != nullptr && time <= last->when.to &&
                      (last->when.from <= time - margin || between.from >= last->when.from) &&
                      (time + margin <= last->when.to || between.to <= last->when.to);
  Code outside;
  if (!member && last != nullptr && time - margin < last->when.from && time <= last->when.to) {
    if (last->joined) outside = Reason::before_join;
  } else if (!member && last != nullptr) {
    if (last->left) outside = Reason::after_leave;
  } else if (!member && next != state.periods.end() && next->joined) {
    outside = Reason::before_join;
  }

  // A QP is watched for as long as it lives, so what came before or after is simply not its own.
  if (place.kind == PlaceKind::qp && !outside.empty()) return rule(Outcome::not_member, outside);
  if (!place.watched.covers(due)) return rule(Outcome::unknown, Reason::capture_off);
  // The drop may have been noticed a little before or after this message was due.
  const bool late_stamps = place.kind == PlaceKind::qp && between.to != kForever;
  if (state.blind.overlaps(late_stamps ? Interval{due.from, std::max(due.to, between.to)} : due))
    return rule(Outcome::unknown, Reason::capture_loss);
  // A backlog that is stamped as it is read bends the clock's fit, so there only the order can be trusted.
  const std::string& backend = input_.analysis.points[place.point].backend;
  if (hole && !backend.empty() && backend != "pcap" &&
      state.blind.overlaps({std::min(between.from, between.to), std::max(between.from, between.to)}))
    return rule(Outcome::unknown, Reason::capture_loss);
  if (place.kind == PlaceKind::sending) return rule(Outcome::unknown, Reason::capture_loss);

  const bool own_send = input_.stream.sender_point == place.point;
  if (is_port(place)) {
    // It passed this port after all, so only the capture lacks it.
    const bool passed = seen_by([&](const Place& other) {
      const bool here = other.point == place.point;
      return own_send ? !here : here && other.kind != PlaceKind::sending;
    });
    if (passed) return rule(Outcome::unknown, Reason::capture_loss);
    if (own_send)
      return rule(Outcome::missing, cause_of_loss(state, misdelivery_at(state, time, between), nullptr));
  }
  if (!outside.empty()) return rule(Outcome::not_member, outside);
  if (place.corrupt.overlaps(due)) return rule(Outcome::missing, kCorruptPacket);
  if (!member && !hole) return rule(Outcome::unknown, Reason::membership_unknown);
  const Code cause = cause_of_loss(state, misdelivery_at(state, time, between), member ? last : nullptr);
  rule(outcome_of(cause), cause);
}

Code Classifier::cause_of_loss(const RowState& state, const Misdelivery& message,
                               const JoinedPeriod* period) const {
  const Place& place = input_.analysis.places[state.place];
  if (state.port_row && results_[*state.port_row].outcome == Outcome::missing) {
    const Code at_port = results_[*state.port_row].cause;
    if (at_port != kUnexplained) return at_port;
  }
  for (const auto& domain : domains_) {
    if (const Code cause = domain->cause_of_missing(message); !cause.empty()) return cause;
  }
  if (period != nullptr && period->joined && message.reached_port != true) {
    const Time join = period->when.from;
    const bool first_since_join = message.between.from < join && message.between.to - join <= kSlowestJoin;
    if (first_since_join && input_.stream.when.from <= join + kJoinRace) return kLateJoin;
  }
  if (!is_port(place)) return kUnexplained;
  // What the sender's own port did not see leave, the network did not lose.
  const bool never_left = std::any_of(states_.begin(), states_.end(), [&](const RowState& other) {
    const Place& sender = input_.analysis.places[other.place];
    return input_.stream.sender_point == sender.point && sender.kind == PlaceKind::wire &&
           sender.watched.contains(message.time) && !other.blind.contains(message.time) &&
           other.log != Message::kNowhere &&
           !seen_by([&](const Place& seen) { return seen.kind != PlaceKind::sending; });
  });
  return never_left || input_.stream.sender_point == place.point ? kUnexplained : kFabricLoss;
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

void Classifier::classify_copies(const RowState& state, RowOutcome& result) const {
  for (const ExtraCopy& extra : message_->extras) {
    if (extra.log == state.log && !is_resent(extra))
      ++(is_duplicate(extra) ? result.duplicates : result.capture_duplicates);
  }
  if (result.duplicates == 0) return;
  if (state.port_row && results_[*state.port_row].duplicates > 0) {
    result.cause = results_[*state.port_row].cause;
    return;
  }
  const Misdelivery message =
      misdelivery_at(state, result.sight->first.time, {state.last_arrival, state.last_arrival});
  for (const auto& domain : domains_) {
    if (result.cause.empty()) result.cause = domain->cause_of_duplicate(message);
  }
  if (!result.cause.empty()) return;
  const bool at_port = is_port(input_.analysis.places[state.place]);
  result.cause = at_port ? kFabricDuplicate : message.reached_port == true ? kHostDuplicate : kUnexplained;
}

}  // namespace mcscope::analyzer

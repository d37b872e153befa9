#include "analyzer/attribute/causes.hpp"

#include <algorithm>

#include "analyzer/core/domain.hpp"
#include "analyzer/core/kinds.hpp"
#include "analyzer/ledger/spans.hpp"

namespace mcscope::analyzer {
namespace {

// How long a join may take before silence is the network's fault, and how soon after it traffic must have
// started.
constexpr Duration kLongestJoin = 5 * kSecond;
constexpr Duration kJoinRace = 100 * kMillisecond;

// A domain may know that an absence is no loss, or that nobody can tell.
Outcome outcome_of(Code cause) {
  if (cause.kind() != nullptr) return Outcome::missing;
  const bool unwanted =
      cause == Reason::before_join || cause == Reason::after_leave || cause == Reason::not_wanted;
  return unwanted ? Outcome::not_member : Outcome::unknown;
}

bool came_during_join(const Misdelivery& message, const Circumstances& at) {
  return at.joined && message.reached_port != true && message.between.from < *at.joined &&
         message.between.to - *at.joined <= kLongestJoin &&
         message.stream.when.from <= *at.joined + kJoinRace;
}

// `at_port` is the cause at a QP's port, if the same befell the message there.
Code cause_of(const Analysis& analysis, const Row& row, const CountedMessage& counted,
              const Circumstances& at, Code at_port, Time since) {
  if (at.corrupt) return kCorruptPacket;
  const bool missing = at.outcome == Outcome::missing;
  if (at_port.kind() != nullptr && (at_port != kUnexplained || !missing)) return at_port;
  const Misdelivery message{.stream = analysis.streams[row.stream],
                            .place = row.place,
                            .time = std::clamp(counted.time, at.due.from, at.due.to),
                            .marking = *at.marking,
                            .length = counted.length,
                            .reached_port = at.reached_port,
                            .on_any_wire = at.on_any_wire,
                            .between = at.between,
                            .since = since,
                            .index = counted.index,
                            .unseen = counted.unseen,
                            .ports_reached = counted.ports_reached,
                            .ports_missed = counted.ports_missed,
                            .first_seen = counted.time};
  bool other_suspect = false;
  for (const auto& domain : analysis.domains) {
    const Code cause = missing ? domain->cause_of_missing(message) : domain->cause_of_duplicate(message);
    other_suspect |= cause == kUnexplained;
    if (!cause.empty() && cause != kUnexplained) return cause;
  }
  const Place& place = analysis.places[row.place];
  const bool is_a_port = place.kind == PlaceKind::wire || place.kind == PlaceKind::mirror;
  if (!missing) return is_a_port ? kFabricDuplicate : at.reached_port == true ? kHostDuplicate : kUnexplained;
  if (came_during_join(message, at)) return kLateJoin;
  if (other_suspect) return kUnexplained;
  return is_a_port && !at.never_left && message.stream.sender_point != place.point ? kFabricLoss
                                                                                   : kUnexplained;
}

// A silence that is open at the watermark is not final: it may be a leave, the capture's end or a hole. It
// becomes whatever its continuation turns out to be.
void close_silence(Row& row, uint64_t pass_start) {
  const auto is_absence = [](const Span& span) {
    return span.outcome != Outcome::duplicated && span.outcome != Outcome::reordered;
  };
  auto next = std::ranges::lower_bound(row.spans, pass_start, {}, &Span::first_message);
  if (next == row.spans.end() || next->first_message != pass_start || !is_absence(*next)) return;
  for (; next != row.spans.begin(); next = row.spans.erase(next) - 1) {
    Span& open = next[-1];
    const bool undecided = open.cause == Reason::membership_unknown || open.cause == Reason::capture_off;
    if (!undecided || open.between.to != kForever ||
        open.first_message + open.messages != next->first_message)
      return;
    row.unknown -= open.messages;
    column_of(row, next->outcome) += open.messages;
    if (next->outcome == Outcome::missing) row.causes[next->cause] += open.messages;
    open.messages += next->messages;
    open.last_number = next->last_number;
    open.when = open.when.with(next->when);
    open.between.to = next->between.to;
    open.outcome = next->outcome;
    open.cause = next->cause;
  }
}

}  // namespace

std::vector<Row> with_causes(const Analysis& analysis, StreamId stream, const MisdeliveryLog& log,
                             uint64_t pass_start) {
  const std::span<const Row> counted = rows_of(analysis, stream);
  std::vector<Row> rows(counted.begin(), counted.end());
  for (Row& row : rows) std::erase_if(row.spans, [](const Span& span) { return span.cause.empty(); });
  std::vector<SpanBuilder> builders(rows.size());
  std::vector<Code> causes(rows.size());
  std::vector<Interval> onsets(rows.size(), {kForever, kForever});  // from the last arrival to the first loss
  for (MisdeliveryLog::Reader reader(log); reader.next();) {
    const CountedMessage& message = reader.message();
    for (const auto& [index, at] : reader.rows()) {
      Row& row = rows[index];
      const auto port = at.port_row ? reader.rows().find(*at.port_row) : reader.rows().end();
      const bool inherited = port != reader.rows().end() && port->second.outcome == at.outcome;
      if (at.outcome == Outcome::missing && onsets[index].from != at.between.from)
        onsets[index] = {at.between.from, std::clamp(message.time, at.due.from, at.due.to)};
      const Code cause = causes[index] =
          cause_of(analysis, row, message, at, inherited ? causes[port->first] : Code{}, onsets[index].to);
      const FrameRef frame = at.frame.frame != 0 ? at.frame : message.frame;
      if (at.outcome == Outcome::duplicated) {
        row.duplicate_causes[cause] += at.extra_copies;
        builders[index].extend(row.spans, at.outcome, cause, message, frame);
        continue;
      }
      const Outcome outcome = outcome_of(cause);
      row.missing -= message.count;
      column_of(row, outcome) += message.count;
      if (outcome == Outcome::missing) row.causes[cause] += message.count;
      builders[index].extend(row.spans, outcome, cause, message, frame).between = at.between;
      if (cause == kCorruptPacket && analysis.places[row.place].kind == PlaceKind::wire) {
        if (row.first_corrupt.frame == 0) row.first_corrupt = frame;
        row.corrupt = std::max(row.corrupt, row.causes.of(cause));
      }
    }
  }
  for (Row& row : rows) {
    std::ranges::stable_sort(row.spans, {}, &Span::first_message);
    close_silence(row, pass_start);
    row.spans.shrink_to_fit();
  }
  return rows;
}

}  // namespace mcscope::analyzer

#include "analyzer/frames/journey.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/domain.hpp"
#include "analyzer/ledger/ledger.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Step = Journey::Step;

void describe(const Message& message, const Classifier& classifier, MessageRecord& record) {
  record.count = message.count;
  record.time = message.time;
  record.length = message.origin == Message::kNowhere ? 0 : message.first().length;
  const RowOutcome* result = classifier.results().data();
  for (MessageRecord::AtPlace& at : record.places) {
    const Sight* sight = result->sight;
    const bool seen = sight != nullptr && sight->state != Sight::State::absent;
    at.outcome = result->outcome;
    at.cause = result->reason;
    at.reordered = seen && sight->late;
    at.time = seen ? sight->first.time : 0;
    at.frame = seen ? sight->first.at() : FrameRef{};
    at.extra_copies.clear();
    at.capture_duplicates.clear();
    for (const ExtraCopy& extra : message.extras) {
      if (&message.at[extra.log] == sight)
        (classifier.is_duplicate(extra) ? at.extra_copies : at.capture_duplicates)
            .push_back(extra.arrival.at());
    }
    ++result;
  }
}

// `next` is the first of the row's spans that does not end before this message.
void look_up_cause(const Row& row, size_t& next, uint64_t message, MessageRecord::AtPlace& at) {
  const std::vector<Span>& spans = row.spans;
  while (next < spans.size() && spans[next].first_message + spans[next].messages <= message) ++next;
  for (size_t index = next; index < spans.size() && spans[index].first_message <= message; ++index) {
    const Span& span = spans[index];
    if (span.outcome == Outcome::reordered || span.stretches > 1 ||
        span.first_message + span.messages <= message)
      continue;
    at.cause = span.cause;
    if (span.outcome != Outcome::duplicated) at.outcome = span.outcome;
  }
}

std::string absence_text(const MessageRecord::AtPlace& at) {
  if (at.cause == Reason::before_join) return "not a member yet";
  if (at.cause == Reason::after_leave) return "not a member then";
  if (at.cause == Reason::not_wanted) return "it did not ask for this stream";
  if (at.cause == Reason::not_polled) return "cannot tell: it may still have been in the completion queue";
  if (at.cause == Reason::capture_off) return "cannot tell: the capture was not running";
  if (at.cause == Reason::capture_loss) return "cannot tell: the capture lost packets here";
  if (at.cause == Reason::unaligned) return "cannot tell: this capture's clock could not be aligned";
  if (at.cause == Reason::indistinct)
    return "cannot tell: the captures hold too little to tell it from others";
  if (at.cause == Reason::membership_unknown) return "absent, and nothing shows whether this was a member";
  return fmt::format("missing: {}. {}", at.cause, at.cause->title);
}

Step place_step(const Analysis& analysis, const Stream& stream, const MessageRecord& message,
                const MessageRecord::AtPlace& at) {
  const Place& place = analysis.places[at.place];
  const bool sends = stream.sender_point == place.point && place.kind != PlaceKind::qp;
  Step step{.stage = sends                         ? "send"
                     : place.kind == PlaceKind::qp ? "qp"
                                                   : "wire",
            .where = analysis.place_name(at.place),
            .place = at.place,
            .cause = at.cause};
  if (at.frame.frame != 0) {
    step.time = at.time;
    step.frames = {at.frame};
  }
  if (at.outcome != Outcome::received) {
    step.state = at.outcome == Outcome::missing   ? Step::State::failed
                 : at.outcome == Outcome::unknown ? Step::State::unknown
                                                  : Step::State::not_wanted;
    step.text = absence_text(at);
    return step;
  }
  step.text = place.kind == PlaceKind::sending ? "posted"
              : sends                          ? "left the port"
              : place.kind == PlaceKind::qp    ? "completed"
                                               : "seen";
  if (at.reordered) step.text += ", after a later message";
  if (!at.extra_copies.empty()) {
    step.state = Step::State::doubled;
    step.text += fmt::format(" {} times: {}", at.extra_copies.size() + 1, at.cause);
    step.frames.insert(step.frames.end(), at.extra_copies.begin(), at.extra_copies.end());
  }
  // Alignment absorbs a path's own delay, so only what stands out from it means anything.
  const Duration delay = at.time - message.time;
  if (delay > 4 * analysis.points[place.point].clock.uncertainty + kMillisecond)
    step.text += fmt::format(", {} after its first sighting", duration_text(delay));
  return step;
}

std::optional<Step> join_step(const Analysis& analysis, const Row& row, Time time) {
  if (row.memberships.empty()) return std::nullopt;
  const Membership* nearest = &row.memberships[0];
  for (const Membership& membership : row.memberships) {
    if (membership.when.from <= time && (!nearest->when.contains(time) || nearest->evidence.note.empty()))
      nearest = &membership;
  }
  Step step{.stage = "join", .where = analysis.place_name(row.place), .place = row.place};
  if (nearest->left && nearest->when.to == kAlways) {
    step.state = Step::State::not_wanted;
    step.text = "never joined";
  } else if (nearest->when.contains(time)) {
    step.text = nearest->joined ? fmt::format("joined {} before", duration_text(time - nearest->when.from))
                                : "a member";
  } else if (time < nearest->when.from) {
    step.state = nearest->joined ? Step::State::not_wanted : Step::State::unknown;
    step.text = fmt::format("{} only {} later", nearest->joined ? "joined" : "known as a member",
                            duration_text(nearest->when.from - time));
  } else {
    step.state = nearest->left ? Step::State::not_wanted : Step::State::unknown;
    step.text = nearest->left ? fmt::format("left {} before", duration_text(time - nearest->when.to))
                              : "not known to be a member then";
  }
  if (!nearest->evidence.note.empty()) step.frames = {nearest->evidence.at};
  return step;
}

Journey journey_of(const Analysis& analysis, StreamId id, const MessageRecord& message) {
  const Stream& stream = analysis.streams[id];
  Journey journey{id, message, {}};
  for (const Row& row : rows_of(analysis, id)) {
    if (auto step = join_step(analysis, row, message.time)) journey.steps.push_back(std::move(*step));
  }

  std::vector<Step> steps;
  for (const MessageRecord::AtPlace& at : message.places)
    steps.push_back(place_step(analysis, stream, message, at));
  const auto receivers = std::stable_partition(steps.begin(), steps.end(),
                                               [](const Step& step) { return step.stage == "send"; });
  if (receivers == steps.begin()) {
    journey.steps.push_back({.stage = "send",
                             .where = sender_text(stream),
                             .state = Step::State::unknown,
                             .text = "no capture is known to be the sender's"});
  }
  std::move(steps.begin(), steps.end(), std::back_inserter(journey.steps));
  // The domains' steps lie before the send, or beyond the ports.
  for (const auto& domain : analysis.domains) {
    for (Step& step : domain->steps(stream, message)) {
      const auto send = std::ranges::find(journey.steps, "send", &Step::stage);
      journey.steps.insert(step.stage == "join" || step.stage == "route" ? send : journey.steps.end(),
                           std::move(step));
    }
  }
  return journey;
}

bool shows_frame(const MessageRecord& message, const FrameRef& frame) {
  return std::any_of(message.places.begin(), message.places.end(), [&](const MessageRecord::AtPlace& at) {
    return at.frame == frame || std::count(at.extra_copies.begin(), at.extra_copies.end(), frame) != 0 ||
           std::count(at.capture_duplicates.begin(), at.capture_duplicates.end(), frame) != 0;
  });
}

}  // namespace

void for_each_message(const Analysis& analysis, StreamId id,
                      const std::function<bool(const MessageRecord&)>& visit) {
  const Stream& stream = analysis.streams[id];
  const MessageLogs::OfStream& kept = analysis.logs->streams[id];
  std::span<const Row> rows = rows_of(analysis, id);
  // A socket's row knows no single message.
  const auto is_traced = [&](const Row& row) { return analysis.places[row.place].kind != PlaceKind::socket; };
  std::vector<Row> traced;
  if (!std::ranges::all_of(rows, is_traced)) {
    std::ranges::copy_if(rows, std::back_inserter(traced), is_traced);
    rows = traced;
  }
  Classifier classifier({analysis, stream, kept.logs, kept.fill_gaps}, rows, kept.pass);
  std::vector<size_t> spans(rows.size());
  MessageRecord record;
  for (const Row& row : rows) record.places.push_back({row.place});
  while (const Message* message = classifier.next()) {
    record.index = classifier.bookmark().messages - message->count;
    record.number = message->number ? std::optional(stream.on_wire(*message->number)) : std::nullopt;
    describe(*message, classifier, record);
    for (size_t row = 0; row < rows.size(); ++row)
      look_up_cause(rows[row], spans[row], record.index, record.places[row]);
    if (!visit(record)) return;
  }
}

std::vector<Journey> trace(const Analysis& analysis, StreamId stream, const MessageChoice& choice) {
  constexpr size_t kMost = 16;
  std::vector<MessageRecord> chosen;
  for_each_message(analysis, stream, [&](const MessageRecord& message) {
    if (choice.nearest) {
      if (chosen.empty() ||
          std::abs(message.time - *choice.nearest) < std::abs(chosen[0].time - *choice.nearest))
        chosen = {message};
      return true;
    }
    const bool matches = choice.number  ? message.number == choice.number
                         : choice.frame ? shows_frame(message, *choice.frame)
                                        : message.index == choice.index;
    if (matches) chosen.push_back(message);
    if (!matches && choice.number && message.number && *choice.number - *message.number < message.count) {
      chosen.push_back(message);
      chosen.back().index += *choice.number - *message.number;
      chosen.back().number = choice.number;
    }
    return chosen.size() < (choice.number ? kMost : 1);
  });
  std::vector<Journey> journeys;
  for (const MessageRecord& message : chosen) journeys.push_back(journey_of(analysis, stream, message));
  return journeys;
}

}  // namespace mcscope::analyzer

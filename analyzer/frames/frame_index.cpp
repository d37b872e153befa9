#include "analyzer/frames/frame_index.hpp"

#include <algorithm>
#include <utility>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {
namespace {

template <class Map>
auto values_at(const Map& map, FrameRef at) {
  using Values = std::span<const typename Map::mapped_type::value_type>;
  const auto found = map.find({at.input, at.frame});
  return found == map.end() ? Values{} : Values(found->second);
}

}  // namespace

FrameIndex::FrameIndex(std::shared_ptr<const Analysis> analysis)
    : analysis_(std::move(analysis)), sights_(analysis_->inputs.size()), marked_(analysis_->findings.size()) {
  const auto& inputs = analysis_->inputs;
  const bool has_packets =
      std::ranges::any_of(inputs, [](const Input& input) { return input.packets > 0 && !input.digest; });
  for (StreamId stream = 0; has_packets && stream < analysis_->streams.size(); ++stream) {
    const bool sequenced = analysis_->streams[stream].numbering == Numbering::sequence;
    last_arrivals_.clear();
    for_each_message(*analysis_, stream, [&](const MessageRecord& message) {
      add_message(stream, message);
      if (sequenced) add_numbers(stream, message);
      return true;
    });
  }
  const auto is_frame = [&](FrameRef at) {
    return at.frame != 0 && at.input < inputs.size() && inputs[at.input].text_format.empty() &&
           !inputs[at.input].digest;
  };
  const auto first_capture =
      std::ranges::find_if(inputs, [](const Input& input) { return input.packets > 0; });
  for (size_t index = 0; index < analysis_->findings.size(); ++index) {
    const Finding& finding = analysis_->findings[index];
    for (const FrameRef at : finding.frames) {
      if (is_frame(at)) mark(at, &finding);
    }
    const bool has_frames = marked_[index];
    for (const Evidence& evidence : finding.evidence) {
      if (!is_frame(evidence.at)) continue;
      citations_[{evidence.at.input, evidence.at.frame}].push_back({&finding, &evidence});
      if (!has_frames) mark(evidence.at, &finding);
    }
    if (!marked_[index] && first_capture != inputs.end())
      findings_[{static_cast<InputId>(first_capture - inputs.begin()), 1}].push_back(&finding);
  }
}

void FrameIndex::mark(FrameRef at, const Finding* finding) {
  if (finding == nullptr || at.frame == 0 || analysis_->inputs[at.input].digest) return;
  auto& shown = findings_[{at.input, at.frame}];
  if (std::ranges::find(shown, finding) == shown.end()) shown.push_back(finding);
  marked_[static_cast<size_t>(finding - analysis_->findings.data())] = true;
}

// Of the findings with that code, the one nearest to the stream and the place.
const Finding* FrameIndex::finding_of(Code code, StreamId stream, PlaceId place) {
  if (code == Reason::capture_loss) code = kCaptureLoss;
  const auto [known, added] = found_.try_emplace({code.kind(), stream, place}, nullptr);
  if (!added) return known->second;
  const Place& where = analysis_->places[place];
  int best = 0;
  for (const Finding& finding : analysis_->findings) {
    if (finding.code != code) continue;
    const int fit = 1 + (finding.qpn == where.qpn ? 1 : 0) + (finding.point == where.point ? 2 : 0) +
                    (finding.mgid == analysis_->streams[stream].mgid ? 4 : 0);
    if (fit > best) known->second = &finding;
    best = std::max(best, fit);
  }
  return known->second;
}

void FrameIndex::add_message(StreamId stream, const MessageRecord& message) {
  const auto same = [](const AtPlace& kept, const MessageRecord::AtPlace& at) {
    return kept == AtPlace{at.place, at.outcome, at.cause};
  };
  if (outcomes_.empty() || outcomes_.back().stream != stream ||
      !std::ranges::equal(outcomes_.back().places, message.places, same)) {
    MessageOutcomes& outcomes = outcomes_.emplace_back(MessageOutcomes{.stream = stream});
    for (const auto& at : message.places) outcomes.places.push_back({at.place, at.outcome, at.cause});
  }
  // A program's record holds many messages, so only packets stand for one.
  const auto is_packet = [&](const MessageRecord::AtPlace& at) {
    const PlaceKind kind = analysis_->places[at.place].kind;
    return at.outcome == Outcome::received && (kind == PlaceKind::wire || kind == PlaceKind::mirror);
  };
  const bool on_any_wire = std::ranges::any_of(message.places, is_packet);
  for (const auto& at : message.places) {
    if (at.outcome != Outcome::received) {
      const Finding* finding = at.cause.empty() ? nullptr : finding_of(at.cause, stream, at.place);
      if (at.outcome == Outcome::missing) mark(at.frame, finding);  // a copy that came damaged
      for (const auto& seen : message.places) {
        if (on_any_wire ? is_packet(seen) : seen.outcome == Outcome::received) mark(seen.frame, finding);
      }
      continue;
    }
    const auto note = [&](FrameRef frame) {
      if (!is_packet(at) || analysis_->inputs[frame.input].digest) return;
      auto& sights = sights_[frame.input];
      if (frame.frame >= sights.size())
        sights.resize(std::max(frame.frame, analysis_->inputs[frame.input].packets) + 1);
      if (sights[frame.frame].outcomes == Sight::kNone)
        sights[frame.frame] = {static_cast<uint32_t>(outcomes_.size() - 1), at.place, message.index};
      if (frame != at.frame) originals_[{frame.input, frame.frame}] = at.frame;
    };
    note(at.frame);
    if (at.reordered) mark(at.frame, finding_of(kReordered, stream, at.place));
    for (const FrameRef copy : at.extra_copies) {
      note(copy);
      mark(copy, finding_of(at.cause, stream, at.place));
    }
    for (const FrameRef copy : at.capture_duplicates) {
      note(copy);
      mark(copy, finding_of(kCaptureDuplicate, stream, at.place));
    }
  }
}

void FrameIndex::add_numbers(StreamId stream, const MessageRecord& message) {
  const Stream& own = analysis_->streams[stream];
  const auto* last = last_arrivals_.empty() ? nullptr : &*numbers_.rbegin();
  const bool follows =
      last != nullptr && last->second && message.number &&
      own.on_wire(static_cast<int64_t>(*last->second + message.index - last->first.second)) ==
          *message.number;
  if (!follows) numbers_[{stream, message.index}] = message.number;
  last_arrivals_.resize(message.places.size());
  for (size_t row = 0; row < message.places.size(); ++row) {
    const MessageRecord::AtPlace& at = message.places[row];
    if (at.outcome != Outcome::received) continue;
    const auto [index, frame] = std::exchange(last_arrivals_[row], {message.index, at.frame});
    if (frame.frame != 0 && message.index > index + 1 && !analysis_->inputs[frame.input].digest)
      gaps_[{at.frame.input, at.frame.frame}] = {message.index - index - 1, frame};
  }
}

std::optional<uint64_t> FrameIndex::sequence_number(const Sight& sight) const {
  const StreamId id = outcomes(sight).stream;
  const Stream& stream = analysis_->streams[id];
  if (stream.numbering != Numbering::sequence || !stream.feed->has_numbers) return std::nullopt;
  const auto& [from, number] = *std::prev(numbers_.upper_bound({id, sight.message}));
  if (!number) return std::nullopt;
  return stream.on_wire(static_cast<int64_t>(*number + sight.message - from.second));
}

const FrameIndex::Gap* FrameIndex::gap_before(FrameRef at) const {
  const auto found = gaps_.find({at.input, at.frame});
  return found == gaps_.end() ? nullptr : &found->second;
}

const FrameIndex::Sight* FrameIndex::sight(FrameRef at) const {
  if (at.input >= sights_.size() || at.frame >= sights_[at.input].size()) return nullptr;
  const Sight& found = sights_[at.input][at.frame];
  return found.outcomes == Sight::kNone ? nullptr : &found;
}

std::optional<FrameRef> FrameIndex::original(FrameRef at) const {
  const auto found = originals_.find({at.input, at.frame});
  return found == originals_.end() ? std::nullopt : std::optional(found->second);
}

std::span<const Finding* const> FrameIndex::findings(FrameRef at) const { return values_at(findings_, at); }

std::span<const FrameIndex::Cited> FrameIndex::citations(FrameRef at) const {
  return values_at(citations_, at);
}

}  // namespace mcscope::analyzer

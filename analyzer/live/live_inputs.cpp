#include "analyzer/live/live_inputs.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/input/opening.hpp"
#include "base/error.hpp"

namespace mcscope::analyzer {
namespace {

// How long a copy of a message may come after the first, and still be compared with it.
constexpr Duration kLag = kSecond;
// The watermark waits this long for a stream that tells nothing new, and this long for one that is behind.
constexpr Duration kLongestStall = 1500 * kMillisecond;
constexpr Duration kLongestDelay = 10 * kSecond;
constexpr Duration kAbsentAfter = 5 * kSecond;

// `collect` and `watch --hosts` write such a recording in a host's place.
bool only_tells_failure(const LiveInput& input) {
  const std::vector<const Digest*> digests = input.digester().digests();
  return !digests.empty() && digests[0]->start && digests[0]->start->backend == "collect";
}

bool is_flowing(const LiveInput& input, Time time) {
  return !input.ended() && (input.has_backlog() || time - input.progressed_at() < kLongestStall);
}

}  // namespace

LiveInput& LiveInputs::adopt(LiveInput::Origin origin, const Options& options, Spool& spool,
                             const LiveInput::KeptHandler& kept) {
  const auto id = static_cast<InputId>(std::find(inputs_.begin(), inputs_.end(), nullptr) - inputs_.begin());
  if (id == kMaxInputs) throw Error(fmt::format("more than the limit of {} streams at once", kMaxInputs));
  if (id == inputs_.size()) inputs_.emplace_back();
  return *(inputs_[id] = std::make_unique<LiveInput>(id, std::move(origin), options, spool, kept));
}

bool LiveInputs::any_flows(Time time) const {
  return std::ranges::any_of(
      inputs_, [&](const auto& input) { return is_analysed(input) && is_flowing(*input, time); });
}

void LiveInputs::drop(InputId id) {
  final_.forget_input(id);
  if (reference_ == id) reference_.reset();
  inputs_[id].reset();
}

void LiveInputs::call_the_roll(Time time, bool last) {
  std::set<std::string> delivering;
  for (InputId id = 0; id < inputs_.size(); ++id) {
    LiveInput* const input = inputs_[id].get();
    if (input == nullptr) continue;
    input->note_progress(time);
    const std::string label = input->label();
    const bool failure = only_tells_failure(*input);
    const bool stalled = time - input->progressed_at() >= kAbsentAfter;
    if (failure && input->failure()) {
      absences_.try_emplace(label, Absence{time}).first->second.reason = *input->failure();
    } else if (!failure && !label.empty()) {
      if (!input->ended() && !stalled) delivering.insert(label);
      if (input->ended() ? !input->closed() && !last : stalled)
        absences_.try_emplace(label, Absence{input->progressed_at()});
      if (last && input->ended() && input->progressed_at() == time) delivering.insert(label);
    }
    if (input->ended() && (failure || input->digester().digests().empty())) drop(id);
  }
  std::erase_if(absences_, [&](const auto& entry) { return delivering.contains(entry.first); });
}

bool LiveInputs::is_analysed(const std::unique_ptr<LiveInput>& input) {
  return input && !input->digester().digests().empty() && !only_tells_failure(*input);
}

void LiveInputs::choose_reference(Time time) {
  if (reference_ && is_flowing(*inputs_[*reference_], time)) return;
  for (InputId id = 0; id < inputs_.size(); ++id) {
    if (!is_analysed(inputs_[id]) || !is_flowing(*inputs_[id], time)) continue;
    reference_ = id;
    return;
  }
}

FinalResults::Watch LiveInputs::watch_settings(Time period_from) const {
  FinalResults::Watch watch{period_from, reference_};
  for (const auto& input : inputs_) watch.leads.push_back(input ? input->lead() : std::nullopt);
  return watch;
}

Time LiveInputs::next_watermark(const Analysis& analysis, Time time) const {
  std::vector<std::pair<Time, const LiveInput*>> reached;
  Time newest = kAlways;
  bool all_ended = true;
  for (InputId id = 0; id < inputs_.size(); ++id) {
    if (!is_analysed(inputs_[id]) || analysis.inputs[id].points.empty()) continue;
    const Clock& clock = analysis.points[analysis.inputs[id].points[0]].clock;
    reached.emplace_back(clock.to_common(std::max<Time>(inputs_[id]->progress(), 0)), inputs_[id].get());
    newest = std::max(newest, reached.back().first);
    all_ended = all_ended && inputs_[id]->ended();
  }
  Time slowest = newest;
  for (const auto& [until, input] : reached) {
    if (is_flowing(*input, time) && (input->has_backlog() || newest - until <= kLongestDelay))
      slowest = std::min(slowest, until);
  }
  return all_ended ? newest + 1 : slowest - kLag;
}

std::vector<std::pair<Digest*, PointId>> LiveInputs::placed_digests(const Stages& stages) {
  std::map<const Digest*, PointId> points;
  for (const auto& [digest, point] : stages.digests()) points[digest] = point;
  std::vector<std::pair<Digest*, PointId>> placed;
  for (const auto& input : inputs_) {
    if (!input) continue;
    input->digester().change_digests([&](Digest& digest) {
      if (const auto found = points.find(&digest); found != points.end())
        placed.emplace_back(&digest, found->second);
    });
  }
  return placed;
}

void LiveInputs::drop_replaced(const Analysis& analysis) {
  std::map<PointId, Time> newest_start;
  const auto common = [&](InputId id, Time local) {
    return analysis.points[analysis.inputs[id].points[0]].clock.to_common(local);
  };
  std::vector<InputId> placed;
  for (InputId id = 0; id < inputs_.size(); ++id) {
    if (!is_analysed(inputs_[id]) || analysis.inputs[id].points.empty()) continue;
    placed.push_back(id);
    const Time start = common(id, inputs_[id]->digester().digests()[0]->frames.from);
    Time& newest = newest_start[analysis.inputs[id].points[0]];
    if (start < final_.watermark() - kLag) newest = std::max(newest, start);
  }
  for (const InputId id : placed) {
    const Input& input = analysis.inputs[id];
    const Time start = common(id, inputs_[id]->digester().digests()[0]->frames.from);
    if (!inputs_[id]->ended() || start >= newest_start[input.points[0]] ||
        common(id, inputs_[id]->progress()) >= final_.watermark())
      continue;
    earlier_drops_[analysis.points[input.points[0]].name] += input.capture_drops.value_or(0);
    drop(id);
  }
}

size_t LiveInputs::held_bytes() const {
  constexpr size_t kEndedStream = 64 << 10;
  size_t bytes = 0;
  for (const auto& input : inputs_) {
    if (!input) continue;
    if (input->ended()) bytes += kEndedStream;
    for (const Digest* digest : input->digester().digests()) bytes += digest->control.size();
  }
  return bytes;
}

}  // namespace mcscope::analyzer

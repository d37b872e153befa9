// A fault is proven only if the same arrivals have no other reading. These tests look at the logs' own frames
// around a hole, a copy or a late message, and do not rely on how the cursors came to match them.
#include <algorithm>

#include "analyzer/ledger/match/doubts.hpp"

namespace mcscope::analyzer {
namespace {

constexpr int64_t kNeighbours = 8;

const Arrival& seen_at(const Pending& pending, uint32_t log) { return pending.message.at[log].first; }

bool came_before(const Pending& one, const Pending& other, uint32_t log) {
  const Arrival& a = seen_at(one, log);
  const Arrival& b = seen_at(other, log);
  return std::pair(a.time, a.at()) < std::pair(b.time, b.at());
}

}  // namespace

// The nearest message that the log has, before (`way` is -1) or after this one.
const Pending* Doubts::neighbour_at(uint32_t log, const Pending& pending, int64_t way) const {
  for (int64_t step = 1; step <= kNeighbours; ++step) {
    const int64_t position = pending.position + way * step;
    if (position < window_.begin() || position >= window_.end()) break;
    if (window_.at(position).is_at(log)) return &window_.at(position);
  }
  return nullptr;
}

// Whether nothing that any holder has of the message tells it from this log's arrival.
bool Doubts::could_be(const Log& log, const Arrival& arrival, const Pending& pending) const {
  return std::ranges::all_of(logs_, [&](const Log& holder) {
    if (!pending.is_at(holder.id)) return true;
    const Arrival& held = seen_at(pending, holder.id);
    if (arrival.is_inner_segment() || held.is_inner_segment()) return arrival.length == held.length;
    const bool ip_ids = log.cursor->compares_ip_ids() && holder.cursor->compares_ip_ids();
    return same_content(arrival, held) && (!ip_ids || arrival.ip_id == held.ip_id);
  });
}

// What was taken for a late copy may be the very message that the log lacks at that moment.
void Doubts::weigh_copies_against_holes(Log& log, Pending& pending) {
  if (pending.is_at(log.id)) {
    const Arrival& first = seen_at(pending, log.id);
    log.copies.erase(log.copies.begin(), log.copies.lower_bound(first.time - kLongestDelay));
    for (const ExtraCopy& extra : pending.message.extras) {
      const bool quick = extra.arrival.time - first.time < log.cursor->spacing() / 4;
      if (extra.log == log.id && (!quick || extra.arrival.is_inner_segment()))
        log.copies.insert({extra.arrival.time, {extra.arrival, {&pending, pending.serial}}});
    }
    return;
  }
  const Pending* before = log.copies.empty() ? nullptr : neighbour_at(log.id, pending, -1);
  const Pending* after = before == nullptr ? nullptr : neighbour_at(log.id, pending, 1);
  if (after == nullptr) return;
  for (auto copy = log.copies.lower_bound(seen_at(*before, log.id).time);
       copy != log.copies.end() && copy->first <= seen_at(*after, log.id).time; ++copy) {
    if (!could_be(log, copy->second.arrival, pending)) continue;
    pending.message.doubtful = true;
    if (Pending* original = copy->second.original.get()) original->message.doubtful = true;
  }
}

// A nameless segment, a frame with another IP ID, and one that only its length tells from its neighbours were
// taken for copies for want of room.
bool Doubts::is_inferred_copy(const Log& log, const Pending& pending, const Arrival& copy) const {
  const Arrival& first = seen_at(pending, log.id);
  if (copy.is_inner_segment() || (any_blind_ && copy.ip_id != first.ip_id)) return true;
  if (input_.sees_ip_ids(log.id) || (copy.flags & first.flags & Arrival::kSummed) != 0 ||
      copy.time - first.time < log.cursor->spacing() / 4)
    return false;
  return std::ranges::any_of(std::array{-1, 1}, [&](int way) {
    const Pending* other = neighbour_at(log.id, pending, way);
    return other != nullptr && seen_at(*other, log.id).body == first.body &&
           seen_at(*other, log.id).length != first.length;
  });
}

// A message that one receiver alone has may be a copy of its twin there, or a twin that was not recognised.
bool Doubts::may_be_a_twin(const Pending& pending) const {
  const uint32_t holder = pending.message.origin;
  if (pending.holders != 1 || !pending.is_at(holder) || input_.at_sender(holder)) return false;
  // Two followers were matched only with the leader, and may have nothing to compare with each other.
  const auto lacks_it = [&](const Log& log) { return has_hole(log, pending); };
  if (pending.alike && holder != logs_[0].id && std::any_of(logs_.begin() + 1, logs_.end(), lacks_it))
    return true;
  const Arrival& own = seen_at(pending, holder);
  for (int64_t position = std::max(window_.begin(), pending.position - kNeighbours);
       position < std::min(window_.end(), pending.position + kNeighbours); ++position) {
    const Pending& other = window_.at(position);
    if (&other == &pending || !other.is_at(holder)) continue;
    const Arrival& twin = seen_at(other, holder);
    if (twin.is_inner_segment() || std::abs(own.time - twin.time) >= logs_[0].cursor->spacing() / 4) continue;
    if (!own.is_inner_segment()) {
      if (own.ip_id == twin.ip_id && same_content(own, twin)) return true;
      continue;
    }
    // Nothing shows that a lone datagram on the heels of a nameless segment is not its copy.
    const Pending* next = neighbour_at(holder, other, 1);
    const bool lone = next == nullptr || seen_at(*next, holder).at() != twin.at();
    if (lone && twin.time > own.time && twin.length == own.length) return true;
  }
  return false;
}

// Two messages are out of order only if another log has both, and has them the other way round.
bool Doubts::is_overtaken(const Log& log, const Pending& pending) const {
  constexpr int64_t kReach = 64;
  for (int64_t position = std::max(window_.begin(), pending.position - kReach);
       position < std::min(window_.end(), pending.position + kReach); ++position) {
    const Pending& other = window_.at(position);
    if (other.alike || !other.is_at(log.id) || !came_before(other, pending, log.id)) continue;
    if (std::ranges::any_of(logs_, [&](const Log& witness) {
          return pending.is_at(witness.id) && other.is_at(witness.id) &&
                 came_before(pending, other, witness.id);
        }))
      return true;
  }
  return false;
}

// Only its place in line made a nameless segment this message. If it alone is out of step between neighbours
// that are in step, each log may have lost one that the other has.
bool Doubts::is_out_of_step(const Log& log, const Pending& pending) const {
  const uint32_t leader = logs_[0].id;
  const auto is_nameless = [&](uint32_t at) { return seen_at(pending, at).is_inner_segment(); };
  if (log.id == leader || !pending.is_at(leader) || is_nameless(leader) == is_nameless(log.id)) return false;
  // A segment bears its whole frame's stamp, so IP IDs that count know better.
  if (input_.sees_ip_ids(log.id) && input_.sees_ip_ids(leader) &&
      seen_at(pending, log.id).ip_id == seen_at(pending, leader).ip_id)
    return false;
  const Pending* before = neighbour_at(log.id, pending, -1);
  const Pending* after = neighbour_at(log.id, pending, 1);
  if (before == nullptr || after == nullptr || !before->is_at(leader) || !after->is_at(leader)) return false;
  const auto lag = [&](const Pending& one) { return seen_at(one, log.id).time - seen_at(one, leader).time; };
  const Duration step = std::max(log.cursor->spacing(), 50 * kMicrosecond);
  return std::abs(lag(*after) - lag(*before)) * 4 < step && std::abs(lag(pending) - lag(*before)) > step;
}

// Where all messages look alike and the stamps do not line up either, only the logs' lengths agree. Files
// that do not say when they began and ended can make up for a loss in that way.
bool Doubts::is_matched_by_count(const Log& log) const {
  const uint32_t leader = logs_[0].id;
  const auto hides_its_edges = [&](uint32_t at) {
    return input_.place(at).kind == PlaceKind::wire && !input_.place(at).counts_drops &&
           input_.analysis.point_of(input_.logs.places[at].place).backend.empty();
  };
  return log.id != leader && log.cursor->likeness().blind && !input_.analysis.options.same_clock &&
         hides_its_edges(log.id) && hides_its_edges(leader) &&
         input_.clock(log.id).uncertainty + input_.clock(leader).uncertainty >
             std::max(log.cursor->spacing(), 100 * kMicrosecond);
}

void Doubts::weigh_arrivals(Pending& pending) {
  for (Log& log : logs_) {
    Sight& sight = pending.message.at[log.id];
    if (sight.state != Sight::State::present) continue;
    log.first_held = std::min(log.first_held, pending.position);
    if (sight.late) sight.late = is_overtaken(log, pending);
    if (log.by_count || (input_.logs.split && is_out_of_step(log, pending)))
      sight.guessed = pending.holders > 1;
  }
}

}  // namespace mcscope::analyzer

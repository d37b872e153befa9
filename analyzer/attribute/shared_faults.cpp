#include "analyzer/attribute/shared_faults.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "analyzer/attribute/tomography.hpp"
#include "analyzer/core/kinds.hpp"
#include "analyzer/core/tally.hpp"
#include "base/sorted.hpp"

namespace mcscope::analyzer {
namespace {

// Fewer points than this are each worth an incident of their own.
constexpr size_t kFewestIndependent = 4;
constexpr size_t kMostExamples = 2;

class Tracer {
 public:
  Tracer(const Analysis& analysis, const std::vector<uint64_t>& pass_starts, Code cause, Outcome outcome)
      : analysis_(analysis), pass_starts_(pass_starts), cause_(cause), outcome_(outcome) {
    // All streams' messages lie on one line, with a gap around each stream.
    uint64_t next = 1;
    for (const Stream& stream : analysis.streams)
      next = offsets_.emplace_back(next) + stream.first_message + stream.sent + 1;
    for (const Row& row : analysis.rows) {
      const CauseCounts& causes = outcome == Outcome::missing ? row.causes : row.duplicate_causes;
      if (causes.contains(cause) && speaks_for_itself(analysis, row)) hit_streams_.insert(row.stream);
    }
  }

  void run(std::vector<Incident>& incidents) {
    for (const StreamId stream : hit_streams_) {
      for (const Row& row : rows_of(analysis_, stream)) add(row);
    }
    std::vector<PointId> hit;
    std::vector<ReceiverLoss> losses;
    for (const auto& [point, receiver] : receivers_) {
      if (receiver.lost.empty()) continue;
      hit.push_back(point);
      losses.push_back(receiver);
    }
    if (hit.empty()) return;
    std::vector<LossyLink> links;
    for (const LossyLink& link : find_lossy_links(losses)) split_by_streams(link, losses, links);
    merge_unwitnessed(links, losses, [&](const LossyLink& link) { return carried_by(link, losses); });
    const std::optional<LossyLink> independent = take_independent(links);
    const auto describe = [&](const LossyLink& link, Incident::Basis basis) {
      Incident& incident =
          incidents.emplace_back(Incident{.code = cause_, .basis = basis, .count = link.lost.size()});
      for (const size_t index : link.receivers) incident.points.push_back(hit[index]);
      add_messages(incident, link.lost);
    };
    for (const LossyLink& link : links) describe(link, Incident::Basis::same_messages);
    if (independent) describe(*independent, Incident::Basis::independent);
  }

 private:
  struct Receiver : ReceiverLoss {
    std::vector<std::pair<StreamId, const Span*>> spans;  // of what it lost
  };

  MessageSet::Range range_of(StreamId stream, const Span& span) const {
    return {offsets_[stream] + span.first_message, offsets_[stream] + span.first_message + span.messages};
  }

  // Where a port was not captured, the QP there that lost most in this way stands in for it.
  bool stands_for_port(const Row& row) const {
    const Place& place = analysis_.places[row.place];
    if (!speaks_for_itself(analysis_, row)) return false;
    if (place.kind != PlaceKind::qp) return place.kind == PlaceKind::wire || place.kind == PlaceKind::mirror;
    const Row* chosen = nullptr;
    for (const Row& other : rows_of(analysis_, row.stream)) {
      const Place& its = analysis_.places[other.place];
      if (its.point != place.point || its.kind != PlaceKind::qp) continue;
      if (chosen == nullptr || other.causes.of(cause_) > chosen->causes.of(cause_)) chosen = &other;
    }
    return chosen == &row;
  }

  void add(const Row& row) {
    const Place& place = analysis_.places[row.place];
    if (!stands_for_port(row)) return;
    const Stream& stream = analysis_.streams[row.stream];
    const bool receives = stream.sender_point != place.point;
    Receiver& receiver = receivers_[place.point];
    const uint64_t start = offsets_[row.stream] + std::max(pass_starts_[row.stream], stream.first_message);
    uint64_t next = start;
    for (const Span& span : row.spans) {
      const MessageSet::Range range = range_of(row.stream, span);
      const bool arrived = span.outcome == Outcome::reordered ||
                           (span.outcome == Outcome::duplicated && outcome_ == Outcome::missing);
      if (arrived || range.end <= start) continue;
      if (receives) receiver.got.append({next, range.first});
      next = std::max(next, range.end);
      if (span.outcome != outcome_ || span.cause != cause_) continue;
      receiver.lost.append(range);
      receiver.spans.emplace_back(row.stream, &span);
    }
    if (receives) receiver.got.append({next, range_of(row.stream).end});
  }

  // A point that lost in two streams does not put those that each got only one of them behind one link.
  void split_by_streams(const LossyLink& link, const std::vector<ReceiverLoss>& losses,
                        std::vector<LossyLink>& links) const {
    std::map<size_t, MessageSet> by_stream;
    for (const MessageSet::Range& range : link.lost.ranges())
      by_stream[link.receivers.size() == 1
                    ? 0
                    : std::ranges::upper_bound(offsets_, range.first) - offsets_.begin()]
          .append(range);
    std::vector<LossyLink> parts;
    for (const auto& [stream, lost] : by_stream) {
      LossyLink& part = parts.emplace_back(LossyLink{{}, lost});
      for (const size_t receiver : link.receivers) {
        if (!(part.lost & losses[receiver].lost).empty()) part.receivers.push_back(receiver);
      }
    }
    std::ranges::stable_sort(parts, std::greater{},
                             [](const LossyLink& part) { return part.receivers.size(); });
    const auto first = std::ssize(links);
    for (LossyLink& part : parts) {
      const auto holds_it = [&](const LossyLink& other) {
        return std::ranges::includes(other.receivers, part.receivers);
      };
      if (const auto whole = std::find_if(links.begin() + first, links.end(), holds_it);
          whole != links.end()) {
        whole->lost = whole->lost | part.lost;
      } else {
        links.push_back(std::move(part));
      }
    }
  }

  MessageSet::Range range_of(StreamId id) const {
    const Stream& stream = analysis_.streams[id];
    return {offsets_[id], offsets_[id] + stream.first_message + stream.sent};
  }

  // The streams in which the link lost, and those of the same senders that all behind it receive.
  MessageSet carried_by(const LossyLink& link, const std::vector<ReceiverLoss>& losses) const {
    std::set<Gid> senders;
    for (const StreamId stream : hit_streams_) {
      if (link.lost.overlaps(range_of(stream))) senders.insert(analysis_.streams[stream].source);
    }
    MessageSet carried;
    for (const StreamId stream : hit_streams_) {
      const MessageSet::Range range = range_of(stream);
      const auto receives = [&](size_t receiver) { return losses[receiver].got.overlaps(range); };
      if (link.lost.overlaps(range) || (senders.contains(analysis_.streams[stream].source) &&
                                        std::ranges::all_of(link.receivers, receives)))
        carried.append(range);
    }
    // A receiver that saw nothing of the link's losses may be behind it.
    for (const auto& [point, receiver] : receivers_) {
      if ((link.lost & receiver.got).empty() && (link.lost & receiver.lost).empty())
        carried = carried - receiver.got;
    }
    return carried;
  }

  // Many points that each lose a little on their own are one fault. One that loses far more is another.
  static std::optional<LossyLink> take_independent(std::vector<LossyLink>& links) {
    std::vector<uint64_t> counts;
    for (const LossyLink& link : links) {
      if (link.receivers.size() == 1) counts.push_back(link.lost.size());
    }
    if (counts.size() < kFewestIndependent) return std::nullopt;
    std::ranges::sort(counts);
    const uint64_t most = 4 * counts[counts.size() / 2] + 12;
    const auto is_usual = [&](const LossyLink& link) {
      return link.receivers.size() == 1 && link.lost.size() <= most;
    };
    LossyLink all;
    std::vector<MessageSet::Range> ranges;
    for (const LossyLink& link : links) {
      if (!is_usual(link)) continue;
      all.receivers.push_back(link.receivers[0]);
      ranges.insert(ranges.end(), link.lost.ranges().begin(), link.lost.ranges().end());
    }
    all.lost = MessageSet(std::move(ranges));
    std::erase_if(links, is_usual);
    return all;
  }

  void add_messages(Incident& incident, const MessageSet& messages) const {
    std::set<StreamId> streams;
    // A point's span may run on into another fault's messages, so one that does not is the better witness.
    std::optional<Interval> within;
    std::optional<Interval> around;
    for (const PointId point : incident.points) {
      for (const auto& [stream, span] : receivers_.at(point).spans) {
        const MessageSet::Range range = range_of(stream, *span);
        if (!messages.overlaps(range)) continue;
        streams.insert(stream);
        const bool whole = span->messages == 1 || (MessageSet({range}) - messages).empty();
        auto& when = whole ? within : around;
        when = when.value_or(span->when).with(span->when);
        if (!whole || point != incident.points[0] || incident.evidence.size() == kMostExamples) continue;
        const Stream& from = analysis_.streams[stream];
        incident.evidence.push_back(
            {span->frame,
             fmt::format("{} from {}{}", numbers_text(from, *span), sender_text(from),
                         outcome_ == Outcome::duplicated ? " again"
                         : span->unseen                  ? " should follow this packet"
                                        : ": seen here, absent at " + analysis_.points[point].name)});
      }
    }
    incident.when = within ? within : around;
    incident.streams.assign(streams.begin(), streams.end());
    if (incident.basis != Incident::Basis::independent) add_witnesses(incident, messages);
  }

  void add_witnesses(Incident& incident, const MessageSet& messages) const {
    std::vector<PointId> unwatched;
    for (const auto& [point, receiver] : receivers_) {
      const uint64_t lost = (messages & receiver.lost).size();
      if (std::ranges::binary_search(incident.points, point)) {
        if (lost < messages.size()) unwatched.push_back(point);
      } else if ((messages & receiver.got).size() > lost) {
        // One that missed most of them clears no link.
        incident.spared.push_back(point);
      }
    }
    incident.partly_shared = !unwatched.empty();
    if (incident.partly_shared) {
      incident.details.push_back(fmt::format("the evidence from {} covers only some of these messages",
                                             points_text(analysis_, unwatched)));
    }
  }

  const Analysis& analysis_;
  const std::vector<uint64_t>& pass_starts_;
  Code cause_;
  Outcome outcome_;
  std::vector<uint64_t> offsets_;
  std::set<StreamId> hit_streams_;
  std::map<PointId, Receiver> receivers_;
};

}  // namespace

std::vector<Incident> trace_shared_faults(const Analysis& analysis,
                                          const std::vector<uint64_t>& pass_starts) {
  std::vector<Incident> incidents;
  Tracer(analysis, pass_starts, kFabricLoss, Outcome::missing).run(incidents);
  Tracer(analysis, pass_starts, kFabricDuplicate, Outcome::duplicated).run(incidents);
  return incidents;
}

std::vector<Incident> merge_shared_faults(std::vector<Incident> earlier, const std::vector<Incident>& later) {
  if (earlier.empty()) return later;
  std::ranges::stable_sort(earlier, {}, [](const Incident& one) { return one.points.size(); });
  // A short pass may take one message of a known link for each point's own, and it still counts once.
  std::map<ptrdiff_t, std::map<PointId, uint64_t>> behind_links;
  for (const Incident& incident : later) {
    const auto same = std::ranges::find_if(earlier, [&](const Incident& other) {
      if (other.code != incident.code) return false;
      if (other.basis != Incident::Basis::independent) {
        // While one of a link's points loses everything, a pass cannot see that it is behind the link.
        const auto is_behind = [&](PointId point) { return std::ranges::binary_search(other.points, point); };
        return other.basis == incident.basis && std::ranges::all_of(incident.points, is_behind) &&
               std::ranges::none_of(incident.spared, is_behind);
      }
      return incident.basis == other.basis ||
             (incident.points.size() == 1 && std::ranges::binary_search(other.points, incident.points[0]));
    });
    if (same == earlier.end()) {
      earlier.push_back(incident);
      continue;
    }
    if (same->basis == Incident::Basis::independent) {
      same->count += incident.count;
    } else {
      for (const PointId point : incident.points)
        behind_links[same - earlier.begin()][point] += incident.count;
    }
    same->when = same->when->with(*incident.when);
    unite(same->points, incident.points);
    unite(same->streams, incident.streams);
    if (same->basis != Incident::Basis::independent) unite(same->spared, incident.spared);
  }
  for (const auto& [index, counts] : behind_links)
    earlier[index].count +=
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->second;
  return earlier;
}

}  // namespace mcscope::analyzer

// The Speed findings: a sender's throughput against its receivers, backpressure and the group's rate.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analyzer/core/fabric_routes.hpp"
#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "analyzer/domains/qos/kinds.hpp"
#include "analyzer/domains/qos/state/backpressure.hpp"
#include "analyzer/domains/qos/state/speed.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// No adapter is what holds a sender below both of these.
constexpr double kLeastBytesPerSecond = 20e6;
constexpr double kLeastMessagesPerSecond = 50e3;
// How much faster one phase must be than another to count.
constexpr double kLocalGain = 1.5;
constexpr double kSlowdown = 1.25;
// LRH, GRH, BTH, DETH and both CRCs.
constexpr double kPacketOverhead = 74;

bool is_fast(const SpeedPhase& phase) {
  return phase.bytes_per_second >= kLeastBytesPerSecond ||
         phase.messages_per_second >= kLeastMessagesPerSecond;
}

// Phases can be compared only if the application sent the same kind of message in both.
bool same_messages(const SpeedPhase& a, const SpeedPhase& b) {
  const double size_a = a.bytes_per_second / a.messages_per_second,
               size_b = b.bytes_per_second / b.messages_per_second;
  return std::abs(size_a - size_b) <= 0.1 * std::max(size_a, size_b);
}

// Else a fall in what was seen may be loss, not a slower sender.
bool all_sends_known(const Analysis& analysis, const Stream& stream) {
  const auto at_sender = [&](const Stream::Sighting& sighting) {
    const Place& place = analysis.places[sighting.place];
    return place.point == stream.sender_point && place.kind != PlaceKind::qp;
  };
  const auto is_whole = [](const Stream::Run& run) {
    return static_cast<double>(run.messages) >=
           0.95 * static_cast<double>(run.last_number - run.first_number);
  };
  return std::ranges::any_of(stream.sightings, at_sender) ||
         (stream.numbering != Numbering::content && std::ranges::all_of(stream.runs, is_whole));
}

// One port's sends to one group, over all its QPs and runs.
class SenderDiagnosis {
 public:
  SenderDiagnosis(const Analysis& analysis, const std::vector<StreamId>& streams)
      : analysis_(analysis), streams_(streams), first_(analysis.streams[streams.front()]) {
    for (const StreamId stream : streams) {
      for (const SpeedPhase& phase : speed_phases(analysis, stream)) {
        if (phase.steady && sends_alone(phase)) phases_.push_back(phase);
      }
    }
  }

  void run(Conclusions& out) const {
    auto slowed = by_receivers();
    for (const StreamId stream : streams_) {
      if (!slowed) slowed = by_backpressure(stream);
    }
    for (auto finding : {by_local_receiver(), slowed, by_group_rate()}) {
      if (!finding) continue;
      finding->details.push_back(loss_text());
      out.findings.push_back(std::move(*finding));
    }
  }

 private:
  // QPs that send at once share the port, which would pass for a slowdown.
  bool sends_alone(const SpeedPhase& phase) const {
    return std::ranges::none_of(streams_, [&](StreamId other) {
      return other != phase.stream &&
             analysis_.streams[other].when.contains(phase.when.from / 2 + phase.when.to / 2);
    });
  }

  Finding about(Code code, Confidence confidence, const SpeedPhase& slow) const {
    const Stream& stream = analysis_.streams[slow.stream];
    const double seconds = static_cast<double>(slow.when.to - slow.when.from) / kSecond;
    Finding finding{.code = code,
                    .confidence = confidence,
                    .mgid = stream.mgid,
                    .point = stream.sender_point,
                    .gid = stream.source,
                    .qpn = stream.qpn,
                    .count = std::min(stream.sent, static_cast<uint64_t>(slow.messages_per_second * seconds)),
                    .when = slow.when};
    if (!stream.runs.empty()) cite(finding, {stream.runs.front().first, "the stream begins"});
    return finding;
  }

  static void describe(Finding& finding, const SpeedPhase& phase) {
    cite(finding, {phase.began, fmt::format("{} with receivers: {}", throughput_text(phase.bytes_per_second),
                                            receivers_text(phase.receivers))});
  }

  std::string who() const { return fmt::format("{} to {}", sender_text(first_), group_text(first_)); }

  // Every phase without a draining receiver on the sender's port is slow, and one with is much faster.
  std::optional<Finding> by_local_receiver() const {
    const SpeedPhase* fast =
        fastest([](const SpeedPhase& phase) { return phase.receivers.local_draining != 0; });
    if (fast == nullptr || !is_fast(*fast)) return std::nullopt;
    const auto is_without = [&](const SpeedPhase& phase) {
      return phase.receivers.local_draining == 0 && same_messages(phase, *fast);
    };
    const SpeedPhase* slow = fastest(is_without);
    if (slow == nullptr || fast->bytes_per_second < kLocalGain * slow->bytes_per_second) return std::nullopt;

    const bool repeated = std::ranges::count_if(phases_, is_without) > 1;
    Finding finding = about(kSenderNotAttached, repeated ? Confidence::likely : Confidence::possible, *slow);
    finding.summary = fmt::format(
        "{} is held at {} until a QP on its own port is attached and drained, and then reaches {}", who(),
        throughput_text(slow->bytes_per_second), throughput_text(fast->bytes_per_second));
    finding.fix = "attach a QP to the group on the sending port, and keep receives posted and polled on it";
    bool attached_idly = false;
    for (const SpeedPhase& phase : phases_) {
      if (is_without(phase) || &phase == fast) describe(finding, phase);
      attached_idly |= is_without(phase) && phase.receivers.local != 0;
    }
    if (attached_idly)
      finding.details.emplace_back("attaching alone did not help: the queue must be drained too");
    return finding;
  }

  // Throughput falls as receivers are added, and never recovers with more of them.
  std::optional<Finding> by_receivers() const {
    for (const bool local : {true, false}) {
      const auto is_alike = [&](const SpeedPhase& phase) {
        return (phase.receivers.local_draining != 0) == local && phase.receivers.total() != 0;
      };
      const SpeedPhase* fast = fastest(is_alike);
      if (fast == nullptr || !is_fast(*fast)) continue;
      std::map<uint32_t, const SpeedPhase*> levels;  // the fastest for each number of receivers
      for (const SpeedPhase& phase : phases_) {
        if (!is_alike(phase) || !same_messages(phase, *fast)) continue;
        const SpeedPhase*& level = levels[phase.receivers.total()];
        if (level == nullptr || phase.bytes_per_second > level->bytes_per_second) level = &phase;
      }
      const auto recovers = [](const auto& fewer, const auto& more) {
        return more.second->bytes_per_second > 1.1 * fewer.second->bytes_per_second;
      };
      const SpeedPhase& fewest = *levels.begin()->second;
      const SpeedPhase& most = *levels.rbegin()->second;
      if (fewest.bytes_per_second < kSlowdown * most.bytes_per_second ||
          std::ranges::adjacent_find(levels, recovers) != levels.end())
        continue;

      Finding finding = about(kReplicationBackpressure,
                              levels.size() > 2 ? Confidence::likely : Confidence::possible, most);
      finding.summary =
          fmt::format("{} falls from {} with {} to {} with {}", who(),
                      throughput_text(fewest.bytes_per_second), counted(fewest.receivers.total(), "receiver"),
                      throughput_text(most.bytes_per_second), most.receivers.total());
      finding.fix = kBackpressureFix;
      for (const auto& [total, phase] : levels) describe(finding, *phase);
      if (cite_backpressure(finding, most.stream, most.when)) finding.confidence = Confidence::likely;
      cite_delays(finding, fewest, most);
      return finding;
    }
    return std::nullopt;
  }

  // Throughput dips just while the sender's port is held up. A storm has its own finding.
  std::optional<Finding> by_backpressure(StreamId id) const {
    IntervalSet held;
    for (const Backpressure* pressure : backpressure_on(id, analysis_.streams[id].when)) {
      if (pressure->storm) return std::nullopt;
      if (pressure->point == first_.sender_point) held.add(pressure->when);
    }
    if (held.empty()) return std::nullopt;
    const Series& series = analysis_.streams[id].throughput;
    std::vector<double> during, outside, messages_during;
    for (size_t step = 0; step < series.steps.size(); ++step) {
      const bool is_held = held.overlaps(interval_of(series, step));
      (is_held ? during : outside).push_back(per_second(series.steps[step].bytes, series));
      if (is_held) messages_during.push_back(per_second(series.steps[step].messages, series));
    }
    constexpr size_t kLeastSteps = 4;
    const double free_rate = median_of(outside), held_rate = median_of(during);
    if (std::min(during.size(), outside.size()) < kLeastSteps || free_rate < kLeastBytesPerSecond ||
        free_rate < kSlowdown * held_rate)
      return std::nullopt;

    const Interval when{held.begin()->from, (held.end() - 1)->to};
    Finding finding = about(kReplicationBackpressure,
                            held.end() - held.begin() > 1 ? Confidence::likely : Confidence::possible,
                            {.stream = id, .when = when, .messages_per_second = median_of(messages_during)});
    finding.summary = fmt::format("{} falls from {} to {} while the fabric pushes back", who(),
                                  throughput_text(free_rate), throughput_text(held_rate));
    finding.fix = kBackpressureFix;
    cite_backpressure(finding, id, when);
    return finding;
  }

  // The top speed is the group's rate, on a link that could do more.
  std::optional<Finding> by_group_rate() const {
    const SpeedPhase* top = fastest([](const SpeedPhase&) { return true; });
    const FabricGroup* group =
        top != nullptr && analysis_.fabric ? analysis_.fabric->group(first_.mgid) : nullptr;
    const GroupLife* life = group != nullptr ? group->life_at(top->when.from) : nullptr;
    if (life == nullptr || !life->has(wire::mad::component::kRate)) return std::nullopt;
    const double nominal = wire::mad::rate_mbps(life->record.rate) * 1e6;
    const double bits = 8 * (top->bytes_per_second + kPacketOverhead * top->messages_per_second);
    const auto sits_at = [&](double limit) { return bits >= 0.92 * limit && bits <= 1.02 * limit; };
    // The rates up to QDR, codes 2 to 10, count the bits of 8b/10b coding.
    if (!sits_at(nominal) && !(life->record.rate <= 10 && sits_at(0.8 * nominal))) return std::nullopt;
    const std::optional<double> link = link_bits_per_second(top->when.from);
    if (link && *link < kSlowdown * nominal) return std::nullopt;

    const std::string rate = wire::mad::rate_text(life->record.rate);
    Finding finding = about(kGroupRateLimit, link ? Confidence::likely : Confidence::possible, *top);
    finding.summary = fmt::format("{} sits at {}, which is all that the group's rate of {} allows{}", who(),
                                  throughput_text(top->bytes_per_second), rate,
                                  link ? fmt::format(" on a link of {:g} Gb/s", *link / 1e9) : "");
    finding.fix =
        "raise rate= for the partition or the group in partitions.conf, or create the group with a higher "
        "rate; ports slower than that can then no longer join";
    cite(finding, {life->at, "the group's rate is " + rate});
    return finding;
  }

  std::optional<double> link_bits_per_second(Time time) const {
    if (const auto ref = analysis_.fabric->port_of(first_.source_port_gid.value_or(first_.source))) {
      const FabricPort* port = analysis_.fabric->port(*ref);
      if (const auto* rate = port != nullptr ? port->rate_mbps.near(time) : nullptr;
          rate != nullptr && rate->value != 0)
        return rate->value * 1e6;
    }
    const auto& speeds = analysis_.state<QosState>()->link_bits_per_second;
    const auto speed = first_.sender_point ? speeds.find(*first_.sender_point) : speeds.end();
    return speed == speeds.end() ? std::nullopt : std::optional(static_cast<double>(speed->second));
  }

  template <class Filter>
  const SpeedPhase* fastest(Filter filter) const {
    const SpeedPhase* best = nullptr;
    for (const SpeedPhase& phase : phases_) {
      if (filter(phase) && (best == nullptr || phase.bytes_per_second > best->bytes_per_second))
        best = &phase;
    }
    return best;
  }

  // At the sender, at its receivers, and at the switch ports of the group's tree.
  std::vector<const Backpressure*> backpressure_on(StreamId id, Interval when) const {
    if (analysis_.state<QosState>()->backpressure.empty()) return {};
    const FabricGroup* group = analysis_.fabric ? analysis_.fabric->group(first_.mgid) : nullptr;
    const MulticastTree tree =
        group != nullptr ? multicast_tree(*analysis_.fabric, *group, when.from) : MulticastTree{};
    std::vector<const Backpressure*> found;
    for (const Backpressure& pressure : analysis_.state<QosState>()->backpressure) {
      const auto at_row = [&](const Row& row) {
        return holds_up(analysis_, pressure, id, analysis_.places[row.place].point);
      };
      const auto at_link = [&](const MulticastTree::Link& link) {
        return pressure.fabric_port == FabricPortId{link.from.node, link.from.number} ||
               pressure.fabric_port == FabricPortId{link.to.node, link.to.number};
      };
      if (pressure.when.overlaps(when) &&
          (std::ranges::any_of(rows_of(analysis_, id), at_row) || std::ranges::any_of(tree.links, at_link))) {
        found.push_back(&pressure);
      }
    }
    return found;
  }

  bool cite_backpressure(Finding& finding, StreamId id, Interval when) const {
    std::vector<const Backpressure*> found = backpressure_on(id, when);
    std::ranges::stable_sort(found, std::greater(), &Backpressure::count);
    found.resize(std::min<size_t>(found.size(), 3));
    for (const Backpressure* pressure : found) cite(finding, {pressure->at, backpressure_text(*pressure)});
    return !found.empty();
  }

  void cite_delays(Finding& finding, const SpeedPhase& fast, const SpeedPhase& slow) const {
    if (fast.stream != slow.stream) return;
    for (const Row& row : rows_of(analysis_, fast.stream)) {
      const auto before = delay_range(analysis_, row, fast.when),
                 after = delay_range(analysis_, row, slow.when);
      if (!before || !after ||
          after->median - before->median <= std::max(kMicrosecond, 2 * after->uncertainty))
        continue;
      finding.details.push_back(
          fmt::format("the delay to {} grows by {}, give or take {}", analysis_.place_name(row.place),
                      duration_text(after->median - before->median), duration_text(after->uncertainty)));
    }
  }

  std::string loss_text() const {
    uint64_t missing = 0;
    for (const StreamId stream : streams_) {
      for (const Row& row : rows_of(analysis_, stream)) missing = std::max(missing, row.missing);
    }
    if (missing == 0) return "the sender was slowed; no message is known to be lost";
    return fmt::format(
        "these figures count what was sent, so the sender was slowed; apart from that, a receiver missed {}",
        counted(missing, "message"));
  }

  static constexpr const char* kBackpressureFix =
      "the sender goes at the pace of the slowest copy: find the receiver or link that holds it up (mcscope "
      "snapshot --counters reads PortXmitWait along the tree), and serve the receivers of one host from one "
      "QP";

  const Analysis& analysis_;
  const std::vector<StreamId>& streams_;
  const Stream& first_;
  std::vector<SpeedPhase> phases_;
};

bool ever_fast(const Stream& stream) {
  return std::ranges::any_of(stream.throughput.steps, [&](const Series::Step& step) {
    return step.messages > 1 &&
           is_fast({.bytes_per_second = per_second(step.bytes, stream.throughput),
                    .messages_per_second = per_second(step.messages, stream.throughput)});
  });
}

}  // namespace

void diagnose_speed(const Analysis& analysis, Conclusions& out) {
  std::map<std::pair<Gid, Gid>, std::vector<StreamId>> senders;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (all_sends_known(analysis, stream)) senders[{stream.source, stream.mgid}].push_back(id);
  }
  for (const auto& [key, streams] : senders) {
    if (std::ranges::any_of(streams, [&](StreamId id) { return ever_fast(analysis.streams[id]); }))
      SenderDiagnosis(analysis, streams).run(out);
  }
}

}  // namespace mcscope::analyzer

// Messages that got as far as an attached QP, and found no buffer, too small a buffer, or came twice.
#include <fmt/core.h>

#include <set>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/host/findings/diagnoses.hpp"
#include "analyzer/domains/host/kinds.hpp"
#include "base/text.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer::host {
namespace {

constexpr std::string_view kEmptyFix =
    "post more receive buffers, post them before attaching, and post each again as soon as it is polled. UD "
    "has no flow control: a message that finds no buffer is dropped without a completion";
constexpr std::string_view kSmallFix =
    "make each receive buffer 40 bytes longer than the longest message: UD puts the GRH first, also on RoCE";

// Whether the port's capture had all that the tally lacks.
bool reached_port(const Analysis& analysis, const Tally& tally) {
  const PointId point = analysis.places[tally.place].point;
  return std::ranges::all_of(tally.rows, [&](const Row* row) {
    const auto& sightings = analysis.streams[row->stream].sightings;
    return std::ranges::any_of(sightings, [&](const Stream::Sighting& one) { return one.place == point; });
  });
}

uint32_t longest_of(const Analysis& analysis, const Tally& tally) {
  uint32_t longest = 0;
  for (const Row* row : tally.rows) longest = std::max(longest, analysis.streams[row->stream].longest);
  return longest;
}

Evidence totals_evidence(const QueueState::Sample& sample) {
  return {sample.at, fmt::format("{} posted and {} completed so far", counted(sample.posted, "buffer"),
                                 grouped(sample.completed))};
}

// More messages came after the program stopped polling than it had buffers for.
void report_stalled(const Analysis& analysis, const HostState& state, Conclusions& out) {
  for (const Tally& unread : tally(analysis, Outcome::unknown, Reason::not_polled)) {
    const QpState* qp = state.qp_at(unread.place, unread.when.from);
    const QueueState* queue = qp != nullptr ? state.queue_of(*qp) : nullptr;
    if (queue == nullptr) continue;
    // The last buffers that went back may not have been reported.
    uint64_t buffers = 0;
    for (const QueueState::Sample& sample : queue->samples)
      buffers = std::max(buffers, sample.posted - std::min(sample.posted, sample.completed));
    if (queue->samples.back().completed != 0) buffers = std::max<uint64_t>(buffers, qp->receive_depth);
    if (unread.count <= buffers) continue;
    Finding finding = finding_about(analysis, unread, kReceiveQueueEmpty, Confidence::likely);
    finding.count = unread.count - buffers;
    finding.summary =
        fmt::format("{} did not poll for the last {} of {}, and had {}: at least {} found none",
                    qp_text(analysis, *qp), counted(unread.count, "message"), group_text(unread.mgid),
                    counted(buffers, "buffer"), grouped(finding.count));
    finding.fix = "find out why the program does not poll its CQ";
    finding.evidence.push_back(totals_evidence(queue->samples.back()));
    out.findings.push_back(std::move(finding));
  }
}

bool has_finding(const Conclusions& out, Code code, const QpState& qp) {
  return std::ranges::any_of(out.findings, [&](const Finding& one) {
    return one.code == code && one.point == qp.point && one.qpn == qp.qpn;
  });
}

const Attachment* lasting_attachment(const Analysis& analysis, const QpState& qp) {
  const auto found = std::ranges::find_if(qp.attachments, [&](const Attachment& one) {
    return one.when.to - one.when.from >= kSecond && analysis.options.groups.admits(one.mgid);
  });
  return found == qp.attachments.end() ? nullptr : &*found;
}

// Without the sender's recording nothing is missing, but a queue that stays empty still tells.
void report_left_empty(const Analysis& analysis, const HostState& state, Conclusions& out) {
  std::set<PlaceId> judged;
  for (const Row& row : analysis.rows)
    if (analysis.streams[row.stream].sightings.size() > 1 || row.received == 0) judged.insert(row.place);
  for (const QpState& qp : state.qps) {
    const QueueState* queue = state.queue_of(qp);
    const Attachment* attachment = lasting_attachment(analysis, qp);
    if (queue == nullptr || attachment == nullptr || qp.hidden || queue->outstanding() != 0 ||
        !qp.failures.empty())
      continue;
    // A sender may attach only to be quick, or because librdmacm does it.
    if (qp.addresses_groups || (qp.place && judged.contains(*qp.place))) continue;
    const Interval when{std::max(queue->polled, attachment->when.from), attachment->when.to};
    if (when.to - when.from < kSecond) continue;
    Finding finding = finding_about(qp, kReceiveQueueEmpty);
    finding.severity = Severity::warning;
    finding.mgid = attachment->mgid;
    finding.when = when;
    finding.summary =
        fmt::format("{} was attached to {} for {} without a receive buffer", qp_text(analysis, qp),
                    group_text(attachment->mgid), duration_text(when.to - when.from));
    finding.fix = kEmptyFix;
    finding.evidence = {{attachment->at, "the attach"}, totals_evidence(queue->samples.back())};
    out.findings.push_back(std::move(finding));
  }
}

std::string too_small_text(uint32_t buffer, uint32_t message, bool raw_packet) {
  if (raw_packet) return fmt::format("its buffers of {} bytes are too small for the frames", buffer);
  return fmt::format("its buffers hold {} bytes, and a message of {} needs {} with the GRH", buffer, message,
                     message + wire::kGrhSize);
}

void report_doubled(const Analysis& analysis, const HostState& state, const Tally& doubled,
                    Confidence confidence, Conclusions& out) {
  Finding finding = finding_about(analysis, doubled, kHostDuplicate, confidence);
  finding.summary = fmt::format(
      "{} got {} of {} that {}", analysis.place_name(doubled.place),
      counted(doubled.count, "extra copy", "extra copies"), group_text(doubled.mgid),
      confidence == Confidence::proven ? "reached the port once" : "the host's other QPs got once");
  finding.fix =
      "look for a second attach or flow rule that matches the group, and for a QP that hears both ports of a "
      "bond";
  if (const QpState* qp = state.qp_at(doubled.place, doubled.when.from)) {
    for (const Attachment& attachment : qp->attachments) {
      if (stands_for(doubled.mgid, attachment.mgid) && attachment.when.overlaps(doubled.when))
        finding.evidence.push_back(
            {attachment.at, attachment.rule ? "a flow rule for the group" : "the attach"});
    }
  }
  out.findings.push_back(std::move(finding));
}

}  // namespace

void diagnose_empty_queues(const Analysis& analysis, const HostState& state, Conclusions& out) {
  if (state.queues.empty()) return;
  for (const Tally& lost : tally(analysis, Outcome::missing, kReceiveQueueEmpty)) {
    const QpState* qp = state.qp_at(lost.place, lost.when.from);
    const QueueState* queue = qp != nullptr ? state.queue_of(*qp) : nullptr;
    if (queue == nullptr) continue;
    const bool certain = queue->posted() == 0 || reached_port(analysis, lost);
    Finding finding =
        finding_about(analysis, lost, kReceiveQueueEmpty, certain ? Confidence::proven : Confidence::likely);
    finding.summary = fmt::format("{} had no receive buffer for {} of {}", qp_text(analysis, *qp),
                                  counted(lost.count, "message"), group_text(lost.mgid));
    finding.fix = kEmptyFix;
    finding.evidence.push_back(totals_evidence(queue->sample_at(lost.when.from)));
    finding.details.push_back(
        queue->outstanding() == 0
            ? fmt::format("the program posted {} in all, and none after that",
                          counted(queue->posted(), "buffer"))
            : fmt::format("the next buffer was posted after each had come; the queue has room for {}",
                          grouped(qp->receive_depth)));
    if (const CounterRise* counter = state.counter(qp->point, "out_of_buffer");
        counter != nullptr && counter->rise != 0)
      finding.evidence.push_back(
          {counter->at, fmt::format("the port's out_of_buffer rose by {} in all", grouped(counter->rise))});
    out.findings.push_back(std::move(finding));
  }
  report_stalled(analysis, state, out);
  report_left_empty(analysis, state, out);
}

void diagnose_failed_receives(const Analysis& analysis, const HostState& state, Conclusions& out) {
  if (state.queues.empty()) return;
  for (const Tally& lost : tally(analysis, Outcome::missing, kBufferTooSmall)) {
    const QpState* qp = state.qp_at(lost.place, lost.when.from);
    const QueueState* queue = qp != nullptr ? state.queue_of(*qp) : nullptr;
    if (queue == nullptr) continue;
    Finding finding = finding_about(analysis, lost, kBufferTooSmall, Confidence::proven);
    finding.summary = fmt::format(
        "{} lost {} of {}: {}", qp_text(analysis, *qp), counted(lost.count, "message"), group_text(lost.mgid),
        too_small_text(queue->smallest, longest_of(analysis, lost), qp->raw_packet));
    finding.fix = kSmallFix;
    if (const auto* failure = qp->failed_receive()) {
      finding.evidence.push_back(
          {failure->at, fmt::format("a receive completes with status {}", failure->record.status)});
      finding.details.emplace_back(
          "a failed receive puts the QP in the error state, so later messages are lost whatever their size");
    }
    out.findings.push_back(std::move(finding));
  }
  // The completion alone, where the message was seen nowhere.
  for (const QpState& qp : state.qps) {
    const auto* failure = qp.failed_receive();
    if (failure == nullptr || qp.attachments.empty() ||
        !analysis.options.groups.admits(qp.attachments[0].mgid))
      continue;
    if (has_finding(out, kBufferTooSmall, qp) || has_finding(out, kQpNotReady, qp)) continue;
    const uint32_t buffer = failure->record.buffer_size.value_or(0);
    uint32_t longest = 0;
    for (const Stream& stream : analysis.streams) {
      if (std::ranges::any_of(qp.attachments, [&](const Attachment& one) { return one.mgid == stream.mgid; }))
        longest = std::max(longest, stream.longest);
    }
    // Soft-RoCE reports a short buffer with another status.
    const bool overfull = longest != 0 && longest + wire::kGrhSize > buffer;
    const bool too_small = overfull || failure->record.status == wire::FailedCompletions::kLengthError;
    Finding finding = finding_about(qp, too_small ? kBufferTooSmall : kQpNotReady);
    if (!too_small) finding.confidence = Confidence::likely;
    finding.count = failure->record.count;
    if (qp.attachments.size() == 1) finding.mgid = qp.attachments[0].mgid;
    finding.when = {failure->time, failure->time};
    finding.summary = fmt::format(
        "{} was stopped by a receive into a buffer of {} bytes, which failed with {}", qp_text(analysis, qp),
        buffer, too_small ? "a length error" : fmt::format("status {}", failure->record.status));
    if (overfull)
      finding.summary = qp_text(analysis, qp) +
                        " was stopped by a failed receive: " + too_small_text(buffer, longest, qp.raw_packet);
    finding.fix = too_small ? std::string(kSmallFix)
                            : "check the buffers' length, with 40 bytes for the GRH, and their memory "
                              "region's key and access";
    finding.evidence = {{failure->at, "the failed completion"}};
    out.findings.push_back(std::move(finding));
  }
}

void diagnose_oversize(const Analysis& analysis, const HostState& state, Conclusions& out) {
  const std::string fix =
      "a UD message is one packet: keep it within the active MTU of every port of the group. On RoCE that "
      "follows the netdev's MTU: 1500 gives 1024, and 4200 gives 4096";
  for (const QpState& qp : state.qps) {
    for (const auto& [time, at, sends] : qp.oversize) {
      if (!analysis.options.groups.admits(sends.mgid)) continue;
      Finding finding = finding_about(qp, kOverMtu);
      finding.mgid = sends.mgid;
      finding.count = sends.count;
      finding.when = {time, time};
      finding.summary = fmt::format("{} posted {} of up to {} bytes to {}, above its port's MTU of {}",
                                    qp_text(analysis, qp), counted(sends.count, "send"), sends.longest,
                                    group_text(sends.mgid), sends.mtu);
      finding.fix = fix;
      finding.evidence = {{at, "the first of them"}};
      finding.details.emplace_back(
          "such a send never leaves the port, even where it completes without an error");
      out.findings.push_back(std::move(finding));
    }
  }
  if (state.queues.empty()) return;
  for (const Tally& lost : tally(analysis, Outcome::missing, kOverMtu)) {
    const QpState* qp = state.qp_at(lost.place, lost.when.from);
    const auto by_sender = [&](const Row* row) {
      const QpState* sender = state.sender_of(analysis.streams[row->stream], lost.when.from);
      return sender != nullptr && !sender->oversize.empty();
    };
    if (qp == nullptr || std::ranges::all_of(lost.rows, by_sender)) continue;
    Finding finding = finding_about(analysis, lost, kOverMtu, Confidence::likely);
    finding.summary = fmt::format("{} missed {} of {}: they have up to {} bytes, above its port's MTU of {}",
                                  qp_text(analysis, *qp), counted(lost.count, "message"),
                                  group_text(lost.mgid), longest_of(analysis, lost), qp->mtu.value_or(0));
    finding.fix = fix;
    out.findings.push_back(std::move(finding));
  }
}

void diagnose_copies(const Analysis& analysis, const HostState& state, Conclusions& out) {
  if (state.queues.empty()) return;
  for (const Tally& doubled : tally(analysis, Outcome::duplicated, kHostDuplicate))
    report_doubled(analysis, state, doubled,
                   reached_port(analysis, doubled) ? Confidence::proven : Confidence::likely, out);
  for (const Row& row : analysis.rows) {
    const Stream& stream = analysis.streams[row.stream];
    const QpState* qp = row.received != 0 ? state.qp_at(row.place, stream.when.from) : nullptr;
    if (qp == nullptr || qp != state.sender_of(stream, stream.when.from)) continue;
    const Stream::Sighting* heard = stream.sighting_at(row.place);
    Finding finding = finding_about(*qp, kOwnLoopback);
    finding.mgid = stream.mgid;
    finding.count = row.received;
    finding.when = stream.when;
    finding.summary = fmt::format("{} received {} that it had sent to {}", qp_text(analysis, *qp),
                                  counted(row.received, "message"), group_text(stream));
    finding.fix =
        "if that is not wanted, create the QP with IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, or join as a send-only "
        "member and do not attach";
    if (heard != nullptr) finding.evidence = {{heard->markings[0].first, "the first of its own completions"}};
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace mcscope::analyzer::host

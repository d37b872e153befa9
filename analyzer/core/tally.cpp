#include "analyzer/core/tally.hpp"

#include <fmt/core.h>

#include "analyzer/core/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostEvidence = 4;

std::string note_for(const Analysis& analysis, const Row& row, const Span& span) {
  const Stream& stream = analysis.streams[row.stream];
  const std::string what = fmt::format("{} from {}", numbers_text(stream, span), sender_text(stream));
  if (span.outcome == Outcome::duplicated) return what + " again";
  if (span.outcome == Outcome::reordered) return what + ", after a later message";
  if (span.cause == kCorruptPacket)
    return what + (stream.qpn ? ", with a wrong ICRC" : ", with a wrong UDP checksum");
  if (span.unseen)
    return what + " should follow this packet; no capture has " + (span.messages == 1 ? "it" : "them");
  return fmt::format("{}: seen here, absent at {}", what, analysis.place_name(row.place));
}

}  // namespace

bool speaks_for_itself(const Analysis& analysis, const Row& row) {
  const PointId point = analysis.places[row.place].point;
  for (const Row* before = &row; before-- != analysis.rows.data();) {
    const Place& place = analysis.places[before->place];
    if (before->stream != row.stream || place.point != point) break;
    if (place.kind == PlaceKind::wire || place.kind == PlaceKind::mirror) return false;
  }
  return true;
}

std::vector<std::vector<StreamId>> streams_by_destination(const Analysis& analysis) {
  std::map<std::pair<Gid, std::optional<uint16_t>>, std::vector<StreamId>> by_key;
  for (StreamId id = 0; id < analysis.streams.size(); ++id)
    by_key[{analysis.streams[id].group, analysis.streams[id].group_port}].push_back(id);
  std::vector<std::vector<StreamId>> all;
  all.reserve(by_key.size());
  for (auto& [key, streams] : by_key) all.push_back(std::move(streams));
  return all;
}

bool is_seen_at_sender(const Analysis& analysis, const Stream& stream) {
  return std::ranges::any_of(stream.sightings, [&](const Stream::Sighting& sighting) {
    return stream.sender_point == analysis.places[sighting.place].point;
  });
}

std::string numbers_text(const Stream& stream, const Span& span) {
  const bool one = span.messages == 1;
  if (!span.numbered) {
    return one ? fmt::format("message {}", span.first_message + 1)
               : fmt::format("messages {}-{}", span.first_message + 1, span.first_message + span.messages);
  }
  const char* name = stream.numbering == Numbering::psn ? "PSN"
                     : one                              ? "sequence number"
                                                        : "sequence numbers";
  const uint64_t first = stream.on_wire(span.first_number);
  return one ? fmt::format("{} {}", name, first)
             : fmt::format("{} {}-{}", name, first, stream.on_wire(span.last_number));
}

std::vector<Tally> tally(const Analysis& analysis, Outcome outcome, Code cause) {
  std::vector<Tally> tallies;
  std::map<std::pair<Gid, PlaceId>, size_t> indexes;
  for (const Row& row : analysis.rows) {
    const auto& by_cause = outcome == Outcome::duplicated ? row.duplicate_causes : row.causes;
    if ((outcome == Outcome::missing || outcome == Outcome::duplicated) && !by_cause.contains(cause))
      continue;
    Tally* sum = nullptr;
    for (const Span& span : row.spans) {
      if (span.outcome != outcome || span.cause != cause) continue;
      if (sum == nullptr) {
        const Gid& mgid = analysis.streams[row.stream].mgid;
        const auto [found, is_new] = indexes.try_emplace({mgid, row.place}, tallies.size());
        sum = is_new ? &tallies.emplace_back(Tally{row.place, mgid}) : &tallies[found->second];
        sum->rows.push_back(&row);
        sum->sent += row.sent;
        if (outcome == Outcome::duplicated) sum->count += by_cause.of(cause);
      }
      if (outcome != Outcome::duplicated) sum->count += span.messages;
      sum->spans += span.stretches;
      sum->when = sum->when.with(span.when);
      if (sum->evidence.size() >= kMostEvidence) continue;
      sum->evidence.push_back({span.frame, note_for(analysis, row, span)});
    }
  }
  return tallies;
}

Finding finding_from(const Analysis& analysis, const Tally& tally, Code code, Confidence confidence) {
  const Place& place = analysis.places[tally.place];
  Finding finding{.code = code,

                  .confidence = confidence,
                  .mgid = tally.mgid,
                  .point = place.point,
                  .qpn = place.qpn,
                  .count = tally.count,
                  .evidence = tally.evidence,
                  .when = tally.when};
  for (const Row* row : tally.rows) {
    for (const Membership& membership : row->memberships) {
      if (!finding.gid) finding.gid = membership.address;
    }
  }
  if (tally.spans > tally.evidence.size())
    finding.details.push_back(fmt::format(
        "and {} like these", counted(tally.spans - tally.evidence.size(), "more stretch", "more stretches")));
  return finding;
}

}  // namespace mcscope::analyzer

#include "analyzer/attribute/questions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <set>

#include "analyzer/attribute/coverage.hpp"
#include "analyzer/attribute/pauses.hpp"
#include "analyzer/core/checked_port.hpp"
#include "analyzer/core/fabric_groups.hpp"
#include "analyzer/core/pasted.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/ledger/ledger.hpp"
#include "base/host_ranges.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The places at which some messages are unknown for one reason.
struct Unknowns {
  std::map<PlaceId, uint64_t> by_place;
  uint64_t messages = 0;  // at the place with the most
  const Stream* stream = nullptr;

  std::string names(const Analysis& analysis) const {
    std::vector<std::string> all;
    for (const auto& [place, count] : by_place) all.push_back(analysis.place_name(place));
    return hosts_text(all);
  }
};

// Whether a log has many of the fullest one's IP IDs. Behind a firewall that rewrites them, they tell
// nothing.
bool shares_ip_ids(const ArrivalLog& log, const ArrivalLog& fullest) {
  if (log.ip_ids_changed == 0) return false;
  std::bitset<1 << 16> ids;
  ArrivalReader theirs(fullest);
  for (uint64_t index = 0; index < std::min<uint64_t>(theirs.size(), 4 * ids.size()); ++index)
    ids.set(theirs.at(index).ip_id);
  ArrivalReader own(log);
  const uint64_t probes = std::min<uint64_t>(own.size(), 64);
  uint64_t found = 0;
  for (uint64_t probe = 0; probe < probes; ++probe) found += ids[own.at(own.size() * probe / probes).ip_id];
  return found * 4 >= probes;
}

// Captures never start and stop together, so some messages at their edges are unknown. But a filtered tcpdump
// file also just ends when the feed dies, and then nothing but its length tells the two apart.
class Edges {
 public:
  explicit Edges(const Analysis& analysis)
      : analysis_(analysis), first_data_(analysis.places.size(), kForever) {
    for (const Stream& stream : analysis.streams) {
      for (const Stream::Sighting& sighting : stream.sightings)
        first_data_[sighting.place] = std::min(first_data_[sighting.place], sighting.when.from);
    }
    for (const Input& input : analysis.inputs) {
      if (input.cut_short) cut_.insert(input.points.begin(), input.points.end());
    }
  }

  // Whether the file itself shows that it was started or stopped there. A stray last frame shows nothing.
  bool is_shown(const Row& row, const Span& span) const {
    const Place& place = analysis_.places[row.place];
    if (!analysis_.points[place.point].backend.empty() || place.watched.empty()) return true;
    return span.between.to == kForever ? place.counts_drops
                                       : place.watched.begin()->from < first_data_[row.place];
  }

  bool explains(const Row& row, const Span& span) const {
    constexpr Duration kByHand = 10 * kSecond;
    constexpr Duration kByHandOnManyHosts = 120 * kSecond;
    const bool tail = span.between.to == kForever;
    // An agent may keep a packet from just before its start, and lack the next while its filter goes in.
    const IntervalSet& watched = analysis_.places[row.place].watched;
    const bool head =
        span.between.from == kAlways || (!watched.empty() && span.between.from < watched.begin()->from);
    if (!row.is_witness() || (!tail && !head)) return false;
    // Where the messages look alike, a hole cannot be told from an edge.
    if (!is_shown(row, span) && look_alike(row)) return false;
    const Duration length = span.when.to - span.when.from;
    if (is_shown(row, span) || (span.messages * 10 <= row.sent && length <= kByHandOnManyHosts)) return true;
    const bool wanted = tail && std::ranges::any_of(row.memberships, [&](const Membership& one) {
                          return one.when.overlaps(span.when);
                        });
    const bool sends = analysis_.streams[row.stream].sender_point == row.place;
    const bool cut = tail && cut_.contains(analysis_.places[row.place].point);
    return (!wanted || sends) && !cut && span.messages <= row.received && length <= kByHand &&
           !(tail && !sends && ends_with_some_others(row.stream, span));
  }

 private:
  // Nobody stops some receivers' captures at one and the same message, but the death of their switch does.
  bool ends_with_some_others(StreamId stream, const Span& tail) const {
    constexpr uint64_t kFewestMissed = 20;  // a slower feed's files do end alike
    if (tail.messages < kFewestMissed) return false;
    const auto [known, is_new] = ends_.try_emplace(stream);
    std::multiset<uint64_t>& ends = known->second;
    for (const Row& row : is_new ? rows_of(analysis_, stream) : std::span<const Row>()) {
      if (!row.is_witness() || analysis_.places[row.place].kind != PlaceKind::wire ||
          analysis_.streams[stream].sender_point == row.place)
        continue;
      const bool ends_early = !row.spans.empty() && row.spans.back().between.to == kForever &&
                              row.spans.back().cause == Reason::capture_off;
      ends.insert(ends_early ? row.spans.back().first_message : UINT64_MAX);
    }
    return ends.count(tail.first_message) > 1 && *ends.rbegin() > tail.first_message;
  }

  bool look_alike(const Row& row) const {
    if (analysis_.streams[row.stream].numbering != Numbering::content) return false;
    const auto [known, is_new] = alike_.try_emplace(row.stream);
    if (!is_new) return known->second;
    const StreamLogs& logs = analysis_.logs->streams[row.stream].logs;
    const ArrivalLog& fullest = std::ranges::max_element(logs.places, {}, [](const PlaceLog& entry) {
                                  return entry.log.size();
                                })->log;
    const auto is_monotonous = [](const ArrivalLog& log) { return log.repeats * 10 > log.size() * 9; };
    const auto is_alike = [&](const PlaceLog& entry) {
      const bool port = analysis_.places[entry.place].kind == PlaceKind::wire;
      return (is_monotonous(entry.log) || (port && is_monotonous(fullest))) &&
             !shares_ip_ids(entry.log, fullest);
    };
    return known->second = logs.indistinct || std::ranges::any_of(logs.places, is_alike);
  }

  const Analysis& analysis_;
  std::vector<Time> first_data_;  // by place
  std::set<PointId> cut_;
  mutable std::map<StreamId, bool> alike_;
  mutable std::map<StreamId, std::multiset<uint64_t>> ends_;  // of each receiver, its first absent message
};

void ask_about_unknowns(const Analysis& analysis, std::vector<OpenQuestion>& questions) {
  std::map<Code, Unknowns> by_reason;
  Unknowns cut_off;
  const Edges edges(analysis);
  for (const Row& row : analysis.rows) {
    for (const Span& span : row.spans) {
      if (span.outcome != Outcome::unknown) continue;
      // A merged file has its own question.
      if (span.cause == Reason::indistinct && analysis.logs->streams[row.stream].logs.merged) continue;
      if (span.cause == Reason::capture_off && edges.explains(row, span)) continue;
      const bool just_ends =
          span.cause == Reason::capture_off && row.received != 0 && span.between.to == kForever;
      Unknowns& unknowns = just_ends ? cut_off : by_reason[span.cause];

      unknowns.messages = std::max(unknowns.messages, unknowns.by_place[row.place] += span.messages);
      unknowns.stream = &analysis.streams[row.stream];
    }
  }
  if (cut_off.messages != 0) {
    const std::string names = cut_off.names(analysis);
    const std::string files =
        cut_off.by_place.size() == 1 ? "file of " + names + " ends" : "files of " + names + " end";
    questions.push_back(
        {fmt::format("the {} amid the messages to {}, and {} more were sent: either the "
                     "capture was stopped there, or the feed died",
                     files, group_text(*cut_off.stream), grouped(cut_off.messages)),
         "capture with mcscope or dumpcap, whose files say when they were stopped, or judge only the common "
         "time with --to"});
  }
  for (const auto& [cause, unknowns] : by_reason) {
    const std::string names = unknowns.names(analysis);
    const std::string& point = analysis.point_of(unknowns.by_place.begin()->first).name;
    const std::string messages = counted(unknowns.messages, "message");
    if (cause == Reason::membership_unknown) {
      questions.push_back(
          {fmt::format("{} did not get {} from before the first or after the last arrival there, and nothing "
                       "shows whether it was a member then",
                       names, messages),
           fmt::format("say whose the capture is with --address {}=IP, or that it should get everything with "
                       "--expect {}={}",
                       point, unknowns.stream->group.short_text(), point)});
    } else if (cause == Reason::indistinct) {
      questions.push_back(
          {fmt::format("{} may lack {} or have got them twice, but the captures hold too little to tell "
                       "these from other messages",
                       names, messages),
           analysis.logs->streams[static_cast<size_t>(unknowns.stream - analysis.streams.data())].logs.split
               ? "capture whole frames, or turn the offloads off with ethtool -K DEVICE tx-udp-segmentation "
                 "off gro off"
               : "capture whole frames, at the sender too, and name its capture with --address"});
    } else if (cause == Reason::unaligned) {
      questions.push_back(
          {fmt::format("{} shares no message with the other captures, so their times cannot be compared",
                       names),
           "if the hosts' clocks are synchronised, run mcscope analyze with --same-clock; else capture on "
           "all at once with mcscope collect, which compares their clocks"});
    } else if (cause == Reason::capture_off) {
      questions.push_back(
          {fmt::format("the capture at {} was not running when {} were sent", names, messages),
           "capture on all hosts at the same time"});
    }
  }
}

// A stream that one place alone saw cannot show loss, unless its messages are numbered without gaps.
void ask_for_second_capture(const Analysis& analysis, std::vector<OpenQuestion>& questions) {
  std::vector<const Row*> alone;
  bool compared = false;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const std::span<const Row> rows = rows_of(analysis, id);
    const auto witnesses = std::ranges::count_if(rows, &Row::is_witness);
    const bool unsure =
        std::ranges::any_of(rows, [](const Row& row) { return row.received == 0 && row.unknown != 0; });
    if (witnesses == 1 && !unsure && !shows_its_own_gaps(analysis, analysis.streams[id])) {
      alone.push_back(&*std::ranges::find_if(rows, &Row::is_witness));
    } else if (!rows.empty()) {
      compared = true;
    }
  }
  if (alone.empty() || compared) return;
  const Stream& stream = analysis.streams[alone[0]->stream];
  const bool at_sender = stream.sender_point == analysis.places[alone[0]->place].point;
  const std::string others =
      alone.size() > 1 ? fmt::format(" and {}", counted(alone.size() - 1, "other stream")) : "";
  questions.push_back(
      {fmt::format("only {} saw the stream from {} to {}{}, so loss could not have shown",
                   analysis.place_name(alone[0]->place), sender_text(stream), group_text(stream), others),
       at_sender ? "capture at a receiver at the same time, and analyse both files together"
                 : fmt::format("capture at the sender, {}, at the same time (or at a receiver, if this is "
                               "the sender), and analyse both files together",
                               stream.source.short_text())});
}

// A place that is not known to be a member has rows only for the streams that reached it. But if it got a
// group's other streams, it may have missed one whole, such as the one that a restart began on a new port.
void ask_about_lacking_streams(const Analysis& analysis, std::vector<OpenQuestion>& questions) {
  for (std::vector<StreamId>& streams : streams_by_destination(analysis)) {
    if (streams.size() == 1) continue;
    std::erase_if(streams, [&](StreamId id) { return rows_of(analysis, id).empty(); });
    std::set<PlaceId> getting;
    for (const StreamId id : streams) {
      const Stream& stream = analysis.streams[id];
      for (const Row& row : rows_of(analysis, id)) {
        if (analysis.places[row.place].kind != PlaceKind::wire || !row.memberships.empty() ||
            stream.sender_point == row.place)
          continue;
        if (stream.sighting_at(row.place) != nullptr) getting.insert(row.place);
      }
    }
    for (const StreamId id : streams) {
      const Stream& stream = analysis.streams[id];
      const uint32_t clock = analysis.point_of(stream.sightings[0].place).clock.domain;
      std::vector<PointId> lacking;
      // Captures never start and stop together.
      const Duration edge = (stream.when.to - stream.when.from) / 4;
      for (const PlaceId point : getting) {
        const bool watched =
            analysis.points[point].clock.domain == clock &&
            analysis.places[point].watched.covers({stream.when.from + edge, stream.when.to - edge});
        const bool has_row =
            std::ranges::binary_search(rows_of(analysis, id), point, {},
                                       [&](const Row& row) { return analysis.places[row.place].point; });
        if (watched && !has_row && stream.sender_point != point) lacking.push_back(point);
      }
      if (lacking.empty()) continue;
      questions.push_back({fmt::format("{} got {} from other senders or ports, but none of the {} from {}",
                                       points_text(analysis, lacking), group_text(stream),
                                       counted(stream.sent, "message"), sender_text(stream)),
                           fmt::format("if it should get every sender's, say so with --expect {}={}",
                                       stream.group.short_text(), analysis.points[lacking[0]].name)});
      break;
    }
  }
}

// Another tool's file does not say what its host wanted.
void ask_about_bystanders(const Analysis& analysis, std::vector<OpenQuestion>& questions) {
  if (analysis.rows.empty() || !analysis.open_questions.empty()) return;
  std::vector<bool> has_row(analysis.points.size());
  for (const Row& row : analysis.rows) has_row[analysis.places[row.place].point] = true;
  std::vector<PointId> idle;
  for (PointId id = 0; id < analysis.points.size(); ++id) {
    const Point& point = analysis.points[id];
    const bool told = !point.addresses.empty() || analysis.fabric;
    if (!has_row[id] && point.backend.empty() &&
        (analysis.places[id].watched.empty() ? !analysis.fabric : !told))
      idle.push_back(id);
  }
  if (idle.empty()) return;
  const std::string group = analysis.streams[analysis.rows[0].stream].group.short_text();
  questions.push_back(
      {fmt::format("{} got no multicast data at all, and nothing shows whether any was wanted there",
                   points_text(analysis, idle)),
       fmt::format("if it was, say so with --expect {}={}; if not, leave the file out", group,
                   analysis.points[idle[0]].name)});
}

// `check` asks whether the programs get the feed, which no evidence short of a socket's row answers.
void ask_about_programs(const Analysis& analysis, std::vector<OpenQuestion>& questions) {
  const auto is_asked = [&](const Stream& stream) {
    return stream.group_port && is_asked_about(analysis.options, *stream.group_port);
  };
  const auto is_answer = [&](const Row& row) {
    return analysis.places[row.place].kind == PlaceKind::socket && row.received != 0 &&
           is_asked(analysis.streams[row.stream]);
  };
  if (std::ranges::any_of(analysis.rows, is_answer)) return;
  const auto stream = std::ranges::find_if(analysis.streams, is_asked);
  if (stream == analysis.streams.end()) {
    questions.push_back({"no UDP datagram of that feed came",
                         "check that the program and the sender run, or look for longer with --duration"});
    return;
  }
  const auto sockets = std::ranges::find(analysis.coverage, Coverage::Stage::socket, &Coverage::stage);
  if (sockets == analysis.coverage.end() && stream->sender_point) {
    questions.push_back(
        {fmt::format("{} sends {} itself, and its own datagrams are not followed into its sockets",
                     analysis.points[*stream->sender_point].name, group_text(*stream)),
         "run mcscope check on a host that receives the feed"});
    return;
  }
  const bool has_reason = sockets != analysis.coverage.end() && !sockets->checked;
  questions.push_back(
      {fmt::format("nothing shows that a program gets what arrives of {}{}", group_text(*stream),
                   has_reason ? ": " + sockets->note : ""),
       "run mcscope check while the program runs, as root and in its network namespace; a receiver that "
       "bypasses the kernel cannot be seen"});
}

// Sound joins and routes, or a stray broadcast, do not answer for a time that misses the feeds.
void ask_about_window(const Analysis& analysis, std::vector<OpenQuestion>& questions) {
  std::optional<Interval> feeds;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (is_broadcast(stream.mgid)) continue;
    if (!rows_of(analysis, id).empty()) return;
    feeds = feeds.value_or(stream.when).with(stream.when);
  }
  if (!feeds && (!analysis.rows.empty() || (!analysis.joins.empty() && !analysis.checked.empty()))) return;
  const Interval held = feeds.value_or(analysis.when);
  questions.push_back({"the inputs hold no multicast data in that time",
                       fmt::format("{} from {} to {}", feeds ? "their messages reach" : "they reach",
                                   rfc3339(held.from), rfc3339(held.to))});
}

}  // namespace

std::vector<OpenQuestion> questions_of_ledger(const Analysis& analysis) {
  std::vector<OpenQuestion> questions;
  ask_about_unknowns(analysis, questions);
  const bool has_fault = std::ranges::any_of(analysis.findings, [](const Finding& finding) {
    return finding.severity != Severity::info && finding.code->stage != Stage::capture;
  });
  if (!has_fault) ask_about_pauses(analysis, questions);
  if (is_check(analysis.options)) {
    if (!has_fault && analysis.open_questions.empty()) ask_about_programs(analysis, questions);
    return questions;
  }
  ask_for_second_capture(analysis, questions);
  ask_about_lacking_streams(analysis, questions);
  ask_about_bystanders(analysis, questions);
  if (is_text_alone(analysis)) {
    if (analysis.checked.empty() && analysis.open_questions.empty())
      questions.push_back({"the text holds no multicast data, joins or routes to check",
                           "run `mcscope check GROUP` on a receiver while the application runs"});
  } else if (!has_fault && (analysis.options.from || analysis.options.to)) {
    ask_about_window(analysis, questions);
  } else if (!has_fault && analysis.rows.empty() && analysis.checked.empty()) {
    questions.push_back({analysis.options.groups.empty()
                             ? "the inputs hold no multicast data, joins or routes to check"
                             : "the inputs hold nothing of that group",
                         "capture at the sender and at a receiver while the application runs"});
  }
  return questions;
}

}  // namespace mcscope::analyzer

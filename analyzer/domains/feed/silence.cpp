// feed-silent: a wanted group that brought nothing, or stopped.
#include <fmt/core.h>

#include <set>

#include "analyzer/core/checked_port.hpp"
#include "analyzer/core/feed.hpp"
#include "analyzer/core/pauses.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/feed/findings.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "base/text.hpp"
#include "wire/chatter.hpp"

namespace mcscope::analyzer {
namespace {

// Fewer show no rhythm.
constexpr uint64_t kFewestMessages = 5;

// The points and groups about which there is an alarm already. An empty group stands for all.
class Explained {
 public:
  explicit Explained(const Analysis& analysis) {
    for (const Finding& finding : analysis.findings) {
      if (finding.severity == Severity::info || !finding.point || finding.code->stage > Stage::socket)
        continue;
      const Gid mgid = finding.mgid.value_or(Gid{});
      // Trouble that ended earlier does not explain why a feed never came back.
      for (const Gid& group : {mgid, ip_group_of(mgid).value_or(mgid)}) {
        Time& until = until_.try_emplace({*finding.point, group}, kAlways).first->second;
        until = std::max(until,
                         finding.when && finding.code->stage != Stage::capture ? finding.when->to : kForever);
      }
    }
  }

  bool covers(PointId point, const Gid& group, Time silent_from) const {
    return std::ranges::any_of(std::array{group, Gid{}}, [&](const Gid& name) {
      const auto found = until_.find({point, name});
      return found != until_.end() && found->second >= silent_from;
    });
  }

 private:
  std::map<std::pair<PointId, Gid>, Time> until_;
};

// The part of `when` that lies in the window and between the start and the end of the place's recording.
Interval watched_part(const Analysis& analysis, const Place& place, const Interval& when) {
  if (place.watched.empty()) return {0, 0};
  return {std::max({when.from, place.watched.begin()->from, analysis.window.from}),
          std::min({when.to, std::prev(place.watched.end())->to, analysis.window.to})};
}

std::string fix_for(const std::string& point) {
  return fmt::format(
      "check that the sender runs, and capture there; if it sends, look at snooping, the querier and the "
      "route towards {}",
      point);
}

void report_absent(const Analysis& analysis, const Explained& explained, Conclusions& out) {
  std::map<std::pair<PointId, Gid>, const SilentGroup*> wanted;
  for (const SilentGroup& silent : analysis.silent_groups) {
    const Place& place = analysis.places[silent.place];
    const Membership& membership = silent.membership;
    // IGMP does not say who asked: a standby reports groups that it has no use for now.
    const bool in_question = analysis.rows.empty() || !analysis.options.groups.empty();
    const bool by_program =
        (!membership.address || (membership.joined && in_question)) &&
        membership.when.overlaps(analysis.window) &&
        (place.kind == PlaceKind::qp || (!pkey_of(silent.group) && !wire::is_chatter(silent.group)));
    if ((!membership.expected && !by_program) || explained.covers(place.point, silent.group, kAlways))
      continue;
    const SilentGroup*& known = wanted[{place.point, silent.group}];
    if (known == nullptr || membership.expected) known = &silent;
  }
  std::set<PointId> served;
  for (const Row& row : analysis.rows) served.insert(analysis.places[row.place].point);
  std::set<PointId> unsure_points;
  std::set<Gid> unsure_groups;
  for (const auto& [key, silent] : wanted) {
    const auto& [point, group] = key;
    const Membership& membership = silent->membership;
    const Interval when = watched_part(analysis, analysis.places[silent->place], membership.when);
    const bool only_interest =
        silent->visible && (!served.contains(point) || !analysis.options.groups.empty());
    const bool long_enough = when.to - when.from >= (membership.expected ? kSecond / 10 : kLeastSilence);
    if (!long_enough || !(membership.expected || only_interest) ||
        analysis.places[silent->place].kind == PlaceKind::qp) {
      unsure_points.insert(point);
      unsure_groups.insert(group);
      continue;
    }
    const std::string& name = analysis.points[point].name;
    Finding finding{.code = kFeedSilent,
                    .severity = membership.expected ? Severity::error : Severity::warning,
                    .confidence = silent->visible ? Confidence::likely : Confidence::possible,
                    .summary = fmt::format("{} {} {}, and nothing of it came in {}", name,
                                           membership.expected ? "should get" : "joined", group_text(group),
                                           duration_text(when.to - when.from)),
                    .fix = fix_for(name),
                    .mgid = group,
                    .point = point,
                    .when = when,
                    .fault = group.text()};
    if (!membership.evidence.note.empty()) finding.evidence.push_back(membership.evidence);
    if (!silent->visible)
      finding.details.emplace_back("this capture sees UDP only, so the feed may flow as RDMA");
    out.findings.push_back(std::move(finding));
  }
  if (unsure_points.empty() || !analysis.open_questions.empty()) return;
  std::vector<std::string> groups;
  for (const Gid& group : unsure_groups) groups.push_back(group_text(group));
  out.open_questions.push_back(
      {fmt::format("{} wanted {}, and no input holds a message of that",
                   points_text(analysis, {unsure_points.begin(), unsure_points.end()}), listed(groups)),
       "capture for longer, and at the sender too; if it is idle on purpose, name the groups that matter "
       "with --group"});
}

// `check` was asked about one port, and the group carries only others.
void report_quiet_port(const Analysis& analysis, const Explained& explained, Conclusions& out) {
  const std::optional<uint16_t> port = named_port(analysis.options);
  if (!port || std::ranges::count(analysis.streams, port, &Stream::group_port) != 0) return;
  std::set<std::string> others;
  const Stream* other = nullptr;
  for (const Stream& stream : analysis.streams) {
    if (!stream.group_port) continue;
    others.insert(std::to_string(*stream.group_port));
    other = &stream;
  }
  if (other == nullptr) return;
  const Place& place = analysis.places[other->sightings[0].place];
  if (explained.covers(place.point, other->group, kAlways)) return;
  const Interval when = watched_part(analysis, place, {});
  const std::string what =
      fmt::format("nothing came to port {} of {} in {}, but the group carries {} {}", *port,
                  other->group.short_text(), duration_text(when.to - when.from),
                  others.size() == 1 ? "port" : "ports", listed({others.begin(), others.end()}));
  const std::string fix = fmt::format(
      "if the feed is {}, check that; else check that the sender runs, or look for longer with --duration",
      group_text(*other));
  if (when.to - when.from < kLeastSilence) return out.open_questions.push_back({what, fix});
  out.findings.push_back({.code = kFeedSilent,
                          .severity = Severity::warning,
                          .summary = what,
                          .fix = fix,
                          .mgid = other->mgid,
                          .point = place.point,
                          .evidence = {{other->sightings[0].markings[0].first, "to " + group_text(*other)}},
                          .when = when});
}

// All that was sent to one group and port.
struct Traffic {
  const Stream* latest = nullptr;
  Time first = kForever;
  Time last = kAlways;
  Duration longest_silence = 0;
  uint64_t messages = 0;
  uint64_t packets = 0;  // also outside the window
  bool showed_heartbeats = false;
  std::map<PlaceId, std::vector<const Row*>> rows;
};

// The longest silence that its past makes normal. One lull is no licence for a feed that is never to be
// silent.
Duration normal_pause(const Traffic& traffic, bool expected) {
  const Duration span = traffic.last - traffic.first;
  const auto packets = static_cast<Duration>(traffic.packets);
  // A window may hold just one message.
  const Duration pause = std::min(std::max(traffic.longest_silence, span / packets), kForever / 16);
  if ((!expected && !traffic.showed_heartbeats) || traffic.packets < kFewestMessages) return pause;
  return std::min(pause, long_pause((span - traffic.longest_silence) / packets));
}

void report_stopped(const Analysis& analysis, const Traffic& traffic, const Explained& explained,
                    Conclusions& out) {
  const Stream& stream = *traffic.latest;
  const bool heartbeats = stream.feed && stream.feed->has_heartbeats;
  if (traffic.packets < 2 || (stream.feed && stream.feed->ended)) return;
  const bool sender_seen = is_seen_at_sender(analysis, stream);
  // A sender that was watched, and sent no more, has finished as far as anyone can tell.
  const bool finished = stream.sender_point.has_value();
  bool asked = false;
  for (const auto& [id, rows] : traffic.rows) {
    const Place& place = analysis.places[id];
    const bool comparable =
        analysis.point_of(id).clock.domain == analysis.point_of(stream.sightings[0].place).clock.domain;
    if (!comparable || explained.covers(place.point, stream.group, traffic.last)) continue;
    Time wanted_until = kAlways;
    bool expected = false;
    bool known = false;
    for (const Row* row : rows) {
      for (const Membership& membership : row->memberships) {
        known = true;
        expected |= membership.expected;
        wanted_until = std::max(wanted_until, membership.when.to);
      }
    }
    Interval when = watched_part(analysis, place, {traffic.last, known ? wanted_until : kForever});
    // A watch's window moves on while the silence lasts.
    if (when.from == analysis.window.from && !place.watched.empty())
      when.from = std::max(traffic.last, place.watched.begin()->from);
    const bool must_flow = expected || heartbeats;
    const Duration least = std::max(kLeastSilence, (must_flow ? 3 : 10) * normal_pause(traffic, expected));
    if (when.to - when.from < least || (!expected && traffic.messages < kFewestMessages) ||
        (!must_flow && (finished || !known)))
      continue;
    const std::string name = analysis.place_name(id);
    const std::string what = fmt::format("{} stopped, and {} got nothing of it in the last {}",
                                         group_text(stream), name, duration_text(when.to - when.from));
    if (!expected && !(heartbeats && known) && !std::exchange(asked, true)) {
      out.open_questions.push_back(
          {what +
               (heartbeats ? ", not even a heartbeat" : ": the sender may have finished, or the feed died"),
           fmt::format(
               "capture at the sender too; if the feed should flow all the time, say so with --expect {}={}",
               stream.group.short_text(), analysis.points[place.point].name)});
    }
    if (!known) continue;
    Finding finding{
        .code = kFeedSilent,
        .severity = must_flow ? Severity::error : Severity::info,
        .confidence = must_flow ? Confidence::likely : Confidence::possible,
        .summary = what,
        .fix = sender_seen
                   ? fmt::format(
                         "the sender's own capture shows that it stopped sending: look at the program on {}",
                         analysis.points[*stream.sender_point].name)
                   : fix_for(name),
        .mgid = stream.mgid,
        .point = place.point,
        .when = when,
        .fault = group_text(stream)};
    if (!stream.runs.empty() && stream.runs.back().first.frame != 0)
      finding.evidence.push_back(
          {stream.runs.back().first, fmt::format("{} begins to send", sender_text(stream))});
    finding.details.push_back(fmt::format("its last packet came at {}, and its longest pause before was {}",
                                          rfc3339(traffic.last), duration_text(traffic.longest_silence)));
    if (heartbeats)
      finding.details.push_back(
          fmt::format("an idle sender of {} sends heartbeats, and none came", stream.feed->title));
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace

void diagnose_silence_of_feeds(const Analysis& analysis, Conclusions& out) {
  const Explained explained(analysis);
  report_absent(analysis, explained, out);
  report_quiet_port(analysis, explained, out);
  for (const std::vector<StreamId>& streams : streams_by_destination(analysis)) {
    Traffic traffic;
    for (const StreamId id : streams) {
      const Stream& stream = analysis.streams[id];
      const Time last = std::max(stream.when.to, stream.feed ? stream.feed->last_packet : kAlways);
      if (last > traffic.last) traffic.latest = &stream, traffic.last = last;
      const bool beats = stream.feed && stream.feed->heartbeats != 0;
      traffic.showed_heartbeats |= beats;
      // Heartbeats fill the pauses between messages, and the one since the last.
      const Duration idle = stream.runs.empty() ? kForever : last - stream.runs.back().when.to;
      const Duration silence =
          beats ? std::min(std::max(stream.longest_pause, idle), stream.feed->longest_silence)
                : stream.longest_pause;
      traffic.longest_silence = std::max(traffic.longest_silence, silence);
      traffic.first = std::min(traffic.first, stream.when.from);
      traffic.messages += stream.sent;
      traffic.packets += packets_of(stream);
      for (const Row& row : rows_of(analysis, id)) {
        if (stream.sender_point != analysis.places[row.place].point && speaks_for_itself(analysis, row))
          traffic.rows[row.place].push_back(&row);
      }
    }
    if (traffic.latest != nullptr) report_stopped(analysis, traffic, explained, out);
  }
}

}  // namespace mcscope::analyzer

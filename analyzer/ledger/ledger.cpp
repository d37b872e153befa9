#include "analyzer/ledger/ledger.hpp"

#include <algorithm>
#include <numeric>

#include "analyzer/ledger/bursts.hpp"
#include "analyzer/ledger/elided_logs.hpp"
#include "analyzer/ledger/joiners.hpp"
#include "analyzer/ledger/totals.hpp"
#include "base/parallel.hpp"

namespace mcscope::analyzer {
namespace {

class LedgerMaker {
 public:
  LedgerMaker(const Analysis& analysis, const Alignment& alignment, MembershipTable& members,
              const std::vector<StreamLedger>& earlier, Time watermark)
      : analysis_(analysis),
        alignment_(alignment),
        memberships_(members),
        earlier_(earlier),
        watermark_(watermark),
        rows_(analysis.streams.size()) {
    ledger_.streams.resize(rows_.size());
    for (PlaceId id = 0; id < analysis.places.size(); ++id) {
      const Place& place = analysis.places[id];
      if (place.kind == PlaceKind::mirror) mirrors_.emplace(place.point, id);
      try {
        filters_.push_back(place.only_groups.empty() ? wire::GroupFilter{}
                                                     : wire::GroupFilter::parse({place.only_groups}));
      } catch (const Error&) {
        filters_.push_back({.mlids = {1}});  // a damaged record: it is not known to have watched any group
      }
    }
    for (const auto* list : {&alignment.streams, &alignment.unreported}) {
      for (const StreamLogs& logs : *list) {
        if (logs.key.kind != StreamKey::Kind::udp)
          senders_[{logs.key.source, logs.key.sender}].push_back(&logs);
      }
    }
    for (StreamId id = 0; id < analysis.streams.size(); ++id) {
      const Stream& stream = analysis.streams[id];
      std::vector<bool>& reached = reached_.try_emplace(stream.group, analysis.places.size()).first->second;
      for (const Stream::Sighting& sighting : stream.sightings) reached[sighting.place] = true;
      // With several destinations, nobody can tell which of them an unseen PSN went to.
      const bool contiguous = analysis.options.assume_contiguous && stream.qpn &&
                              senders_[{stream.source, *stream.qpn}].size() == 1;
      ledger_.fill_gaps.push_back(stream.numbering == Numbering::sequence || contiguous);
    }
  }

  Ledger run(const Progress& progress) {
    std::vector<StreamId> ids(rows_.size());
    std::iota(ids.begin(), ids.end(), 0);
    const auto make = [&](size_t index) {
      if (progress.cancel) throw Cancelled();
      make_rows(ids[index]);
    };
    in_parallel(ids.size(), make);
    const std::set<StreamId> changed = tie_by_traffic(analysis_, rows_, memberships_);
    ids.assign(changed.begin(), changed.end());
    in_parallel(ids.size(), make);
    ledger_.open_questions = ask_about_untied(analysis_, rows_, memberships_);
    count_unseen_numbers();
    std::ranges::move(ask_about_elided_logs(analysis_, alignment_.streams),
                      std::back_inserter(ledger_.open_questions));
    for (StreamId id = 0; id < rows_.size(); ++id) ledger_.streams[id].rows = std::move(rows_[id]);
    measure_bursts(analysis_, alignment_.streams, ledger_.streams);
    for (SilentGroup& silent : memberships_.silent_groups()) {
      const Place& place = analysis_.places[silent.place];
      const bool watched = !place.watched.empty() && filters_[silent.place].admits(silent.group);
      silent.visible = watched && !alignment_.udp_only[place.point];
      if (watched || silent.membership.expected) ledger_.silent_groups.push_back(std::move(silent));
    }
    return std::move(ledger_);
  }

 private:
  // Whether the place would have recorded the stream, had it come.
  bool could_see(PlaceId id, const Stream& stream) const {
    const Place& place = analysis_.places[id];
    if (place.watched.empty() ||
        !(filters_[id].admits(stream.group) || filters_[id].names(stream.mgid, stream.mlid())))
      return false;
    if (place.kind == PlaceKind::qp) return true;
    if (stream.sender_point == place.point && (!place.sees_sent || place.kind == PlaceKind::mirror))
      return false;
    return place.kind == PlaceKind::mirror ? stream.qpn.has_value()
                                           : !(stream.qpn && alignment_.udp_only[place.point]);
  }

  // Whether a member's port was captured only before or after the stream, and shows nothing of its group.
  bool missed_its_time(PlaceId id, const Stream& stream) const {
    const Place& place = analysis_.places[id];
    return place.kind == PlaceKind::wire && !place.watched.overlaps(stream.when) &&
           !reached_.at(stream.group)[id];
  }

  void make_rows(StreamId id) {
    const Stream& stream = analysis_.streams[id];
    std::map<PlaceId, std::vector<Membership>> places = memberships_.members_of(stream);
    for (const auto& [place, memberships] : places) {
      if (const auto mirror = mirrors_.find(place); mirror != mirrors_.end())
        places[mirror->second] = memberships;
    }
    if (stream.sender_point) places[*stream.sender_point];
    std::erase_if(places, [&](const auto& entry) {
      const bool wanted_then =
          std::any_of(entry.second.begin(), entry.second.end(), [&](const Membership& membership) {
            return membership.when.overlaps(stream.when) || membership.when.to == kAlways ||
                   membership.joined;
          });
      const bool unaligned = analysis_.point_of(entry.first).clock.domain !=
                             analysis_.point_of(stream.sightings[0].place).clock.domain;
      const bool seen = stream.sighting_at(entry.first) != nullptr;
      return !seen && !(could_see(entry.first, stream) &&
                        (wanted_then || unaligned || entry.first == stream.sender_point ||
                         missed_its_time(entry.first, stream)));
    });
    for (const Stream::Sighting& sighting : stream.sightings) places[sighting.place];
    // A program's sends stand in for its port only where that was not captured.
    std::erase_if(places, [&](const auto& entry) {
      const Place& place = analysis_.places[entry.first];
      return place.kind == PlaceKind::sending && !analysis_.places[place.point].watched.empty() &&
             could_see(place.point, stream);
    });

    StreamLedger counted = earlier_.empty() ? StreamLedger{} : earlier_[id];
    std::vector<Row>& rows = counted.rows;
    rows.reserve(places.size());
    for (Row& row : rows) {
      row.memberships = std::move(places[row.place]);
      places.erase(row.place);
    }
    for (auto& [place, memberships] : places)
      rows.push_back({.stream = id, .place = place, .memberships = std::move(memberships)});
    const auto order = [&](const Row& row) {
      const Place& place = analysis_.places[row.place];
      return std::tuple(place.point, place.kind == PlaceKind::sending ? PlaceKind::wire : place.kind,
                        place.qpn, place.pid);
    };
    std::sort(rows.begin(), rows.end(), [&](const Row& a, const Row& b) { return order(a) < order(b); });
    const StreamLogs& logs = alignment_.streams[id];
    for (Row& row : rows) count_corrupt(row, logs);
    for (const PlaceLog& entry : logs.places) {
      if (entry.recorded_twice == 0) continue;
      const auto row = std::ranges::find(rows, entry.place, &Row::place);
      if (row->capture_duplicates == 0) row->first_capture_duplicate = entry.first_recorded_twice;
      row->capture_duplicates += entry.recorded_twice;
    }
    ledger_.streams[id] = add_up({analysis_, stream, logs, ledger_.fill_gaps[id]}, std::move(counted),
                                 watermark_, *ledger_.spool);
    rows_[id] = std::move(ledger_.streams[id].rows);
  }

  void count_corrupt(Row& row, const StreamLogs& logs) const {
    const Place& place = analysis_.places[row.place];
    if (place.kind != PlaceKind::wire || !place.real_icrc) return;
    const std::optional<uint32_t> own = logs.log_of(row.place);
    if (!own) return;
    const ArrivalLog& log = logs.places[*own].log;
    ArrivalReader arrivals(log);
    for (uint64_t index = 0, left = log.bad_icrcs;
         left > 0 && (index = arrivals.past_ranges(index)) < log.size(); ++index) {
      const Arrival& arrival = arrivals.at(index);
      if (!arrival.starts_bad_packet()) continue;
      --left;
      const Time time = analysis_.points[place.point].clock.to_common(arrival.time);
      if (time < analysis_.watermark || time >= watermark_ || !analysis_.window.contains(time)) continue;
      if (row.corrupt++ == 0) row.first_corrupt = arrival.at();
    }
  }

  // A QP has one PSN for all its destinations, so a gap in one stream may be filled by another.
  void count_unseen_numbers() {
    for (const auto& [sender, all] : senders_) {
      std::vector<Stream::Run> runs;
      StreamTotals* first = nullptr;
      uint64_t elsewhere = 0;
      for (const StreamLogs* logs : all) {
        const auto id = static_cast<size_t>(logs - alignment_.streams.data());
        if (id >= alignment_.streams.size()) {
          elsewhere += std::max_element(logs->places.begin(), logs->places.end(), [](auto& a, auto& b) {
                         return a.log.total() < b.log.total();
                       })->log.total();
        } else if (analysis_.streams[id].numbering != Numbering::psn) {
          // A feed's packets use up PSNs, although they are known by their own numbers.
          elsewhere +=
              std::ranges::max(analysis_.streams[id].sightings, {}, &Stream::Sighting::packets).packets;
        } else {
          StreamTotals& stream = ledger_.streams[id].totals;
          std::copy_if(stream.runs.begin(), stream.runs.end(), std::back_inserter(runs),
                       [](const auto& run) { return run.numbered > 0; });
          const bool has_gap = std::any_of(stream.runs.begin(), stream.runs.end(),
                                           [](const auto& run) { return run.after_first_gap.frame != 0; });
          if (first == nullptr && has_gap) first = &stream;
        }
      }
      if (first != nullptr) first->unseen_numbers = std::max(gaps_in(std::move(runs)), elsewhere) - elsewhere;
    }
  }

  // Runs that overlap in time share one count of PSNs.
  static uint64_t gaps_in(std::vector<Stream::Run> runs) {
    std::stable_sort(runs.begin(), runs.end(),
                     [](const auto& a, const auto& b) { return a.when.from < b.when.from; });
    int64_t gaps = 0;
    for (size_t next = 0; next < runs.size();) {
      Stream::Run joined = runs[next++];
      for (; next < runs.size(); ++next) {
        const Stream::Run& run = runs[next];
        if (run.when.from > joined.when.to) break;
        const int64_t near =
            joined.first_number +
            number_step(joined.first_number, static_cast<uint32_t>(run.first_number), wire::kPsnBits);
        joined.last_number = std::max(joined.last_number, near + run.last_number - run.first_number);
        joined.first_number = std::min(joined.first_number, near);
        joined.when.to = std::max(joined.when.to, run.when.to);
        joined.numbered += run.numbered;
      }
      gaps += std::max<int64_t>(
          0, joined.last_number - joined.first_number + 1 - static_cast<int64_t>(joined.numbered));
    }
    return gaps;
  }

  const Analysis& analysis_;
  const Alignment& alignment_;
  MembershipTable& memberships_;
  const std::vector<StreamLedger>& earlier_;
  Time watermark_;
  Ledger ledger_;
  std::vector<std::vector<Row>> rows_;        // by stream
  std::vector<wire::GroupFilter> filters_;    // by place
  std::map<Gid, std::vector<bool>> reached_;  // by group and place
  std::map<PointId, PlaceId> mirrors_;
  std::map<std::pair<Gid, uint32_t>, std::vector<const StreamLogs*>> senders_;
};

}  // namespace

Ledger make_ledger(const Analysis& analysis, const Alignment& alignment, MembershipTable& members,
                   const std::vector<StreamLedger>& earlier, Time watermark, const Progress& progress) {
  return LedgerMaker(analysis, alignment, members, earlier, watermark).run(progress);
}

}  // namespace mcscope::analyzer

// The sockets' rows of the ledger, and how far the evidence about sockets reaches.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analyzer/domains/socket/account.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// What did not reach the port is the same for the socket, if it was open then.
Row inherited_row(const Inflow& feed, const HostSocket& socket) {
  const Row& wire = *feed.wire;
  Row row{.stream = feed.id, .sent = wire.sent};
  for (const Span& span : wire.spans) {
    if (!socket.life.maybe.overlaps(span.when)) continue;
    const bool open =
        socket.life.surely.contains(span.when.from) && socket.life.surely.contains(span.when.to);
    if (span.outcome == Outcome::missing && open) {
      row.missing += span.messages;
      row.causes[span.cause] += span.messages;
    } else if (span.outcome == Outcome::missing || span.outcome == Outcome::unknown) {
      row.unknown += span.messages;
    }
  }
  return row;
}

Row balanced(Row row) {
  row.not_member = row.sent - row.received - row.missing - row.unknown;
  return row;
}

// Takes up to `count` from the pool, and gives how many that was.
uint64_t take(uint64_t& pool, uint64_t count) {
  const uint64_t taken = std::min(pool, count);
  pool -= taken;
  return taken;
}

// The kernel queues every copy. Where it is open which messages the socket got, this is the least number.
void count_copies(const HostAccount& account, const Inflow& feed, const Inflow::Reader& reader,
                  bool undisturbed, Row& row) {
  const Row& wire = *feed.wire;
  const uint64_t lacking = wire.received - std::min(wire.received, row.received);
  const auto was_reading = [&](const Interval& when) {
    const HostSocket& socket = *reader.socket;
    const auto at = [&](Time time) {
      return socket.life.maybe.contains(time) &&
             barrier(*account.stack, socket, feed, {time, time}) == Barrier::none;
    };
    return at(when.from) && at(when.to) && account.watched.covers(when) &&
           (reader.got_edges || !reader.edges.overlaps(when));
  };
  uint64_t at_port = 0;  // messages, of which each may have several copies
  uint64_t surely = 0;
  for (const Span& span : wire.spans) {
    if (span.outcome != Outcome::duplicated) continue;
    at_port += span.messages;
    if (undisturbed && was_reading(span.when)) surely += span.messages;
  }
  const uint64_t doubled = std::min(row.received, std::max(surely, at_port - std::min(at_port, lacking)));
  row.duplicated = lacking == 0 || (doubled == at_port && doubled != 0) ? wire.duplicated : doubled;
  uint64_t left = row.duplicated;
  for (const auto& [cause, copies] : wire.duplicate_causes) {
    if (left != 0) row.duplicate_causes[cause] = take(left, copies);
  }
}

Row reader_row(const HostAccount& account, const Inflow& feed, const Inflow::Reader& reader) {
  Row row = inherited_row(feed, *reader.socket);
  uint64_t got = reader.offer.sure + (reader.got_edges ? reader.offer.edge : 0);
  uint64_t open = reader.offer.most() - got;
  uint64_t perhaps = 0;
  bool undisturbed = true;
  // The kernel counts datagrams, and each stands for its share of the messages that are left.
  uint64_t datagrams = reader.offer.most();
  uint64_t messages = reader.messages;
  const auto messages_in = [&](uint64_t count) {
    const double share = count == 0 ? 0 : static_cast<double>(count) / static_cast<double>(datagrams);
    datagrams -= count;
    return take(messages, static_cast<uint64_t>(std::llround(share * static_cast<double>(messages))));
  };
  for (const KernelLoss& loss : account.losses) {
    if (!loss.hits(feed, *reader.socket)) continue;
    const uint64_t count = loss.count(reader.socket->life.maybe);
    undisturbed = undisturbed && count == 0;
    if (loss.feeds.size() > 1) {
      perhaps += count;
      continue;
    }
    const uint64_t of_sure = take(got, count);
    const uint64_t missed = messages_in(of_sure + take(open, count - of_sure));
    row.missing += missed;
    if (missed != 0) row.causes[loss.cause] += missed;
  }
  row.unknown += messages_in(open + take(got, feed.doubted || reader.filter_unknown ? UINT64_MAX : perhaps));
  row.received = messages;
  count_copies(account, feed, reader, undisturbed, row);
  return balanced(std::move(row));
}

Row blocked_row(const Inflow& feed, const Inflow::Blocked& blocked) {
  Row row = inherited_row(feed, *blocked.socket);
  row.missing += blocked.messages;
  if (blocked.messages != 0) row.causes[blocked.cause] += blocked.messages;
  return balanced(std::move(row));
}

Place socket_place(const HostAccount& account, const HostSocket& socket) {
  Place place{.point = account.point,
              .kind = PlaceKind::socket,
              .pid = socket.pid,
              .process = socket.process,
              .binding = socket.binding()};
  for (const Interval& watched : account.watched) {
    if (watched.overlaps(socket.life.maybe))
      place.watched.add(
          {std::max(watched.from, socket.life.maybe.from), std::min(watched.to, socket.life.maybe.to)});
  }
  return place;
}

}  // namespace

std::vector<CountedPlace> socket_rows(const HostAccount& account) {
  std::map<uint64_t, CountedPlace> by_inode;
  const auto add = [&](const HostSocket& socket, Row row) {
    if (!by_inode.contains(socket.inode)) by_inode[socket.inode].place = socket_place(account, socket);
    by_inode[socket.inode].rows.push_back(std::move(row));
  };
  for (const Inflow& feed : account.feeds) {
    if (!feed.is_followed()) continue;
    for (const Inflow::Reader& reader : feed.readers) add(*reader.socket, reader_row(account, feed, reader));
    for (const Inflow::Blocked& blocked : feed.blocked) add(*blocked.socket, blocked_row(feed, blocked));
  }
  std::vector<CountedPlace> places;
  for (auto& [inode, place] : by_inode) places.push_back(std::move(place));
  return places;
}

std::vector<Coverage> socket_coverage(const Analysis& analysis, const std::vector<HostAccount>& accounts) {
  std::set<PointId> receivers;
  for (const Stream& stream : analysis.streams) {
    for (const Stream::Sighting& sighting : stream.sightings) {
      const PointId point = analysis.places[sighting.place].point;
      if (stream.group_port && stream.sender_point != point) receivers.insert(point);
    }
  }
  std::map<std::pair<bool, std::string>, std::vector<PointId>> alike;
  for (const PointId point : receivers) {
    const auto account = std::ranges::find(accounts, point, &HostAccount::point);
    const auto any = [&](const auto& test) { return std::ranges::any_of(account->feeds, test); };
    std::pair<bool, std::string> said;
    if (account == accounts.end() || (account->watched.empty() && account->stack->why_not_watched.empty())) {
      said = {false, "capture with mcscope there"};
    } else if (account->watched.empty()) {
      said = {false, "the sockets could not be read: " + account->stack->why_not_watched};
    } else if (!any(&Inflow::is_followed)) {
      said = {false, "no socket of the kernel reads these groups there"};
    } else if (any([](const Inflow& feed) { return feed.is_followed() && feed.doubted; })) {
      said = {false, "the kernel's counters do not vouch for every datagram"};
    } else if (account->stack->probed) {
      said = {true, "followed into the sockets, with the kernel's reason for each drop"};
    } else {
      said = {true,
              fmt::format("followed into the sockets by tables and counters; the kernel probes were off ({})",
                          account->stack->why_not_probed)};
    }
    alike[said].push_back(point);
  }
  std::vector<Coverage> coverage;
  for (const auto& [said, points] : alike)
    coverage.push_back({Coverage::Stage::socket, said.first, points, said.second});
  return coverage;
}

}  // namespace mcscope::analyzer

#include "analyzer/domains/socket/steps.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/socket/kinds.hpp"
#include "analyzer/domains/socket/state.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

namespace {

using SocketStep = Journey::Step;

SocketStep step_at(const HostAccount& account, const HostSocket& socket, StreamId stream) {
  const Analysis& analysis = *account.analysis;
  SocketStep step{.stage = "socket", .where = account.name(), .frames = {socket.at}};
  for (const Row& row : rows_of(analysis, stream)) {
    const Place& place = analysis.places[row.place];
    if (place.kind != PlaceKind::socket || place.point != account.point || place.pid != socket.pid ||
        place.binding != socket.binding())
      continue;
    step.place = row.place;
    step.where = analysis.place_name(row.place);
  }
  return step;
}

SocketStep ending(SocketStep step, SocketStep::State state, std::string text, Code cause = {}) {
  step.state = state;
  step.text = std::move(text);
  step.cause = cause;
  return step;
}

// The kernel counts how many it dropped in a time, not which.
SocketStep reader_step(const HostAccount& account, const Inflow& feed, const Inflow::Reader& reader,
                       Time time) {
  using State = SocketStep::State;
  const HostSocket& socket = *reader.socket;
  SocketStep step = step_at(account, socket, feed.id);
  if (!socket.life.maybe.contains(time)) return ending(step, State::not_wanted, "not open then");
  if (barrier(*account.stack, socket, feed, {time, time}) != Barrier::none)
    return ending(step, State::not_wanted, "not a member then");
  for (const KernelLoss& loss : account.losses) {
    const Interval meanwhile{time, time + kMillisecond};
    const auto drops = std::ranges::find_if(
        loss.drops, [&](const KernelDrops& rise) { return rise.when.overlaps(meanwhile); });
    if (!loss.hits(feed, socket) || drops == loss.drops.end()) continue;
    step.frames = {drops->at};
    if (loss.feeds.size() == 1 && loss.count() >= reader.offer.sure + reader.offer.edge)
      return ending(step, State::failed, fmt::format("missing: {}. {}", loss.cause, loss.cause->title),
                    loss.cause);
    return ending(step, State::unknown,
                  fmt::format("perhaps dropped: {} of {} {}", loss.cause, counted(drops->count, "datagram"),
                              drops->when.from == kAlways
                                  ? "in all"
                                  : "in these " + duration_text(drops->when.to - drops->when.from)),
                  loss.cause);
  }
  if (!account.watched.contains(time))
    return ending(step, State::unknown, "cannot tell: the sockets were not being watched");
  if (reader.edges.contains(time) && !reader.got_edges)
    return ending(step, State::unknown, "cannot tell: it was opening, closing, joining or leaving");
  if (feed.doubted || reader.filter_unknown)
    return ending(step, State::unknown, "cannot tell: the kernel may have dropped it unseen");
  return ending(step, State::ok, "queued for the program");
}

void add_steps(const HostAccount& account, const Inflow& feed, const MessageRecord::AtPlace& port,
               std::vector<SocketStep>& steps) {
  using State = SocketStep::State;
  const auto absent = [&](const HostSocket& socket) {
    const State state = port.outcome == Outcome::missing   ? State::failed
                        : port.outcome == Outcome::unknown ? State::unknown
                                                           : State::not_wanted;
    return ending(step_at(account, socket, feed.id), state, "not seen at its port", port.cause);
  };
  const bool arrived = port.outcome == Outcome::received;
  for (const Inflow::Reader& reader : feed.readers)
    steps.push_back(arrived ? reader_step(account, feed, reader, port.time) : absent(*reader.socket));
  for (const Inflow::Blocked& blocked : feed.blocked) {
    const SocketStep step = step_at(account, *blocked.socket, feed.id);
    steps.push_back(!arrived ? absent(*blocked.socket)
                    : blocked.socket->life.maybe.contains(port.time)
                        ? ending(step, State::failed,
                                 fmt::format("missing: {}; {}", blocked.cause, blocked.why), blocked.cause)
                        : ending(step, State::not_wanted, "not open then"));
  }
}

}  // namespace

std::vector<Journey::Step> socket_steps(const Analysis& analysis, const std::vector<HostAccount>& accounts,
                                        const Stream& stream, const MessageRecord& message) {
  std::vector<Journey::Step> steps;
  std::set<PointId> followed;
  for (const HostAccount& account : accounts) {
    const auto feed = std::ranges::find(account.feeds, &stream, &Inflow::stream);
    const auto port = std::ranges::find(message.places, account.point, &MessageRecord::AtPlace::place);
    if (feed == account.feeds.end() || !feed->is_followed() || port == message.places.end()) continue;
    followed.insert(account.point);
    add_steps(account, *feed, *port, steps);
  }
  // An older recording lists only the sockets that dropped something.
  for (const DroppingSocket& socket : analysis.state<SocketState>()->sockets) {
    if (!socket.hears(stream) || followed.contains(socket.point)) continue;
    const auto here = std::ranges::find(message.places, socket.point, &MessageRecord::AtPlace::place);
    if (here == message.places.end() || here->outcome != Outcome::received) continue;
    const auto drops = std::ranges::find_if(
        socket.drops, [&](const KernelDrops& rise) { return rise.when.contains(here->time); });
    if (drops == socket.drops.end()) continue;
    const std::string& point = analysis.points[socket.point].name;
    // The counter says how many, not which.
    steps.push_back(
        {.stage = "socket",
         .where = socket.pid == 0 ? point : fmt::format("{} ({}, pid {})", point, socket.process, socket.pid),
         .state = Journey::Step::State::unknown,
         .text =
             fmt::format("perhaps dropped: socket-drop of {} in these {}", counted(drops->count, "datagram"),
                         duration_text(drops->when.to - drops->when.from)),
         .cause = kSocketDrop,
         .frames = {drops->at}});
  }
  return steps;
}

}  // namespace mcscope::analyzer

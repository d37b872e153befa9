#include "analyzer/domains/socket/steps.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/socket/kinds.hpp"
#include "analyzer/domains/socket/state.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

std::vector<Journey::Step> socket_steps(const Analysis& analysis, const Stream& stream,
                                        const MessageRecord& message) {
  std::vector<Journey::Step> steps;
  if (!analysis.state<SocketState>()) return steps;
  for (const DroppingSocket& socket : analysis.state<SocketState>()->sockets) {
    if (!socket.hears(stream)) continue;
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

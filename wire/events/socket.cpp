#include "wire/events/socket.hpp"

#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> socket_event_types() {
  return event_types_of<SocketDrops, TransmitDrops, UdpSocket, GroupJoin, SocketOptions, ReceiveCounters,
                        ReceivingNetdev, ReceiveSettings, Route, FlowDrops>();
}

}  // namespace mcscope::wire

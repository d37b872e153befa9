#include "wire/events/host.hpp"

#include "wire/events/mirror.hpp"
#include "wire/events/types.hpp"

namespace mcscope::wire {

std::vector<EventType> host_event_types() {
  return event_types_of<QpAttach, CmJoin, TableListed, RdmaPort, GidEntry, PkeyEntry, HostQp, CmId, HostGroup,
                        RdmaCounter, MirrorGroup>();
}

}  // namespace mcscope::wire

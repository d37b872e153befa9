#include "wire/events/anonymized.hpp"
#include "wire/events/collector_clock.hpp"
#include "wire/events/delivery.hpp"
#include "wire/events/digest.hpp"
#include "wire/events/fabric.hpp"
#include "wire/events/host.hpp"
#include "wire/events/mirror.hpp"
#include "wire/events/program.hpp"
#include "wire/events/qos.hpp"
#include "wire/events/recording.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::wire {
namespace {

template <class... Records>
std::vector<EventType> event_types_of() {
  return {EventType{Records::kType, Records::kName, [](FieldVisitor& visit) { Records{}.fields(visit); }}...};
}

}  // namespace

// Each header has its own range of type numbers. KeptPackets is left out: it only travels to a watch.
const std::vector<EventType>& event_types() {
  static const std::vector<EventType> all = event_types_of<
      // 1-19
      CaptureStart, CaptureProgress, CaptureDrops, PortAddress, ClockStep, TapStatus, CaptureFailure,
      CollectorClock, Anonymized,
      // 20-29
      MessageBatch,
      // 30-59
      ProcessStart, ProcessExit, QpCreate, QpModify, QpDestroy, ProgramAttach, ProgramJoin, AddressHandle,
      ReceiveQueue, FailedCompletions, OversizeSends, QpHidden, FlowRule,
      // 60-89
      QpAttach, CmJoin, TableListed, RdmaPort, GidEntry, PkeyEntry, HostQp, CmId, HostGroup, RdmaCounter,
      MirrorGroup,
      // 90-109
      MadTimeout, SnapshotListed, HiddenPartition, DeducedMember,
      // 110-129
      DcbState, NetdevCounter, LinkSettings,
      // 130-149
      SocketDrops, TransmitDrops, UdpSocket, GroupJoin, SocketOptions, ReceiveCounters, ReceivingNetdev,
      ReceiveSettings, Route, FlowDrops,
      // 150-159
      DigestPart>();
  return all;
}

}  // namespace mcscope::wire

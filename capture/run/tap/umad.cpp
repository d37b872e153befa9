// Hooks for libibumad: every MAD that a program sends or receives, a subnet manager's too.
#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "capture/run/tap/channel.hpp"
#include "capture/taps/umad_port.hpp"

#define MCSCOPE_UMAD(function) MCSCOPE_NEXT("libibumad.so.3", function)

namespace mcscope::tap {
namespace {

using capture::UmadPort;
using Clock = std::chrono::steady_clock;

// Reading a port costs a file for each P_Key, and its LID and keys seldom change.
constexpr std::chrono::seconds kFreshFor{5};

// The ports behind the program's descriptors.
class Ports {
 public:
  void opened(int descriptor, const char* device, int number) {
    Entry entry{.device = device != nullptr ? device : "", .number = number};
    refresh(entry);
    const std::lock_guard lock(mutex_);
    entries_[descriptor] = std::move(entry);
  }

  // Nothing is known of a descriptor that was opened in another way.
  std::shared_ptr<const UmadPort> find(int descriptor) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[descriptor];
    if (!entry.device.empty() && Clock::now() > entry.read + kFreshFor) refresh(entry);
    return entry.port;
  }

  // A subnet manager starts without a LID, and gives itself one by a PortInfo that makes no hop.
  void learn_lid(int descriptor, Bytes mad) {
    constexpr size_t kLidAt = 64 + 16;
    const bool own_port_info = mad.size() >= kLidAt + 2 && mad[1] == 0x81 && mad[3] == 0x81 &&
                               (be16(&mad[4]) & 0x7fff) == 0 && mad[7] == 0 && be16(&mad[16]) == 0x15;
    if (!own_port_info) return;
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[descriptor];
    if (mad[23] != 0 && mad[23] != entry.number) return;
    auto changed = std::make_shared<UmadPort>(*entry.port);
    changed->lid = be16(&mad[kLidAt]);
    entry.port = std::move(changed);
  }

 private:
  struct Entry {
    std::string device;
    int number = 0;
    Clock::time_point read;
    std::shared_ptr<const UmadPort> port = std::make_shared<UmadPort>();
  };

  static void refresh(Entry& entry) {
    entry.read = Clock::now();
    umad_port_t found{};
    const char* device = entry.device.empty() ? nullptr : entry.device.c_str();
    if (MCSCOPE_UMAD(umad_get_port)(device, entry.number, &found) < 0) return;
    auto port = std::make_shared<UmadPort>(UmadPort::from(found));
    if (port->lid == 0) port->lid = entry.port->lid;
    entry.device = found.ca_name;
    entry.number = found.portnum;
    entry.port = std::move(port);
    MCSCOPE_UMAD(umad_release_port)(&found);
  }

  std::mutex mutex_;
  std::map<int, Entry> entries_;
};

// Never destroyed: the program's threads may outlive its static objects.
Ports& ports() {
  static auto* const all = new Ports;
  return *all;
}

// One MAD, or a whole RMPP message of any length.
void record_mad(const capture::TappedMad& tapped) {
  process_id();
  auto* entry = channel.add<ring::Mad>(now(), tapped.mad.size());
  if (entry == nullptr) return;
  entry->direction = tapped.direction;
  entry->sl = tapped.sl;
  entry->pkey = tapped.pkey;
  entry->slid = tapped.slid;
  entry->dlid = tapped.dlid;
  entry->source_qpn = tapped.source_qpn;
  entry->destination_qpn = tapped.destination_qpn;
  std::copy(tapped.mad.begin(), tapped.mad.end(), reinterpret_cast<uint8_t*>(entry + 1));
  channel.publish();
}

void note(int descriptor, void* buffer, int length, wire::Direction direction) {
  if (!recording() || buffer == nullptr || length < static_cast<int>(UmadPort::kCommonHeader)) return;
  const KeepErrno keep;
  const auto& header = *static_cast<const ib_user_mad_t*>(buffer);
  const Bytes mad(static_cast<const uint8_t*>(MCSCOPE_UMAD(umad_get_mad)(buffer)), length);
  const bool out = direction == wire::Direction::out;
  if (!out && header.status != 0) {
    const auto timeout = ports().find(descriptor)->timeout(header, mad);
    if (timeout) record_frame(wire::event_frame(*timeout));
    return;
  }
  if (!out) ports().learn_lid(descriptor, mad);
  record_mad(ports().find(descriptor)->tapped(header.addr, mad, direction));
}

}  // namespace
}  // namespace mcscope::tap

MCSCOPE_HOOK int umad_open_port(const char* ca_name, int portnum) {
  const int descriptor = MCSCOPE_UMAD(umad_open_port)(ca_name, portnum);
  const mcscope::tap::KeepErrno keep;
  if (descriptor >= 0 && mcscope::tap::recording())
    mcscope::tap::ports().opened(descriptor, ca_name, portnum);
  return descriptor;
}

// It is recorded first, because another thread may receive the reply before the call returns.
MCSCOPE_HOOK int umad_send(int portid, int agentid, void* umad, int length, int timeout_ms, int retries) {
  mcscope::tap::note(portid, umad, length, mcscope::wire::Direction::out);
  return MCSCOPE_UMAD(umad_send)(portid, agentid, umad, length, timeout_ms, retries);
}

MCSCOPE_HOOK int umad_recv(int portid, void* umad, int* length, int timeout_ms) {
  const int agent = MCSCOPE_UMAD(umad_recv)(portid, umad, length, timeout_ms);
  if (agent >= 0) mcscope::tap::note(portid, umad, *length, mcscope::wire::Direction::in);
  return agent;
}

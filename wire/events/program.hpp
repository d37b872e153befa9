// What a verbs program did, as `mcscope run` saw it. Its messages are MessageBatch records (delivery.hpp).
// A QP is known by its process and QPN.
#pragma once

#include "wire/events/host.hpp"

namespace mcscope::wire {

// Precedes a process's other records. A second one for the same pid follows an exec.
struct ProcessStart {
  static constexpr uint16_t kType = 30;
  static constexpr std::string_view kName = "process_start";

  uint32_t pid = 0;
  uint32_t parent = 0;
  std::string name;

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "parent", parent), visit(3, "name", name);
  }
};

// Its QPs, attachments and joins are gone.
struct ProcessExit {
  static constexpr uint16_t kType = 31;
  static constexpr std::string_view kName = "process_exit";

  uint32_t pid = 0;
  Duration age = 0;  // when it was last known to be alive

  void fields(FieldVisitor& visit) { visit(1, "pid", pid), visit(2, "age", age); }
};

// A UD or raw-packet QP was created. It starts in RESET.
struct QpCreate {
  static constexpr uint16_t kType = 32;
  static constexpr std::string_view kName = "qp_create";

  uint32_t pid = 0;
  uint32_t qpn = 0;
  std::string device;
  bool raw_packet = false;
  uint32_t receive_depth = 0;
  uint32_t queue = 0;  // numbers its receive queue within the process; the QPs of an SRQ share one
  uint32_t cq = 0;     // numbers its receive CQ within the process
  bool shared_queue = false;
  bool waits_for_events = false;  // that CQ has a completion channel
  bool blocks_loopback = false;
  // The device's limits.
  std::optional<uint32_t> max_mcast_grp;
  std::optional<uint32_t> max_mcast_qp_attach;
  std::optional<uint32_t> max_total_mcast_qp_attach;

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "qpn", qpn), visit(3, "device", device),
        visit(4, "raw_packet", raw_packet);
    visit(5, "receive_depth", receive_depth), visit(6, "queue", queue), visit(7, "cq", cq);
    visit(8, "shared_queue", shared_queue), visit(9, "waits_for_events", waits_for_events);
    visit(10, "blocks_loopback", blocks_loopback), visit(11, "max_mcast_grp", max_mcast_grp);
    visit(12, "max_mcast_qp_attach", max_mcast_qp_attach);
    visit(13, "max_total_mcast_qp_attach", max_total_mcast_qp_attach);
  }
};

// The values of ibv_qp_state.
enum class QpPhase : uint8_t { reset, init, rtr, rts, sqd, sqe, error };

// A successful ibv_modify_qp, with what it set. Setting the port also gives the port's properties.
struct QpModify {
  static constexpr uint16_t kType = 33;
  static constexpr std::string_view kName = "qp_modify";

  uint32_t pid = 0;
  uint32_t qpn = 0;
  std::optional<QpPhase> state;
  std::optional<uint32_t> qkey;
  std::optional<uint16_t> pkey;
  std::optional<uint8_t> port;
  std::optional<bool> ethernet;
  std::optional<uint32_t> mtu;  // the port's active MTU in bytes
  std::optional<uint16_t> lid;
  std::optional<Gid> port_gid;  // at index 0

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "qpn", qpn), visit(3, "state", state), visit(4, "qkey", qkey);
    visit(5, "pkey", pkey), visit(6, "port", port), visit(7, "ethernet", ethernet), visit(8, "mtu", mtu);
    visit(9, "lid", lid), visit(10, "port_gid", port_gid);
  }
};

struct QpDestroy {
  static constexpr uint16_t kType = 34;
  static constexpr std::string_view kName = "qp_destroy";

  uint32_t pid = 0;
  uint32_t qpn = 0;

  void fields(FieldVisitor& visit) { visit(1, "pid", pid), visit(2, "qpn", qpn); }
};

// ibv_attach_mcast or ibv_detach_mcast returned.
struct ProgramAttach {
  static constexpr uint16_t kType = 35;
  static constexpr std::string_view kName = "program_attach";

  uint32_t pid = 0;
  uint32_t qpn = 0;
  Gid mgid;
  uint16_t mlid = 0;
  bool detach = false;
  uint32_t error = 0;  // errno
  Duration took = 0;   // the call began this long before

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "qpn", qpn), visit(3, "mgid", mgid), visit(4, "mlid", mlid);
    visit(5, "detach", detach), visit(6, "error", error), visit(7, "took", took);
  }
};

// A step in the life of a group membership that the program asked for.
struct ProgramJoin {
  static constexpr uint16_t kType = 36;
  static constexpr std::string_view kName = "program_join";

  enum class Step : uint8_t {
    asked = 0,   // rdma_join_multicast returned
    joined = 1,  // the program fetched RDMA_CM_EVENT_MULTICAST_JOIN, or joined an IP group on a socket
    failed = 2,  // the call failed, or the program fetched RDMA_CM_EVENT_MULTICAST_ERROR
    left = 3,
  };

  uint32_t pid = 0;
  uint32_t id = 0;  // the same in all steps of one join within the process
  Step step = Step::asked;
  Gid address;  // as the program gave it: an IP group or an MGID
  bool send_only = false;
  bool by_socket = false;       // IP_ADD_MEMBERSHIP or the like, not rdma_cm
  std::optional<uint32_t> qpn;  // of the rdma_cm ID's own QP, which librdmacm attaches by itself
  uint32_t error = 0;           // errno
  std::optional<Gid> source;    // the local address that the ID is bound to
  // What rdma_cm answered.
  std::optional<Gid> mgid;
  std::optional<uint16_t> mlid;
  std::optional<uint32_t> qkey;
  std::optional<uint8_t> sl;

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "id", id), visit(3, "step", step), visit(4, "address", address);
    visit(5, "send_only", send_only), visit(6, "by_socket", by_socket), visit(7, "qpn", qpn);
    visit(8, "error", error), visit(9, "source", source), visit(10, "mgid", mgid), visit(11, "mlid", mlid);
    visit(12, "qkey", qkey), visit(13, "sl", sl);
  }
};

// An address handle for a multicast group was created.
struct AddressHandle {
  static constexpr uint16_t kType = 37;
  static constexpr std::string_view kName = "address_handle";

  uint32_t pid = 0;
  uint64_t handle = 0;  // tells the process's live handles apart
  std::string device;
  uint8_t port = 0;
  Gid mgid;
  uint16_t dlid = 0;
  uint8_t sl = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  uint8_t static_rate = 0;  // ibv_rate
  uint8_t gid_index = 0;
  // What that index held at the time.
  Gid source;
  std::optional<GidType> gid_kind;
  std::string netdev;

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "handle", handle), visit(3, "device", device), visit(4, "port", port);
    visit(5, "mgid", mgid), visit(6, "dlid", dlid), visit(7, "sl", sl),
        visit(8, "traffic_class", traffic_class);
    visit(9, "hop_limit", hop_limit), visit(10, "static_rate", static_rate),
        visit(11, "gid_index", gid_index);
    visit(12, "source", source), visit(13, "gid_kind", gid_kind), visit(14, "netdev", netdev);
  }
};

// A buffer that may have been posted too late. The adapter fills buffers in order, so a message that came
// after the previous buffer's and before this post found the queue empty.
struct LateBuffer {
  static constexpr size_t kSize = 18;

  // Ages, less than 2^48.
  Duration earliest = 0;  // the previous buffer was not filled before this
  Duration previous = 0;  // the program polled the previous buffer; for the first, the queue was created
  Duration posted = 0;
};

// A receive queue's totals, written while they change and while the program polls.
struct ReceiveQueue {
  static constexpr uint16_t kType = 38;
  static constexpr std::string_view kName = "receive_queue";
  static constexpr size_t kMaxLate = 3000;

  uint32_t pid = 0;
  uint32_t queue = 0;  // as in QpCreate
  uint64_t posted = 0;
  uint64_t completed = 0;  // polled by the program, whatever their status and destination
  uint32_t smallest = 0;   // bytes of the smallest buffer so far
  uint32_t largest = 0;
  std::optional<Duration> drained;  // age: the program last found the CQ empty
  std::optional<Duration> polled;   // age: it last polled a completion
  Buffer late;

  void add(const LateBuffer& buffer);
  size_t late_count() const { return late.size() / LateBuffer::kSize; }
  LateBuffer late_buffer(size_t index) const;

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "queue", queue), visit(3, "posted", posted),
        visit(4, "completed", completed);
    visit(5, "smallest", smallest), visit(6, "largest", largest), visit(7, "drained", drained);
    visit(8, "polled", polled), visit(9, "late", late);
  }
};

// Completions of one QP with the same error status.
struct FailedCompletions {
  static constexpr uint16_t kType = 39;
  static constexpr std::string_view kName = "failed_completions";
  // Of ibv_wc_status.
  static constexpr uint32_t kLengthError = 1;
  static constexpr uint32_t kFlushed = 5;

  uint32_t pid = 0;
  uint32_t qpn = 0;
  bool sent = false;
  uint32_t status = 0;
  uint64_t count = 0;
  Duration age = 0;                     // of the first
  std::optional<uint32_t> buffer_size;  // of the first receive buffer

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "qpn", qpn), visit(3, "sent", sent), visit(4, "status", status);
    visit(5, "count", count), visit(6, "age", age), visit(7, "buffer_size", buffer_size);
  }
};

// Sends to a group that were longer than the port's MTU, whether or not the library took them.
struct OversizeSends {
  static constexpr uint16_t kType = 40;
  static constexpr std::string_view kName = "oversize_sends";

  uint32_t pid = 0;
  uint32_t qpn = 0;
  Gid mgid;
  uint64_t count = 0;
  uint32_t longest = 0;
  uint32_t mtu = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "qpn", qpn), visit(3, "mgid", mgid), visit(4, "count", count);
    visit(5, "longest", longest), visit(6, "mtu", mtu);
  }
};

// The QP's deliveries cannot be seen, so they are unknown.
struct QpHidden {
  static constexpr uint16_t kType = 41;
  static constexpr std::string_view kName = "qp_hidden";

  enum class Reason : uint8_t {
    direct_polling = 0,  // the program reads the adapter's queues itself (mlx5dv, DEVX)
    device_memory = 1,   // the headers land in memory that is not the host's
    work_queues = 2,     // it receives through RSS work queues
  };

  uint32_t pid = 0;
  uint32_t qpn = 0;
  Reason reason = Reason::direct_polling;

  void fields(FieldVisitor& visit) { visit(1, "pid", pid), visit(2, "qpn", qpn), visit(3, "reason", reason); }
};

// ibv_create_flow returned, or the rule was destroyed. What a rule does not match exactly is absent.
struct FlowRule {
  static constexpr uint16_t kType = 42;
  static constexpr std::string_view kName = "flow_rule";

  uint32_t pid = 0;
  uint32_t qpn = 0;
  uint32_t id = 0;  // the same at creation and removal
  bool removed = false;
  uint32_t error = 0;  // errno
  uint8_t type = 0;    // ibv_flow_attr_type
  uint16_t priority = 0;
  bool dont_trap = false;
  std::optional<Mac> mac;  // destination
  std::optional<uint16_t> vlan;
  std::optional<Gid> destination;
  std::optional<uint16_t> destination_port;
  std::optional<Gid> source;
  std::optional<uint16_t> source_port;

  void fields(FieldVisitor& visit) {
    visit(1, "pid", pid), visit(2, "qpn", qpn), visit(3, "id", id), visit(4, "removed", removed);
    visit(5, "error", error), visit(6, "type", type), visit(7, "priority", priority);
    visit(8, "dont_trap", dont_trap), visit(9, "mac", mac), visit(10, "vlan", vlan);
    visit(11, "destination", destination), visit(12, "destination_port", destination_port);
    visit(13, "source", source), visit(14, "source_port", source_port);
  }
};

}  // namespace mcscope::wire

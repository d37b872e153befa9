// What the kernel says about RDMA on the recorded host. docs/events/host.md describes each record.
//
// Probes report calls as they happen. Tables are polled: every entry is written when a file begins, then a
// TableListed; after that an entry is written again when it changes, and with `present` false when it goes.
// A polled change happened up to TableListed::interval before its record, or up to its `age` if that is more.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// Names in TapStatus.
namespace host_tap {
constexpr std::string_view kAttach = "attach";           // QpAttach
constexpr std::string_view kCmJoin = "cm-join";          // CmJoin
constexpr std::string_view kKernelMad = "kernel-mad";    // MADs, as ERF packets with made-up headers
constexpr std::string_view kTables = "rdma-tables";      // the tables of RDMA devices
constexpr std::string_view kIpGroups = "ip-groups";      // HostGroup
constexpr std::string_view kCounters = "rdma-counters";  // RdmaCounter, from sysfs
// Parts of kTables that may fail alone.
constexpr std::string_view kResources = "rdma-resources";      // HostQp and CmId
constexpr std::string_view kKeyViolations = "key-violations";  // their RdmaCounter; RdmaPort's MTU and limits
}  // namespace host_tap

// ib_attach_mcast or ib_detach_mcast returned. The kernel also detaches for a process that dies. It answers
// a repeated attach of one QP to one group without calling either.
struct QpAttach {
  static constexpr uint16_t kType = 60;
  static constexpr std::string_view kName = "qp_attach";

  bool attach = true;
  uint32_t pid = 0;     // of the calling process, which for the kernel's own QPs is a worker
  std::string process;  // its name
  std::string device;
  uint8_t port = 0;  // 0 where the QP has none yet
  uint32_t qpn = 0;
  Gid mgid;
  uint16_t mlid = 0;
  int32_t error = 0;  // errno, or 0

  void fields(FieldVisitor& visit) {
    visit(1, "attach", attach), visit(2, "pid", pid), visit(3, "process", process),
        visit(4, "device", device);
    visit(5, "port", port), visit(6, "qpn", qpn), visit(7, "mgid", mgid), visit(8, "mlid", mlid);
    visit(9, "error", error);
  }
};

// rdma_join_multicast returned, or an rdma_cm ID left a group, as it does when it is destroyed. On
// InfiniBand a join without error has only been asked for: the SA's answer is among the MADs.
struct CmJoin {
  static constexpr uint16_t kType = 61;
  static constexpr std::string_view kName = "cm_join";

  bool join = true;
  uint32_t pid = 0;
  std::string process;
  std::string device;
  uint8_t port = 0;
  uint32_t cm_id = 0;      // as in CmId
  Gid group;               // as the program gave it: an IP address or an MGID; see stands_for()
  uint8_t join_state = 1;  // 1 full member, 8 send-only full member; 0 in a leave
  int32_t error = 0;
  std::optional<Gid> source;  // the address that the ID is bound to, which chooses the GID

  void fields(FieldVisitor& visit) {
    visit(1, "join", join), visit(2, "pid", pid), visit(3, "process", process), visit(4, "device", device);
    visit(5, "port", port), visit(6, "cm_id", cm_id), visit(7, "group", group);
    visit(8, "join_state", join_state), visit(9, "error", error), visit(10, "source", source);
  }
};

enum class HostTable : uint8_t { ports, gids, pkeys, qps, cm_ids, ip_groups, ipoib_groups };

// The records before this one listed the whole table, so what they lack is absent. Entries that came before
// it are older than the file. Without it, the table could not be read.
struct TableListed {
  static constexpr uint16_t kType = 62;
  static constexpr std::string_view kName = "table_listed";

  HostTable table = HostTable::ports;
  Duration interval = 0;  // between polls

  void fields(FieldVisitor& visit) { visit(1, "table", table), visit(2, "interval", interval); }
};

// A port of an RDMA device, with the device's limits. Only the recorded port is listed, where it is known.
struct RdmaPort {
  static constexpr uint16_t kType = 63;
  static constexpr std::string_view kName = "rdma_port";

  bool present = true;
  std::string device;
  uint8_t port = 0;
  bool ethernet = false;  // else InfiniBand
  std::string netdev;
  uint8_t state = 0;  // 1 down, 2 init, 3 armed, 4 active
  uint8_t physical_state = 0;
  uint16_t lid = 0;
  uint16_t sm_lid = 0;
  uint64_t bits_per_second = 0;
  std::optional<uint16_t> mtu;  // active, in bytes
  std::optional<uint32_t> max_mcast_grp;
  std::optional<uint32_t> max_mcast_qp_attach;
  std::optional<uint32_t> max_total_mcast_qp_attach;
  std::string firmware;

  void fields(FieldVisitor& visit) {
    visit(1, "present", present), visit(2, "device", device), visit(3, "port", port);
    visit(4, "ethernet", ethernet), visit(5, "netdev", netdev), visit(6, "state", state);
    visit(7, "physical_state", physical_state), visit(8, "lid", lid), visit(9, "sm_lid", sm_lid);
    visit(10, "bits_per_second", bits_per_second), visit(11, "mtu", mtu);
    visit(12, "max_mcast_grp", max_mcast_grp), visit(13, "max_mcast_qp_attach", max_mcast_qp_attach);
    visit(14, "max_total_mcast_qp_attach", max_total_mcast_qp_attach), visit(15, "firmware", firmware);
  }
};

enum class GidType : uint8_t { infiniband, roce_v1, roce_v2 };

// One index of a port's GID table. A later record for the index replaces the earlier.
struct GidEntry {
  static constexpr uint16_t kType = 64;
  static constexpr std::string_view kName = "gid_entry";

  bool present = true;
  std::string device;
  uint8_t port = 0;
  uint16_t index = 0;
  Gid gid;
  GidType type = GidType::infiniband;
  std::string netdev;
  std::optional<uint16_t> vlan;  // absent: frames from this GID are untagged
  Duration age = 0;              // of a change: since the poll before it began

  void fields(FieldVisitor& visit) {
    visit(1, "present", present), visit(2, "device", device), visit(3, "port", port),
        visit(4, "index", index);
    visit(5, "gid", gid), visit(6, "type", type), visit(7, "netdev", netdev), visit(8, "vlan", vlan);
    visit(9, "age", age);
  }
};

// One used index of a port's P_Key table.
struct PkeyEntry {
  static constexpr uint16_t kType = 65;
  static constexpr std::string_view kName = "pkey_entry";

  bool present = true;
  std::string device;
  uint8_t port = 0;
  uint16_t index = 0;
  uint16_t pkey = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "present", present), visit(2, "device", device), visit(3, "port", port),
        visit(4, "index", index);
    visit(5, "pkey", pkey);
  }
};

// A UD or raw-packet QP, from RDMA netlink, which does not say what it is attached to.
struct HostQp {
  static constexpr uint16_t kType = 66;
  static constexpr std::string_view kName = "host_qp";
  static constexpr uint8_t kUd = 4, kRawPacket = 8;  // ibv_qp_type

  bool present = true;
  std::string device;
  uint8_t port = 0;  // 0 until the QP leaves RESET
  uint32_t qpn = 0;
  uint8_t type = kUd;
  uint8_t state = 0;    // ibv_qp_state: 0 RESET, 1 INIT, 2 RTR, 3 RTS, 4 SQD, 5 SQE, 6 ERR
  uint32_t pid = 0;     // 0 for the kernel's own
  std::string process;  // or the kernel module

  void fields(FieldVisitor& visit) {
    visit(1, "present", present), visit(2, "device", device), visit(3, "port", port), visit(4, "qpn", qpn);
    visit(5, "type", type), visit(6, "state", state), visit(7, "pid", pid), visit(8, "process", process);
  }
};

// An rdma_cm ID of a datagram port space. It shows the address that the ID resolved, which is the group
// for most multicast programs, senders too; an ID that was only bound shows none, whatever it joined.
struct CmId {
  static constexpr uint16_t kType = 67;
  static constexpr std::string_view kName = "cm_id";

  bool present = true;
  std::string device;
  uint8_t port = 0;
  uint32_t cm_id = 0;
  uint32_t pid = 0;
  std::string process;
  std::optional<Gid> source;
  std::optional<Gid> destination;

  void fields(FieldVisitor& visit) {
    visit(1, "present", present), visit(2, "device", device), visit(3, "port", port),
        visit(4, "cm_id", cm_id);
    visit(5, "pid", pid), visit(6, "process", process), visit(7, "source", source);
    visit(8, "destination", destination);
  }
};

// A group that the kernel has joined on the recorded netdev or one above it (VLAN, bond, IPoIB child).
struct HostGroup {
  static constexpr uint16_t kType = 68;
  static constexpr std::string_view kName = "host_group";

  bool present = true;
  HostTable table = HostTable::ip_groups;  // the IGMP and MLD lists, or ipoib_groups
  std::string netdev;
  Gid group;           // an IP address, or IPoIB's MGID
  uint32_t users = 0;  // sockets and rdma_cm IDs that hold it
  Duration age = 0;    // of a change: since the poll before it began

  void fields(FieldVisitor& visit) {
    visit(1, "present", present), visit(2, "table", table), visit(3, "netdev", netdev);
    visit(4, "group", group), visit(5, "users", users), visit(6, "age", age);
  }
};

// A reading of one counter of a port: each when a file begins, then those that changed. The name is the
// file's in sysfs `counters` or `hw_counters` (port_xmit_wait, out_of_buffer, rcvd_pkts, rdma_recvs), or
// qkey_viol_cntr or bad_pkey_cntr from the port's attributes.
struct RdmaCounter {
  static constexpr uint16_t kType = 69;
  static constexpr std::string_view kName = "rdma_counter";

  std::string device;
  uint8_t port = 0;
  std::string name;
  uint64_t value = 0;
  // The rise since the reading `age` earlier; 0 in a first reading and after a reset.
  uint64_t rise = 0;
  Duration age = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "device", device), visit(2, "port", port), visit(3, "name", name), visit(4, "value", value);
    visit(5, "rise", rise), visit(6, "age", age);
  }
};

}  // namespace mcscope::wire

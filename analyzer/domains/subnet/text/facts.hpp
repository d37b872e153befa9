// What the InfiniBand tools' text output says, as plain facts. Lines count from 1, and 0 elsewhere means "not
// given". Names are as they stand in the text.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "wire/mad/sa.hpp"
#include "wire/mad/smp.hpp"

namespace mcscope::analyzer {

struct TextInput;

struct FabricFacts {
  // In the place of a node's GUID, for a node that the text knows only by this LID.
  static constexpr uint64_t kByLid = 0xffff'ffff'ffff'0000;

  struct Node {
    uint64_t line = 0;
    uint64_t guid = 0;
    bool is_switch = false;
    std::string description;
    uint8_t port_count = 0;
    bool makeshift_name = false;  // any other input's is better
  };
  // An adapter's port, a switch's port 0 (which has its LID), or a switch's port with a cable.
  struct Port {
    uint64_t line = 0;
    uint64_t node_guid = 0;
    uint8_t number = 0;
    uint64_t guid = 0;
    uint16_t lid = 0;
    uint32_t rate_mbps = 0;  // 40,000 for 4xQDR
    wire::mad::LinkMode mode;
  };
  // May be given from either end, or both.
  struct Link {
    uint64_t line = 0;
    uint64_t node_guid = 0;
    uint8_t port = 0;
    uint64_t peer_guid = 0;  // of the node
    uint8_t peer_port = 0;
  };
  // `record` has the MGID and MLID at least; its port and join state are not read.
  struct Group {
    uint64_t line = 0;
    wire::mad::McMember record;
    uint64_t given = 0;  // wire::mad::component bits: which other fields the text has
    bool well_known = false;
  };
  struct Member {
    uint64_t line = 0;
    Gid mgid;
    Gid port_gid;
    uint8_t join_state = 1;
    std::string description;  // of the node, where the listing has it
  };
  // One switch's multicast table.
  struct Table {
    struct Row {
      uint64_t line = 0;
      uint16_t mlid = 0;
      std::vector<uint8_t> ports;
    };

    uint64_t line = 0;
    uint64_t switch_guid = 0;
    uint16_t switch_lid = 0;
    std::string description;
    // MLIDs in this range without a row have no ports. For a paste that was cut, end it at the last row.
    uint16_t first_mlid = wire::mad::kFirstMlid;
    uint16_t last_mlid = wire::mad::kLastMlid;
    std::vector<Row> rows;
  };
  // A line of OpenSM's log about multicast: ERR 1Bxx, or a reason given at a verbose level, such as "Port's
  // MTU 4 is less than 5". In the log's order.
  struct LogLine {
    uint64_t line = 0;
    uint16_t error = 0;   // 0x1b12; 0 for a line without a code
    std::string message;  // what follows the code, or the function's name
    std::optional<Gid> mgid;
    uint64_t port_guid = 0;
    std::string description;  // of the node
  };
  // A group in IPoIB's debugfs file, such as ib0_mcg. That names neither the port nor the MLID.
  struct IpoibJoin {
    uint64_t line = 0;
    Gid mgid;
    bool complete = false;  // the SA has accepted it
    bool send_only = false;
  };

  // What a host's kernel logged about a join or an attach. It names the netdev, but not the port.
  struct KernelLine {
    enum class Kind : uint8_t { join_failed, attach_failed, joined, link_ready, no_pkey, too_long };

    uint64_t line = 0;
    Kind kind = Kind::join_failed;
    std::string host;
    std::string netdev;  // empty for rdma_cm
    std::optional<Gid> mgid;
    int error = 0;  // errno
    bool send_only = false;
    std::string message;
  };
  // An adapter's port in ibstat that has a link, but that no SM has activated.
  struct WaitingPort {
    uint64_t line = 0;
    std::string name;
  };

  std::vector<Node> nodes;
  std::vector<Port> ports;
  std::vector<Link> links;
  std::vector<Group> groups;
  std::vector<Member> members;
  std::vector<Table> tables;
  std::vector<LogLine> log;
  std::vector<IpoibJoin> ipoib_joins;
  std::vector<KernelLine> kernel_log;
  std::vector<WaitingPort> waiting_ports;
  std::vector<std::string> warnings;  // what could not be read, each with its path and line
};

// Empty for text of no such format.
FabricFacts read_fabric_text(const TextInput& text);

}  // namespace mcscope::analyzer

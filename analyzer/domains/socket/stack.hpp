// A host's IP stack over time: its UDP sockets, joins, settings and counters.
#pragma once

#include <map>
#include <set>

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/socket/state.hpp"
#include "wire/events/recording.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::analyzer {

// Tables are read now and then, so an entry begins and ends at some time between two readings.
struct Lifetime {
  Interval surely;
  Interval maybe;
};

struct KernelJoin {
  std::string netdev;
  Gid group;
  std::vector<Gid> included;
  std::vector<Gid> excluded;
  std::vector<Gid> partly_excluded;
  bool only_included = false;
  Lifetime life;
  FrameRef at;

  bool admits(const Gid& source) const;
};

struct HostSocket : wire::UdpSocket {
  std::optional<wire::SocketOptions> options;
  std::vector<KernelJoin> joins;
  Lifetime life;
  FrameRef at;

  bool joins_known() const { return options ? options->joins_listed : option_memory == 0U; }
  bool joined_nothing() const { return joins_known() && joins.empty(); }
  const KernelJoin* join_of(const Gid& group) const;
  bool bound_to_any() const { return address.empty() || address == Gid::from_ipv4(0); }
  // "0.0.0.0:5000"
  std::string binding() const;
  // "the socket of feed (pid 812)"
  std::string name() const;
};

struct StackReading : wire::ReceiveCounters {
  Interval when;
  FrameRef at;
};

struct DroppedFlow : wire::FlowDrops {
  KernelDrops drops;

  bool is_by_xdp() const { return reason == "XDP" || function.find("xdp") != std::string::npos; }
};

struct XdpProgram {
  std::string netdev;
  Interval when;  // in which it may have been attached
  FrameRef at;
};

struct HostStack {
  std::map<uint64_t, HostSocket> sockets;        // by inode
  std::map<Gid, std::vector<KernelJoin>> joins;  // of the netdevs, by group
  std::vector<wire::ReceivingNetdev> netdevs;    // the recorded one first; none if any may receive
  wire::ReceiveSettings settings;                // with the firewall at its fullest
  FrameRef settings_at;
  std::vector<wire::Route> routes;
  std::vector<StackReading> counters;
  std::multimap<Gid, DroppedFlow> flow_drops;                       // by group
  std::map<std::tuple<Gid, uint16_t, Gid>, IntervalSet> xdp_drops;  // by group, port and sender
  std::vector<XdpProgram> xdp_programs;
  std::vector<Time> igmp_arrivals;  // IP delivers these too
  bool probed = false;              // the kernel counted its drops by flow, all the time
  bool lacks_reasons = false;       // it is older than Linux 5.18
  std::string why_not_probed;
  std::string why_not_watched;

  bool knows_reasons() const { return probed && !lacks_reasons; }
  std::span<const KernelJoin> joins_of(const Gid& group) const;
  // The main table's route to the address; null if there is none.
  const wire::Route* route_to(const Gid& address) const;
};

class StackReader {
 public:
  void observe(const Observation& seen);
  const std::map<PointId, HostStack>& stacks() const { return stacks_; }

 private:
  // A file's first listing, which ends what an earlier recording left open.
  struct Listing {
    Time began = kAlways;
    bool under_way = false;
    std::set<uint64_t> sockets;
    std::set<std::pair<Gid, std::string>> joins;
  };

  void note_status(const Observation& seen, const wire::TapStatus& status);
  void note_socket(const Observation& seen, wire::UdpSocket record);
  void note_join(const Observation& seen, const wire::GroupJoin& record);
  void note_settings(const Observation& seen, wire::ReceiveSettings settings);

  std::map<PointId, HostStack> stacks_;
  std::map<PointId, Listing> listings_;
};

// "239.1.1.1:5000" or "[ff15::1]:5000"
std::string endpoint_text(const Gid& address, uint16_t port);

}  // namespace mcscope::analyzer

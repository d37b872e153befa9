// What became of the UDP multicast that reached one host's port. Each function below fills in its part, in
// the order in which they stand here.
#pragma once

#include <deque>

#include "analyzer/domains/socket/stack.hpp"

namespace mcscope::analyzer {

// What keeps a socket from a feed, in the order in which it is tested.
enum class Barrier : uint8_t { none, family, port, peer, address, netdev, not_joined, source };

// One stream at one host.
struct Inflow {
  // The datagrams that came while a socket was open, or while any of them was.
  struct Offer {
    uint64_t sure = 0;
    uint64_t edge = 0;       // it was opening, closing, joining or leaving
    uint64_t unwatched = 0;  // the counters were not being read
    uint64_t most() const { return sure + edge + unwatched; }
  };
  // A feed's protocol may put several messages in a datagram. The ledger counts those, and the kernel does
  // not.
  struct Amount {
    uint64_t datagrams = 0;
    uint64_t messages = 0;
  };
  struct Reader {
    const HostSocket* socket = nullptr;
    Offer offer;
    uint64_t messages = 0;  // in all those datagrams
    IntervalSet edges;
    bool got_edges = false;  // no datagram went unclaimed then
    bool filter_unknown = false;
  };
  // A socket that was meant to read it, and cannot.
  struct Blocked {
    const HostSocket* socket = nullptr;
    Code cause;
    uint64_t messages = 0;
    std::string why;
    FrameRef at;
  };

  StreamId id = 0;
  const Stream* stream = nullptr;
  const Row* wire = nullptr;  // valid until the rows are made
  Interval when;
  FrameRef first;
  uint16_t vlan = 0;
  std::vector<const wire::ReceivingNetdev*> netdevs;  // on which IP gets it
  bool on_any_netdev = false;
  // Service discovery, which most hosts take part in on some netdevs only, or a port that was not asked
  // about.
  bool background = false;
  std::vector<Reader> readers;
  std::vector<Blocked> blocked;
  Offer offer;
  uint64_t others = 0;   // datagrams that the ledger does not count: heartbeats, repairs and second copies
  bool doubted = false;  // it may have been dropped unseen

  uint16_t port() const { return stream->group_port.value_or(0); }
  bool is_followed() const { return !background && (!blocked.empty() || offer.sure + offer.edge != 0); }
  bool arrives_on(const std::string& netdev) const;
  // "eth0", or what is known instead.
  std::string netdev_text() const;
  // How much of it may have come in that time, or surely did; its Series has steps.
  Amount arrivals(const Interval& during, bool surely = false) const;
};

// Datagrams that the kernel dropped.
struct KernelLoss {
  enum class By : uint8_t { netfilter, tc, ipsec, rp_filter, local_source, checksum, reassembly, socket };

  Code cause;
  By by = By::netfilter;
  Confidence confidence = Confidence::proven;
  std::vector<const Inflow*> feeds;    // of several, it is not known how many each lost
  const HostSocket* socket = nullptr;  // null if it hit all readers
  std::vector<KernelDrops> drops;
  std::string note;  // what one of its records shows, with {} for the count

  uint64_t count(const Interval& during = {}) const { return total_of(drops, during); }
  bool hits(const Inflow& feed, const HostSocket& reader) const;
};

struct HostAccount {
  const Analysis* analysis = nullptr;
  PointId point = 0;
  const HostStack* stack = nullptr;
  IntervalSet watched;
  std::deque<Inflow> feeds;
  std::vector<KernelLoss> losses;
  int64_t other_datagrams = 0;  // that sockets got from elsewhere
  std::vector<Finding> mismatches;
  std::vector<OpenQuestion> questions;

  const std::string& name() const { return analysis->points[point].name; }
  // The user asked about it, or expects it here.
  bool is_named(const Gid& group) const;
};

// Which socket could get which feed, and when.
void follow_feeds(HostAccount& account);
// What was dropped on the way to them. It completes the sockets' own counts.
void find_losses(HostAccount& account, std::vector<DroppingSocket>& dropping);
// The sockets that get nothing of a feed that they were meant for.
void find_mismatches(HostAccount& account, const std::map<PointId, HostStack>& all_hosts);
std::vector<CountedPlace> socket_rows(const HostAccount& account);
void report_losses(const HostAccount& account, Conclusions& out);
std::vector<Coverage> socket_coverage(const Analysis& analysis, const std::vector<HostAccount>& accounts);

Barrier binding_barrier(const HostSocket& socket, const Inflow& feed);
// None if the socket may have got the feed at some moment of that time.
Barrier barrier(const HostStack& stack, const HostSocket& socket, const Inflow& feed, const Interval& when);
bool is_discovery_port(uint16_t port);

}  // namespace mcscope::analyzer

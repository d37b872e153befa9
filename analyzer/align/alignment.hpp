// The recordings of all inputs, sorted into points, places and streams.
#pragma once

#include <set>

#include "analyzer/align/feeds.hpp"
#include "analyzer/core/analysis.hpp"
#include "analyzer/digest/file_digester.hpp"

namespace mcscope::analyzer {

// One stream's arrivals at one place.
struct PlaceLog {
  PlaceId place = 0;
  ArrivalLog log;
  bool numbered = false;  // its numbers identify its messages
  // Frames that the recording holds twice, and the log only once.
  uint64_t recorded_twice = 0;
  FrameRef first_recorded_twice;
  std::optional<Stream::JoinOverflow> join_overflow;  // on its own clock
};

struct StreamLogs {
  StreamKey key;
  std::vector<PlaceLog> places;
  bool many_ports = false;  // the key has no source port
  bool split = false;       // some arrivals are segments of a joined datagram
  bool indistinct = false;  // and nothing tells which, so that a difference between two places proves nothing
  // Set if one log is several hosts' captures, so that no copy, order or absence proves anything.
  struct Merged {
    InputId input;
    std::string sign;
  };
  std::shared_ptr<const Merged> merged;

  std::optional<uint32_t> log_of(PlaceId place) const {
    const auto found = std::ranges::lower_bound(places, place, {}, &PlaceLog::place);
    if (found == places.end() || found->place != place) return std::nullopt;
    return static_cast<uint32_t>(found - places.begin());
  }
  // Then only the numbered logs can be compared.
  bool has_elided_log() const {
    return std::ranges::any_of(places, [](const PlaceLog& entry) { return entry.log.detail.elided; });
  }
};

// Whether two copies at one point came by different interfaces, directions or tags.
inline bool differing_vantage(const Marking& a, const Marking& b) {
  return a.interface != b.interface || a.direction != b.direction || a.vlan != b.vlan;
}

struct PlacedDigest {
  const Digest* digest = nullptr;
  PointId point = 0;
};

class Alignment {
 public:
  // Fills the Analysis's points and places, on their own clocks.
  Alignment(Analysis& analysis, const std::vector<const FileDigester*>& files, Spool& spool);

  // Moves the places' times to the common clock, and describes the streams. Once the clocks are known.
  void describe_streams();
  // The place of a program's QP, made if there is none yet.
  PlaceId program_place(PlaceKind kind, uint32_t digest, uint32_t pid, uint32_t qpn);

  std::vector<PlacedDigest> digests;
  std::vector<Time> repeated_until;    // by digest: an earlier part of its capture has its frames up to then
  std::vector<StreamLogs> streams;     // as Analysis::streams, once they are described
  std::vector<StreamLogs> unreported;  // other groups' and unicast sends, which may explain gaps in PSNs
  std::vector<bool> udp_only;  // by point: its capture is above the adapter, where RDMA traffic does not pass

 private:
  void make_points(const std::vector<const FileDigester*>& files);
  void make_places();
  void collect_logs();
  void choose_numbering(StreamLogs& logs);
  // Whether the stream is only a damaged header's invention.
  bool note_corrupt(const StreamLogs& logs);
  Stream describe(const StreamLogs& logs) const;

  Analysis& analysis_;
  FeedNumbering feeds_;
  Spool& spool_;
  bool aligned_ = false;
  std::vector<std::vector<Interval>> seams_;  // by point
  std::map<std::tuple<PointId, PlaceKind, uint32_t, uint32_t>, PlaceId> other_places_;
  std::set<std::pair<PlaceId, uint32_t>> watched_by_;
  std::map<StreamKey, std::pair<Gid, Gid>> ipoib_gids_;
};

}  // namespace mcscope::analyzer

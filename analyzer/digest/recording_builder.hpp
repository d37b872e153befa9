// One recording's digest, with what is needed only while its frames are being added.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "analyzer/core/time_bounds.hpp"
#include "analyzer/digest/stream_digester.hpp"

namespace mcscope::analyzer {

struct RecordingBuilder {
  RecordingBuilder(const Options& options, Spool& spool)
      : digest(spool), data(std::in_place, digest, options, spool) {}

  // Thousands of files may have thousands of streams each, so what only served to read them goes.
  void finish();

  bool is_set_back(Time stamp) const { return stamp - steps < last_time - kSetBack; }
  bool has_recorded(const wire::Packet& packet, Time time);

  void note_frame(Time time) {
    last_time = time;
    digest.frames = digest.frames.with({time, time});
  }
  void note_blind(BlindInterval blind);
  // Such a frame may have been any message.
  void note_unreadable(Time time, FrameRef at, const char* reason);
  void note_outgoing(const wire::Packet& packet);

  // A unicast flow's first few headers with each marking are enough to check its priority.
  bool samples_unicast(const wire::Packet& packet);
  // One IP header from each source shows whose capture this is, and how many routers lie between.
  bool samples_neighbour(const wire::Packet& packet);

  Digest digest;
  std::optional<StreamDigester> data;  // until the file has ended
  Duration steps = 0;                  // by which the clock has been set since the start
  Time last_time = 0;
  size_t shared_blind = 0;  // how many of its blind intervals the file's tap ports have
  bool skipped_damage = false;
  absl::flat_hash_map<uint64_t, uint8_t> unicast_flows;
  absl::flat_hash_set<uint64_t> neighbours;
};

}  // namespace mcscope::analyzer

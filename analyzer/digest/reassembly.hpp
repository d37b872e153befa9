// Puts IP fragments together, and remembers the datagrams that never became whole.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <map>

#include "analyzer/core/point.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer {

class Reassembly {
 public:
  // The first fragment stands for its datagram.
  struct Datagram {
    wire::Packet packet;
    std::optional<wire::PayloadSummary> summary;
    FrameRef at;
  };

  // The datagram that this fragment completes, if any. It is valid until the next call.
  const Datagram* add(const wire::Packet& packet, const wire::Frame& frame, Time time, FrameRef at,
                      uint32_t interface);
  // Leaves out those that the start or end of the recording's `frames` may have cut.
  std::vector<PartialDatagram> partial(const Interval& frames) const;
  // One that a stored digest tells of.
  void restore(const PartialDatagram& datagram) { restored_.push_back(datagram); }

 private:
  using Key = std::tuple<Gid, Gid, uint32_t, uint64_t>;  // source, group, IP ID, and where it was seen
  struct Piece {
    uint16_t offset = 0;
    bool last = false;
    uint32_t length = 0;
    uint32_t copies = 0;
  };
  struct Assembly {
    absl::InlinedVector<Piece, 6> pieces;
    uint32_t bytes = 0;
    Interval when;
    FrameRef at;
    bool completed = false;  // so further pieces are copies
    std::optional<Datagram> first;
    Buffer first_payload;

    bool begins_with(const wire::Packet& packet, const wire::Frame& frame) const;
  };

  static std::optional<PartialDatagram> remains_of(const Key& key, const Assembly& assembly);
  void give_up(const Key& key, const Assembly& assembly);

  absl::flat_hash_map<Key, Assembly> assemblies_;
  std::vector<PartialDatagram> given_up_;
  std::vector<PartialDatagram> restored_;
  std::map<std::pair<Gid, Gid>, size_t> folded_;  // by source and group, in `given_up_`
  Interval fragments_{kForever, kAlways};
};

}  // namespace mcscope::analyzer

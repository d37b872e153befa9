// What one file's earlier frames alone can tell about a frame, for a reader that cannot wait for the end. It
// uses the ledger's tests and the subnet's tracker, and leaves out whatever later frames could overturn.
#pragma once

#include "analyzer/digest/arrival.hpp"
#include "analyzer/domains/subnet/state/subnet.hpp"
#include "wire/capture_reader.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::analyzer {

class FirstLook {
 public:
  // A packet against those before it in its stream.
  struct Step {
    enum class Kind : uint8_t { duplicate, capture_duplicate, gap };

    Kind kind = Kind::gap;
    uint32_t skipped = 0;  // PSNs
    uint64_t other = 0;    // the original's frame, or the last before the gap
  };
  // An SA request, its retries and its replies, at one point.
  struct Exchange {
    uint64_t request = 0;  // frames
    uint64_t reply = 0;
    Time asked = 0;
    uint64_t last_segment = 0;
    size_t record_stride = 0;
    std::unique_ptr<wire::mad::Reassembly> table;
    std::optional<TransactionId> transaction;
    std::unique_ptr<Refusal> refusal;
  };

  // Within a section, each interface of another tool must have a name of its own.
  void add(uint64_t number, uint32_t interface, const wire::InterfaceInfo& info, const wire::Frame& frame,
           const wire::Packet& packet);

  // Whether the interface is part of one of our recordings.
  bool is_own(uint32_t interface) const { return vantages_.contains(sources_.at(interface).point); }
  const Step* step(uint64_t frame) const;
  const Exchange* exchange(uint64_t frame) const;
  // The last join of the group before this frame, by anyone, that the interface saw and saw no leave after.
  std::optional<uint64_t> join_before(uint64_t frame, uint32_t interface, const Gid& group) const;
  const SubnetState& fabric() const { return subnet_.state(); }

 private:
  struct Source {
    PointId point = 0;
    bool tapped = false;
  };
  struct Recent {
    Arrival arrival{};
    uint64_t vantage = 0;
  };
  struct Lane {
    absl::flat_hash_map<uint32_t, Recent> recent;  // by the low bits of the PSN or IP ID
    uint32_t top = 0;
    uint32_t first = 0;
    uint64_t top_frame = 0;
    bool replaying = false;  // old numbers have come again, late enough for a restart
  };
  struct JoinSeen {
    uint64_t frame = 0;
    bool leave = false;
  };

  const Source& source_of(uint32_t interface, const wire::InterfaceInfo& info);
  void add_data(uint64_t number, uint32_t interface, PointId point, const wire::Frame& frame,
                const wire::Packet& packet);
  void add_reports(uint64_t number, PointId point, const wire::Packet& packet);
  void add_sa(const Observation& seen, std::optional<TransactionId> transaction);

  Subnet subnet_;
  absl::flat_hash_map<uint32_t, Source> sources_;
  std::map<std::string, PointId> points_by_recording_;
  absl::flat_hash_map<PointId, wire::Vantage> vantages_;
  absl::flat_hash_map<std::tuple<PointId, Gid, Gid, uint32_t>, Lane> lanes_;
  absl::flat_hash_map<uint64_t, Step> steps_;
  absl::flat_hash_map<std::pair<PointId, Gid>, std::vector<JoinSeen>> joins_;
  std::deque<Exchange> exchanges_;
  absl::flat_hash_map<std::tuple<PointId, uint16_t, uint16_t, uint32_t>, Exchange*>
      latest_;  // by LID, attribute and ID
  absl::flat_hash_map<uint64_t, Exchange*> exchange_of_frame_;
};

}  // namespace mcscope::analyzer

// Nearly every frame has the headers of an earlier one, but for its lengths, numbers and checksums. Such
// frames are a flow, as in a switch's flow cache: only the first is decoded, and the others go where it went.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory_resource>

#include "analyzer/digest/decoded_frame.hpp"
#include "wire/capture_reader.hpp"
#include "wire/header_layout.hpp"

namespace mcscope::analyzer {

struct RecordingBuilder;
struct StreamEntry;

// Where a message is logged.
struct LogTarget {
  StreamEntry* entry = nullptr;  // null for a stream that is left out
  uint8_t marking = 0;
  bool outgoing = false;
};

// The bits of a layout's headers that a flow's frames have in common.
class HeaderMask {
 public:
  using Block = uint64_t __attribute__((vector_size(16)));
  using Blocks = std::array<Block, wire::HeaderLayout::kLongest / sizeof(Block)>;
  // What else they have in common.
  using Shape = std::array<uint64_t, 2>;

  explicit HeaderMask(const wire::HeaderLayout& layout);

  const wire::HeaderLayout& layout() const { return layout_; }
  // These take a frame that holds as many bytes as the layout's headers have.
  Shape shape_of(const wire::ReadFrame& frame) const;
  Blocks blocks_of(const wire::Frame& frame) const;
  uint64_t hash_of(const wire::ReadFrame& frame) const;
  bool has_blocks(const wire::Frame& frame, const Blocks& blocks) const;

 private:
  template <class Visit>
  void for_each_block(const wire::Frame& frame, Visit visit) const;

  Blocks masks_{};
  std::array<uint8_t, std::tuple_size_v<Blocks>> starts_{};  // the last ones overlap, to end with the headers
  wire::HeaderLayout layout_;
};

struct Flow {
  // For the digester: where its frames go, as long as `epoch` is the digester's own.
  RecordingBuilder* builder = nullptr;
  LogTarget target;
  uint32_t epoch = 0;

  Flow* follower = nullptr;  // the next frame's, last time: feeds come in bursts or take turns
  const HeaderMask* mask = nullptr;
  wire::UdpChecksum checksum;
  uint16_t port = 0;
  uint16_t ip_id = 0;                               // where the layout has none
  wire::Transport checked = wire::Transport::none;  // whose ICRC is checked
  bool udp = false;
  int64_t overhead = 0;  // the frame's size less its payload's, as sent
  HeaderMask::Shape shape;
  HeaderMask::Blocks headers;
};

// Decodes one input's frames, a batch at a time.
class FlowCache {
 public:
  // The result and its flows are valid until the next call.
  std::span<const DecodedFrame> decode(std::span<const wire::ReadFrame> frames, bool checks_udp);

 private:
  uint64_t likely_hash(const wire::ReadFrame& frame) const;
  Flow* flow_with(uint64_t hash) const;
  void look_ahead(std::span<const wire::ReadFrame> frames, std::span<DecodedFrame> decoded) const;
  Flow* decode_anew(const wire::ReadFrame& frame, wire::Packet& packet);

  std::vector<DecodedFrame> decoded_;
  std::vector<wire::Packet> packets_;
  std::vector<std::unique_ptr<HeaderMask>> masks_;
  const HeaderMask* last_mask_ = nullptr;
  std::unique_ptr<std::pmr::memory_resource> flows_ = std::make_unique<std::pmr::monotonic_buffer_resource>();
  size_t flows_made_ = 0;
  size_t turned_away_ = 0;  // frames, for lack of room
  absl::flat_hash_map<uint64_t, Flow*, std::identity> by_hash_;
};

}  // namespace mcscope::analyzer

#include "analyzer/digest/flow_cache.hpp"

#include <algorithm>

#include "base/prefetch.hpp"
#include "wire/fingerprint.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostFlows = 1 << 16;
constexpr size_t kMostMasks = 64;
constexpr size_t kLookedUpTogether = 32;

constexpr size_t kErfStampSize = 8;
constexpr size_t kErfRecordLength = 10;
constexpr size_t kErfWireLength = 14;
constexpr size_t kIpChecksumAfterId = 6;
constexpr size_t kUdpLength = 4;
constexpr size_t kUdpChecksum = 6;
constexpr size_t kBthPsn = 9;
constexpr size_t kBthAndDeth = 20;

// An ERF record is padded, and says itself how long its packet was.
int64_t sent_size(const wire::HeaderLayout& layout, const wire::Frame& frame) {
  if (layout.erf_end != 0) return layout.erf_end + be16(&frame.bytes[kErfWireLength]);
  return std::max<int64_t>(std::ssize(frame.bytes), frame.wire_length);
}

bool is_of(const Flow& flow, const wire::ReadFrame& frame) {
  const HeaderMask& mask = *flow.mask;
  if (frame.bytes.size() < mask.layout().size || sent_size(mask.layout(), frame) < flow.overhead)
    return false;
  const HeaderMask::Shape shape = mask.shape_of(frame);
  return shape[0] == flow.shape[0] && shape[1] == flow.shape[1] && mask.has_blocks(frame, flow.headers);
}

// As message_of() its packet.
void read_message(const Flow& flow, const wire::Frame& frame, DecodedMessage& message) {
  const wire::HeaderLayout& layout = flow.mask->layout();
  const uint8_t* const bytes = frame.bytes.data();
  const int64_t sent = sent_size(layout, frame);
  const size_t held = std::min(std::ssize(frame.bytes), sent);
  const size_t length = sent - flow.overhead;
  const Bytes payload(bytes + layout.size, std::min(length, held - layout.size));
  // Field by field: loading a whole, so soon after its parts were stored, would stall.
  message.datagram.held = payload;
  message.datagram.length = static_cast<uint32_t>(length);
  message.datagram.port = flow.port;
  message.ip_id = layout.ip_id != 0 ? be16(bytes + layout.ip_id) : flow.ip_id;
  message.psn = flow.udp ? 0 : be32(bytes + layout.bth + kBthPsn - 1) & 0xffffff;
  message.checksum = flow.checksum;
  if (flow.udp) message.checksum.field = be16(bytes + layout.udp + kUdpChecksum);
  if (frame.summary) {
    message.summary = *frame.summary;
    return;
  }
  const wire::Fingerprint fingerprint = wire::fingerprint_of(payload);
  message.summary.fingerprint.body = fingerprint.body;
  message.summary.fingerprint.head = fingerprint.head;
  message.summary.fingerprint.held = fingerprint.held;
  Bytes icrc_span;
  if (flow.checked != wire::Transport::none) {
    const size_t end = layout.size + length + (bytes[layout.bth + 1] >> 4 & 3) + sizeof(uint32_t);
    if (end <= held) icrc_span = {bytes + layout.icrc_start, bytes + end};
  }
  message.summary.icrc = icrc_of(flow.checked, icrc_span);
}

// Such as one in a tunnel.
[[gnu::noinline]] void read_without_flow(const wire::Packet& packet, const wire::Frame& frame,
                                         bool checks_udp, DecodedMessage& message) {
  if (!is_message(packet)) return;
  message = message_of(packet, frame.summary);
  if (checks_udp && packet.kind == wire::Kind::udp_multicast) message.checked = check_udp_checksum(message);
}

}  // namespace

HeaderMask::HeaderMask(const wire::HeaderLayout& layout) : layout_(layout) {
  std::array<uint8_t, wire::HeaderLayout::kLongest> mask{};
  mask.fill(0xff);
  const auto varies = [&](size_t at, size_t size) { std::fill_n(&mask[at], size, 0); };
  if (layout.erf_end != 0) {
    varies(0, kErfStampSize);
    varies(kErfRecordLength, 6);  // with the loss counter and the wire length
  }
  if (layout.lrh_length != 0) varies(layout.lrh_length, 2);
  varies(layout.ip_length, 2);
  if (layout.ip_id != 0) {
    varies(layout.ip_id, 2);
    varies(layout.ip_id + kIpChecksumAfterId, 2);
  }
  if (layout.udp != 0) varies(layout.udp + kUdpLength, 4);  // with the checksum
  if (layout.bth != 0) {
    varies(layout.bth + kBthPsn, 3);
    std::fill(mask.begin() + layout.bth + kBthAndDeth, mask.end(), 0);  // immediate data
  }
  for (size_t block = 0; block < masks_.size(); ++block) {
    starts_[block] = static_cast<uint8_t>(std::min(block * sizeof(Block), layout.size - sizeof(Block)));
    masks_[block] = load<Block>(&mask[starts_[block]]);
  }
}

// The lengths may differ from an earlier frame's only by as much as the frames do.
HeaderMask::Shape HeaderMask::shape_of(const wire::ReadFrame& frame) const {
  const uint8_t* const bytes = frame.bytes.data();
  const auto sent = static_cast<uint32_t>(sent_size(layout_, frame));
  const uint32_t other = layout_.udp != 0          ? be16(bytes + layout_.udp + kUdpLength)
                         : layout_.lrh_length != 0 ? (be16(bytes + layout_.lrh_length) & 0x7ffU) * 4
                                                   : sent;
  const uint64_t lengths = uint64_t{sent - be16(bytes + layout_.ip_length)} << 32 | (sent - other);
  return {lengths, uint64_t{frame.interface} << 32 | static_cast<uint32_t>(frame.link) << 8 |
                       static_cast<uint8_t>(frame.direction)};
}

template <class Visit>
void HeaderMask::for_each_block(const wire::Frame& frame, Visit visit) const {
  const auto take = [&](size_t block) {
    visit(block, load<Block>(&frame.bytes[starts_[block]]) & masks_[block]);
  };
  take(0), take(1), take(2), take(3);
  if (layout_.size > 4 * sizeof(Block)) take(4), take(5);
}

HeaderMask::Blocks HeaderMask::blocks_of(const wire::Frame& frame) const {
  Blocks blocks{};
  for_each_block(frame, [&](size_t index, Block block) { blocks[index] = block; });
  return blocks;
}

uint64_t HeaderMask::hash_of(const wire::ReadFrame& frame) const {
  const Shape shape = shape_of(frame);
  uint64_t hash = mix(shape[0], shape[1]);
  for_each_block(frame, [&](size_t /*index*/, Block block) { hash = mix(hash ^ block[0], block[1]); });
  return hash;
}

bool HeaderMask::has_blocks(const wire::Frame& frame, const Blocks& blocks) const {
  Block differences{};
  for_each_block(frame, [&](size_t index, Block block) { differences |= block ^ blocks[index]; });
  return (differences[0] | differences[1]) == 0;
}

// Most inputs have one layout, so the last one is tried.
uint64_t FlowCache::likely_hash(const wire::ReadFrame& frame) const {
  const bool fits = last_mask_ != nullptr && frame.bytes.size() >= last_mask_->layout().size;
  return fits ? last_mask_->hash_of(frame) : 0;
}

Flow* FlowCache::flow_with(uint64_t hash) const {
  const auto found = by_hash_.find(hash);
  return found == by_hash_.end() ? nullptr : found->second;
}

// With thousands of flows each step misses the cache, so it is taken for all the frames before the next one
// is.
[[gnu::noinline, gnu::flatten]] void FlowCache::look_ahead(std::span<const wire::ReadFrame> frames,
                                                           std::span<DecodedFrame> decoded) const {
  std::array<uint64_t, kLookedUpTogether> hashes;
  for (size_t i = 0; i < frames.size(); ++i) by_hash_.prefetch(hashes[i] = likely_hash(frames[i]));
  for (size_t i = 0; i < frames.size(); ++i) {
    if ((decoded[i].flow = flow_with(hashes[i])) != nullptr) prefetch_whole(*decoded[i].flow);
  }
  for (size_t i = 0; i < frames.size(); ++i) {
    if (decoded[i].flow != nullptr) __builtin_prefetch(decoded[i].flow->target.entry);
  }
}

[[gnu::noinline]] Flow* FlowCache::decode_anew(const wire::ReadFrame& frame, wire::Packet& packet) {
  wire::HeaderLayout layout;
  new (&packet) wire::Packet(wire::decode(frame, layout));
  if (layout.size == 0) return nullptr;
  const auto turn_away = [this]() -> Flow* {
    ++turned_away_;
    return nullptr;
  };
  const auto known = std::ranges::find(masks_, layout, &HeaderMask::layout);
  if (known == masks_.end() && masks_.size() == kMostMasks) return turn_away();
  last_mask_ =
      (known != masks_.end() ? *known : masks_.emplace_back(std::make_unique<HeaderMask>(layout))).get();
  const uint64_t hash = last_mask_->hash_of(frame);
  Flow* flow = flow_with(hash);
  if (flow == nullptr || !is_of(*flow, frame)) {
    if (flows_made_ == kMostFlows) return turn_away();
    const bool udp = packet.kind == wire::Kind::udp_multicast;
    const Flow made{
        .mask = last_mask_,
        .checksum = udp ? wire::UdpChecksum::of(packet) : wire::UdpChecksum{},
        .port = wire::feeds::datagram_of(packet).port,
        .ip_id = static_cast<uint16_t>(packet.ip_id),
        .checked = packet.direction == wire::Direction::out ? wire::Transport::none : packet.transport,
        .udp = udp,
        .overhead = sent_size(layout, frame) - packet.payload_length,
        .shape = last_mask_->shape_of(frame),
        .headers = last_mask_->blocks_of(frame)};
    flow = by_hash_[hash] = std::pmr::polymorphic_allocator<>(flows_.get()).new_object<Flow>(made);
    ++flows_made_;
  }
  return flow;
}

[[gnu::flatten]] std::span<const DecodedFrame> FlowCache::decode(std::span<const wire::ReadFrame> frames,
                                                                 bool checks_udp) {
  constexpr size_t kStayInCache = 256;
  // Beginning anew lets in the flows that have come since, but must not take most of the time.
  if (turned_away_ > 64 * kMostFlows) *this = {};
  if (decoded_.size() < frames.size()) {
    decoded_.resize(frames.size());
    packets_.resize(frames.size());
  }
  const std::span decoded = std::span(decoded_).first(frames.size());
  const bool many = flows_made_ > kStayInCache;
  wire::Packet* next_packet = packets_.data();
  Flow* last = nullptr;
  for (size_t i = 0; i < frames.size(); ++i) {
    const wire::ReadFrame& frame = frames[i];
    if (many && i % kLookedUpTogether == 0)
      look_ahead(frames.subspan(i, std::min(kLookedUpTogether, frames.size() - i)), decoded.subspan(i));
    Flow* flow = many ? decoded[i].flow : last != nullptr ? last->follower : nullptr;
    decoded[i].packet = nullptr;
    if (flow == nullptr || !is_of(*flow, frame)) {
      flow = flow_with(likely_hash(frame));
      if (flow == nullptr || !is_of(*flow, frame)) {
        flow = decode_anew(frame, *next_packet);
        decoded[i].packet = next_packet++;
      }
      if (last != nullptr) last->follower = flow;
    }
    decoded[i].flow = last = flow;
    DecodedMessage& message = decoded[i].message;
    if (flow == nullptr) {
      read_without_flow(*decoded[i].packet, frame, checks_udp, message);
      continue;
    }
    read_message(*flow, frame, message);
    message.checked.reset();
    if (checks_udp && flow->udp) message.checked = check_udp_checksum(message);
  }
  return decoded;
}

}  // namespace mcscope::analyzer

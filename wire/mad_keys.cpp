#include "wire/mad_keys.hpp"

#include <algorithm>

#include "wire/icrc.hpp"
#include "wire/mad/sa.hpp"
#include "wire/mad/smp.hpp"

namespace mcscope::wire {
namespace {

constexpr size_t kSaKey = 36;
constexpr size_t kKeySize = 8;

constexpr uint8_t kBaseboard = 0x05;
constexpr uint8_t kOldMellanoxVendor = 0x09;
constexpr uint8_t kMellanoxVendor = 0x0a;
constexpr uint8_t kAggregation = 0x0b;  // SHARP
constexpr uint8_t kNodeToNode = 0x0c;
constexpr uint8_t kCongestion = 0x21;

constexpr uint16_t kNodeToNodeKeyInfo = 0x0f;
constexpr uint16_t kAggregationKeyInfo = 0x10;
constexpr uint16_t kPortInfoRecord = 0x12;
constexpr uint16_t kCongestionKeyInfo = 0x12;
constexpr uint16_t kSmInfoRecord = 0x18;
constexpr uint16_t kServiceRecord = 0x31;
constexpr uint16_t kConfigSpaceAccess = 0xff50;  // mstflint repeats the M_Key in its data

class Blanker {
 public:
  explicit Blanker(std::span<uint8_t> mad) : mad_(mad) {}

  bool run() {
    const uint16_t attribute = be16(&mad_[16]);
    switch (mad_[1]) {
      case mad::kLidRoutedClass:
      case mad::kDirectedClass:
        zero(mad::kHeaderSize);
        if (attribute == mad::PortInfo::kAttribute || attribute == kConfigSpaceAccess)
          zero(mad::kSmpDataOffset);
        if (attribute == mad::SmInfo::kAttribute) zero(mad::kSmpDataOffset + 8);
        if (attribute == mad::Notice::kAttribute) notice(mad::kSmpDataOffset);
        break;
      case mad::kSaClass:
        zero(kSaKey);
        if (attribute == kPortInfoRecord) records(4, kKeySize);
        if (attribute == kSmInfoRecord) records(12, kKeySize);
        if (attribute == kServiceRecord) records(32, 16);
        if (attribute == mad::Notice::kAttribute) notice(mad::kSaHeaderSize);
        break;
      case kAggregation:
        // The class's header is laid out by its vendor alone, so all of it goes.
        zero(mad::kHeaderSize, mad::kSmpDataOffset - mad::kHeaderSize);
        if (attribute == kAggregationKeyInfo) zero(mad::kSmpDataOffset);
        break;
      case kNodeToNode:
        zero(mad::kHeaderSize);
        if (attribute == kNodeToNodeKeyInfo) zero(mad::kHeaderSize + kKeySize, kMadSize);
        break;
      case kCongestion:
        if (attribute == kCongestionKeyInfo) zero(mad::kSmpDataOffset);
        [[fallthrough]];
      case mad::kPerformanceClass:
      case kBaseboard:
      case kOldMellanoxVendor:
      case kMellanoxVendor: zero(mad::kHeaderSize); break;
      default: break;
    }
    return changed_;
  }

 private:
  void zero(size_t at, size_t size = kKeySize) {
    for (size_t i = at; i < std::min(at + size, mad_.size()); ++i) changed_ |= std::exchange(mad_[i], 0) != 0;
  }

  // The trap for a bad M_Key quotes it.
  void notice(size_t at) {
    constexpr uint16_t kBadMKey = 256;
    if (mad_.size() >= at + 6 && be16(&mad_[at + 4]) == kBadMKey) zero(at + 24);
  }

  // A table's records run on from one RMPP segment into the next.
  void records(size_t key_at, size_t key_size) {
    if (mad_.size() <= mad::kSaHeaderSize) return;
    const uint64_t stride = be16(&mad_[44]) * 8U;
    if (stride == 0) return zero(mad::kSaHeaderSize + key_at, key_size);
    const bool segmented = (mad_[26] & 1) != 0;
    const uint64_t segment = segmented ? std::max(be32(&mad_[28]), 1U) : 1;
    const uint64_t before = (segment - 1) * mad::kSaDataSize;
    for (size_t at = mad::kSaHeaderSize; at < mad_.size(); ++at) {
      if ((before + at - mad::kSaHeaderSize) % stride - key_at < key_size) zero(at, 1);
    }
  }

  std::span<uint8_t> mad_;
  bool changed_ = false;
};

}  // namespace

bool blank_keys(std::span<uint8_t> mad) { return mad.size() > mad::kHeaderSize && Blanker(mad).run(); }

void blank_keys(std::span<uint8_t> frame, const Packet& packet) {
  if (packet.kind != Kind::mad) return;
  const auto offset_of = [&](Bytes part) { return static_cast<size_t>(part.data() - frame.data()); };
  const Bytes span = packet.icrc_span;
  const auto icrc = [&] {
    return span.empty() ? 0 : compute_icrc(packet.transport, span.first(span.size() - 4));
  };
  const uint32_t before = icrc();
  const size_t mad = offset_of(packet.payload);
  if (!blank_keys(frame.subspan(mad, packet.payload.size()))) return;

  const size_t transport_headers = packet.opcode == 0x65 ? 24 : 20;
  if (packet.transport == Transport::roce_v2) put_be16(&frame[mad - transport_headers - 2], 0);
  if (span.empty()) return;
  const size_t end = offset_of(span) + span.size();
  store(&frame[end - 4], load<uint32_t>(&frame[end - 4]) ^ before ^ icrc());
  if (packet.transport == Transport::infiniband && frame.size() >= end + 2) put_be16(&frame[end], 0);
}

}  // namespace mcscope::wire

#include "capture/agent/erf.hpp"

#include <algorithm>
#include <array>

#include "wire/erf.hpp"
#include "wire/icrc.hpp"
#include "wire/mad_keys.hpp"

namespace mcscope::capture {
namespace {

using Mad = std::array<uint8_t, wire::kMadSize>;

constexpr size_t kRmppEnd = 36;

// The bytes that every segment of a message repeats.
size_t repeated_size(uint8_t management_class) {
  if (management_class == 0x03) return 56;
  return management_class >= 0x30 && management_class <= 0x4f ? 40 : 64;
}

std::vector<Mad> segments_of(Bytes message) {
  if (message.size() <= wire::kMadSize) {
    Mad mad{};
    std::copy(message.begin(), message.end(), mad.begin());
    return {mad};
  }
  constexpr uint8_t kData = 1, kActive = 1, kFirst = 2, kLast = 4;
  const size_t header = repeated_size(message[1]);
  const size_t room = wire::kMadSize - header;
  const Bytes data = message.subspan(header);
  std::vector<Mad> segments((data.size() + room - 1) / room);
  for (size_t index = 0; index < segments.size(); ++index) {
    Mad& mad = segments[index];
    const Bytes part = data.subspan(index * room, std::min(room, data.size() - index * room));
    std::copy(part.begin(), part.end(), std::copy_n(message.begin(), header, mad.begin()));
    const bool first = index == 0;
    const bool last = index + 1 == segments.size();
    // The first segment gives the length of all, the last its own; both count the class's repeated header.
    const size_t class_header = header - kRmppEnd;
    const size_t length = first  ? data.size() + segments.size() * class_header
                          : last ? part.size() + class_header
                                 : 0;
    mad[24] = 1;
    mad[25] = kData;
    mad[26] = static_cast<uint8_t>((mad[26] & 0xf8) | kActive | (first ? kFirst : 0) | (last ? kLast : 0));
    put_be32(&mad[28], static_cast<uint32_t>(index + 1));
    put_be32(&mad[32], static_cast<uint32_t>(length));
  }
  return segments;
}

Buffer wrap(const TappedMad& tapped, const Mad& mad) {
  constexpr uint32_t kHeaders = 8 + 12 + 8;
  constexpr uint32_t kCovered = kHeaders + wire::kMadSize;
  constexpr uint32_t kSize = kCovered + 4 + 2;
  constexpr uint32_t kGeneralServicesQkey = 0x80010000;
  const bool subnet_management = tapped.destination_qpn == 0;
  Buffer record(wire::kErfHeaderSize + kSize);
  wire::put_erf_header(record.data(), tapped.time, kSize, kSize);
  uint8_t* lrh = &record[wire::kErfHeaderSize];
  lrh[0] = subnet_management ? 0xf0 : 0;
  lrh[1] = static_cast<uint8_t>(tapped.sl << 4 | 2);
  put_be16(lrh + 2, tapped.dlid);
  put_be16(lrh + 4, (kCovered + 4) / 4);
  put_be16(lrh + 6, tapped.slid);
  uint8_t* bth = lrh + 8;
  bth[0] = 0x64;
  put_be16(bth + 2, tapped.pkey);
  put_be24(bth + 5, tapped.destination_qpn);
  uint8_t* deth = bth + 12;
  put_be32(deth, subnet_management ? 0 : kGeneralServicesQkey);
  put_be24(deth + 5, tapped.source_qpn);
  std::copy(mad.begin(), mad.end(), lrh + kHeaders);
  store(lrh + kCovered, wire::compute_icrc(wire::Transport::infiniband, {lrh, kCovered}));
  return record;
}

}  // namespace

std::vector<Buffer> erf_records(const TappedMad& mad) {
  std::vector<Buffer> records;
  for (Mad& segment : segments_of(mad.mad)) {
    wire::blank_keys(segment);
    records.push_back(wrap(mad, segment));
  }
  return records;
}

}  // namespace mcscope::capture

// The pcapng format's numbers, and encoders for the blocks that mcscope writes.
#pragma once

#include <string>
#include <string_view>

#include "wire/frame.hpp"

namespace mcscope::wire::pcapng {

constexpr uint32_t kSectionBlock = 0x0a0d0d0a;
constexpr uint32_t kInterfaceBlock = 1;
constexpr uint32_t kOldPacketBlock = 2;
constexpr uint32_t kSimplePacketBlock = 3;
constexpr uint32_t kStatisticsBlock = 5;
constexpr uint32_t kPacketBlock = 6;
constexpr uint32_t kByteOrderMagic = 0x1a2b3c4d;

namespace option {
constexpr uint16_t kComment = 1;
constexpr uint16_t kSectionApplication = 4;
constexpr uint16_t kInterfaceName = 2;
constexpr uint16_t kInterfaceDescription = 3;
constexpr uint16_t kInterfaceResolution = 9;
constexpr uint16_t kInterfaceOffset = 14;
constexpr uint16_t kPacketFlags = 2;
constexpr uint16_t kPacketDropCount = 4;
// Of the range for local use: a Fingerprint's body (4 bytes), head (2) and held, and the ICRC's verdict.
constexpr uint16_t kPacketSummary = 0x8d43;
constexpr uint16_t kStatisticsStart = 2;
constexpr uint16_t kStatisticsEnd = 3;
constexpr uint16_t kStatisticsReceived = 4;
constexpr uint16_t kStatisticsInterfaceDrops = 5;
constexpr uint16_t kStatisticsSystemDrops = 7;
}  // namespace option

// An interface's description says which recording it belongs to, where a file holds several: "mcscope: NAME".
// Interfaces with the same description are one recording, which its CaptureStart record describes.
constexpr std::string_view kRecordingPrefix = "mcscope: ";
// Ends the name of an interface that carries MADs from a tap. The headers around them are made up, but for
// the addresses (LIDs, QPNs, SL and P_Key) that the tap was told.
constexpr std::string_view kTappedSuffix = " (tapped)";

struct Interface {
  LinkType link = LinkType::ethernet;
  uint32_t snap_length = 262144;
  std::string name;
  std::string description;
};

struct Statistics {
  Time start = 0;
  Time end = 0;
  uint64_t received = 0;
  std::optional<uint64_t> dropped;
};

// From the value of a kPacketSummary option.
inline std::optional<PayloadSummary> summary_in(Bytes value) {
  if (value.size() != 8 || value[7] > static_cast<uint8_t>(Icrc::bad)) return std::nullopt;
  return PayloadSummary{{be32(value.data()), be16(&value[4]), value[6]}, static_cast<Icrc>(value[7])};
}

// Blocks are little-endian, with nanosecond times.
void append_section(Buffer& out);
void append_interface(Buffer& out, const Interface& interface);
void append_packet(Buffer& out, uint32_t interface, const Frame& frame, std::string_view comment = {});
void append_statistics(Buffer& out, uint32_t interface, const Statistics& statistics);

}  // namespace mcscope::wire::pcapng

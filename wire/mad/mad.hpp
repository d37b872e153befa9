// The header that all management datagrams share, and words for its values.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.hpp"

namespace mcscope::wire::mad {

constexpr size_t kHeaderSize = 24;

constexpr uint8_t kLidRoutedClass = 0x01;
constexpr uint8_t kSaClass = 0x03;
constexpr uint8_t kPerformanceClass = 0x04;
constexpr uint8_t kDirectedClass = 0x81;

namespace method {
constexpr uint8_t kGet = 0x01;
constexpr uint8_t kSet = 0x02;
constexpr uint8_t kTrap = 0x05;
constexpr uint8_t kReport = 0x06;
constexpr uint8_t kGetTable = 0x12;
constexpr uint8_t kDelete = 0x15;
constexpr uint8_t kGetResponse = 0x81;  // answers a Set too
constexpr uint8_t kGetTableResponse = 0x92;
constexpr uint8_t kDeleteResponse = 0x95;
}  // namespace method

namespace status {
constexpr uint16_t kBusy = 0x0001;
constexpr uint16_t kUnsupported = 0x000c;  // that method with that attribute
constexpr uint16_t kNoResources = 0x0100;
constexpr uint16_t kInvalidRequest = 0x0200;
constexpr uint16_t kNoRecords = 0x0300;
constexpr uint16_t kTooManyRecords = 0x0400;
constexpr uint16_t kInvalidGid = 0x0500;
constexpr uint16_t kTooFewComponents = 0x0600;
constexpr uint16_t kDenied = 0x0700;
}  // namespace status

struct Header {
  uint8_t management_class = 0;
  uint8_t method = 0;
  uint16_t status = 0;  // without a directed SMP's direction bit
  uint64_t transaction = 0;
  uint16_t attribute = 0;
  uint32_t modifier = 0;

  // Nothing unless it is a whole header of base version 1.
  static std::optional<Header> parse(Bytes mad);

  bool is_response() const { return (method & 0x80) != 0; }
  bool is_smp() const { return management_class == kLidRoutedClass || management_class == kDirectedClass; }
  // The kernel fills in the upper half, so only the lower one is the same at every point.
  uint32_t low_transaction() const { return static_cast<uint32_t>(transaction); }
  uint32_t agent() const { return static_cast<uint32_t>(transaction >> 32); }
};

// "invalid request", "ok", or "status 0x1234"
std::string status_text(uint16_t code);
// "Set"; empty if unknown.
std::string_view method_name(uint8_t code);

// 0 for a code that stands for none.
uint32_t mtu_bytes(uint8_t code);
uint32_t rate_mbps(uint8_t code);
// "2048", "40 Gb/s", or "code 63"
std::string mtu_text(uint8_t code);
std::string rate_text(uint8_t code);
std::string speed_text(uint32_t mbps);

}  // namespace mcscope::wire::mad

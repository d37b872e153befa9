// Codes as people say them.
#include <fmt/core.h>

#include <array>

#include "wire/mad/sa.hpp"

namespace mcscope::wire::mad {
namespace {

std::string names_of_bits(uint64_t bits, std::span<const std::string_view> names,
                          std::string_view separator) {
  std::string text;
  for (size_t bit = 0; bit < names.size(); ++bit) {
    if ((bits >> bit & 1) == 0) continue;
    if (!text.empty()) text += separator;
    text += names[bit];
  }
  return text.empty() ? "none" : text;
}

}  // namespace

std::string status_text(uint16_t code) {
  switch (code) {
    case 0: return "ok";
    case status::kBusy: return "busy";
    case 0x0002: return "redirected";
    case 0x0004: return "unsupported version";
    case 0x0008: return "unsupported method";
    case status::kUnsupported: return "unsupported method and attribute";
    case 0x001c: return "invalid field";
    case status::kNoResources: return "no resources";
    case status::kInvalidRequest: return "invalid request";
    case status::kNoRecords: return "no records";
    case status::kTooManyRecords: return "too many records";
    case status::kInvalidGid: return "invalid GID";
    case status::kTooFewComponents: return "insufficient components";
    case status::kDenied: return "request denied";
    default: return fmt::format("status {:#06x}", code);
  }
}

std::string_view method_name(uint8_t code) {
  switch (code) {
    case method::kGet: return "Get";
    case method::kSet: return "Set";
    case method::kTrap: return "Trap";
    case method::kReport: return "Report";
    case method::kGetTable: return "GetTable";
    case method::kDelete: return "Delete";
    case method::kGetResponse: return "GetResp";
    case method::kGetTableResponse: return "GetTableResp";
    case method::kDeleteResponse: return "DeleteResp";
    default: return {};
  }
}

uint32_t mtu_bytes(uint8_t code) { return code >= 1 && code <= 5 ? 128U << code : 0; }

uint32_t rate_mbps(uint8_t code) {
  static constexpr std::array<uint32_t, 25> kRates = {
      0,       0,       2'500,  10'000,  30'000,  5'000,   20'000,   40'000,  60'000,
      80'000,  120'000, 14'000, 56'000,  112'000, 168'000, 25'000,   100'000, 200'000,
      300'000, 28'000,  50'000, 400'000, 600'000, 800'000, 1'200'000};
  return code < kRates.size() ? kRates[code] : 0;
}

std::string mtu_text(uint8_t code) {
  return mtu_bytes(code) != 0 ? std::to_string(mtu_bytes(code)) : fmt::format("code {}", code);
}

std::string speed_text(uint32_t mbps) { return fmt::format("{:g} Gb/s", mbps / 1000.0); }

std::string rate_text(uint8_t code) {
  return rate_mbps(code) != 0 ? speed_text(rate_mbps(code)) : fmt::format("code {}", code);
}

std::string components_text(uint64_t mask) {
  static constexpr std::array<std::string_view, 18> kNames = {"MGID",
                                                              "PortGID",
                                                              "Q_Key",
                                                              "MLID",
                                                              "MTUSelector",
                                                              "MTU",
                                                              "TClass",
                                                              "P_Key",
                                                              "RateSelector",
                                                              "Rate",
                                                              "PacketLifeTimeSelector",
                                                              "PacketLifeTime",
                                                              "SL",
                                                              "FlowLabel",
                                                              "HopLimit",
                                                              "Scope",
                                                              "JoinState",
                                                              "ProxyJoin"};
  return names_of_bits(mask, kNames, ", ");
}

std::string join_state_text(uint8_t state) {
  static constexpr std::array<std::string_view, 4> kNames = {"full member", "non-member",
                                                             "send-only non-member", "send-only full member"};
  return names_of_bits(state, kNames, " + ");
}

std::string_view selector_text(Selector selector) {
  static constexpr std::array<std::string_view, 4> kNames = {"more than", "less than", "exactly",
                                                             "the largest"};
  return kNames[static_cast<size_t>(selector)];
}

}  // namespace mcscope::wire::mad

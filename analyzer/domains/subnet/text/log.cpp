// OpenSM's log: "Dec 25 11:33:05 935624 [4CDAE6C0] 0x01 -> function: ERR 1B19: message".
#include <algorithm>
#include <array>

#include "analyzer/domains/subnet/text/reading.hpp"

namespace mcscope::analyzer::fabric_text {
namespace {

constexpr size_t kMailWidth = 80;
constexpr size_t kMostPieces = 6;
constexpr uint64_t kMemberRecordErrors = 0x1b;  // the code's first byte

// At the verbose level these say why the join of the next error failed.
constexpr std::array<std::string_view, 4> kExplainers{
    "validate_port_caps:", "validate_more_comp_fields:", "mgrp_request_is_realizable:", "validate_modify:"};

// What follows the time, thread and level.
std::optional<std::string_view> entry_of(std::string_view text) {
  Scanner scan(text);
  while (scan.seek("]")) {
    if (scan.take("0x") && scan.hex(UINT8_MAX) && scan.take("->")) return scan.rest();
  }
  // Quoted from a log without its start.
  const size_t code = text.find("ERR 1B");
  if (code != std::string_view::npos && text.find(':', code) == code + 8) return text.substr(code);
  return std::nullopt;
}

// The entry at `index`, with the lines that a mail program wrapped it onto.
std::string unwrapped(const std::vector<Line>& lines, size_t& index, std::string_view start) {
  std::string entry(start);
  for (size_t pieces = 1; pieces < kMostPieces && index + 1 < lines.size(); ++pieces, ++index) {
    const Line& next = lines[index + 1];
    const bool ended = entry.ends_with("INVALID") || entry.ends_with("MC group") || entry.ends_with(" UP");
    const bool has_code = entry.find("ERR ") != std::string::npos;
    const bool new_entry = entry_of(next.text) && (has_code || next.text.find("->") != std::string::npos);
    if (ended || new_entry || lines[index].text.size() > kMailWidth || next.number != lines[index].number + 1)
      break;
    entry += " " + next.text;
  }
  return entry;
}

void find_port(FabricFacts::LogLine& logged) {
  for (const std::string_view before : {"port 0x", "Port 0x"}) {
    Scanner scan(logged.message);
    if (!scan.seek(before) || scan.rest().substr(0, scan.rest().find_first_of(" ,")).size() != kGuidDigits)
      continue;
    logged.port_guid = scan.hex().value_or(0);
    if (!scan.take("(")) return;
    // The name may hold brackets itself.
    const std::string_view rest = scan.rest();
    int depth = 1;
    const auto end =
        std::ranges::find_if(rest, [&](char c) { return (depth += (c == '(') - (c == ')')) == 0; });
    if (end != rest.end()) logged.description.assign(rest.begin(), end);
    return;
  }
  if (Scanner scan(logged.message); scan.seek("PortGID:"))
    logged.port_guid = scan.gid().value_or(Gid{}).guid();
}

void find_group(FabricFacts::LogLine& logged) {
  for (const std::string_view before : {"MGID:", "MGID ", "Broadcast group "}) {
    Scanner scan(logged.message);
    if (!scan.seek(before)) continue;
    if (const auto mgid = scan.gid(); mgid && mgid->is_multicast()) {
      logged.mgid = mgid;
      return;
    }
  }
}

}  // namespace

void read_log(Reading& reading) {
  const std::vector<Line>& lines = reading.lines();
  for (size_t index = 0; index < lines.size(); ++index) {
    const auto start = entry_of(lines[index].text);
    if (!start) continue;
    reading.recognise("opensm.log");
    FabricFacts::LogLine logged{.line = lines[index].number};
    const std::string entry = unwrapped(lines, index, *start);

    Scanner scan(entry);
    if (scan.seek("ERR ")) {
      const bool ours = scan.rest().starts_with("1B");
      const auto code = scan.hex(UINT16_MAX);
      if (!code || *code >> 8 != kMemberRecordErrors || !scan.take(":")) {
        if (ours) reading.warn(logged.line, "the error's code is cut or damaged");
        continue;
      }
      logged.error = static_cast<uint16_t>(*code);
    } else if (std::ranges::find(kExplainers, scan.word()) == kExplainers.end()) {
      continue;
    }
    logged.message = scan.rest();
    find_port(logged);
    find_group(logged);
    reading.facts.log.push_back(std::move(logged));
  }
}

}  // namespace mcscope::analyzer::fabric_text

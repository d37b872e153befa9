// The output of mlnx_qos and show_gids.
#include <algorithm>

#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/qos/text/formats.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

std::optional<uint8_t> number_below(std::string_view text, uint8_t limit) {
  const auto number = parse_number(trim(text));
  if (!number || *number >= limit) return std::nullopt;
  return static_cast<uint8_t>(*number);
}

// "prio:3 dscp:31,30,29,"
bool read_dscp_row(std::string_view line, PortQos& port_qos) {
  constexpr std::string_view kPriority = "prio:", kDscp = "dscp:";
  const size_t list = line.find(kDscp);
  if (list == std::string_view::npos) return false;
  const auto priority = number_below(line.substr(0, list).substr(kPriority.size()), kPriorities);
  if (!priority) return false;
  for (const std::string_view item : split(line.substr(list + kDscp.size()), ',')) {
    if (trim(item).empty()) continue;
    const auto dscp = number_below(item, kDscpValues);
    if (!dscp) return false;
    port_qos.dscp_priorities[*dscp] = *priority;
  }
  return true;
}

// "enabled 0 0 0 1 0 0 0 0"
std::optional<uint8_t> pfc_mask(const std::vector<std::string_view>& words) {
  if (words.size() != 1 + kPriorities) return std::nullopt;
  uint8_t mask = 0;
  for (uint8_t priority = 0; priority < kPriorities; ++priority) {
    const auto enabled = number_below(words[1 + priority], 2);
    if (!enabled) return std::nullopt;
    mask |= static_cast<uint8_t>(*enabled << priority);
  }
  return mask;
}

bool is_gid_heading(const std::vector<std::string_view>& words) {
  return words.size() >= 4 && words[0] == "dev" && words[1] == "port" && words[2] == "index" &&
         words[3] == "gid";
}

// DEV PORT INDEX GID [IPv4] VER [NETDEV]
std::optional<GidSlot> gid_slot(const std::vector<std::string_view>& words) {
  if (words.size() < 5 || !parse_number(words[1])) return std::nullopt;
  const auto index = parse_number(words[2]);
  const auto gid = Gid::parse(words[3]);
  const auto version = std::find_if(words.begin() + 4, words.end(), [](std::string_view word) {
    return word == "v1" || word == "v2" || word == "V1" || word == "V2";
  });
  if (!index || *index > UINT16_MAX || !gid || version == words.end()) return std::nullopt;
  GidSlot slot{.index = static_cast<uint16_t>(*index), .gid = *gid, .roce_v2 = version->ends_with('2')};
  if (version + 1 != words.end()) slot.netdev = printable(version[1]);
  slot.vlan = vlan_in_name(slot.netdev);
  return slot;
}

}  // namespace

std::optional<uint16_t> vlan_in_name(std::string_view netdev) {
  const size_t digits = netdev.find_last_not_of("0123456789") + 1;
  const std::string_view stem = netdev.substr(0, digits);
  const auto id = parse_number(netdev.substr(digits));
  if (!id || *id > 4094 || !(stem.ends_with('.') || stem.ends_with("vlan"))) return std::nullopt;
  return static_cast<uint16_t>(*id);
}

std::vector<PastedQos> read_mlnx_qos(const TextInput& text, Complaints& complaints) {
  constexpr std::string_view kTrust = "priority trust state:";
  std::vector<PastedQos> outputs;
  std::optional<size_t> pfc_heading;
  for (const PastedLine& pasted : pasted_lines(text)) {
    const std::string line = plain_line(pasted.text);
    const size_t index = pasted.number - 1;
    const FrameRef at{text.input, pasted.number};
    if (line.starts_with(kTrust) || line.starts_with("pfc configuration")) {
      const PastedQos* last = outputs.empty() ? nullptr : &outputs.back();
      if (last == nullptr || last->origin != pasted.origin || last->port_qos.lossless ||
          (line.starts_with(kTrust) && last->port_qos.trust != Trust::unknown))
        outputs.push_back({.origin = pasted.origin});
    }
    if (outputs.empty()) continue;
    PortQos& port_qos = outputs.back().port_qos;
    if (line.starts_with(kTrust)) {
      const std::string_view state = trim(std::string_view(line).substr(kTrust.size()));
      port_qos.trust = state == "dscp" ? Trust::dscp : state == "pcp" ? Trust::pcp : Trust::unknown;
      port_qos.trust_evidence = {at, state == "dscp" ? "mlnx_qos: trusts DSCP" : "mlnx_qos: trusts PCP"};
      if (port_qos.trust == Trust::unknown)
        complain(complaints, text, index, "the trust state is not pcp or dscp");
    } else if (line.starts_with("prio:")) {
      if (!read_dscp_row(line, port_qos))
        complain(complaints, text, index, "not a priority with its DSCP values");
    } else if (line.starts_with("pfc configuration")) {
      pfc_heading = index;
    } else if (pfc_heading && line.starts_with("enabled")) {
      pfc_heading.reset();
      port_qos.lossless = pfc_mask(words_of(line));
      port_qos.complete = port_qos.lossless.has_value();
      port_qos.lossless_evidence = {at, "mlnx_qos: " + pfc_text(port_qos.lossless.value_or(0))};
      if (!port_qos.lossless)
        complain(complaints, text, index, "PFC needs a 0 or 1 for each of 8 priorities");
    }
  }
  if (pfc_heading) complain(complaints, text, *pfc_heading, "the PFC table has no `enabled` row");
  return outputs;
}

std::vector<GidTable> read_show_gids(const TextInput& text, Complaints& complaints) {
  std::vector<GidTable> tables;
  std::string port;  // of the table being read
  for (size_t index = 0; index < text.lines.size(); ++index) {
    const std::string line = as_written(text.lines[index]);
    const std::vector<std::string_view> words = words_of(line);
    auto slot = gid_slot(words);
    if (!slot) {
      if (is_gid_heading(words_of(plain_line(text.lines[index])))) port.clear();
      if (!port.empty() && !words.empty() && port.starts_with(printable(words[0]) + ":")) {
        complain(complaints, text, index, "not a row of DEV, PORT, INDEX, GID and VER");
      }
      continue;
    }
    // An index that starts over belongs to another host's adapter of the same name.
    const std::string name = printable(words[0]) + ":" + std::string(words[1]);
    if (name != port || slot->index <= tables.back().slots.back().index) tables.push_back({.port = name});
    port = name;
    slot->at = {text.input, index + 1};
    tables.back().slots.push_back(*slot);
  }
  return tables;
}

}  // namespace mcscope::analyzer

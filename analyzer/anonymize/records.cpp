#include "analyzer/anonymize/records.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/counter_names.hpp"
#include "wire/events/delivery.hpp"
#include "wire/events/digest.hpp"
#include "wire/events/failure_reasons.hpp"
#include "wire/events/host.hpp"
#include "wire/events/recording.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

// Each record's fields. A number without a rule stays, and an address gets its alias. Every other field
// names its rule after a colon.
constexpr std::pair<std::string_view, std::string_view> kRecordFields[] = {
    {"capture_start",
     "point:host host:host boot_id:boot port:device backend:word clock:word vantage counts_drops sees_sent "
     "groups:addresses version:version sees_rdma pid"},
    {"capture_progress", "packets dropped final reason:reason"},
    {"capture_drops", "age count reason:reason"},
    {"port_address", "address mac:mac lid prefix_length"},
    {"clock_step", "step"},
    {"tap_status", "tap:word active reason:reason"},
    {"capture_failure", "reason:reason"},
    {"collector_clock", "run elapsed doubt"},
    {"anonymized", "options:reason left_out:reason differences:reason"},
    {"message_batch",
     "sent pid qpn mgid source source_qpn source_port group_port sl traffic_class dlid qkey:qkey "
     "entries:entries"},
    {"process_start", "pid parent name:program"},
    {"process_exit", "pid age"},
    {"qp_create",
     "pid qpn device:device raw_packet receive_depth queue cq shared_queue waits_for_events blocks_loopback "
     "max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach"},
    {"qp_modify", "pid qpn state qkey:qkey pkey:pkey port ethernet mtu lid port_gid"},
    {"qp_destroy", "pid qpn"},
    {"program_attach", "pid qpn mgid mlid detach error took"},
    {"program_join", "pid id step address send_only by_socket qpn error source mgid mlid qkey:qkey sl"},
    {"address_handle",
     "pid handle:opaque device:device port mgid dlid sl traffic_class hop_limit static_rate gid_index source "
     "gid_kind netdev:device"},
    {"receive_queue", "pid queue posted completed smallest largest drained polled late:numbers"},
    {"failed_completions", "pid qpn sent status count age buffer_size"},
    {"oversize_sends", "pid qpn mgid count longest mtu"},
    {"qp_hidden", "pid qpn reason"},
    {"flow_rule",
     "pid qpn id removed error type priority dont_trap mac:mac vlan destination destination_port source "
     "source_port"},
    {"qp_attach", "attach pid process:program device:device port qpn mgid mlid error"},
    {"cm_join", "join pid process:program device:device port cm_id group join_state error source"},
    {"table_listed", "table interval"},
    {"rdma_port",
     "present device:device port ethernet netdev:device state physical_state lid sm_lid bits_per_second mtu "
     "max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach firmware:version"},
    {"gid_entry", "present device:device port index gid type netdev:device vlan age"},
    {"pkey_entry", "present device:device port index pkey:pkey"},
    {"host_qp", "present device:device port qpn type state pid process:program"},
    {"cm_id", "present device:device port cm_id pid process:program source destination"},
    {"host_group", "present table netdev:device group users age"},
    {"rdma_counter", "device:device port name:counter value rise age"},
    {"mirror_group", "attached mgid qkey:qkey age"},
    {"mad_timeout", "class method attribute transaction slid dlid"},
    {"snapshot_listed", "part age complete count reason:reason"},
    {"hidden_partition", "pkey:pkey"},
    {"deduced_member", "mgid port join_state"},
    {"dcb_state", "netdev:device pfc dscp_priorities:numbers"},
    {"netdev_counter", "netdev:device name:counter value rise age"},
    {"link_settings", "netdev:device bits_per_second global_pause"},
    {"socket_drops", "inode pid process:program group port total rise age queued overflow"},
    {"transmit_drops", "netdev:device ipoib rise age"},
    {"udp_socket",
     "inode present age pid process:program address port ipv6_only netdev:device peer peer_port "
     "option_memory"},
    {"group_join",
     "inode present age netdev:device group included:addresses excluded:addresses only_included "
     "partly_excluded:addresses"},
    {"socket_options", "inode joins_listed own_ipv4_groups own_ipv6_groups port_chosen"},
    {"receive_counters",
     "age delivered tcp_and_icmp no_socket overflows bad_checksums reverse_path unassembled tc_drops"},
    {"receiving_netdev", "netdev:device vlan:vlan_or_pkey enslaved rp_filter mtu vrf:device xdp"},
    {"receive_settings", "igmp_max_memberships optmem_max firewall:firewall"},
    {"route", "prefix length netdev:device"},
    {"flow_drops", "netdev:device source group source_port port reason:constant function:function rise age"},
};

// The values of mcscope's own fields.
constexpr std::string_view kOwnWords[] = {"pcap",
                                          "dpdk",
                                          "verbs",
                                          "mirror",
                                          "ibdump",
                                          "run",
                                          "snapshot",
                                          "collect",
                                          "system",
                                          "adapter",
                                          "sniffer",
                                          wire::host_tap::kAttach,
                                          wire::host_tap::kCmJoin,
                                          wire::host_tap::kKernelMad,
                                          wire::host_tap::kTables,
                                          wire::host_tap::kIpGroups,
                                          wire::host_tap::kCounters,
                                          wire::host_tap::kResources,
                                          wire::host_tap::kKeyViolations,
                                          wire::kSocketTap,
                                          wire::kSocketJoinsTap,
                                          wire::kDropsTap};

// Any other reason may quote a path, a host or another program's words.
constexpr std::string_view kOwnReasons[] = {wire::CaptureDrops::kLinkDown,
                                            wire::kPortUnclear,
                                            wire::kPortMissed,
                                            wire::kBondBypassed,
                                            "the receive ring was full",
                                            "the receive queue was full",
                                            "the sniffer was detached",
                                            "the previous file's drops went on",
                                            "the capture dropped packets, and does not say when",
                                            "the capture dropped packets",
                                            "a damaged stretch of the file",
                                            "frames are cut inside their headers",
                                            "frames are of a link type that mcscope does not read",
                                            "no file covers this time"};

constexpr std::string_view kVerbsCounters[] = {"qkey_viol_cntr", "bad_pkey_cntr", "out_of_buffer",
                                               "rdma_recvs"};

bool made_of(std::string_view text, std::string_view letters) {
  return text.find_first_not_of(letters) == std::string_view::npos;
}

std::string reason_alias(const std::string& text, Aliases& aliases) {
  const auto* own = std::ranges::find_if(kOwnReasons, [&](auto start) { return text.starts_with(start); });
  if (own == std::end(kOwnReasons)) return aliases.name("reason", text);
  return *own == text ? text : fmt::format("{} ({})", *own, aliases.name("reason", text));
}

std::string address_list_alias(const std::string& text, Aliases& aliases) {
  std::string list;
  for (const std::string_view item : split(text, ',')) {
    const auto address = Gid::parse(item);
    const bool is_lid = parse_number(item).value_or(UINT64_MAX) <= UINT16_MAX;
    list += address  ? aliases.address(*address).short_text()
            : is_lid ? std::string(item)
                     : aliases.name("item", item);
    list += ',';
  }
  if (!list.empty()) list.pop_back();
  return list;
}

Buffer rekeyed_entries(const Buffer& entries, const Secret& secret) {
  const wire::MessageBatch original{.entries = entries};
  wire::MessageBatch batch;
  for (size_t index = 0; index < original.size(); ++index) {
    wire::BatchEntry entry = original.entry(index);
    entry.fingerprint = rekeyed(entry.fingerprint, secret);
    batch.add(entry);
  }
  return batch.entries;
}

// Each gives nothing if the rule is not for that kind of value.
std::optional<uint64_t> by_rule(std::string_view rule, uint64_t value, Aliases& aliases) {
  constexpr uint64_t kLastVlan = 4095;
  if (rule.empty() || (rule == "vlan_or_pkey" && value <= kLastVlan)) return value;
  if (rule == "pkey" || rule == "vlan_or_pkey") return aliases.pkey(static_cast<uint16_t>(value));
  if (rule == "qkey") return aliases.qkey(static_cast<uint32_t>(value));
  if (rule == "mac") return aliases.mac(value & 0xffff'ffff'ffff);
  if (rule == "opaque") return aliases.opaque(value);
  return std::nullopt;
}

std::optional<int64_t> by_rule(std::string_view rule, int64_t value, Aliases& /*aliases*/) {
  return rule.empty() ? std::optional(value) : std::nullopt;
}

std::optional<Gid> by_rule(std::string_view rule, const Gid& value, Aliases& aliases) {
  return rule.empty() ? std::optional(aliases.address(value)) : std::nullopt;
}

std::optional<Buffer> by_rule(std::string_view rule, const Buffer& value, Aliases& aliases) {
  if (rule == "numbers") return value;
  if (rule == "entries") return rekeyed_entries(value, aliases.secret());
  return std::nullopt;
}

std::optional<std::string> by_rule(std::string_view rule, const std::string& text, Aliases& aliases) {
  const auto unless = [&](bool is_public) { return is_public ? text : aliases.name(rule, text); };
  if (rule == "host") return aliases.host(text);
  if (rule == "device") return aliases.device(text);
  if (rule == "addresses") return address_list_alias(text, aliases);
  if (rule == "reason") return reason_alias(text, aliases);
  if (rule == "boot" || rule == "firewall") return aliases.name(rule, text);
  if (rule == "program") return unless(text == "mcscope" || text == "mcscope-agent");
  if (rule == "word") return unless(std::ranges::count(kOwnWords, text) != 0);
  if (rule == "version") return unless(made_of(text, "0123456789.") && std::ranges::count(text, '.') == 2);
  if (rule == "constant") return unless(made_of(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"));
  if (rule == "counter")
    return unless(wire::meaning_of_counter(text) || std::ranges::count(kVerbsCounters, text) != 0);
  if (rule != "function") return std::nullopt;
  return text.find("xdp") != std::string::npos ? "xdp_" + aliases.name(rule, text)
                                               : unless(text == "nf_hook_slow");
}

struct RuledField {
  uint8_t number = 0;
  std::string_view name;
  wire::FieldValue blank;
  std::optional<std::string_view> rule;
};

struct RuledRecord final : wire::FieldVisitor {
  explicit RuledRecord(const wire::EventType& type) : name(type.name) { type.fields(*this); }

  bool visit(uint8_t number, std::string_view field, wire::FieldValue& value, bool /*present*/) override {
    fields.push_back({number, field, value});
    for (const auto& [record, listed] : kRecordFields) {
      for (const std::string_view word :
           record == name ? split(listed, ' ') : std::vector<std::string_view>()) {
        if (word.substr(0, word.find(':')) == field)
          fields.back().rule = word.substr(std::min(field.size() + 1, word.size()));
      }
    }
    return false;
  }

  std::string_view name;
  std::vector<RuledField> fields;
};

const std::map<uint16_t, RuledRecord>& ruled_records() {
  static const std::map<uint16_t, RuledRecord> all = [] {
    std::map<uint16_t, RuledRecord> records;
    for (const wire::EventType& type : wire::event_types()) records.try_emplace(type.type, type);
    return records;
  }();
  return all;
}

}  // namespace

Buffer record_like(const wire::Event& event, Aliases& aliases) {
  const auto known = ruled_records().find(event.type());
  if (known == ruled_records().end()) return {};
  return wire::event_frame(event.type(), [&](wire::FieldVisitor& write) {
    for (const RuledField& field : known->second.fields) {
      const auto copy = [&]<class Value>(const Value&) {
        std::optional<Value> value;
        event.read([&](wire::FieldVisitor& read) { read(field.number, field.name, value); });
        if (!value) return;
        value = field.rule ? by_rule(*field.rule, *value, aliases) : std::nullopt;
        if (!value) throw Error(fmt::format("a {} record cannot be anonymized", known->second.name));
        write(field.number, field.name, value);
      };
      std::visit(copy, field.blank);
    }
  });
}

std::vector<std::string> fields_without_rule() {
  Aliases aliases({}, {});
  std::vector<std::string> names;
  for (const auto& [type, record] : ruled_records()) {
    if (type == wire::DigestPart::kType) continue;  // its data is packed, so it is refused
    for (const RuledField& field : record.fields) {
      const auto fits = [&](const auto& value) { return by_rule(*field.rule, value, aliases).has_value(); };
      if (!field.rule || !std::visit(fits, field.blank))
        names.push_back(fmt::format("{}.{}", record.name, field.name));
    }
  }
  return names;
}

wire::Fingerprint rekeyed(const wire::Fingerprint& original, const Secret& secret) {
  return {.body = static_cast<uint32_t>(secret.permute(Secret::Use::body, original.body, 32)),
          .head = static_cast<uint16_t>(secret.permute(Secret::Use::head, original.head, 16)),
          .held = original.held};
}

}  // namespace mcscope::analyzer::anonymize

// Why the SA refused. Its reply only echoes the request, and most reasons share one status, so this repeats
// OpenSM's checks, in its order, on what is known of the group and the port.
#include "analyzer/domains/subnet/state/refusals.hpp"

#include <fmt/core.h>

#include "analyzer/core/pasted.hpp"
#include "analyzer/core/scanner.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace mad = wire::mad;
namespace component = mad::component;

constexpr std::string_view kTakeSnapshot =
    "record the group and the port with `mcscope snapshot -w FILE`, and analyze that file with this one";

std::string hex16(uint32_t value) { return fmt::format("{:#06x}", value); }
std::string hex32(uint32_t value) { return fmt::format("{:#010x}", value); }
std::string decimal(uint32_t value) { return std::to_string(value); }

bool satisfies(mad::Selector selector, uint32_t value, uint32_t asked) {
  switch (selector) {
    case mad::Selector::greater: return value > asked;
    case mad::Selector::less: return value < asked;
    case mad::Selector::exactly: return value == asked;
    default: return true;
  }
}

// A join, with the group and the port as they were when it was answered.
class JoinChecks {
 public:
  JoinChecks(const SubnetState& fabric, const mad::McMember& request, uint64_t mask, Time time)
      : fabric_(fabric), request_(request), mask_(mask), time_(time) {
    if (const FabricGroup* group = fabric.group(request.mgid)) life_ = group->life_at(time);
    if (life_ != nullptr && life_->known == component::kMgid) life_ = nullptr;
    if (const auto ref = fabric.port_of(request.port_gid)) port_ = fabric.port(*ref);
    // A new IPoIB group must agree with its partition's broadcast group, so an existing one does too.
    if (life_ == nullptr && pkey_of(request.mgid) && request.mgid.bytes[3] == 0x1b) {
      const uint64_t prefix = (request.mgid.prefix() & 0x000f'0000'ffff'0000) | 0xff10'401b'0000'0000;
      if (const FabricGroup* group = fabric.group(Gid::from_halves(prefix, 0xffff'ffff)))
        broadcast_ = group->life_at(time);
    }
  }

  Refusal invalid_request() const {
    if ((mask_ & component::kToJoin) != component::kToJoin) return lacking(component::kToJoin);
    if (request_.join_state == 0) {
      return refusal_of("other", Confidence::proven, "JoinState", "its JoinState is 0",
                        "ask for a join state");
    }
    if (asks(component::kPkey) && (request_.pkey & 0x7fff) == 0) {
      return refusal_of("pkey", Confidence::proven, "P_Key",
                        fmt::format("P_Key {} is not valid", hex16(request_.pkey)),
                        "give the partition's P_Key");
    }
    const bool can_create = (request_.join_state & mad::join_state::kHoldsGroup) != 0;
    const bool exists = is_broadcast(request_.mgid) ||
                        (life_ != nullptr && (life_->first_seen <= time_ || life_->well_known));
    if (!can_create && !exists && fabric_.seen_from_start(time_)) return no_such_group(Confidence::proven);
    if (auto refusal = first_mismatch()) return std::move(*refusal);
    if (!can_create && !exists) return no_such_group(Confidence::likely);
    if (!request_.mgid.empty() && request_.mgid.bytes[0] != 0xff) {
      return refusal_of("other", Confidence::proven, "MGID", "its MGID does not begin with ff",
                        "give a multicast GID");
    }
    return refusal_of(
        "unknown", Confidence::proven, {}, what_is_unknown(),
        fabric_.snapshot_given ? "add opensm.log, which names the check that failed" : kTakeSnapshot);
  }

  Refusal lacking(uint64_t needed) const {
    const std::string absent = mad::components_text(needed & ~mask_);
    if (needed == component::kToJoin) {
      return refusal_of("components", Confidence::proven, "ComponentMask",
                        fmt::format("the request lacks {}", absent), "set those components in the request");
    }
    return refusal_of(
        "components", Confidence::proven, "ComponentMask",
        fmt::format(
            "the group did not exist, and creating it takes {}: the component mask is {:#x}, not {:#x}",
            absent, mask_, mask_ | needed),
        is_broadcast(request_.mgid)
            ? "give the partition the `ipoib` flag in partitions.conf"
            : "join with all those components, or let another port create the group first");
  }

  std::optional<Refusal> first_mismatch() const {
    for (const auto check : {&JoinChecks::against_group, &JoinChecks::against_selectors,
                             &JoinChecks::against_port, &JoinChecks::against_partition}) {
      if (auto refusal = (this->*check)()) return refusal;
    }
    return std::nullopt;
  }

  std::vector<Refusal::Field> fields() const {
    std::vector<Refusal::Field> rows;
    const auto add = [&](std::string_view name, uint64_t bit, const auto& text, std::string port = {}) {
      rows.push_back({name, asks(bit) ? text(request_) : "", has(life_, bit) ? text(life_->record) : "",
                      std::move(port)});
    };
    const auto* mtu = port_ != nullptr ? port_->mtu.near(time_) : nullptr;
    const auto* rate = port_ != nullptr ? port_->rate_mbps.near(time_) : nullptr;
    add(
        "MTU", component::kMtu, [](const auto& of) { return mad::mtu_text(of.mtu); },
        mtu != nullptr ? mad::mtu_text(mtu->value) : "");
    add(
        "Rate", component::kRate, [](const auto& of) { return mad::rate_text(of.rate); },
        rate != nullptr ? mad::speed_text(rate->value) : "");
    add(
        "P_Key", component::kPkey, [](const auto& of) { return hex16(of.pkey); }, port_pkeys());
    add("Q_Key", component::kQkey, [](const auto& of) { return hex32(of.qkey); });
    add("SL", component::kSl, [](const auto& of) { return decimal(of.sl); });
    add("TClass", component::kTrafficClass, [](const auto& of) { return decimal(of.traffic_class); });
    add("FlowLabel", component::kFlowLabel, [](const auto& of) { return decimal(of.flow_label); });
    add("HopLimit", component::kHopLimit, [](const auto& of) { return decimal(of.hop_limit); });
    rows.push_back({"JoinState", mad::join_state_text(request_.join_state)});
    rows.push_back({"ComponentMask", fmt::format("{:#x}", mask_)});
    return rows;
  }

 private:
  static bool has(const GroupLife* life, uint64_t bit) { return life != nullptr && life->has(bit); }
  bool asks(uint64_t bit) const { return (mask_ & bit) != 0; }
  Confidence sureness() const {
    return life_ != nullptr && (life_->first_seen <= time_ || life_->well_known) ? Confidence::proven
                                                                                 : Confidence::likely;
  }

  std::string port_pkeys() const {
    std::vector<std::string> texts;
    const auto keys = port_ != nullptr ? port_->pkeys(time_) : std::nullopt;
    if (!keys) return {};
    for (const uint16_t key : *keys) texts.push_back(hex16(key));
    return texts.empty() ? "none" : listed(texts, 8);
  }

  Refusal no_such_group(Confidence confidence) const {
    return refusal_of("no-such-group", confidence, "JoinState",
                      fmt::format("the group did not exist, and a {} cannot create it",
                                  mad::join_state_text(request_.join_state)),
                      (request_.join_state & mad::join_state::kReceives) != 0
                          ? "join as a full member"
                          : "nothing, unless a receiver should have joined by then");
  }

  std::optional<Refusal> against_group() const {
    const GroupLife* life = life_ != nullptr ? life_ : broadcast_;
    if (life == nullptr) return std::nullopt;
    const mad::McMember& group = life->record;
    const bool both_limited = ((request_.pkey | group.pkey) & 0x8000) == 0;
    const struct {
      uint64_t bit;
      std::string_view cause, field;
      bool differs;
      uint32_t asked, held;
      std::string (*text)(uint32_t);
    } checks[] = {
        {component::kQkey, "qkey", "Q_Key", request_.qkey != group.qkey, request_.qkey, group.qkey, hex32},
        {component::kPkey, "pkey", "P_Key", both_limited || ((request_.pkey ^ group.pkey) & 0x7fff) != 0,
         request_.pkey, group.pkey, hex16},
        {component::kTrafficClass, "other", "TClass", request_.traffic_class != group.traffic_class,
         request_.traffic_class, group.traffic_class, decimal},
        {component::kSl, "other", "SL", request_.sl != group.sl, request_.sl, group.sl, decimal},
        {component::kFlowLabel, "other", "FlowLabel", request_.flow_label != group.flow_label,
         request_.flow_label, group.flow_label, decimal},
        {component::kHopLimit, "other", "HopLimit", request_.hop_limit != group.hop_limit, request_.hop_limit,
         group.hop_limit, decimal}};
    for (const auto& check : checks) {
      if (!check.differs || !asks(check.bit) || !life->has(check.bit)) continue;
      const std::string_view whose = life == life_ ? "the group" : "the partition's broadcast group";
      Refusal refusal = refusal_of(
          check.cause, sureness(), check.field,
          fmt::format("it asked for {} {}, and {} has {}", check.field, check.text(check.asked), whose,
                      check.text(check.held)),
          fmt::format("join with {} {}, or use another MGID", check.field, check.text(check.held)));
      refusal.evidence.push_back(
          {life->at, fmt::format("{} has {} {}", whose, check.field, check.text(check.held))});
      return refusal;
    }
    return std::nullopt;
  }

  // MTU or rate, in bytes or Mb/s; 0 where unknown.
  struct Limit {
    std::string_view cause, field, noun, fix;
    mad::Selector selector;
    uint32_t asked = 0, group = 0, port = 0;
    FrameRef port_seen;
    std::string (*text)(uint32_t);
  };

  std::array<Limit, 2> limits() const {
    Limit mtu{"mtu", "MTU", "MTU",
              "lower the group's MTU (`mtu=` in partitions.conf, or in the join that creates it), or raise "
              "the port's",
              request_.mtu_selector};
    Limit rate{"rate", "Rate", "rate",
               "check the link's width and speed, or lower the group's rate (`rate=` in partitions.conf, or "
               "in the join that creates it)",
               request_.rate_selector};
    mtu.text = decimal;
    rate.text = mad::speed_text;
    if (asks(component::kMtuSelector)) mtu.asked = mad::mtu_bytes(request_.mtu);
    if (asks(component::kRateSelector)) rate.asked = mad::rate_mbps(request_.rate);
    if (has(life_, component::kMtu)) mtu.group = mad::mtu_bytes(life_->record.mtu);
    if (has(life_, component::kRate)) rate.group = mad::rate_mbps(life_->record.rate);
    if (const auto* change = port_ != nullptr ? port_->mtu.near(time_) : nullptr) {
      mtu.port = mad::mtu_bytes(change->value);
      mtu.port_seen = change->at;
    }
    if (const auto* change = port_ != nullptr ? port_->rate_mbps.near(time_) : nullptr) {
      rate.port = change->value;
      rate.port_seen = change->at;
    }
    return {mtu, rate};
  }

  std::optional<Refusal> against_selectors() const {
    for (const Limit& limit : limits()) {
      if (limit.asked == 0 || limit.group == 0 || satisfies(limit.selector, limit.group, limit.asked))
        continue;
      Refusal refusal = refusal_of(
          limit.cause, sureness(), limit.field,
          fmt::format("it asked for {} {} {}, and the group has {}", limit.noun,
                      mad::selector_text(limit.selector), limit.text(limit.asked), limit.text(limit.group)),
          fmt::format("ask for the group's {}, or leave it out of the request", limit.noun));
      refusal.evidence.push_back(
          {life_->at, fmt::format("the group's {} is {}", limit.noun, limit.text(limit.group))});
      return refusal;
    }
    return std::nullopt;
  }

  std::optional<Refusal> against_port() const {
    for (const Limit& limit : limits()) {
      if (limit.port == 0) continue;
      const bool asks_too_much = limit.selector == mad::Selector::exactly
                                     ? limit.asked > limit.port
                                     : limit.selector == mad::Selector::greater && limit.asked >= limit.port;
      if (limit.group != 0 ? limit.group <= limit.port : !asks_too_much) continue;
      Refusal refusal = refusal_of(limit.cause, limit.group != 0 ? sureness() : Confidence::proven,
                                   limit.field, {}, limit.fix);
      if (limit.group != 0) {
        refusal.reason = fmt::format("the group's {} is {}, above the port's {}", limit.noun,
                                     limit.text(limit.group), limit.text(limit.port));
        refusal.evidence.push_back(
            {life_->at, fmt::format("the group's {} is {}", limit.noun, limit.text(limit.group))});
      } else {
        refusal.reason =
            fmt::format("it asked for {} {} {}, and the port has {}", limit.noun,
                        mad::selector_text(limit.selector), limit.text(limit.asked), limit.text(limit.port));
      }
      refusal.evidence.push_back(
          {limit.port_seen, fmt::format("the port's {} is {}", limit.noun, limit.text(limit.port))});
      return refusal;
    }
    return std::nullopt;
  }

  std::optional<Refusal> against_partition() const {
    const auto keys = port_ != nullptr ? port_->pkeys(time_) : std::nullopt;
    const auto pkey = has(life_, component::kPkey) ? std::optional(life_->record.pkey)
                      : asks(component::kPkey)     ? std::optional(request_.pkey)
                                                   : pkey_of(request_.mgid);
    if (!keys || !pkey ||
        std::ranges::any_of(*keys, [&](uint16_t key) { return ((key ^ *pkey) & 0x7fff) == 0; })) {
      return std::nullopt;
    }
    Refusal refusal = refusal_of(
        "pkey", Confidence::proven, "P_Key",
        fmt::format("the group's P_Key is {}, and the port has only {}", hex16(*pkey), port_pkeys()),
        fmt::format("add the port's GUID {:#018x} to partition {} in partitions.conf",
                    request_.port_gid.guid(), hex16(*pkey & 0x7fffU)));
    refusal.evidence.push_back(
        {port_->pkey_blocks.begin()->second.near(time_)->at, "the port's P_Key table"});
    return refusal;
  }

  std::string what_is_unknown() const {
    std::vector<std::string> unseen;
    if (life_ == nullptr) unseen.emplace_back("the group's record");
    if (port_ == nullptr || port_->mtu.changes.empty()) unseen.emplace_back("the port's MTU and rate");
    if (port_pkeys().empty()) unseen.emplace_back("the port's P_Keys");
    if (unseen.empty()) return "MTU, rate, P_Key and Q_Key all fit, so the reason is only in the SM's log";
    return fmt::format("the SA gives one status for MTU, rate, P_Key and Q_Key, and the inputs lack {}",
                       listed(unseen));
  }

  const SubnetState& fabric_;
  const mad::McMember& request_;
  uint64_t mask_;
  Time time_;
  const GroupLife* life_ = nullptr;
  const GroupLife* broadcast_ = nullptr;
  const FabricPort* port_ = nullptr;
};

Refusal refused_leave(const SubnetState& fabric, const Transaction& transaction) {
  const FabricGroup& group = fabric.groups[transaction.group];
  const GroupLife* life = group.life_at(transaction.answered);
  const bool all_seen = fabric.seen_from_start(transaction.answered);
  if (life == nullptr && !is_broadcast(group.mgid) && (all_seen || !group.lives.empty())) {
    return refusal_of("no-such-group", Confidence::proven, "MGID", "the group did not exist", {});
  }
  if (all_seen)
    return refusal_of("other", Confidence::proven, "JoinState", "the port was not a member in that state",
                      {});
  return refusal_of("unknown", Confidence::proven, {},
                    "the group did not exist, or the port was not a member", {});
}

// The numbers in "Port's RATE c is less than 10" are codes.
std::string decoded_text(std::string_view message, std::string_view cause) {
  if (cause != "mtu" && cause != "rate") return {};
  const bool of_port = message.find("Port's") != std::string_view::npos;
  const auto codes = [&](bool in_hex) {
    std::vector<uint8_t> found;
    for (const std::string_view word : words_of(message)) {
      if (const auto code = in_hex ? Scanner(word).hex(0x3f) : Scanner(word).decimal(0x3f))
        found.push_back(static_cast<uint8_t>(*code));
    }
    return found;
  };
  // OpenSM writes hexadecimal. Decimal is taken only where that would give the rate of a 12x link, which no
  // adapter has, and decimal makes sense.
  std::vector<uint8_t> meant = codes(true);
  const auto is_12x = [](uint8_t code) { return mad::rate_mbps(code) % 300'000 == 0; };
  if (const std::vector<uint8_t> other = codes(false);
      cause == "rate" && of_port && std::ranges::any_of(meant, is_12x) && other.size() == 2 &&
      mad::rate_mbps(other[0]) < mad::rate_mbps(other[1]))
    meant = other;
  std::vector<std::string> meanings;
  meanings.reserve(meant.size());
  for (const uint8_t code : meant)
    meanings.push_back(cause == "mtu" ? mad::mtu_text(code) + " bytes" : mad::rate_text(code));
  if (meanings.size() != 2) return {};
  return of_port ? fmt::format(": the port has {}, and the group needs {}", meanings[0], meanings[1])
                 : fmt::format(", which are the codes of {}", listed(meanings));
}

// What OpenSM logs, at a verbose level, just before ERR 1B12.
std::optional<Refusal> reason_before(const SubnetState& fabric, size_t line) {
  if (line == 0) return std::nullopt;
  const LoggedError& before = fabric.log[line - 1];
  const auto says = [&](std::string_view words) { return before.message.find(words) != std::string::npos; };
  const bool is_reason = before.error == 0 || (before.error >= 0x1b30 && before.error <= 0x1b3f);
  if (!is_reason || before.at.input != fabric.log[line].at.input) return std::nullopt;
  const std::string_view cause = says("MTU")     ? "mtu"
                                 : says("RATE")  ? "rate"
                                 : says("Q_Key") ? "qkey"
                                 : says("P_Key") ? "pkey"
                                                 : "other";
  if (cause == "other" && before.error == 0) return std::nullopt;
  Refusal refusal =
      refusal_of(cause, Confidence::proven, {},
                 fmt::format("OpenSM says \"{}\"{}", before.message, decoded_text(before.message, cause)),
                 "make the request, the group (partitions.conf) and the port agree in that field");
  refusal.evidence.push_back({before.at, before.message});
  return refusal;
}

// The log may know what the MADs cannot.
std::optional<Refusal> from_log(const SubnetState& fabric, const Join& join) {
  for (size_t line = 0; line < fabric.log.size(); ++line) {
    if (fabric.log[line].port_guid != join.gid.guid() || fabric.log[line].mgid != join.mgid) continue;
    auto refusal = judge_logged(fabric, line);
    if (!refusal || refusal->cause == "unknown" || refusal->cause == "components") continue;
    refusal->confidence = Confidence::likely;
    refusal->evidence.push_back({fabric.log[line].at, "OpenSM logs a refusal of this port and group"});
    return refusal;
  }
  return std::nullopt;
}

}  // namespace

Refusal refusal_of(std::string_view cause, Confidence confidence, std::string_view field, std::string reason,
                   std::string_view fix) {
  return {cause, kJoinRejected, confidence, field, std::move(reason), std::string(fix), {}};
}

bool is_routine(const Refusal& refusal, uint8_t join_state) {
  return (join_state & mad::join_state::kReceives) == 0 &&
         (refusal.cause == "no-such-group" || refusal.cause == "components");
}

Refusal judge_refusal(const SubnetState& fabric, TransactionId id) {
  const Transaction& transaction = fabric.transactions[id];
  const uint16_t status = transaction.join.status.value_or(0) != 0 ? transaction.join.status.value_or(0)
                                                                   : transaction.sm_status.value_or(0);
  const JoinChecks checks(fabric, transaction.request, transaction.component_mask, transaction.answered);
  switch (status) {
    case mad::status::kInvalidRequest: {
      if (transaction.join.leave) return refused_leave(fabric, transaction);
      Refusal refusal = checks.invalid_request();
      return refusal.cause == "unknown" ? from_log(fabric, transaction.join).value_or(refusal) : refusal;
    }
    case mad::status::kTooFewComponents:
      return checks.lacking(transaction.join.leave ? component::kToJoin : component::kToCreate);
    case mad::status::kNoResources:
    case mad::status::kDenied:
      if (!transaction.join.leave) return out_of_resources(fabric, transaction, status);
      break;
    case mad::status::kUnsupported:
      return {.cause = "sm-absent",
              .code = kSmAbsent,
              .confidence = Confidence::proven,
              .reason = "no subnet manager runs at the SM's address, so that host's kernel answered",
              .fix = std::string(kStartSm)};
    case mad::status::kInvalidGid:
      return refusal_of("other", Confidence::proven, "PortGID", "the SA does not accept the port's GID",
                        "join with a GID that has the subnet's prefix");
    default: break;
  }
  return refusal_of("other", Confidence::proven, {},
                    fmt::format("the SA says \"{}\"", mad::status_text(status)),
                    "look for the port in the SM's log");
}

std::optional<Refusal> judge_logged(const SubnetState& fabric, size_t line) {
  const LoggedError& logged = fabric.log[line];
  const auto plain = [&](std::string_view cause, std::string reason, std::string_view fix) {
    return refusal_of(cause, Confidence::proven, {},
                      fmt::format("{} (ERR {:04X})", std::move(reason), logged.error), fix);
  };
  switch (logged.error) {
    case 0x1b10:
      return plain("no-such-group", "the group did not exist, and only a full member can create it",
                   "nothing, unless a receiver should have joined by then");
    case 0x1b11:
      // Older kernels join in this way to send IGMP, MLD and neighbour solicitations, which few listen to.
      if (logged.mgid && is_link_control(*logged.mgid) && !is_broadcast(*logged.mgid))
        return plain("no-such-group", "nobody listens to that group, which is usual", {});
      return plain("components",
                   "the group did not exist, and the request had too few components to create it",
                   logged.mgid && is_broadcast(*logged.mgid)
                       ? "give the partition the `ipoib` flag in partitions.conf"
                       : "join with all components, or let another port create the group first");
    case 0x1b14:
      return plain("pkey", "the port is not in the group's partition",
                   "add the port to the partition in partitions.conf");
    case 0x1b19: return exhausted(Confidence::proven, "OpenSM found no free MLID (ERR 1B19)");
    case 0x1b1b:
      return plain("other", "the partition has no broadcast group",
                   "give the partition the `ipoib` flag in partitions.conf");
    case 0x1b13:
      return plain("other", "another port may not change this membership", "join from the port itself");
    case 0x1b12:
    case 0x1b1a:
    case 0x1b1c: break;
    default: return std::nullopt;
  }
  if (auto refusal = reason_before(fabric, line)) return refusal;
  if (logged.error != 0x1b12) {
    return plain("unknown",
                 "the request's Q_Key, P_Key, SL, TClass, FlowLabel or HopLimit is not the group's",
                 "record the join with `mcscope capture` or `mcscope run`");
  }
  const mad::McMember request{.mgid = logged.mgid.value_or(Gid{}),
                              .port_gid = Gid::from_halves(fabric.subnet_prefix, logged.port_guid)};
  auto refusal = JoinChecks(fabric, request, 0, kForever).first_mismatch();
  if (!refusal || refusal->cause == "pkey")
    return plain(
        "unknown", "the group's MTU or rate does not fit the port or the request",
        fabric.snapshot_given ? "record the join with `mcscope capture` or `mcscope run`" : kTakeSnapshot);
  refusal->confidence = Confidence::likely;
  return refusal;
}

std::vector<Refusal::Field> compare_join(const SubnetState& fabric, TransactionId id) {
  const Transaction& transaction = fabric.transactions[id];
  const Time time = transaction.sm_status ? transaction.answered : transaction.join.time;
  auto fields = JoinChecks(fabric, transaction.request, transaction.component_mask, time).fields();
  if (const auto refusal = fabric.refusals.find(id); refusal != fabric.refusals.end()) {
    for (Refusal::Field& field : fields) field.failed = field.name == refusal->second.field;
  }
  return fields;
}

}  // namespace mcscope::analyzer

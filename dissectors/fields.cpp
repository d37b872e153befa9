// SPDX-License-Identifier: GPL-2.0-or-later
#include "dissectors/fields.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"

namespace mcscope::dissectors {
namespace {

constexpr McscopeField kFields[] = {
    {"mcscope.group", "Group", kMcscopeText, "The MGID or IP group, with what it stands for"},
    {"mcscope.ip", "IP group", kMcscopeText, "The IP group behind the MGID"},
    {"mcscope.partition", "Partition", kMcscopeHex16, "The P_Key inside the MGID"},
    {"mcscope.stream", "Stream", kMcscopeText, "The sender's address, and its QP or UDP port"},
    {"mcscope.priority", "Effective priority", kMcscopeNumber,
     "The SL; on Ethernet the PCP, or the DSCP's priority where the port is seen to trust DSCP"},
    {"mcscope.join_in", "Join in force", kMcscopeFrame,
     "The last join before this packet that the ledger ties to its point"},
    {"mcscope.duplicate_of", "Duplicate of frame", kMcscopeFrame, "The first copy at this point"},
    {"mcscope.gap", "PSNs skipped", kMcscopeNumber,
     "PSNs between this packet and the stream's highest before it, which is not loss by itself"},
    {"mcscope.gap_after", "Gap begins after frame", kMcscopeFrame, "The last packet before the gap"},
    {"mcscope.feed", "Feed protocol", kMcscopeText, "As recognised, or as the sequence preference names it"},
    {"mcscope.sequence", "Sequence number", kMcscopeNumber, "The feed's own, of the packet's first message"},
    {"mcscope.sequence.gap", "Messages skipped", kMcscopeNumber,
     "The feed's messages before this packet that never came here"},
    {"mcscope.sequence.gap_after", "Gap begins after frame", kMcscopeFrame,
     "The last packet before those messages"},
    {"mcscope.message", "Message", kMcscopeNumber, "Its number in the stream, as why --message takes it"},
    {"mcscope.received_at", "Received at", kMcscopeText,
     "A point, or a QP with its process, that got the message"},
    {"mcscope.qpn", "QP", kMcscopeNumber, "A QP that got the message"},
    {"mcscope.process", "Process", kMcscopeText, "That QP's process"},
    {"mcscope.missing_at", "Missing at", kMcscopeText,
     "A point or QP that wanted the message and did not get it"},
    {"mcscope.cause", "Cause", kMcscopeText, "Why it is missing there"},
    {"mcscope.finding", "Finding", kMcscopeText, "The code of a finding that this frame shows"},
    {"mcscope.fix", "Help", kMcscopeText, "What to do about it"},
    {"mcscope.evidence", "Evidence for", kMcscopeText, "The code of a finding whose case cites this frame"},
    {"mcscope.sa.request_in", "Request in", kMcscopeRequestFrame,
     "The first request that this reply answers"},
    {"mcscope.sa.reply_in", "Reply in", kMcscopeReplyFrame, "The first reply to this request"},
    {"mcscope.sa.retry_of", "Retry of", kMcscopeFrame, "The first request with this transaction ID"},
    {"mcscope.sa.time", "Response time", kMcscopeDuration, "Since the first request"},
    {"mcscope.sa.status", "Status", kMcscopeText, "In words"},
    {"mcscope.sa.components", "Components", kMcscopeText, "MCMemberRecord's component mask, in words"},
    {"mcscope.sa.cause", "Cause of refusal", kMcscopeText, "As in the JSON report's joins"},
    {"mcscope.sa.reason", "Reason", kMcscopeText, "The field that failed, with both values"},
    {"mcscope.sa.records", "Records", kMcscopeNumber, "How many a table has, on its last segment"},
    {"mcscope.sa.records_in", "Records in", kMcscopeFrame, "The segment that shows the whole table"},
    {"mcscope.member", "MCMemberRecord", kMcscopeHeading, "One of a request, a reply or a table"},
    {"mcscope.member.mgid", "MGID", kMcscopeAddress, "The group"},
    {"mcscope.member.port_gid", "PortGID", kMcscopeAddress, "The port, with its node's description"},
    {"mcscope.member.join_state", "JoinState", kMcscopeNumber,
     "1 full, 2 non-member, 4 send-only, 8 send-only full"},
    {"mcscope.member.mlid", "MLID", kMcscopeHex16, "The group's multicast LID"},
    {"mcscope.member.pkey", "P_Key", kMcscopeHex16, "The group's partition"},
    {"mcscope.member.qkey", "Q_Key", kMcscopeHex32, "The group's Q_Key"},
    {"mcscope.member.mtu", "MTU", kMcscopeNumber, "In bytes"},
    {"mcscope.member.rate", "Rate", kMcscopeNumber, "In Mb/s"},
    {"mcscope.member.sl", "SL", kMcscopeNumber, "The group's service level"},
    {"mcscope.path", "PathRecord", kMcscopeHeading, "One of a table"},
    {"mcscope.path.sgid", "SGID", kMcscopeAddress, "Where the path starts"},
    {"mcscope.path.dgid", "DGID", kMcscopeAddress, "Where it ends"},
    {"mcscope.path.dlid", "DLID", kMcscopeHex16, "The destination's LID"},
    {"mcscope.path.pkey", "P_Key", kMcscopeHex16, "The path's partition"},
    {"mcscope.path.sl", "SL", kMcscopeNumber, "The path's service level"},
    {"mcscope.mft", "MulticastForwardingTable block", kMcscopeHeading, "All 32 entries"},
    {"mcscope.mft.mlid", "MLID", kMcscopeHex16, "An entry's multicast LID"},
    {"mcscope.mft.mask", "Port mask", kMcscopeHex16, "Its 16 ports in this block"},
    {"mcscope.mft.port", "Port", kMcscopeNumber, "A port in that mask"},
    {"mcscope.event", "Event record", kMcscopeText, "The record's name"},
    {"mcscope.failure", "Analysis stopped", kMcscopeText, "Why the analyzer gave up on this file"},
};
static_assert(std::size(kFields) == static_cast<size_t>(Field::failure) + 1);

// The fixed fields, then mcscope.event.RECORD.FIELD for every field of every record.
struct Registry final : wire::FieldVisitor {
  Registry() : fields(std::begin(kFields), std::end(kFields)) {
    for (const wire::EventType& known : wire::event_types()) {
      type = &known;
      known.fields(*this);
    }
  }

  bool visit(uint8_t number, std::string_view name, wire::FieldValue& value, bool /*present*/) override {
    constexpr std::array kKinds = {kMcscopeNumber, kMcscopeSigned, kMcscopeAddress, kMcscopeText,
                                   kMcscopeBytes};
    const std::string& filter =
        texts.emplace_back("mcscope.event." + std::string(type->name) + "." + std::string(name));
    by_number[{type->type, number}] = static_cast<Field>(fields.size());
    fields.push_back({filter.c_str(), texts.emplace_back(name).c_str(), kKinds[value.index()], nullptr});
    return false;
  }

  std::vector<McscopeField> fields;
  std::map<std::pair<uint16_t, uint8_t>, Field> by_number;
  std::deque<std::string> texts;
  const wire::EventType* type = nullptr;
};

const Registry& registry() {
  static const Registry once;
  return once;
}

const wire::EventType* type_of(const wire::Event& record) {
  const auto& types = wire::event_types();
  const auto found = std::ranges::find(types, record.type(), &wire::EventType::type);
  return found == types.end() ? nullptr : &*found;
}

}  // namespace

// Reads each field that the record has, through the record's own reader.
class Items::EventLister final : public wire::FieldVisitor {
 public:
  EventLister(Items& items, const wire::Event& record) : items_(items), record_(record) {}

 private:
  bool visit(uint8_t number, std::string_view name, wire::FieldValue& value, bool /*present*/) override {
    const Field field = registry().by_number.at({record_.type(), number});
    std::visit(
        [&]<class T>(const T&) {
          std::optional<T> held;
          record_.read([&](wire::FieldVisitor& reader) { reader(number, name, held); });
          if (held) add(field, *held);
        },
        value);
    return false;
  }

  void add(Field field, uint64_t value) { items_.number(field, 1, value); }
  void add(Field field, int64_t value) { items_.number(field, 1, static_cast<uint64_t>(value)); }
  void add(Field field, const Gid& value) { items_.address(field, 1, value); }
  void add(Field field, const std::string& value) { items_.text(field, 1, printable(value)); }
  void add(Field field, const Buffer& value) { items_.text(field, 1, {value.begin(), value.end()}); }

  Items& items_;
  const wire::Event& record_;
};

void Items::clear() {
  items_.clear();
  texts_.clear();
}

const char* Items::keep(std::string value) {
  return value.empty() ? "" : texts_.emplace_back(std::move(value)).c_str();
}

Items& Items::heading(Field field, uint32_t depth, std::string remark) {
  return number(field, depth, 0, std::move(remark));
}

Items& Items::number(Field field, uint32_t depth, uint64_t value, std::string remark) {
  items_.push_back({.field = static_cast<uint32_t>(field),
                    .depth = depth,
                    .number = value,
                    .remark = keep(std::move(remark))});
  return *this;
}

Items& Items::text(Field field, uint32_t depth, std::string value, std::string remark) {
  heading(field, depth, std::move(remark));
  items_.back().size = value.size();
  items_.back().data = keep(std::move(value));
  return *this;
}

Items& Items::address(Field field, uint32_t depth, const Gid& value, std::string remark) {
  return text(field, depth, {value.bytes.begin(), value.bytes.end()}, std::move(remark));
}

Items& Items::borrowed(Field field, uint32_t depth, const std::string& value) {
  items_.push_back({.field = static_cast<uint32_t>(field),
                    .depth = depth,
                    .data = value.c_str(),
                    .size = value.size(),
                    .remark = ""});
  return *this;
}

Items& Items::link(Field field, uint64_t frame) { return frame == 0 ? *this : number(field, 0, frame); }

void Items::finding(std::string_view code, int severity, std::string summary) {
  text(Field::finding, 0, std::string(code), std::move(summary));
  items_.back().severity = severity;
}

void Items::event(const wire::Event& record) {
  text(Field::event, 0, event_name(record));
  EventLister lister(*this, record);
  if (const wire::EventType* type = type_of(record)) type->fields(lister);
}

std::string event_name(const wire::Event& record) {
  const wire::EventType* type = type_of(record);
  return type != nullptr ? std::string(type->name) : "record " + std::to_string(record.type());
}

}  // namespace mcscope::dissectors

const McscopeField* mcscope_fields(size_t* count) {
  try {
    const auto& fields = mcscope::dissectors::registry().fields;
    *count = fields.size();
    return fields.data();
  } catch (const std::exception&) {
    *count = std::size(mcscope::dissectors::kFields);
    return mcscope::dissectors::kFields;
  }
}

#include "wire/state_frames.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "wire/events/host.hpp"
#include "wire/events/mirror.hpp"
#include "wire/events/qos.hpp"
#include "wire/events/recording.hpp"
#include "wire/events/socket.hpp"
#include "wire/packet.hpp"

namespace mcscope::wire {
namespace {

constexpr size_t kMostTableEntries = 16384;
constexpr size_t kMostOtherFrames = 512;
// For so long after a leave, it still explains why a group's messages do not come.
constexpr Duration kLeaveMatters = 3600 * kSecond;

// The numbers are those of the record's fields; 0 is none.
struct StateRule {
  uint16_t type;
  std::vector<uint8_t> key;
  uint8_t present = 0;
  Duration lingers = 0;  // after it has gone
  uint8_t rise = 0;      // with one, the record is an occurrence
  uint8_t socket = 0;    // it goes with that
};

const StateRule* state_rule(uint16_t type) {
  static const std::vector<StateRule> kRules = {
      {.type = TapStatus::kType, .key = {1}},
      {.type = QpAttach::kType, .key = {4, 5, 6, 7, 9}, .present = 1, .lingers = kLeaveMatters},
      {.type = CmJoin::kType, .key = {6, 7, 9}, .present = 1, .lingers = kLeaveMatters},
      {.type = TableListed::kType, .key = {1}},
      {.type = RdmaPort::kType, .key = {2, 3}, .present = 1},
      {.type = GidEntry::kType, .key = {2, 3, 4}, .present = 1},
      {.type = PkeyEntry::kType, .key = {2, 3, 4}, .present = 1},
      {.type = HostQp::kType, .key = {2, 3, 4}, .present = 1, .lingers = kLeaveMatters},
      {.type = CmId::kType, .key = {2, 3, 4}, .present = 1, .lingers = kLeaveMatters},
      {.type = HostGroup::kType, .key = {2, 3, 4}, .present = 1, .lingers = kLeaveMatters},
      {.type = RdmaCounter::kType, .key = {1, 2, 3}, .rise = 5},
      {.type = MirrorGroup::kType, .key = {2}, .present = 1},
      {.type = DcbState::kType, .key = {1}},
      {.type = NetdevCounter::kType, .key = {1, 2}, .rise = 4},
      {.type = LinkSettings::kType, .key = {1}},
      {.type = SocketDrops::kType, .key = {1}, .rise = 7, .socket = 1},
      {.type = UdpSocket::kType, .key = {1}, .present = 2},
      {.type = GroupJoin::kType, .key = {1, 4, 5}, .present = 2, .lingers = kLeaveMatters, .socket = 1},
      {.type = SocketOptions::kType, .key = {1}, .socket = 1},
      {.type = ReceivingNetdev::kType, .key = {1}},
      {.type = ReceiveSettings::kType},
      {.type = Route::kType, .key = {1, 2}}};
  const auto found = std::ranges::find(kRules, type, &StateRule::type);
  return found == kRules.end() ? nullptr : &*found;
}

bool is_occurrence(uint16_t type) {
  return type == CaptureProgress::kType || type == CaptureDrops::kType || type == ClockStep::kType ||
         type == TransmitDrops::kType || type == ReceiveCounters::kType || type == FlowDrops::kType;
}

uint64_t number_in(const Event& event, uint8_t field) {
  uint64_t number = 0;
  const Bytes bytes = field == 0 ? Bytes() : event.field(field).value_or(Bytes());
  for (const uint8_t byte : bytes) number = number << 8 | byte;
  return number;
}

// It is shown the frames from the last to the first.
class StateChooser {
 public:
  explicit StateChooser(Time end) : end_(end) {}

  bool keeps(const Frame& frame) {
    const Packet packet = decode(frame);
    if (packet.kind == Kind::pause || packet.kind == Kind::cnp) return false;
    const auto event = Event::in(packet);
    if (event && is_occurrence(event->type())) return false;
    if (const StateRule* rule = event ? state_rule(event->type()) : nullptr)
      return keeps_entry(*event, *rule, frame.time);
    // A repeated report differs in its IP ID.
    const bool report = packet.kind == Kind::igmp || packet.kind == Kind::mld || packet.kind == Kind::pim;
    Buffer key(packet.source.bytes.begin(), packet.source.bytes.end());
    append(key, report ? packet.payload : frame.bytes);
    std::set<Buffer>& known = others_[{packet.kind, event ? event->type() : 0}];
    return known.size() < kMostOtherFrames && known.insert(std::move(key)).second;
  }

 private:
  struct Entry {
    bool wants_present = true;
    bool wants_absent = true;
  };

  bool keeps_entry(const Event& event, const StateRule& rule, Time time) {
    if (number_in(event, rule.rise) != 0 || closed_.contains(number_in(event, rule.socket))) return false;
    Buffer key;
    for (const uint8_t field : rule.key) {
      const Bytes value = event.field(field).value_or(Bytes());
      key.push_back(static_cast<uint8_t>(value.size()));
      append(key, value);
    }
    const bool present = rule.present == 0 || number_in(event, rule.present) != 0;
    const auto [found, is_last] = entries_.try_emplace({rule.type, std::move(key)});
    Entry& entry = found->second;
    if (!present && time + rule.lingers <= end_) {
      entry = {false, false};
      if (const uint64_t inode = number_in(event, 1); rule.type == UdpSocket::kType && is_last && inode != 0)
        closed_.insert(inode);
    }
    return std::exchange(present ? entry.wants_present : entry.wants_absent, false) &&
           ++kept_[rule.type] <= kMostTableEntries;
  }

  Time end_;
  std::map<std::pair<uint16_t, Buffer>, Entry> entries_;
  std::map<uint16_t, size_t> kept_;
  std::set<uint64_t> closed_;
  std::map<std::pair<Kind, uint16_t>, std::set<Buffer>> others_;
};

}  // namespace

std::vector<bool> choose_state_frames(std::span<const Frame> frames) {
  Time end = kAlways;
  for (const Frame& frame : frames) end = std::max(end, frame.time);
  StateChooser chooser(end);
  std::vector<bool> chosen(frames.size());
  for (size_t index = frames.size(); index-- > 0;) chosen[index] = chooser.keeps(frames[index]);
  return chosen;
}

}  // namespace mcscope::wire

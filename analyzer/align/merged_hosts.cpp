#include "analyzer/align/merged_hosts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/align/repeats.hpp"
#include "analyzer/digest/control_log.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "wire/igmp.hpp"

namespace mcscope::analyzer {
namespace {

// What a file's other frames say of whose it is.
class OtherFrames {
 public:
  void read(const Digest& digest) {
    for (ControlReader frames(digest.control); frames.next();) {
      const wire::Packet packet = wire::decode(frames.frame());
      if (packet.source_mac == 0 || packet.tunnels != 0) continue;
      if (packet.kind == wire::Kind::igmp || packet.kind == wire::Kind::mld) {
        add_report(packet, frames.header().time);
      } else if (packet.destination_mac != 0 && (packet.destination_mac & kGroupBit) == 0) {
        add_unicast(packet);
      }
    }
  }

  // A host is a party to all unicast that a switch gives it, and its own packets have passed no router.
  bool has_several_hosts_unicast() const {
    const auto may_be_own = [&](Mac mac) { return !senders_.contains(mac) || originators_.contains(mac); };
    return conversations_.size() > 1 && std::ranges::none_of(*conversations_.begin(), [&](Mac mac) {
             return may_be_own(mac) && std::ranges::all_of(conversations_, [&](const auto& parties) {
                      return parties[0] == mac || parties[1] == mac;
                    });
           });
  }
  // A snooping switch shows a host no report but its own, which leaves it once.
  bool has_others_reports(const Gid& group) const {
    const auto found = reports_.find(group);
    return found != reports_.end() && (found->second.last_by_host.size() > 1 || found->second.doubled);
  }

 private:
  static constexpr Mac kGroupBit = Mac{1} << 40;

  struct Reports {
    std::map<Mac, Time> last_by_host;
    bool doubled = false;
  };

  void add_report(const wire::Packet& packet, Time time) {
    std::set<Gid> groups;
    for (const wire::GroupRecord& record : wire::parse_group_message(packet).records)
      groups.insert(record.group);
    for (const Gid& group : groups) {
      Reports& reports = reports_[group];
      const auto [last, is_new] = reports.last_by_host.try_emplace(packet.source_mac, time);
      // A host waits for a tick of its timer before it repeats one.
      reports.doubled |= !is_new && time - std::exchange(last->second, time) < kMillisecond / 2;
    }
  }

  void add_unicast(const wire::Packet& packet) {
    conversations_.insert({std::min(packet.source_mac, packet.destination_mac),
                           std::max(packet.source_mac, packet.destination_mac)});
    senders_.insert(packet.source_mac);
    if (packet.hop_limit == 64 || packet.hop_limit == 128 || packet.hop_limit == 255)
      originators_.insert(packet.source_mac);
  }

  std::set<std::array<Mac, 2>> conversations_;
  std::set<Mac> senders_;
  std::set<Mac> originators_;
  std::map<Gid, Reports> reports_;
};

class MergeFinder {
 public:
  MergeFinder(const Analysis& analysis, const std::vector<PlacedDigest>& digests) : analysis_(analysis) {
    for (const PlacedDigest& placed : digests) digests_.emplace(placed.digest->input, placed.digest);
  }

  // mcscope and dumpcap count their drops, which mergecap does not copy.
  bool may_be_merged(const PlaceLog& entry) const {
    const Point& point = analysis_.point_of(entry.place);
    if (analysis_.places[entry.place].kind != PlaceKind::wire || !point.backend.empty()) return false;
    const Input& input = analysis_.inputs[input_of(entry)];
    return input.flattened ||
           (!input.capture_drops && input.points.size() == 1 &&
            std::ranges::count(analysis_.options.addresses, point.name, &Options::Address::point) == 0);
  }

  static InputId input_of(const PlaceLog& entry) { return entry.log.markings[0].first.input; }

  // Empty if there is none.
  std::string sign_in(const StreamLogs& stream, const PlaceLog& entry, const Repeats& repeats) {
    const bool alone = stream.places.size() == 1;
    if (!repeats.most() && !(alone && repeats.many_in_a_row())) return {};
    if (!alone && repeats.by_one_way * 2 < repeats.repeated) return {};
    // What another point shows too, the sender did.
    const auto shows_it = [&](const PlaceLog& other) {
      return &other != &entry && may_repeat_most(other.log) && count_repeats(other.log).most();
    };
    if (analysis_.inputs[input_of(entry)].flattened && repeats.most()) return "mergecap wrote it";
    if (std::ranges::any_of(stream.places, shows_it)) return {};
    if (repeats.cut_differently * 2 > repeats.repeated) return "its copies have different snap lengths";
    if (repeats.in_sequel()) return sign_in_sequel(stream, entry.log, repeats);

    // No second path within a site is this much longer, and a queue does not keep its length. A path
    // through another site does, which is likelier where several hosts have a file of their own.
    constexpr Duration kLongestDetour = 200 * kMicrosecond;
    if (stream.places.size() <= 2 && repeats.gap > kLongestDetour &&
        repeats.gap_change <= (repeats.gap - 1) / 8)
      return fmt::format("its copies stay {} apart, as two clocks do", duration_text(repeats.gap));
    if (!repeats.most()) return {};
    if (repeats.single_amid != 0 && repeats.repeated * 4 >= repeats.messages * 3) return kSomeOnce;
    if (repeats.by_one_way * 2 < repeats.repeated) return repeats.single_amid != 0 ? kSomeOnce : "";
    if (other_frames(input_of(entry)).has_several_hosts_unicast())
      return "it has several hosts' unicast traffic";
    return alone ? weak_sign_in(stream, entry, repeats) : "";
  }

 private:
  static constexpr const char* kSomeOnce =
      "it has most messages twice and some once, as captures do that differ in their losses, start or end";

  // Clocks that differ by more than a capture's length, and `mergecap -a`, put one host's run after the
  // other's. A sender that starts over has other pauses and IP IDs.
  static std::string sign_in_sequel(const StreamLogs& stream, const ArrivalLog& log, const Repeats& repeats) {
    constexpr size_t kRhythm = 16;
    if (repeats.repeated >= kRhythm && unevenness_of(log) > 4 * repeats.gap_change + kMicrosecond)
      return fmt::format("its messages come again after {} with the very same pauses",
                         duration_text(repeats.gap));
    if (stream.key.kind == StreamKey::Kind::udp && stream.places.size() == 1 &&
        log.ip_ids_changed * 2 > log.size() && repeats.same_ip_id * 2 > repeats.repeated)
      return fmt::format("its messages come again after {} with the same IP IDs", duration_text(repeats.gap));
    return {};
  }

  // One host may show these too, but they decide where no other capture of the stream was given.
  std::string weak_sign_in(const StreamLogs& stream, const PlaceLog& entry, const Repeats& repeats) {
    constexpr size_t kMostWays = 4;  // a routing loop has many hop limits
    if (entry.log.markings.size() > kMostWays) return {};
    if (repeats.thrice * 2 > repeats.repeated) return "it has more copies than a second path brings";
    if (repeats.other_hop_limit * 2 > repeats.repeated) return "its copies have different hop limits";
    // A capture may begin and end between two copies.
    if (repeats.single_amid != 0 || repeats.single_at_ends > 2) return kSomeOnce;
    if (other_frames(input_of(entry)).has_others_reports(stream.key.group))
      return "it has more than one host's view of the group's joins";
    return {};
  }

  const OtherFrames& other_frames(InputId input) {
    const auto [known, is_new] = other_frames_.try_emplace(input);
    for (auto [each, end] = digests_.equal_range(input); is_new && each != end; ++each)
      known->second.read(*each->second);
    return known->second;
  }

  const Analysis& analysis_;
  std::multimap<InputId, const Digest*> digests_;
  std::map<InputId, OtherFrames> other_frames_;
};

}  // namespace

void find_merged_hosts(const Analysis& analysis, const std::vector<PlacedDigest>& digests,
                       std::vector<StreamLogs>& streams) {
  MergeFinder finder(analysis, digests);
  struct CountedLog {
    const StreamLogs* stream;
    const PlaceLog* entry;
    Repeats repeats;
  };
  std::vector<CountedLog> logs;
  for (const StreamLogs& stream : streams) {
    for (const PlaceLog& entry : stream.places) {
      if ((stream.places.size() == 1 || may_repeat_most(entry.log)) && finder.may_be_merged(entry))
        logs.push_back({&stream, &entry});
    }
  }
  in_parallel(logs.size(),
              [&](size_t index) { logs[index].repeats = count_repeats(logs[index].entry->log); });
  std::map<InputId, std::shared_ptr<const StreamLogs::Merged>> merged;
  for (const auto& [stream, entry, repeats] : logs) {
    const InputId input = MergeFinder::input_of(*entry);
    if (merged.contains(input)) continue;
    if (std::string sign = finder.sign_in(*stream, *entry, repeats); !sign.empty())
      merged[input] = std::make_shared<StreamLogs::Merged>(StreamLogs::Merged{input, std::move(sign)});
  }
  for (StreamLogs& stream : streams) {
    for (const PlaceLog& entry : stream.places) {
      const auto found = merged.find(MergeFinder::input_of(entry));
      if (found != merged.end() && finder.may_be_merged(entry) && count_repeats(entry.log).repeated != 0)
        stream.merged = found->second;
    }
  }
}

OpenQuestion question_about(const Analysis& analysis, const StreamLogs::Merged& merged) {
  const Input& input = analysis.inputs[merged.input];
  OpenQuestion asked{
      fmt::format(
          "{} seems to be several hosts' captures that mergecap put on one interface ({}), so nothing "
          "says which host saw which copy",
          printable(input.path), merged.sign),
      "analyse the hosts' own files, or merge them with `mcscope merge` or `mergecap -I none`"};
  if (!input.flattened) {
    asked.settle +=
        fmt::format("; if it is one host's capture, its copies are real: say so with --address {}=IP",
                    analysis.points[input.points[0]].name);
  }
  return asked;
}

}  // namespace mcscope::analyzer

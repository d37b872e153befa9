// SPDX-License-Identifier: GPL-2.0-or-later
// One open file: its frames go to the engine on their first visit, and its results are looked up on later
// ones.
#include "dissectors/session.h"

#include <fmt/core.h>

#include <chrono>

#include "analyzer/core/kinds.hpp"
#include "analyzer/core/time_bounds.hpp"
#include "analyzer/domains/qos/state/qos.hpp"
#include "analyzer/domains/subnet/state/refusals.hpp"
#include "analyzer/engine.hpp"
#include "analyzer/frames/frame_index.hpp"
#include "base/text.hpp"
#include "dissectors/mad_notes.hpp"
#include "wire/events/recording.hpp"
#include "wire/icrc.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::dissectors {
namespace {

using analyzer::FirstLook;
using analyzer::FrameIndex;
using analyzer::Severity;
using Steady = std::chrono::steady_clock;

wire::Frame frame_of(const McscopeFrame& given) {
  wire::Frame frame{
      {given.bytes, given.size},
      given.wire_length,
      static_cast<wire::LinkType>(given.link_type),
      given.direction <= 2 ? static_cast<wire::Direction>(given.direction) : wire::Direction::unknown,
      std::clamp<Time>(given.time, 0, kForever - 1)};
  if (given.summary != nullptr)
    frame.summary = wire::pcapng::summary_in({given.summary, kMcscopeSummarySize});
  return frame;
}

class Session {
 public:
  Session() : engine_({.timeline = false}) { engine_.add_input("capture"); }

  bool knows_interface(uint32_t section, uint32_t number) const { return ids_.contains({section, number}); }
  void fail(const char* reason) {
    if (failure_.empty()) failure_ = printable(reason);
    index_.reset();
  }
  void end_first_pass() { next_conclusion_ = {}; }

  void note_drops(uint32_t section, uint32_t number, uint64_t dropped) {
    const auto id = ids_.find({section, number});
    if (id == ids_.end() || first_look_.is_own(id->second)) return;
    Interface& interface = interfaces_[id->second];
    if (dropped <= interface.dropped) return;
    add_blind(id->second, {interface.latest - interface.watched, interface.latest},
              dropped - interface.dropped, "the capture dropped packets, and does not say when");
    interface.dropped = dropped;
    concluded_frames_ = 0;
  }

  McscopeNotes visit(const McscopeFrame& given, bool details) {
    items_.clear();
    info_.clear();
    named_ = nullptr;
    details_ = details;
    const wire::Frame frame = frame_of(given);
    const wire::Packet packet = wire::decode(frame);
    try {
      if (failure_.empty()) given.first_visit ? add(given, frame, packet) : conclude();
    } catch (const std::exception& error) {
      fail(error.what());
    }
    number_ = given.number < own_numbers_.size() ? own_numbers_[given.number] : 0;
    results_ = !given.first_visit && number_ <= concluded_frames_ ? index_.get() : nullptr;

    const auto event = packet.kind == wire::Kind::event ? wire::Event::parse(packet.payload) : std::nullopt;
    if (event) {
      info_ = event_name(*event);
      if (details) items_.event(*event);
    } else if (packet.kind == wire::Kind::rdma_multicast || packet.kind == wire::Kind::udp_multicast) {
      describe_data(given, packet);
    } else if (packet.kind == wire::Kind::mad) {
      describe_mad(frame.time, packet, !given.first_visit);
    }
    if (results_ != nullptr) add_findings(given, frame, packet);
    if (!failure_.empty()) items_.text(Field::failure, 0, failure_);
    return {items_.all().data(),
            items_.all().size(),
            info_.c_str(),
            event.has_value(),
            named_ != nullptr ? named_->group.c_str() : "",
            named_ != nullptr ? named_->stream.c_str() : ""};
  }

 private:
  // Wireshark gives an interface with its first frame, so they are numbered in that order here. As in the
  // engine, one without a name of its own goes by the file's number for it.
  uint32_t interface_of(const McscopeFrame& given, const wire::Frame& frame) {
    const auto [known, added] = ids_.try_emplace({given.section, given.interface}, interfaces_.size());
    if (!added) return known->second;
    if (interfaces_.size() == wire::CaptureReader::kMaxInterfaces) throw Error("too many interfaces");
    wire::InterfaceInfo info{frame.link, given.interface_name != nullptr ? given.interface_name : "",
                             given.interface_description != nullptr ? given.interface_description : "",
                             given.section};
    const bool taken = !info.description.starts_with(wire::pcapng::kRecordingPrefix) &&
                       std::ranges::any_of(interfaces_, [&](const Interface& other) {
                         return other.info.section == info.section && other.info.name == info.name;
                       });
    if (info.name.empty() || taken) info.name = std::to_string(given.interface);
    interfaces_.push_back({.info = std::move(info), .latest = frame.time});
    return known->second;
  }

  void add(const McscopeFrame& given, const wire::Frame& frame, const wire::Packet& packet) {
    if (given.after_skipped) {
      for (Interface& known : interfaces_) known.skipped = true;
    }
    const uint32_t id = interface_of(given, frame);
    Interface& interface = interfaces_[id];
    // A frame that a read filter drops leaves its number to the next, but still counts as evidence.
    if (given.number >= own_numbers_.size()) own_numbers_.resize(given.number + 1);
    shown_numbers_[own_numbers_[given.number]] = 0;
    const auto number = own_numbers_[given.number] = static_cast<uint32_t>(shown_numbers_.size());
    shown_numbers_.push_back(given.number);
    engine_.add_frame(0, number, id, interface.info, frame);
    first_look_.add(number, id, interface.info, frame, packet);

    interface.last_frame = number;
    // The engine takes so long a step back for a clock that was set, and closes it up.
    if (frame.time < interface.latest - analyzer::kSetBack) interface.latest = frame.time;
    const analyzer::Interval since_last{std::min(interface.latest, frame.time), frame.time};
    if (std::exchange(interface.skipped, false))
      add_blind(id, since_last, std::nullopt, "Wireshark ignores frames");
    // Our own recordings say this in records.
    if (given.dropped_before != 0 && !first_look_.is_own(id)) {
      interface.dropped += given.dropped_before;
      add_blind(id, since_last, given.dropped_before, "the capture dropped packets");
    }
    interface.watched += std::min(since_last.to - since_last.from, kForever - interface.watched);
    interface.latest = std::max(interface.latest, frame.time);
  }

  // The engine takes frames, so a blind interval goes in as the record that our agent would have written.
  void add_blind(uint32_t id, const analyzer::Interval& when, std::optional<uint64_t> count,
                 const char* reason) {
    const Buffer record =
        wire::event_frame(wire::CaptureDrops{.age = when.to - when.from, .count = count, .reason = reason});
    engine_.add_frame(
        0, interfaces_[id].last_frame, id, interfaces_[id].info,
        {.bytes = record, .wire_length = static_cast<uint32_t>(record.size()), .time = when.to});
  }

  // While a file loads or grows, frames are revisited between new ones, so this takes a tenth of the time at
  // most.
  void conclude() {
    const size_t frames = shown_numbers_.size() - 1;
    if (frames == concluded_frames_ || Steady::now() < next_conclusion_) return;
    const auto start = Steady::now();
    analyzer::Progress progress;
    index_ = std::make_unique<FrameIndex>(engine_.conclude(progress));
    concluded_frames_ = frames;
    const analyzer::Analysis& analysis = index_->analysis();
    refusals_.clear();
    priorities_.clear();
    if (const auto* subnet = analysis.state<analyzer::SubnetState>()) {
      for (const auto& [id, refusal] : subnet->refusals) {
        for (const auto& seen : subnet->transactions[id].sightings) refusals_[seen.reply.frame] = &refusal;
      }
    }
    if (analysis.state<analyzer::QosState>()) {
      for (const auto& flow : analysis.state<analyzer::QosState>()->flows) {
        if (flow.stream && flow.priority) priorities_[{*flow.stream, flow.place}].push_back(&flow);
      }
    }
    corruptions_.clear();
    for (const analyzer::Finding& finding : analysis.findings) {
      if (finding.code == analyzer::kCorruptPacket) corruptions_.push_back(&finding);
    }
    next_conclusion_ =
        Steady::now() + std::max<Steady::duration>(std::chrono::seconds(1), 10 * (Steady::now() - start));
  }

  uint64_t shown_as(uint64_t number) const {
    return number < shown_numbers_.size() ? shown_numbers_[number] : 0;
  }

  void note(std::string_view text) { info_ += fmt::format("{}[{}]", info_.empty() ? "" : " ", text); }

  void add_finding(analyzer::Code code, Severity severity, std::string summary, const std::string& fix = {}) {
    items_.finding(code.text(), static_cast<int>(severity) + 1, std::move(summary));
    if (details_ && !fix.empty()) items_.text(Field::fix, 1, fix);
  }

  void add_findings(const McscopeFrame& given, const wire::Frame& frame, const wire::Packet& packet) {
    std::vector<const analyzer::Finding*> findings;
    for (const auto* finding : results_->findings({0, number_})) findings.push_back(finding);
    // The engine keeps only the first of these, and the first reply to each join.
    if (const auto* finding = corruption_in(given, frame, packet)) findings.push_back(finding);
    if (const auto* exchange = first_look_.exchange(number_); exchange != nullptr && is_refusal(packet)) {
      for (const auto* finding : results_->findings({0, exchange->reply})) findings.push_back(finding);
    }
    for (auto finding = findings.begin(); finding != findings.end(); ++finding) {
      if (std::find(findings.begin(), finding, *finding) != finding) continue;
      add_finding((*finding)->code, (*finding)->severity, (*finding)->summary, (*finding)->fix);
      if (std::none_of(findings.begin(), finding,
                       [&](const auto* other) { return other->code == (*finding)->code; }))
        note((*finding)->code.text());
    }
    if (!details_) return;
    for (const auto& cited : results_->citations({0, number_})) {
      items_.text(Field::evidence, 0, std::string(cited.finding->code.text()), cited.evidence->note);
    }
  }

  const analyzer::Finding* corruption_in(const McscopeFrame& given, const wire::Frame& frame,
                                         const wire::Packet& packet) const {
    if (corruptions_.empty() || number_ == 0 || packet.kind != wire::Kind::rdma_multicast ||
        packet.direction == wire::Direction::out)
      return nullptr;
    const auto point = results_->analysis().inputs[0].points.at(ids_.at({given.section, given.interface}));
    const auto found = std::ranges::find_if(corruptions_, [&](const analyzer::Finding* finding) {
      return finding->point == point && finding->mgid == packet.destination;
    });
    if (found == corruptions_.end()) return nullptr;
    return (frame.summary ? frame.summary->icrc : wire::check_icrc(packet)) == wire::Icrc::bad ? *found
                                                                                               : nullptr;
  }

  static bool is_refusal(const wire::Packet& packet) {
    const auto header = wire::mad::Header::parse(packet.payload);
    return header && header->is_response() && header->status != 0;
  }

  void describe_mad(Time time, const wire::Packet& packet, bool revisited) {
    const FirstLook::Exchange* exchange = first_look_.exchange(number_);
    if (details_) {
      add_mad_notes({packet.payload, number_, time, exchange, first_look_.fabric(), revisited,
                     [this](uint64_t number) { return shown_as(number); }},
                    items_);
    }
    if (exchange == nullptr || !exchange->transaction || !is_refusal(packet)) return;
    const auto final = results_ != nullptr ? refusals_.find(exchange->reply) : refusals_.end();
    const analyzer::Refusal* refusal = final != refusals_.end() ? final->second : exchange->refusal.get();
    if (refusal == nullptr) return;
    note("refused: " + refusal->reason);
    if (details_)
      items_.text(Field::refusal_cause, 0, std::string(refusal->cause))
          .text(Field::refusal_reason, 0, refusal->reason);
    const analyzer::Transaction& transaction = first_look_.fabric().transactions[*exchange->transaction];
    if (results_ != nullptr || transaction.join.leave) return;
    add_finding(refusal->code,
                is_routine(*refusal, transaction.request.join_state) ? Severity::info : Severity::error,
                refusal->reason, refusal->fix);
    note(refusal->code.text());
  }

  void describe_data(const McscopeFrame& given, const wire::Packet& packet) {
    const FirstLook::Step* step = first_look_.step(number_);
    const bool gap = step != nullptr && step->kind == FirstLook::Step::Kind::gap;
    const FrameIndex::Sight* sight = results_ != nullptr ? results_->sight({0, number_}) : nullptr;
    uint64_t original = step != nullptr && !gap ? step->other : 0;
    if (results_ != nullptr) original = results_->original({0, number_}).value_or(analyzer::FrameRef{}).frame;
    if (details_) {
      describe_stream(packet, sight);
      items_.link(Field::join_in, shown_as(join_of(given, packet, sight)))
          .link(Field::duplicate_of, shown_as(original));
      if (gap) items_.number(Field::gap, 0, step->skipped).link(Field::gap_after, shown_as(step->other));
      if (sight != nullptr) describe_outcomes(*sight);
    }
    if (gap) note(counted(step->skipped, "PSN") + " skipped");
    if (original == 0) return;
    note(shown_as(original) != 0 ? fmt::format("duplicate of frame {}", shown_as(original)) : "duplicate");
    if (results_ != nullptr) return;
    if (step->kind == FirstLook::Step::Kind::duplicate) {
      add_finding(analyzer::kFabricDuplicate, Severity::error, "the same message arrived twice");
    } else {
      add_finding(analyzer::kCaptureDuplicate, Severity::info,
                  "the capture saw one frame on two interfaces, directions or tags");
    }
  }

  void describe_stream(const wire::Packet& packet, const FrameIndex::Sight* sight) {
    const Gid& mgid = packet.ipoib_mgid.empty() ? packet.destination : packet.ipoib_mgid;
    const bool udp = packet.kind == wire::Kind::udp_multicast;
    const uint32_t sender = udp ? packet.source_port : packet.source_qpn;
    const auto [names, added] = names_.try_emplace({mgid, packet.source, sender});
    if (added) {
      const auto ip = ip_group_of(mgid);
      names->second = {group_text(mgid), ip ? ip->short_text() : "",
                       fmt::format("{}{}{}", packet.source.short_text(), udp ? ":" : " QP ", sender)};
    }
    named_ = &names->second;
    items_.borrowed(Field::group, 0, named_->group);
    if (!named_->ip.empty()) items_.borrowed(Field::ip, 1, named_->ip);
    if (const auto pkey = pkey_of(mgid)) items_.number(Field::partition, 1, *pkey);
    items_.borrowed(Field::stream, 0, named_->stream);
    if (packet.transport == wire::Transport::infiniband) {
      items_.number(Field::priority, 0, packet.sl);
    } else if (!packet.ipoib) {
      const uint8_t priority = priority_of(packet, sight);
      items_.number(Field::priority, 0, priority, priority != packet.pcp ? "by DSCP" : "");
    }
  }

  uint8_t priority_of(const wire::Packet& packet, const FrameIndex::Sight* sight) const {
    const auto flows = sight != nullptr ? priorities_.find({results_->outcomes(*sight).stream, sight->place})
                                        : priorities_.end();
    if (flows == priorities_.end()) return packet.pcp;
    for (const analyzer::FlowPriority* flow : flows->second) {
      const analyzer::Marking& marking = flow->seen.marking;
      if (marking.pcp.value_or(0) == packet.pcp &&
          marking.traffic_class.value_or(0) == packet.traffic_class) {
        return flow->priority.value_or(packet.pcp);
      }
    }
    return packet.pcp;
  }

  uint64_t join_of(const McscopeFrame& given, const wire::Packet& packet,
                   const FrameIndex::Sight* sight) const {
    const auto id = ids_.find({given.section, given.interface});
    if (id == ids_.end()) return 0;
    const uint64_t latest = first_look_.join_before(number_, id->second, packet.destination).value_or(0);
    if (sight == nullptr) return latest;
    const analyzer::StreamId stream = results_->outcomes(*sight).stream;
    uint64_t tied = 0;
    for (const auto& row : rows_of(results_->analysis(), stream)) {
      if (row.place != sight->place) continue;
      for (const analyzer::Membership& membership : row.memberships) {
        if (membership.evidence.at.frame < number_) tied = std::max(tied, membership.evidence.at.frame);
      }
    }
    return tied != 0 ? tied : latest;
  }

  void describe_outcomes(const FrameIndex::Sight& sight) {
    const analyzer::Analysis& analysis = results_->analysis();
    items_.number(Field::message, 0, sight.message + 1);
    for (const auto& at : results_->outcomes(sight).places) {
      const analyzer::Place& place = analysis.places[at.place];
      if (at.outcome == analyzer::Outcome::missing) {
        items_.text(Field::missing_at, 0, analysis.place_name(at.place))
            .text(Field::cause, 1, std::string(at.cause.text()));
      } else if (at.outcome == analyzer::Outcome::received && at.place != sight.place &&
                 place.kind != analyzer::PlaceKind::sending) {
        items_.text(Field::received_at, 0, analysis.place_name(at.place));
        if (place.qpn) items_.number(Field::qpn, 1, *place.qpn);
        if (!place.process.empty()) items_.text(Field::process, 1, place.process);
      }
    }
  }

  struct Interface {
    wire::InterfaceInfo info;
    Time latest = 0;
    Duration watched = 0;
    uint64_t last_frame = 0;
    uint64_t dropped = 0;  // as far as the engine has been told
    bool skipped = false;  // since its last frame
  };
  struct Names {
    std::string group, ip, stream;
  };

  analyzer::Engine engine_;
  FirstLook first_look_;
  std::vector<Interface> interfaces_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> ids_;  // by section and number
  std::vector<uint32_t> own_numbers_;                                 // by Wireshark's
  std::vector<uint32_t> shown_numbers_{0};  // by ours; 0 for a frame that is not shown
  absl::flat_hash_map<std::tuple<Gid, Gid, uint32_t>, Names> names_;
  std::string failure_;

  std::unique_ptr<FrameIndex> index_;
  size_t concluded_frames_ = 0;
  Steady::time_point next_conclusion_;
  absl::flat_hash_map<uint64_t, const analyzer::Refusal*> refusals_;  // by reply
  absl::flat_hash_map<std::pair<analyzer::StreamId, analyzer::PlaceId>,
                      std::vector<const analyzer::FlowPriority*>>
      priorities_;
  std::vector<const analyzer::Finding*> corruptions_;

  // Of the frame being visited.
  uint64_t number_ = 0;
  bool details_ = false;
  const FrameIndex* results_ = nullptr;
  Items items_;
  std::string info_;
  const Names* named_ = nullptr;
};

std::unique_ptr<Session> session;

Session& open_session() {
  if (!session) session = std::make_unique<Session>();
  return *session;
}

}  // namespace
}  // namespace mcscope::dissectors

using mcscope::dissectors::open_session;
using mcscope::dissectors::session;

bool mcscope_is_event(const uint8_t* payload, size_t size) {
  return mcscope::wire::Event::parse({payload, size}).has_value();
}

bool mcscope_knows_interface(uint32_t section, uint32_t interface) {
  return session && session->knows_interface(section, interface);
}

void mcscope_note_drops(uint32_t section, uint32_t interface, uint64_t dropped) {
  try {
    if (session) session->note_drops(section, interface, dropped);
  } catch (const std::exception& error) {
    mcscope_give_up(error.what());
  }
}

void mcscope_give_up(const char* reason) {
  try {
    open_session().fail(reason);
  } catch (...) {
    session.reset();
  }
}

void mcscope_close_file() { session.reset(); }

void mcscope_end_first_pass() {
  if (session) session->end_first_pass();
}

McscopeNotes mcscope_visit(const McscopeFrame* frame, bool details) {
  try {
    return open_session().visit(*frame, details);
  } catch (...) {
    return {.info = "[mcscope could not describe this frame]", .group = "", .stream = ""};
  }
}

// SPDX-License-Identifier: GPL-2.0-or-later
// One open file: its frames go to the engine on their first visit, and its results are looked up on later
// ones.
#include "dissectors/session.h"

#include <fmt/core.h>

#include <chrono>

#include "analyzer/engine.hpp"
#include "analyzer/model/fabric_refusals.hpp"
#include "analyzer/model/qos.hpp"
#include "analyzer/notes/frame_index.hpp"
#include "dissectors/mad_notes.hpp"
#include "wire/events/recording.hpp"
#include "wire/icrc.hpp"
#include "wire/text.hpp"

namespace mcscope::dissectors {
namespace {

using analyzer::FirstLook;
using analyzer::FrameIndex;
using analyzer::Severity;
using Steady = std::chrono::steady_clock;

class Session {
 public:
  Session() : engine_({.timeline = false}) { engine_.add_input("capture"); }

  bool knows_interface(uint32_t id) const { return id < interfaces_.size() && interfaces_[id].has_value(); }
  void fail(const std::exception& error) { failure_ = printable(error.what()); }
  void end_first_pass() { next_conclusion_ = {}; }

  // Our own files say this in records.
  void note_drops(uint32_t interface, uint64_t dropped) {
    const auto known = losses_.find(interface);
    if (known == losses_.end() || dropped <= known->second.reported || has_records_) return;
    add_drops(interface, known->second.watched, dropped - known->second.reported,
              "the capture dropped packets, and does not say when");
    concluded_frames_ = 0;
  }

  McscopeNotes visit(const McscopeFrame& given, bool details) {
    items_.clear();
    info_.clear();
    named_ = nullptr;
    details_ = details;
    const wire::Frame frame{
        {given.bytes, given.size},
        given.wire_length,
        static_cast<wire::LinkType>(given.link_type),
        given.direction <= 2 ? static_cast<wire::Direction>(given.direction) : wire::Direction::unknown,
        std::clamp<Time>(given.time, 0, kForever - 1)};
    const wire::Packet packet = wire::decode(frame);
    try {
      if (failure_.empty()) given.first_visit ? add(given, frame, packet) : conclude();
    } catch (const std::exception& error) {
      fail(error);
    }
    number_ = given.number < own_numbers_.size() ? own_numbers_[given.number] : 0;
    results_ = !given.first_visit && number_ <= concluded_frames_ ? index_.get() : nullptr;

    const auto event = packet.kind == wire::Kind::event ? wire::Event::parse(packet.payload) : std::nullopt;
    if (event) {
      info_ = event_name(*event);
      if (details) items_.event(*event);
    } else if (packet.kind == wire::Kind::rdma_multicast || packet.kind == wire::Kind::udp_multicast) {
      describe_data(given.interface, packet);
    } else if (packet.kind == wire::Kind::mad) {
      describe_mad(frame.time, packet, !given.first_visit);
    }
    if (results_ != nullptr) add_findings(packet);
    if (!failure_.empty()) items_.text(Field::failure, 0, failure_);
    return {items_.all().data(),
            items_.all().size(),
            info_.c_str(),
            event.has_value(),
            named_ != nullptr ? named_->group.c_str() : "",
            named_ != nullptr ? named_->stream.c_str() : ""};
  }

 private:
  void add(const McscopeFrame& given, const wire::Frame& frame, const wire::Packet& packet) {
    if (given.interface >= wire::CaptureReader::kMaxInterfaces) return;
    if (!knows_interface(given.interface)) {
      interfaces_.resize(std::max<size_t>(interfaces_.size(), given.interface + 1));
      interfaces_[given.interface] = {
          frame.link, given.interface_name != nullptr ? given.interface_name : "",
          given.interface_description != nullptr ? given.interface_description : ""};
    }
    const auto& info = interfaces_[given.interface];
    if (!info) return;
    // A frame that a read filter drops leaves its number to the next, but still counts as evidence.
    if (given.number >= own_numbers_.size()) own_numbers_.resize(given.number + 1);
    shown_numbers_[own_numbers_[given.number]] = 0;
    const auto number = own_numbers_[given.number] = static_cast<uint32_t>(shown_numbers_.size());
    shown_numbers_.push_back(given.number);
    engine_.add_frame(0, number, given.interface, *info, frame);
    first_look_.add(number, given.interface, *info, frame, packet);

    has_records_ = has_records_ || (packet.kind == wire::Kind::event && starts_recording(packet));
    Losses& losses =
        losses_.try_emplace(given.interface, Losses{.watched = {frame.time, frame.time}}).first->second;
    losses.last_frame = number;
    if (given.dropped_before != 0 && !has_records_) {
      add_drops(given.interface, {std::min(losses.watched.to, frame.time), frame.time}, given.dropped_before,
                "the capture dropped packets");
    }
    losses.watched.to = std::max(losses.watched.to, frame.time);
  }

  static bool starts_recording(const wire::Packet& packet) {
    const auto event = wire::Event::parse(packet.payload);
    return event && event->type() == wire::CaptureStart::kType;
  }

  // The engine takes frames, so a count of drops goes in as the record that our agent would have written.
  void add_drops(uint32_t interface, const analyzer::Interval& when, uint64_t count, const char* reason) {
    Losses& losses = losses_.at(interface);
    losses.reported += count;
    const Buffer record =
        wire::event_frame(wire::CaptureDrops{.age = when.to - when.from, .count = count, .reason = reason});
    engine_.add_frame(
        0, losses.last_frame, interface, interfaces_[interface].value_or(wire::InterfaceInfo{}),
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
    if (analysis.fabric) {
      for (const auto& [id, refusal] : analysis.fabric->refusals) {
        for (const auto& seen : analysis.fabric->transactions[id].sightings)
          refusals_[seen.reply.frame] = &refusal;
      }
    }
    if (analysis.qos) {
      for (const auto& flow : analysis.qos->flows) {
        if (flow.stream && flow.priority) priorities_[{*flow.stream, flow.place}].push_back(&flow);
      }
    }
    const auto corrupt = std::ranges::find(analysis.findings, "corrupt-packet", &analyzer::Finding::code);
    corruption_ = corrupt == analysis.findings.end() ? nullptr : &*corrupt;
    next_conclusion_ =
        Steady::now() + std::max<Steady::duration>(std::chrono::seconds(1), 10 * (Steady::now() - start));
  }

  uint64_t shown_as(uint64_t number) const {
    return number < shown_numbers_.size() ? shown_numbers_[number] : 0;
  }

  void note(std::string_view text) { info_ += fmt::format("{}[{}]", info_.empty() ? "" : " ", text); }

  void add_finding(analyzer::Code code, Severity severity, std::string summary, const std::string& fix = {}) {
    items_.finding(code, static_cast<int>(severity) + 1, std::move(summary));
    if (details_ && !fix.empty()) items_.text(Field::fix, 1, fix);
  }

  void add_findings(const wire::Packet& packet) {
    std::vector<const analyzer::Finding*> findings;
    for (const auto* finding : results_->findings({0, number_})) findings.push_back(finding);
    // The engine keeps only the first of these, and the first reply to each join.
    const auto* sight = results_->sight({0, number_});
    if (corruption_ != nullptr && sight != nullptr && results_->analysis().places[sight->place].real_icrc &&
        packet.direction != wire::Direction::out && wire::check_icrc(packet) == wire::Icrc::bad) {
      findings.push_back(corruption_);
    }
    if (const auto* exchange = first_look_.exchange(number_); exchange != nullptr && is_refusal(packet)) {
      for (const auto* finding : results_->findings({0, exchange->reply})) findings.push_back(finding);
    }
    for (auto finding = findings.begin(); finding != findings.end(); ++finding) {
      if (std::find(findings.begin(), finding, *finding) != finding) continue;
      add_finding((*finding)->code, (*finding)->severity, (*finding)->summary, (*finding)->fix);
      if (std::none_of(findings.begin(), finding,
                       [&](const auto* other) { return other->code == (*finding)->code; }))
        note((*finding)->code);
    }
    if (!details_) return;
    for (const auto& cited : results_->citations({0, number_})) {
      items_.text(Field::evidence, 0, std::string(cited.finding->code), cited.evidence->note);
    }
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
    note(refusal->code);
  }

  void describe_data(uint32_t interface, const wire::Packet& packet) {
    const FirstLook::Step* step = first_look_.step(number_);
    const bool gap = step != nullptr && step->kind == FirstLook::Step::Kind::gap;
    const FrameIndex::Sight* sight = results_ != nullptr ? results_->sight({0, number_}) : nullptr;
    uint64_t original = step != nullptr && !gap ? step->other : 0;
    if (results_ != nullptr) original = results_->original({0, number_}).value_or(analyzer::FrameRef{}).frame;
    if (details_) {
      describe_stream(packet, sight);
      items_.link(Field::join_in, shown_as(join_of(interface, packet, sight)))
          .link(Field::duplicate_of, shown_as(original));
      if (gap) items_.number(Field::gap, 0, step->skipped).link(Field::gap_after, shown_as(step->other));
      if (sight != nullptr) describe_fate(*sight);
    }
    if (gap) note(counted(step->skipped, "PSN") + " skipped");
    if (original == 0) return;
    note(shown_as(original) != 0 ? fmt::format("duplicate of frame {}", shown_as(original)) : "duplicate");
    if (results_ != nullptr) return;
    if (step->kind == FirstLook::Step::Kind::duplicate) {
      add_finding("fabric-duplicate", Severity::error, "the same message arrived twice");
    } else {
      add_finding("capture-duplicate", Severity::info,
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
    const auto flows = sight != nullptr ? priorities_.find({results_->fate(*sight).stream, sight->place})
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

  uint64_t join_of(uint32_t interface, const wire::Packet& packet, const FrameIndex::Sight* sight) const {
    const uint64_t latest = first_look_.join_before(number_, interface, packet.destination).value_or(0);
    if (sight == nullptr) return latest;
    const analyzer::StreamId stream = results_->fate(*sight).stream;
    uint64_t tied = 0;
    for (const auto& row : rows_of(results_->analysis(), stream)) {
      if (row.place != sight->place) continue;
      for (const analyzer::Membership& membership : row.memberships) {
        if (membership.evidence.at.frame < number_) tied = std::max(tied, membership.evidence.at.frame);
      }
    }
    return tied != 0 ? tied : latest;
  }

  void describe_fate(const FrameIndex::Sight& sight) {
    const analyzer::Analysis& analysis = results_->analysis();
    items_.number(Field::message, 0, sight.message + 1);
    for (const auto& at : results_->fate(sight).places) {
      const analyzer::Place& place = analysis.places[at.place];
      if (at.outcome == analyzer::Outcome::missing) {
        items_.text(Field::missing_at, 0, analysis.place_name(at.place))
            .text(Field::cause, 1, std::string(at.cause));
      } else if (at.outcome == analyzer::Outcome::received && at.place != sight.place &&
                 place.kind != analyzer::PlaceKind::sending) {
        items_.text(Field::received_at, 0, analysis.place_name(at.place));
        if (place.qpn) items_.number(Field::qpn, 1, *place.qpn);
        if (!place.process.empty()) items_.text(Field::process, 1, place.process);
      }
    }
  }

  struct Losses {
    analyzer::Interval watched;
    uint64_t reported = 0;
    uint64_t last_frame = 0;
  };
  struct Names {
    std::string group, ip, stream;
  };

  analyzer::Engine engine_;
  FirstLook first_look_;
  std::vector<std::optional<wire::InterfaceInfo>> interfaces_;
  std::vector<uint32_t> own_numbers_;       // by Wireshark's
  std::vector<uint32_t> shown_numbers_{0};  // by ours; 0 for a frame that is not shown
  absl::flat_hash_map<std::tuple<Gid, Gid, uint32_t>, Names> names_;
  absl::flat_hash_map<uint32_t, Losses> losses_;  // by interface
  bool has_records_ = false;
  std::string failure_;

  std::unique_ptr<FrameIndex> index_;
  size_t concluded_frames_ = 0;
  Steady::time_point next_conclusion_;
  absl::flat_hash_map<uint64_t, const analyzer::Refusal*> refusals_;  // by reply
  absl::flat_hash_map<std::pair<analyzer::StreamId, analyzer::PlaceId>,
                      std::vector<const analyzer::FlowPriority*>>
      priorities_;
  const analyzer::Finding* corruption_ = nullptr;

  // Of the frame being visited.
  uint64_t number_ = 0;
  bool details_ = false;
  const FrameIndex* results_ = nullptr;
  Items items_;
  std::string info_;
  const Names* named_ = nullptr;
};

std::unique_ptr<Session> session;

}  // namespace
}  // namespace mcscope::dissectors

using mcscope::dissectors::session;

bool mcscope_is_event(const uint8_t* payload, size_t size) {
  return mcscope::wire::Event::parse({payload, size}).has_value();
}

bool mcscope_knows_interface(uint32_t interface) { return session && session->knows_interface(interface); }

void mcscope_note_drops(uint32_t interface, uint64_t dropped) {
  try {
    if (session) session->note_drops(interface, dropped);
  } catch (const std::exception& error) {
    session->fail(error);
  }
}

void mcscope_close_file() { session.reset(); }

void mcscope_end_first_pass() {
  if (session) session->end_first_pass();
}

McscopeNotes mcscope_visit(const McscopeFrame* frame, bool details) {
  try {
    if (!session) session = std::make_unique<mcscope::dissectors::Session>();
    return session->visit(*frame, details);
  } catch (...) {
    return {.info = "[mcscope could not describe this frame]", .group = "", .stream = ""};
  }
}

// SPDX-License-Identifier: GPL-2.0-or-later
// One open file: shows what the engine concluded about each frame, and nothing before it has.
#include "dissectors/session.h"

#include <fmt/core.h>

#include <chrono>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/qos/state/qos.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "analyzer/frames/frame_index.hpp"
#include "base/text.hpp"
#include "dissectors/mad_notes.hpp"
#include "wire/icrc.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::dissectors {
namespace {

using analyzer::FrameIndex;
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
  explicit Session(std::unique_ptr<Reading> reading) : reading_(std::move(reading)) {}

  void give_up(const char* reason) {
    if (!reading_->is_ahead()) fail(reason);
  }
  void end_first_pass() { next_conclusion_ = {}; }
  void note_drops(uint32_t section, uint32_t number, uint64_t dropped) {
    if (reading_->note_drops(section, number, dropped)) concluded_frames_ = 0;
  }

  McscopeNotes visit(const McscopeFrame& given, bool details) {
    items_.clear();
    info_.clear();
    named_ = nullptr;
    details_ = details;
    const wire::Frame frame = frame_of(given);
    const wire::Packet packet = wire::decode(frame);
    try {
      if (given.first_visit) add(given, frame, packet);
      if (failure_.empty() && (!given.first_visit || (reading_->is_ahead() && !index_))) conclude();
    } catch (const std::exception& error) {
      fail(error.what());
    }
    const Known known = given.number < known_.size() ? known_[given.number] : Known{};
    number_ = known.number;
    interface_ = known.interface;
    const bool final = !given.first_visit || reading_->is_ahead();
    results_ = final && number_ != 0 && number_ <= concluded_frames_ ? index_.get() : nullptr;

    const auto event = wire::Event::in(packet);
    if (event) {
      info_ = event_name(*event);
      if (details) items_.event(*event);
    } else if (packet.kind == wire::Kind::rdma_multicast || packet.kind == wire::Kind::udp_multicast) {
      describe_data(packet);
    } else if (packet.kind == wire::Kind::mad) {
      describe_mad(frame.time, packet, !given.first_visit);
    }
    if (results_ != nullptr) add_findings(frame, packet);
    if (!failure_.empty()) items_.text(Field::failure, 0, failure_);
    return {items_.all().data(),
            items_.all().size(),
            info_.c_str(),
            event.has_value(),
            named_ != nullptr ? named_->group.c_str() : "",
            named_ != nullptr ? named_->stream.c_str() : ""};
  }

 private:
  void fail(const char* reason) {
    if (failure_.empty()) failure_ = printable(reason);
    index_.reset();
  }

  void add(const McscopeFrame& given, const wire::Frame& frame, const wire::Packet& packet) {
    if (given.number >= known_.size()) known_.resize(given.number + 1);
    // A frame that a read filter drops leaves its number to the next, but still counts as evidence.
    shown_numbers_[std::exchange(known_[given.number], {}).number] = 0;
    if (!failure_.empty()) return;
    const Reading::Position at = reading_->add(given, frame, packet);
    if (at.number == 0) return;
    known_[given.number] = {static_cast<uint32_t>(at.number), at.interface};
    shown_numbers_.resize(at.number + 1);
    shown_numbers_.back() = given.number;
    links_.add(at, frame.time, packet);
  }

  // While a file loads or grows, frames are revisited between new ones, so this takes a tenth of the time at
  // most.
  void conclude() {
    const size_t frames = shown_numbers_.size() - 1;
    if (frames <= concluded_frames_ || Steady::now() < next_conclusion_) return;
    const auto start = Steady::now();
    index_ = std::make_unique<FrameIndex>(reading_->conclude());
    const analyzer::Analysis& analysis = index_->analysis();
    concluded_frames_ = reading_->is_ahead() ? analysis.inputs.at(0).packets : frames;
    refusals_.clear();
    priorities_.clear();
    if (const auto* subnet = analysis.state<analyzer::SubnetState>()) {
      for (const auto& [id, refusal] : subnet->refusals) {
        for (const auto& seen : subnet->transactions[id].sightings) refusals_[seen.reply.frame] = &refusal;
      }
    }
    if (const auto* qos = analysis.state<analyzer::QosState>()) {
      for (const auto& flow : qos->flows) {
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

  void add_findings(const wire::Frame& frame, const wire::Packet& packet) {
    std::vector<const analyzer::Finding*> findings;
    for (const auto* finding : results_->findings({0, number_})) findings.push_back(finding);
    // The engine keeps only the first of these, and the first reply to each join.
    if (const auto* finding = corruption_in(frame, packet)) findings.push_back(finding);
    if (const auto* exchange = links_.exchange(number_); exchange != nullptr && is_refusal(packet)) {
      for (const auto* finding : results_->findings({0, exchange->reply})) findings.push_back(finding);
    }
    for (auto finding = findings.begin(); finding != findings.end(); ++finding) {
      if (std::find(findings.begin(), finding, *finding) != finding) continue;
      items_.finding((*finding)->code.text(), static_cast<int>((*finding)->severity) + 1,
                     (*finding)->summary);
      if (details_ && !(*finding)->fix.empty()) items_.text(Field::fix, 1, (*finding)->fix);
      if (std::none_of(findings.begin(), finding,
                       [&](const auto* other) { return other->code == (*finding)->code; }))
        note((*finding)->code.text());
    }
    if (!details_) return;
    for (const auto& cited : results_->citations({0, number_})) {
      items_.text(Field::evidence, 0, std::string(cited.finding->code.text()), cited.evidence->note);
    }
  }

  const analyzer::Finding* corruption_in(const wire::Frame& frame, const wire::Packet& packet) const {
    if (corruptions_.empty() || packet.kind != wire::Kind::rdma_multicast ||
        packet.direction == wire::Direction::out)
      return nullptr;
    const auto point = results_->analysis().inputs[0].points.at(interface_);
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
    const SaExchange* exchange = links_.exchange(number_);
    if (details_) {
      add_mad_notes({packet.payload, number_, time, exchange,
                     results_ != nullptr ? results_->analysis().fabric.get() : nullptr, revisited,
                     [this](uint64_t number) { return shown_as(number); }},
                    items_);
    }
    if (results_ == nullptr || exchange == nullptr || !is_refusal(packet)) return;
    auto found = refusals_.find(number_);
    if (found == refusals_.end()) found = refusals_.find(exchange->reply);
    if (found == refusals_.end()) return;
    const analyzer::Refusal& refusal = *found->second;
    note("refused: " + refusal.reason);
    if (details_)
      items_.text(Field::refusal_cause, 0, std::string(refusal.cause))
          .text(Field::refusal_reason, 0, refusal.reason);
  }

  void describe_data(const wire::Packet& packet) {
    const PsnGap* gap = links_.gap(number_);
    const FrameIndex::Sight* sight = results_ != nullptr ? results_->sight({0, number_}) : nullptr;
    const auto original = results_ != nullptr ? results_->original({0, number_}) : std::nullopt;
    const uint64_t shown_original = original ? shown_as(original->frame) : 0;
    if (details_) {
      describe_stream(packet, sight);
      if (sight != nullptr) items_.link(Field::join_in, shown_as(join_of(*sight)));
      items_.link(Field::duplicate_of, shown_original);
      if (gap != nullptr)
        items_.number(Field::gap, 0, gap->skipped).link(Field::gap_after, shown_as(gap->after));
      if (sight != nullptr) describe_outcomes(*sight);
    }
    if (sight != nullptr) describe_feed(*sight);
    if (gap != nullptr) note(counted(gap->skipped, "PSN") + " skipped");
    if (original)
      note(shown_original != 0 ? fmt::format("duplicate of frame {}", shown_original) : "duplicate");
  }

  void describe_feed(const FrameIndex::Sight& sight) {
    const analyzer::Feed* feed = results_->analysis().streams[results_->outcomes(sight).stream].feed.get();
    if (feed == nullptr) return;
    const FrameIndex::Gap* gap = results_->gap_before({0, number_});
    if (gap != nullptr) note(counted(gap->messages, feed->unit) + " skipped");
    if (!details_) return;
    items_.text(Field::feed, 0, std::string(feed->protocol));
    if (const auto number = results_->sequence_number(sight)) items_.number(Field::sequence, 0, *number);
    if (gap != nullptr)
      items_.number(Field::sequence_gap, 0, gap->messages)
          .link(Field::sequence_gap_after, shown_as(gap->after.frame));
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
    } else if (!packet.ipoib && results_ != nullptr) {  // whether the port trusts DSCP may show only later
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

  uint64_t join_of(const FrameIndex::Sight& sight) const {
    const analyzer::StreamId stream = results_->outcomes(sight).stream;
    uint64_t tied = 0;
    for (const auto& row : rows_of(results_->analysis(), stream)) {
      if (row.place != sight.place) continue;
      for (const analyzer::Membership& membership : row.memberships) {
        if (membership.evidence.at.frame < number_) tied = std::max(tied, membership.evidence.at.frame);
      }
    }
    return tied;
  }

  void describe_outcomes(const FrameIndex::Sight& sight) {
    const analyzer::Analysis& analysis = results_->analysis();
    items_.number(Field::message, 0, results_->sequence_number(sight).value_or(sight.message + 1));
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

  // The engine's numbers for a frame and its interface.
  struct Known {
    uint32_t number = 0;
    uint32_t interface = 0;
  };
  struct Names {
    std::string group, ip, stream;
  };

  std::unique_ptr<Reading> reading_;
  FrameLinks links_;
  std::vector<Known> known_;                // by Wireshark's number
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
  uint32_t interface_ = 0;
  bool details_ = false;
  const FrameIndex* results_ = nullptr;
  Items items_;
  std::string info_;
  const Names* named_ = nullptr;
};

std::unique_ptr<Session> session;
analyzer::Options preferred{.timeline = false};

Session& open_session() {
  if (!session) session = std::make_unique<Session>(read_along());
  return *session;
}

}  // namespace

const analyzer::Options& preferred_options() { return preferred; }

}  // namespace mcscope::dissectors

using mcscope::dissectors::open_session;
using mcscope::dissectors::session;

bool mcscope_is_event(const uint8_t* payload, size_t size) {
  return mcscope::wire::Event::parse({payload, size}).has_value();
}

void mcscope_open_file(const char* path, uint64_t largest, const char* sequence) {
  try {
    auto& rules = mcscope::dissectors::preferred.sequences;
    rules.clear();
    rules = mcscope::analyzer::OptionTexts{.sequence = sequence}.parse().sequences;
    if (auto reading = mcscope::dissectors::read_ahead(path, largest))
      session = std::make_unique<mcscope::dissectors::Session>(std::move(reading));
  } catch (const std::exception& error) {
    mcscope_give_up(error.what());
  }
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
    open_session().give_up(reason);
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

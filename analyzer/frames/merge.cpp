#include "analyzer/frames/merge.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <queue>
#include <set>

#include "analyzer/digest/tap_clock.hpp"
#include "analyzer/frames/frame_index.hpp"
#include "base/error.hpp"
#include "wire/capture_reader.hpp"
#include "wire/erf.hpp"
#include "wire/events/recording.hpp"
#include "wire/mad_keys.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

namespace pcapng = wire::pcapng;

struct MergedInput {
  InputId id = 0;
  wire::CaptureReader reader;
  const wire::ReadFrame* frame = nullptr;
  PointId point = 0;                                            // the frame's
  Time time = 0;                                                // the frame's, on that point's clock
  std::map<std::pair<uint32_t, PointId>, uint32_t> interfaces;  // to the output's
  std::set<std::pair<uint32_t, std::string>> own_recordings;    // by section and description
  std::set<uint32_t> record_interfaces;                         // the output's, of this section's recordings
  uint32_t section = 0;
  Time last_time = 0;
  TapClock tap_clock;
  std::optional<std::map<wire::TapStamp::Port, PointId>> tap_ports;
};

std::optional<wire::TapStamp> stamp_of(TapClock& clock, const wire::ReadFrame& frame) {
  return clock.may_apply(frame, wire::decode(frame).payload, frame.number) ? clock.stamp_of(frame)
                                                                           : std::nullopt;
}

// The first frame of a stream at a point shows which of a tap's ports that point is.
std::map<wire::TapStamp::Port, PointId> tap_ports_of(const Analysis& analysis, InputId input) {
  std::map<uint64_t, PointId> firsts;
  for (const Stream& stream : analysis.streams) {
    for (const Stream::Sighting& seen : stream.sightings) {
      if (const FrameRef at = seen.markings[0].first; at.input == input)
        firsts[at.frame] = analysis.places[seen.place].point;
    }
  }
  std::map<wire::TapStamp::Port, PointId> ports;
  wire::CaptureReader reader(analysis.inputs[input].path);
  TapClock clock;
  while (const wire::ReadFrame* frame = firsts.empty() ? nullptr : reader.next()) {
    const auto stamp = stamp_of(clock, *frame);
    if (const auto first = firsts.extract(frame->number); first && stamp && stamp->port)
      ports[*stamp->port] = first.mapped();
  }
  return ports;
}

Buffer in_erf(const wire::Frame& frame) {
  Buffer record(wire::kErfHeaderSize);
  wire::put_erf_header(record.data(), frame.time, frame.bytes.size(),
                       std::max<size_t>(frame.wire_length, frame.bytes.size()));
  append(record, frame.bytes);
  return record;
}

std::string recording_of(const std::string& point) { return std::string(pcapng::kRecordingPrefix) + point; }

// An interface of a merged file has its point's name in front already.
std::string merged_name(const std::string& point, const std::string& interface) {
  if (interface.empty()) return point;
  return interface == point || interface.starts_with(point + " ") ? interface : point + " " + interface;
}

class Merger {
 public:
  Merger(const std::shared_ptr<const Analysis>& analysis, const std::function<void(Bytes)>& write,
         MergeFilter* filter)
      : analysis_(*analysis),
        index_(analysis),
        write_(write),
        filter_(filter),
        incidents_of_(analysis->findings.size()) {
    for (size_t index = 0; index < analysis_.incidents.size(); ++index) {
      for (const size_t finding : analysis_.incidents[index].findings)
        incidents_of_[finding].push_back(index);
    }
  }

  uint64_t run() {
    pcapng::append_section(out_);
    std::vector<MergedInput> inputs;
    for (InputId id = 0; id < analysis_.inputs.size(); ++id) {
      if (analysis_.inputs[id].packets > 0 && !analysis_.inputs[id].copy_of)
        inputs.push_back({id, wire::CaptureReader(analysis_.inputs[id].path)});
    }
    // Each input keeps its own order, which is evidence.
    using Head = std::pair<Time, size_t>;
    std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
    const auto advance = [&](size_t which) {
      MergedInput& input = inputs[which];
      do {
        input.frame = input.reader.next();
      } while (input.frame != nullptr && input.frame->interface == wire::kNoInterface);
      // A file that has grown since it was analysed ends where it did then.
      if (input.frame == nullptr || input.frame->number > analysis_.inputs[input.id].packets) return;
      place(input);
      heads.emplace(analysis_.points[input.point].clock.to_common(input.time), which);
    };
    for (size_t which = 0; which < inputs.size(); ++which) advance(which);
    while (!heads.empty()) {
      const auto [time, which] = heads.top();
      heads.pop();
      copy(inputs[which], time);
      advance(which);
    }
    for (const auto& [point, interface] : foreign_) describe_foreign(point, interface);
    // An empty capture is evidence too.
    for (PointId point = 0; point < analysis_.points.size(); ++point) {
      const std::string name = point_name(point);
      if (!with_frames_.contains(point)) declare({.name = name, .description = recording_of(name)}, 0);
    }
    if (filter_ != nullptr && last_) append_last_record(last_->first, last_->second);
    write_(out_);
    return frames_;
  }

 private:
  void place(MergedInput& input) const {
    const auto& points = analysis_.inputs[input.id].points;
    if (input.frame->interface >= points.size())
      throw Error(analysis_.inputs[input.id].path + ": it changed while it was merged");
    input.point = points[input.frame->interface];
    const auto stamp = filter_ != nullptr ? stamp_of(input.tap_clock, *input.frame) : std::nullopt;
    input.time = stamp ? stamp->time : input.frame->time;
    if (!stamp || !stamp->port) return;
    if (!input.tap_ports) input.tap_ports = tap_ports_of(analysis_, input.id);
    if (const auto port = input.tap_ports->find(*stamp->port); port != input.tap_ports->end())
      input.point = port->second;
  }

  std::string point_name(PointId point) const {
    const std::string& name = analysis_.points[point].name;
    return filter_ != nullptr ? filter_->point_name(name) : name;
  }

  wire::LinkType stored_link(wire::LinkType link) const {
    // Wireshark refuses a file whose frames lack their link's header, and a private type has none.
    constexpr auto kPrivate = static_cast<wire::LinkType>(147);
    if (filter_ != nullptr && !wire::is_supported(link)) return kPrivate;
    return link == wire::LinkType::infiniband ? wire::LinkType::erf : link;
  }

  // In the last frame's recording and at its time, so that the record changes no result.
  void append_last_record(uint32_t interface, Time time) {
    const auto& [description, name, link, namesakes] =
        std::ranges::find_if(declared_, [&](const auto& one) { return one.second == interface; })->first;
    if (link != wire::LinkType::ethernet)
      interface = declare({.name = "records", .description = description}, 0);
    write_(std::exchange(out_, {}));
    const Buffer record = filter_->last_record();
    pcapng::append_packet(out_, interface, {.bytes = record, .time = time});
    ++frames_;
  }

  void append_frame(uint32_t interface, wire::Frame frame, FrameRef at = {}, std::string_view comment = {}) {
    try {
      if (filter_ != nullptr) frame = filter_->frame(frame, at);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: frame {}: {}", analysis_.inputs[at.input].path, at.frame, error.what()));
    }
    Buffer wrapped;
    if (frame.link == wire::LinkType::infiniband) {
      frame.bytes = wrapped = in_erf(frame);
      frame.wire_length += wire::kErfHeaderSize;
    }
    pcapng::append_packet(out_, interface, frame, comment);
    ++frames_;
  }

  uint32_t declare(const pcapng::Interface& interface, size_t namesakes) {
    const auto [known, added] =
        declared_.try_emplace({interface.description, interface.name, interface.link, namesakes},
                              static_cast<uint32_t>(declared_.size()));
    if (added) pcapng::append_interface(out_, interface);
    return known->second;
  }

  // One of our recordings gets a description of its own. Other tools' files share their point's, which names
  // it.
  uint32_t interface_for(MergedInput& input, bool starts_capture) {
    const auto& all = input.reader.interfaces();
    const wire::InterfaceInfo& info = all[input.frame->interface];
    const std::pair recording{info.section,
                              info.description.starts_with(pcapng::kRecordingPrefix) ? info.description : ""};
    if (starts_capture) input.own_recordings.insert(recording);
    const PointId point = input.point;
    with_frames_.insert(point);
    const std::string name = point_name(point);
    pcapng::Interface interface {
      .link = stored_link(info.link),
      .name = merged_name(name, filter_ != nullptr ? filter_->interface_name(info.name) : info.name),
      .description = recording_of(name)
    };
    const bool own = input.own_recordings.contains(recording);
    if (own) {
      const size_t number =
          recordings_.try_emplace({input.id, recording}, recordings_.size() + 1).first->second;
      interface.description += fmt::format(", recording {}", number);
    }
    const auto namesakes = std::count_if(
        all.begin(), all.begin() + input.frame->interface,
        [&](const auto& other) { return other.section == info.section && other.name == info.name; });
    const uint32_t id = declare(interface, static_cast<size_t>(namesakes));
    if (!own) foreign_.try_emplace(point, id);
    return id;
  }

  void copy(MergedInput& input, Time time) {
    wire::Frame frame = *input.frame;
    const wire::Packet packet = wire::decode(frame);
    const auto record = wire::Event::in(packet);
    if (packet.kind == wire::Kind::mad) {
      without_keys_.assign(frame.bytes.begin(), frame.bytes.end());
      frame.bytes = without_keys_;
      wire::blank_keys(without_keys_, wire::decode(frame));
    }
    auto start = record ? record->as<wire::CaptureStart>() : std::nullopt;
    const bool erf_counts_drops = frame.link == wire::LinkType::erf &&
                                  frame.bytes.size() >= wire::kErfHeaderSize && be16(&frame.bytes[12]) != 0;
    if (erf_counts_drops || (record && record->type() == wire::CaptureDrops::kType))
      copied_drops_[{input.id, input.frame->number}] = input.frame->after_damage;
    const auto [interface, is_new] = input.interfaces.try_emplace({input.frame->interface, input.point});
    if (is_new) interface->second = interface_for(input, start.has_value());
    frame.time = std::max<Time>(time, 0);
    const uint32_t section = input.reader.interfaces()[input.frame->interface].section;
    if (std::exchange(input.section, section) != section) input.record_interfaces.clear();
    // The output is whole, so our recordings must say in it what the damage took from them.
    if (input.frame->after_damage) {
      for (const uint32_t records : input.record_interfaces)
        append_blind(records, {std::min(input.last_time, frame.time), frame.time}, {},
                     "a damaged stretch of the file");
    }
    input.last_time = frame.time;
    if (start) input.record_interfaces.insert(interface->second);
    Buffer rewritten;
    // The name may have come from the command line, or from the files beside it.
    if (const std::string& name = analysis_.points[input.point].name; start && start->point != name) {
      start->point = name;
      frame.bytes = rewritten = wire::event_frame(*start);
      frame.wire_length = static_cast<uint32_t>(rewritten.size());
    }
    std::string comment;
    for (const Incident* incident : incidents_at({input.id, input.frame->number})) {
      comment += fmt::format("{}{}[{}]: {}", comment.empty() ? "" : "\n", name_of(incident->severity),
                             incident->code, filter_ != nullptr ? incident->code->title : incident->summary);
      if (comment.size() > kLongestComment) break;
    }
    append_frame(interface->second, frame, {input.id, input.frame->number}, comment);
    last_ = {interface->second, frame.time};
    if (out_.size() < kChunk) return;
    write_(out_);
    out_.clear();
  }

  // A point's finding may be part of several incidents. The frame's is the one whose points all missed it.
  std::vector<const Incident*> incidents_at(FrameRef at) const {
    const auto findings = index_.findings(at);
    if (findings.empty()) return {};
    std::map<size_t, std::set<std::optional<PointId>>> shown;  // by incident
    for (const Finding* finding : findings) {
      for (const size_t incident : incidents_of_[finding - analysis_.findings.data()])
        shown[incident].insert(finding->point);
    }
    std::vector<const Incident*> incidents;
    for (const Finding* finding : findings) {
      // They are listed by size, so this is the link nearest to the sender.
      const std::vector<size_t>& own = incidents_of_[finding - analysis_.findings.data()];
      const auto whole = std::ranges::find_if(own, [&](size_t index) {
        const Incident& incident = analysis_.incidents[index];
        return incident.basis == Incident::Basis::same_messages &&
               shown[index].size() == incident.points.size();
      });
      const auto independent = std::ranges::find_if(own, [&](size_t index) {
        return analysis_.incidents[index].basis != Incident::Basis::same_messages;
      });
      const Incident* incident = &analysis_.incidents[whole != own.end()         ? *whole
                                                      : independent != own.end() ? *independent
                                                                                 : own.back()];
      if (std::ranges::count(incidents, incident) == 0) incidents.push_back(incident);
    }
    return incidents;
  }

  void append_blind(uint32_t interface, const Interval& when, std::optional<uint64_t> count,
                    const std::string& reason) {
    const Buffer record =
        wire::event_frame(wire::CaptureDrops{.age = when.to - when.from, .count = count, .reason = reason});
    append_frame(interface, {.bytes = record, .time = std::max<Time>(when.to, 0)});
  }

  // What another tool's files said by their ends, statistics and damage, which the frames alone would lose.
  void describe_foreign(PointId point, uint32_t interface) {
    const Place& wire = analysis_.places[point];
    if (wire.watched.empty()) return;
    std::vector<BlindInterval> blind = wire.blind;
    std::erase_if(blind, [&](const BlindInterval& gap) {
      const auto copied = copied_drops_.find(gap.at);
      // Damage just before such a frame is noted at the same frame, without a count.
      return copied != copied_drops_.end() && (gap.count || !copied->second);
    });
    Interval span = *wire.watched.begin();
    for (const Interval& part : wire.watched) {
      if (part.from > span.to)
        blind.push_back({.when = {span.to + 1, part.from - 1}, .reason = "no file covers this time"});
      span.to = part.to;
    }
    const std::string name = point_name(point);
    for (const BlindInterval& gap : blind) {
      const Interval when{std::max(gap.when.from, span.from), std::min(gap.when.to, span.to)};
      const uint32_t records = declare({.name = name + " records", .description = recording_of(name)}, 0);
      append_blind(records, when, gap.count, gap.reason);
    }
    pcapng::append_statistics(out_, interface,
                              {.start = std::max<Time>(span.from, 0),
                               .end = std::max<Time>(span.to, 0),
                               .dropped = wire.counts_drops ? std::optional<uint64_t>(0) : std::nullopt});
  }

  static constexpr size_t kChunk = 1 << 20;
  static constexpr size_t kLongestComment = 8192;

  const Analysis& analysis_;
  FrameIndex index_;
  const std::function<void(Bytes)>& write_;
  MergeFilter* filter_;
  std::optional<std::pair<uint32_t, Time>> last_;  // the interface and time of the last frame copied
  std::vector<std::vector<size_t>> incidents_of_;  // by finding
  Buffer out_;
  Buffer without_keys_;
  uint64_t frames_ = 0;
  std::map<std::tuple<std::string, std::string, wire::LinkType, size_t>, uint32_t> declared_;
  std::map<std::pair<InputId, std::pair<uint32_t, std::string>>, size_t> recordings_;
  std::set<PointId> with_frames_;
  std::map<PointId, uint32_t> foreign_;    // to its first interface
  std::map<FrameRef, bool> copied_drops_;  // frames that tell of drops, and whether damage precedes them
};

}  // namespace

uint64_t merge(const std::shared_ptr<const Analysis>& analysis, const std::function<void(Bytes)>& write,
               MergeFilter* filter) {
  return Merger(analysis, write, filter).run();
}

}  // namespace mcscope::analyzer

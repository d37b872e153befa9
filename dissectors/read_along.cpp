// SPDX-License-Identifier: GPL-2.0-or-later
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <set>
#include <utility>

#include "analyzer/core/time_bounds.hpp"
#include "analyzer/engine.hpp"
#include "dissectors/reading.hpp"
#include "wire/event.hpp"
#include "wire/events/recording.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::dissectors {
namespace {

class ReadAlong final : public Reading {
 public:
  ReadAlong() : engine_(preferred_options()) { engine_.add_input("capture"); }

  bool is_ahead() const override { return false; }

  Position add(const McscopeFrame& given, const wire::Frame& frame, const wire::Packet& packet) override {
    if (given.after_skipped) {
      for (Interface& known : interfaces_) known.skipped = true;
    }
    const uint32_t id = interface_of(given, frame);
    Interface& interface = interfaces_[id];
    interface.last_frame = ++frames_;
    engine_.add_frame(0, frames_, id, interface.info, frame);
    if (packet.kind == wire::Kind::event) {
      const auto event = wire::Event::parse(packet.payload);
      if (event && event->type() == wire::CaptureStart::kType)
        own_recordings_.insert(recording_of(interface.info));
    }

    // The engine takes so long a step back for a clock that was set, and closes it up.
    if (frame.time < interface.latest - analyzer::kSetBack) interface.latest = frame.time;
    const analyzer::Interval since_last{std::min(interface.latest, frame.time), frame.time};
    if (std::exchange(interface.skipped, false))
      add_blind(id, since_last, std::nullopt, "Wireshark ignores frames");
    if (given.dropped_before != 0 && !records_its_drops(interface)) {
      interface.dropped += given.dropped_before;
      add_blind(id, since_last, given.dropped_before, "the capture dropped packets");
    }
    interface.watched += std::min(since_last.to - since_last.from, kForever - interface.watched);
    interface.latest = std::max(interface.latest, frame.time);
    return {frames_, id, &interface.info};
  }

  bool note_drops(uint32_t section, uint32_t number, uint64_t dropped) override {
    const auto id = ids_.find({section, number});
    if (id == ids_.end()) return false;
    Interface& interface = interfaces_[id->second];
    if (dropped <= interface.dropped || records_its_drops(interface)) return false;
    add_blind(id->second, {interface.latest - interface.watched, interface.latest},
              dropped - interface.dropped, "the capture dropped packets, and does not say when");
    interface.dropped = dropped;
    return true;
  }

  std::shared_ptr<const analyzer::Analysis> conclude() override {
    analyzer::Progress progress;
    return engine_.conclude(progress);
  }

 private:
  struct Interface {
    wire::InterfaceInfo info;
    Time latest = 0;
    Duration watched = 0;
    uint64_t last_frame = 0;
    uint64_t dropped = 0;  // as far as the engine has been told
    bool skipped = false;  // since its last frame
  };

  bool records_its_drops(const Interface& interface) const {
    return own_recordings_.contains(recording_of(interface.info));
  }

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
    if (given.is_card_port) info.card_port = static_cast<uint8_t>(given.interface);
    interfaces_.push_back({.info = std::move(info), .latest = frame.time});
    return known->second;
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

  analyzer::Engine engine_;
  uint64_t frames_ = 0;
  std::vector<Interface> interfaces_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> ids_;  // by section and number
  std::set<std::string> own_recordings_;
};

}  // namespace

std::unique_ptr<Reading> read_along() { return std::make_unique<ReadAlong>(); }

}  // namespace mcscope::dissectors

// SPDX-License-Identifier: GPL-2.0-or-later
#include "dissectors/frame_links.hpp"

#include <algorithm>

#include "analyzer/digest/arrival.hpp"
#include "wire/event.hpp"
#include "wire/events/recording.hpp"
#include "wire/fingerprint.hpp"
#include "wire/mad/sa.hpp"

namespace mcscope::dissectors {

void FrameLinks::add(const Reading::Position& at, Time time, const wire::Packet& packet) {
  if (packet.kind == wire::Kind::rdma_multicast) return add_psn(at.number, recording_at(at), packet);
  if (packet.kind == wire::Kind::mad) return add_sa(at, time, packet);
  const auto event = wire::Event::in(packet);
  if (const auto start = event ? event->as<wire::CaptureStart>() : std::nullopt) {
    const uint32_t recording = recording_at(at);
    invents_psns_[recording] = start->vantage == wire::Vantage::mirror;
  }
}

uint32_t FrameLinks::recording_at(const Reading::Position& at) {
  const auto [known, added] = recordings_.try_emplace(at.interface);
  if (!added) return known->second;
  std::string name = recording_of(*at.info);
  if (name.empty()) name = std::to_string(at.interface);
  const auto next = static_cast<uint32_t>(recordings_by_name_.size());
  known->second = recordings_by_name_.try_emplace(name, next).first->second;
  invents_psns_.resize(recordings_by_name_.size());
  return known->second;
}

void FrameLinks::add_psn(uint64_t frame, uint32_t recording, const wire::Packet& packet) {
  if (invents_psns_[recording]) return;
  Highest& highest = highest_[{recording, packet.destination, packet.source, packet.source_qpn}];
  const int64_t advance =
      highest.frame == 0 ? 1 : analyzer::number_step(highest.psn, packet.psn, wire::kPsnBits);
  if (advance > 1) gaps_[frame] = {static_cast<uint32_t>(advance - 1), highest.frame};
  if (advance > 0) highest = {packet.psn, frame};
}

void FrameLinks::add_sa(const Reading::Position& at, Time time, const wire::Packet& packet) {
  namespace mad = wire::mad;
  constexpr Duration kLongestRetrying = 60 * kSecond;
  const auto header = mad::Header::parse(packet.payload);
  const auto message = mad::SaMessage::parse(packet.payload);
  if (!header || header->management_class != mad::kSaClass || !message) return;
  const bool acknowledges = message->segmented && message->rmpp_type > mad::SaMessage::kRmppData;
  const bool asks = !header->is_response() && !acknowledges;
  SaExchange*& open = latest_[{recording_at(at), header->is_response() ? packet.dlid : packet.slid,
                               header->attribute, header->low_transaction()}];
  // Programs use the same IDs again, so only the same request is a retry. After a reply, that takes a join or
  // leave whose reply may have been lost on its way.
  const uint32_t question = asks ? wire::fingerprint_of(message->data).body + header->method : 0;
  const bool may_repeat = (header->method == mad::method::kSet || header->method == mad::method::kDelete) &&
                          packet.direction != wire::Direction::out;
  const bool another = open != nullptr && asks &&
                       (open->question != question || time - open->last_asked > kLongestRetrying ||
                        (open->reply != 0 && !may_repeat));
  if (open == nullptr || another) open = &exchanges_.emplace_back();
  exchange_of_frame_[at.number] = open;
  if (asks && open->request == 0) *open = {.request = at.number, .asked = time, .question = question};
  if (asks) open->last_asked = time;
  if (asks || acknowledges) return;

  if (open->reply == 0) open->reply = at.number;
  if (header->method != mad::method::kGetTableResponse || header->status != 0) return;
  if (!open->table) open->table = std::make_unique<mad::Reassembly>();
  if (!open->table->complete()) open->last_segment = at.number;
  open->record_stride = std::max(open->record_stride, message->record_stride);
  open->table->add(*message);
}

const SaExchange* FrameLinks::exchange(uint64_t frame) const {
  const auto found = exchange_of_frame_.find(frame);
  return found == exchange_of_frame_.end() ? nullptr : found->second;
}

const PsnGap* FrameLinks::gap(uint64_t frame) const {
  const auto found = gaps_.find(frame);
  return found == gaps_.end() ? nullptr : &found->second;
}

}  // namespace mcscope::dissectors

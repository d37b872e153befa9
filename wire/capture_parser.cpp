#include "wire/capture_parser.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "wire/pcapng.hpp"

namespace mcscope::wire {

size_t CaptureParser::read_into(std::span<ReadFrame> frames) {
  const size_t count = stopped_.empty() ? parse(frames) : 0;
  if (count == 0) stream_->rest();
  return count;
}

void CaptureParser::next_batch(FrameBatch& batch, uint64_t most) {
  constexpr size_t kLeastRoom = 32;
  constexpr size_t kMostRoom = 2048;
  batch.bytes.reset();
  if (batch.frames.size() == batch.room.size())
    batch.room.resize(std::clamp(2 * batch.room.size(), kLeastRoom, kMostRoom));
  const std::span room(batch.room.data(), std::min<uint64_t>(batch.room.size(), most));
  batch.frames = room.first(read_into(room));
  batch.bytes = stream_->hold();
  if (!described_) described_ = std::make_shared<std::vector<InterfaceInfo>>(interfaces_);
  batch.interfaces = described_;
}

std::string CaptureParser::cut() const {
  if (!stopped_.empty()) return stopped_;
  const std::string fault = stream_->fault();
  if (!in_mid_block_ && fault.empty()) return {};
  return fmt::format("cut short after frame {} (byte {}){}{}", frames_, stream_->offset(),
                     fault.empty() ? "" : ": ", fault);
}

void CaptureParser::seek(const Bookmark& bookmark) {
  stream_->seek(bookmark.offset);
  frames_ = bookmark.frames_before;
  section_ = bookmark.section;
  swapped_ = sections_.at(section_).swapped;
  stopped_.clear();
  after_damage_ = false;
}

// A capture card writes all its ports as one interface, and each record's flags say which it came by.
void CaptureParser::select_card_port(ReadFrame& frame, uint8_t port) {
  Section& section = sections_[section_];
  if (section.interfaces.size() != 1) return;
  std::optional<uint32_t>& index = section.card_ports[port];
  if (!index) {
    index = frame.interface;
    InterfaceInfo info = interfaces_[*index];
    if (info.description.starts_with(pcapng::kRecordingPrefix)) return;
    if (info.card_port) {
      index = static_cast<uint32_t>(interfaces_.size());
      info.dropped.reset();
      interfaces_.push_back(std::move(info));
    }
    interfaces_[*index].card_port = port;
    described_.reset();
  }
  frame.interface = *index;
}

bool CaptureParser::read_erf_header(ReadFrame& frame) {
  if (frame.bytes.size() < 16) return false;
  select_card_port(frame, frame.bytes[9] & 3);
  frame.dropped_before += be16(&frame.bytes[12]);
  return true;
}

CaptureParser::Step CaptureParser::wait(Bytes rest) {
  if (window_is_held_) return Step::end;
  for (size_t at = 1; at < rest.size(); ++at) {
    if (starts_well(rest.subspan(at), true)) return skip_damage("a length reaches past the end of the file");
  }
  in_mid_block_ = !rest.empty();
  return Step::end;
}

CaptureParser::Step CaptureParser::skip_damage(const char* cause) {
  if (window_is_held_) return Step::end;
  constexpr size_t kLookAhead = 300 << 10;
  const uint64_t start = stream_->offset();
  stream_->skip(1);
  while (stream_->offset() - start < CaptureReader::kMaxDamage) {
    const Bytes bytes = stream_->peek(4 * kLookAhead);
    const bool last = bytes.size() < 4 * kLookAhead;
    const size_t searched = last ? bytes.size() : bytes.size() - kLookAhead;
    size_t at = 0;
    while (at < searched && !starts_well(bytes.subspan(at), last)) ++at;
    stream_->skip(at);
    if (at < searched) return note_damage(start, cause);
    if (last) break;
  }
  stopped_ = fmt::format("unreadable after frame {} (byte {}): {}", frames_, start, cause);
  return Step::end;
}

CaptureParser::Step CaptureParser::skip_block(size_t size, const char* cause) {
  const uint64_t start = stream_->offset();
  stream_->skip(size);
  return note_damage(start, cause);
}

CaptureParser::Step CaptureParser::note_damage(uint64_t start, const char* cause) {
  constexpr size_t kMostNotes = 20;
  after_damage_ = true;
  if (start >= damage_up_to_ && damage_.size() < kMostNotes) {
    damage_.push_back(fmt::format("skipped {} bytes after frame {} (byte {}): {}", stream_->offset() - start,
                                  frames_, start, cause));
    damage_up_to_ = stream_->offset();
  }
  return Step::more;
}

}  // namespace mcscope::wire

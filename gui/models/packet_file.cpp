#include "gui/models/packet_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "analyzer/input/inputs.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/byte_stream.hpp"
#include "wire/mad_keys.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::gui {
namespace {

constexpr size_t kMostEvidenceFrames = 1000;

const std::string& rereadable(const analyzer::Input& input) {
  std::error_code ignored;
  if (input.path == "-" || std::filesystem::is_fifo(input.path, ignored)) {
    throw Error(input.path + ": a pipe cannot be read a second time; save it to a file to see its packets");
  }
  return input.path;
}

std::vector<std::string> lines_of(const std::string& path) {
  wire::ByteStream stream(path);
  auto text = analyzer::read_text(stream);
  if (!text) throw Error(path + ": the file has changed since it was read");
  return std::move(text->lines);
}

// Joins, queries and event records name a group somewhere in their payload.
bool mentions(Bytes payload, const Gid& group) {
  const Bytes address = Bytes(group.bytes).last(group.is_ipv4() ? 4 : 16);
  return std::search(payload.begin(), payload.end(), address.begin(), address.end()) != payload.end();
}

bool is_of_group(const wire::Packet& packet, const Filter& filter) {
  if (packet.kind == wire::Kind::rdma_multicast || packet.kind == wire::Kind::udp_multicast) {
    return filter.admits_group(packet.ipoib_mgid.empty() ? packet.destination : packet.ipoib_mgid);
  }
  const auto ip = ip_group_of(*filter.group);
  return mentions(packet.payload, *filter.group) || (ip && mentions(packet.payload, *ip));
}

bool is_from(const wire::Packet& packet, const Sender& sender) {
  if (packet.kind == wire::Kind::event) return mentions(packet.payload, sender.source);
  if (packet.source != sender.source) return false;
  if (packet.kind == wire::Kind::rdma_multicast) return sender.qpn == packet.source_qpn;
  return packet.kind != wire::Kind::udp_multicast || packet.fragment_offset != 0 ||
         (!sender.qpn && sender.port.value_or(packet.source_port) == packet.source_port);
}

}  // namespace

StoredFrame StoredFrame::copy_of(const wire::ReadFrame& frame) {
  StoredFrame copy{frame, Buffer(frame.bytes.begin(), frame.bytes.end())};
  copy.header.bytes = {};
  wire::blank_keys(copy.bytes, wire::decode(copy.frame()));
  return copy;
}

wire::Frame StoredFrame::frame() const {
  wire::Frame whole = static_cast<const wire::Frame&>(header);
  whole.bytes = bytes;
  return whole;
}

const analyzer::Point* point_of(const Analysis& analysis, InputId input, const wire::ReadFrame& frame) {
  const std::vector<PointId>& points = analysis.inputs[input].points;
  if (frame.interface >= points.size() || points[frame.interface] >= analysis.points.size()) return nullptr;
  return &analysis.points[points[frame.interface]];
}

Time common_time(const Analysis& analysis, InputId input, const wire::ReadFrame& frame) {
  const analyzer::Point* point = point_of(analysis, input, frame);
  return point ? point->clock.to_common(frame.time) : frame.time;
}

PacketFile::PacketFile(const Analysis& analysis, InputId input, const Filter& filter)
    : clocks_{.inputs = {analysis.inputs[input]}, .points = analysis.points}, filter_(filter) {
  const std::string& path = rereadable(analysis.inputs[input]);
  if (analysis.inputs[input].text_format.empty()) {
    end_ = reader_.emplace(path).bookmark();
  } else {
    lines_ = lines_of(path);
    end_.frames_before = rows_ = lines_.size();
  }
}

bool PacketFile::admits(const wire::ReadFrame& frame) const {
  if (filter_.point) {
    const analyzer::Point* point = point_of(clocks_, 0, frame);
    if (!point || point->name != *filter_.point) return false;
  }
  if (filter_.time) {
    const Time time = common_time(clocks_, 0, frame);
    if (!filter_.admits_time({time, time})) return false;
  }
  if (!filter_.group && !filter_.sender) return true;
  const wire::Packet packet = wire::decode(frame);
  return (!filter_.group || is_of_group(packet, filter_)) &&
         (!filter_.sender || is_from(packet, *filter_.sender));
}

bool PacketFile::index(size_t frames) {
  if (!reader_) return true;
  if (!std::exchange(at_end_, true)) reader_->seek(end_);
  for (; frames > 0 && rows_ < kMostRows; --frames) {
    const wire::ReadFrame* frame = reader_->next();
    if (!frame) break;
    if (admits(*frame) && rows_++ % kPageRows == 0) pages_.push_back(end_);
    end_ = reader_->bookmark();
  }
  return frames > 0;
}

std::vector<StoredFrame> PacketFile::page(size_t page, const std::atomic<bool>& cancel) {
  std::vector<StoredFrame> frames;
  const size_t first = page * kPageRows;
  const size_t end = std::min(first + kPageRows, rows_);
  if (first >= end) return frames;
  if (!reader_) {
    for (size_t line = first; line < end; ++line) {
      frames.push_back({.bytes = Buffer(lines_[line].begin(), lines_[line].end())});
      frames.back().header.number = line + 1;
    }
    return frames;
  }
  at_end_ = false;
  reader_->seek(pages_[page]);
  while (first + frames.size() < end && !cancel) {
    const wire::ReadFrame* frame = reader_->next();
    if (!frame) throw Error(clocks_.inputs[0].path + ": the file has changed since it was read");
    if (admits(*frame)) frames.push_back(StoredFrame::copy_of(*frame));
  }
  return frames;
}

std::optional<size_t> PacketFile::row_of(uint64_t frame, const std::atomic<bool>& cancel) {
  if (!reader_) return frame >= 1 && frame <= rows_ ? std::optional(frame - 1) : std::nullopt;
  const size_t after =
      std::ranges::lower_bound(pages_, frame, {}, &wire::Bookmark::frames_before) - pages_.begin();
  if (after == 0) return std::nullopt;
  size_t row = (after - 1) * kPageRows;
  for (const StoredFrame& stored : page(after - 1, cancel)) {
    if (stored.header.number == frame) return row;
    ++row;
  }
  return std::nullopt;
}

std::string evidence_capture(const Analysis& analysis, const analyzer::Finding& finding) {
  std::map<FrameRef, std::string> notes;
  for (const analyzer::Evidence& evidence : finding.evidence) {
    notes[evidence.at] += fmt::format("{}: {}\n", finding.code, evidence.note);
  }
  for (size_t at = 0; at < finding.frames.size() && notes.size() < kMostEvidenceFrames; ++at) {
    notes.try_emplace(finding.frames[at], fmt::format("{}\n", finding.code));
  }

  struct Taken {
    StoredFrame stored;
    uint32_t interface;
    std::string comment;
  };
  std::vector<Taken> taken;
  std::map<std::pair<InputId, uint32_t>, uint32_t> interfaces;
  Buffer file;
  wire::pcapng::append_section(file);
  std::optional<wire::CaptureReader> reader;
  std::optional<InputId> reading;
  for (const auto& [at, note] : notes) {
    const analyzer::Input& input = analysis.inputs.at(at.input);
    if (at.frame == 0 || !input.text_format.empty()) continue;
    if (std::exchange(reading, at.input) != at.input) reader.emplace(rereadable(input));
    const wire::ReadFrame* frame = reader->next();
    while (frame && frame->number < at.frame) frame = reader->next();
    if (!frame) throw Error(fmt::format("{}: frame {} is no longer there", input.path, at.frame));

    const auto [interface, added] = interfaces.try_emplace({at.input, frame->interface}, interfaces.size());
    const std::string name = std::filesystem::path(input.path).filename();
    if (added) {
      const analyzer::Point* point = point_of(analysis, at.input, *frame);
      const bool tapped = reader->interfaces()[frame->interface].name.ends_with(wire::pcapng::kTappedSuffix);
      wire::pcapng::append_interface(file, {.link = frame->link,
                                            .name = (point ? point->name : name) +
                                                    std::string(tapped ? wire::pcapng::kTappedSuffix : "")});
    }
    taken.push_back({StoredFrame::copy_of(*frame), interface->second,
                     fmt::format("{}from {} frame {}", note, printable(name), at.frame)});
    taken.back().stored.header.time = common_time(analysis, at.input, *frame);
  }
  if (taken.empty())
    throw Error(fmt::format("{} rests on no captured frame, so there is none to export", finding.code));
  std::ranges::stable_sort(taken, {}, [](const Taken& each) { return each.stored.header.time; });
  for (const Taken& each : taken)
    wire::pcapng::append_packet(file, each.interface, each.stored.frame(), each.comment);
  return {file.begin(), file.end()};
}

}  // namespace mcscope::gui

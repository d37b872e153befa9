// Frames other than multicast data wait here until the clocks are aligned.
#pragma once

#include "analyzer/digest/spool.hpp"
#include "wire/frame.hpp"

namespace mcscope::analyzer {

struct ControlHeader {
  Time time;
  uint64_t frame;
  uint32_t held;
  uint32_t wire_length;
  wire::LinkType link;
  wire::Direction direction;
  bool tapped;
};

inline void log_control(ChunkLog& log, const ControlHeader& header, const uint8_t* bytes) {
  uint8_t* room = log.extend(sizeof header + header.held);
  store(room, header);
  std::memcpy(room + sizeof header, bytes, header.held);
}

class ControlReader {
 public:
  explicit ControlReader(const ChunkLog& log) : log_(&log) {}

  // Moves to the next frame, if there is one.
  bool next() {
    if (offset_ == log_->size()) {
      piece_ = {};
      return false;
    }
    if (offset_ - piece_.start >= piece_.bytes.size()) log_->load(offset_, piece_);
    const uint8_t* at = piece_.bytes.data() + (offset_ - piece_.start);
    header_ = load<ControlHeader>(at);
    bytes_ = {at + sizeof header_, header_.held};
    offset_ += sizeof header_ + header_.held;
    return true;
  }
  const ControlHeader& header() const { return header_; }
  wire::Frame frame() const {
    return {bytes_, header_.wire_length, header_.link, header_.direction, header_.time};
  }

 private:
  const ChunkLog* log_;
  ChunkLog::Piece piece_;
  uint64_t offset_ = 0;
  ControlHeader header_{};
  Bytes bytes_;
};

}  // namespace mcscope::analyzer

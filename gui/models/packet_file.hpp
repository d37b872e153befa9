// An input read again for the packet list: indexed in steps, and then a page at a time.
#pragma once

#include <atomic>

#include "gui/models/scene.hpp"
#include "wire/capture_reader.hpp"

namespace mcscope::gui {

// A frame that owns its bytes, with management keys blanked; or a line of a text input.
struct StoredFrame {
  wire::ReadFrame header;  // without bytes
  Buffer bytes;

  static StoredFrame copy_of(const wire::ReadFrame& frame);
  wire::Frame frame() const;
};

// The point at which a frame was recorded, and its time on the common clock.
const analyzer::Point* point_of(const Analysis& analysis, InputId input, const wire::ReadFrame& frame);
Time common_time(const Analysis& analysis, InputId input, const wire::ReadFrame& frame);

// For one thread at a time. All of it may throw Error.
class PacketFile {
 public:
  static constexpr size_t kPageRows = 128;
  // A table view keeps some bytes for each row, and its height in pixels must fit an int.
  static constexpr size_t kMostRows = 16'000'000;

  // Lists the frames that pass `filter`.
  PacketFile(const Analysis& analysis, InputId input, const Filter& filter);

  // Looks at up to `frames` more, and returns whether that was all for now. The file may grow later.
  bool index(size_t frames);
  size_t rows() const { return rows_; }
  uint64_t frames_indexed() const { return end_.frames_before; }

  std::vector<StoredFrame> page(size_t page, const std::atomic<bool>& cancel = false);
  // Of a frame that has been indexed; none if it is not listed.
  std::optional<size_t> row_of(uint64_t frame, const std::atomic<bool>& cancel = false);

 private:
  bool admits(const wire::ReadFrame& frame) const;

  Analysis clocks_;  // only this input and its points
  Filter filter_;
  std::optional<wire::CaptureReader> reader_;
  std::vector<std::string> lines_;
  std::vector<wire::Bookmark> pages_;
  wire::Bookmark end_;
  bool at_end_ = true;  // the reader stands at `end_`
  size_t rows_ = 0;
};

// The frames that show a finding, as a pcapng file on the common clock with its notes as comments. Throws if
// the finding rests on no frame.
std::string evidence_capture(const Analysis& analysis, const analyzer::Finding& finding);

}  // namespace mcscope::gui

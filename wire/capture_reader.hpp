// Reads pcap and pcapng, in either byte order, plain or compressed, as a stream.
#pragma once

#include <memory>
#include <string>

#include "wire/frame.hpp"

namespace mcscope::wire {

class ByteStream;
class CaptureParser;

struct InterfaceInfo {
  LinkType link = LinkType::ethernet;
  std::string name;
  std::string description;
  uint32_t section = 0;
  bool flattened = false;            // mergecap wrote its section, with fewer interfaces than it had files
  std::optional<uint8_t> card_port;  // in an ERF file, each port of the card counts as an interface
  // From statistics blocks, where the file has them.
  std::optional<Time> start;
  std::optional<Time> end;
  std::optional<uint64_t> dropped;
};

// Blocks that Wireshark numbers but that hold no packet, such as custom blocks, are given with this
// interface.
constexpr uint32_t kNoInterface = UINT32_MAX;

struct ReadFrame : Frame {
  uint64_t number = 0;          // from 1, as in Wireshark
  uint32_t interface = 0;       // counts on through the file's sections
  uint64_t dropped_before = 0;  // lost since the interface's previous frame, where the file says so
  bool after_damage = false;    // unreadable bytes were skipped just before it
  bool before_damage = false;   // pcap only: what follows is unreadable, so the damage may begin inside it
};

// Frames that stay valid while the reader goes on, so that another thread can work on them.
struct FrameBatch {
  std::span<const ReadFrame> frames;
  std::shared_ptr<const std::vector<InterfaceInfo>> interfaces;  // without their statistics
  std::vector<ReadFrame> room;
  std::shared_ptr<const void> bytes;
};

// Where a frame lies, for coming back to it.
struct Bookmark {
  uint64_t offset = 0;  // in the decompressed bytes
  uint64_t frames_before = 0;
  uint32_t section = 0;
};

class CaptureReader {
 public:
  static constexpr uint32_t kMaxBlockSize = 16 << 20;
  static constexpr uint64_t kMaxDamage = 256 << 20;  // bytes searched for the next good block
  static constexpr uint32_t kMaxInterfaces = 1 << 16;

  // "-" is standard input. Throws Error if the file cannot be opened or is no capture.
  explicit CaptureReader(const std::string& path);
  explicit CaptureReader(std::unique_ptr<ByteStream> stream);
  CaptureReader(CaptureReader&&) noexcept;
  ~CaptureReader();

  // Whether a stream begins as a capture does.
  static bool recognises(Bytes start);

  // The next frame, valid until the next call; null at the end of what is there. It may be called again after
  // the file has grown.
  const ReadFrame* next();
  // Replaces the batch's frames with the next ones, up to `most`. It does not wait for more once it has one.
  // A batch serves one reader only.
  void next_batch(FrameBatch& batch, uint64_t most = UINT64_MAX);

  const std::vector<InterfaceInfo>& interfaces() const;
  // After next() gave null: where and how the file stops in mid-block, or empty if it ends cleanly.
  std::string cut() const;
  // Stretches that were skipped, each with its place and cause.
  const std::vector<std::string>& damage() const;
  // Bytes of the file that have been read, before decompression.
  uint64_t consumed() const;

  // Before the frame that next() will give. seek() takes this reader's own bookmarks, of a file that is not a
  // pipe; going back in a compressed file reads it again from its start.
  Bookmark bookmark() const;
  void seek(const Bookmark& bookmark);

 private:
  std::unique_ptr<CaptureParser> parser_;
};

}  // namespace mcscope::wire

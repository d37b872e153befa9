// What reading pcap and pcapng have in common: numbering the frames, and getting past damage.
#pragma once

#include <array>
#include <utility>

#include "wire/byte_stream.hpp"
#include "wire/capture_reader.hpp"

namespace mcscope::wire {

class CaptureParser {
 public:
  static constexpr size_t kFileHeaderSize = 24;  // of either format, at least

  explicit CaptureParser(std::unique_ptr<ByteStream> stream) : stream_(std::move(stream)) {}
  virtual ~CaptureParser() = default;

  // These are CaptureReader's.
  const ReadFrame* next() { return read_into({&single_, 1}) == 0 ? nullptr : &single_; }
  void next_batch(FrameBatch& batch, uint64_t most);
  const std::vector<InterfaceInfo>& interfaces() const { return interfaces_; }
  std::string cut() const;
  const std::vector<std::string>& damage() const { return damage_; }
  uint64_t consumed() const { return stream_->consumed(); }
  Bookmark bookmark() const { return {stream_->offset(), frames_, section_}; }
  void seek(const Bookmark& bookmark);

 protected:
  static constexpr uint32_t kLongestFrame = 1 << 20;

  enum class Step : uint8_t { frame, more, end };
  // A pcap file has one.
  struct Section {
    bool swapped = false;
    std::vector<uint32_t> interfaces;  // those that it declares
    size_t merged_files = 0;           // that mergecap made it of, at least
    std::array<std::optional<uint32_t>, 4> card_ports;
  };

  // Reads and numbers the next frames, and returns how many.
  virtual size_t parse(std::span<ReadFrame> frames) = 0;
  // Whether a good record or block starts here. Damaged bytes must not pass for one, so this asks for more
  // than reading does.
  virtual bool starts_well(Bytes bytes, bool last) const = 0;

  uint16_t u16(const uint8_t* at) const { return swapped_ ? be16(at) : load<uint16_t>(at); }
  uint32_t u32(const uint8_t* at) const { return swapped_ ? be32(at) : load<uint32_t>(at); }
  uint64_t u64(const uint8_t* at) const { return swapped_ ? be64(at) : load<uint64_t>(at); }

  Bytes look(size_t size) { return stream_->peek(window_is_held_ ? 0 : size); }

  // Each length must be loaded to find the next one. The next few are likely to be the same.
  static void prefetch_records(Bytes bytes, size_t size) {
    constexpr size_t kAhead = 4;
    if (kAhead * size + 8 < bytes.size()) __builtin_prefetch(&bytes[kAhead * size + 8]);
  }

  void number(std::span<ReadFrame> frames) {
    uint64_t count = frames_;
    Time last = last_time_;
    Time trusted = trusted_time_;
    for (ReadFrame& frame : frames) {
      frame.number = ++count;
      frame.after_damage = false;
      if (are_near(frame.time, last) || count == 1) trusted = frame.time;
      last = frame.time;
    }
    frames[0].after_damage = std::exchange(after_damage_, false);
    frames_ = count;
    last_time_ = last;
    trusted_time_ = trusted;
  }

  // Whether a frame with this time could be the next.
  bool could_follow(Time time) const {
    return frames_ == 0 || are_near(time, last_time_) || are_near(time, trusted_time_);
  }
  Time last_time() const { return last_time_; }

  // Takes the port and the drops from an ERF record. False if it is too short to have them.
  bool read_erf_header(ReadFrame& frame);
  // The block is not all there: the file is cut or still growing, or the block's length is wrong.
  Step wait(Bytes rest);
  Step skip_damage(const char* cause);
  Step skip_block(size_t size, const char* cause);

  std::unique_ptr<ByteStream> stream_;
  bool window_is_held_ = false;  // earlier frames of the batch point into it, so it must not be refilled
  bool swapped_ = false;
  uint32_t section_ = 0;  // 0 is before the first section block
  std::vector<Section> sections_{1};
  std::vector<InterfaceInfo> interfaces_;
  std::shared_ptr<const std::vector<InterfaceInfo>> described_;  // the batches' copy, unless it is outdated

 private:
  static bool are_near(Time one, Time other) { return std::abs(one - other) < 86'400 * kSecond; }

  size_t read_into(std::span<ReadFrame> frames);
  void select_card_port(ReadFrame& frame, uint8_t port);
  Step note_damage(uint64_t start, const char* cause);

  ReadFrame single_;
  uint64_t frames_ = 0;
  Time last_time_ = 0;
  Time trusted_time_ = 0;  // the last that agreed with the one before it; damage may have reached last_time_
  bool after_damage_ = false;
  bool in_mid_block_ = false;
  uint64_t damage_up_to_ = 0;
  std::vector<std::string> damage_;
  std::string stopped_;
};

bool is_pcap_magic(uint32_t magic);
// Each takes a stream that holds its format's file header.
std::unique_ptr<CaptureParser> make_pcap_parser(std::unique_ptr<ByteStream> stream);
std::unique_ptr<CaptureParser> make_pcapng_parser(std::unique_ptr<ByteStream> stream);

}  // namespace mcscope::wire

#include "wire/capture_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "wire/byte_stream.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::wire {
namespace {

constexpr uint32_t kPcapMicroseconds = 0xa1b2c3d4;
constexpr uint32_t kPcapNanoseconds = 0xa1b23c4d;
constexpr size_t kPcapHeaderSize = 24;
constexpr size_t kPcapRecordSize = 16;
constexpr uint32_t kMaxPcapFrame = 1 << 20;
constexpr size_t kBlockFraming = 12;
constexpr Duration kDay = 86'400 * kSecond;
constexpr auto kNoLink = static_cast<LinkType>(0xffff);

bool is_pcap_magic(uint32_t magic) { return magic == kPcapMicroseconds || magic == kPcapNanoseconds; }

// Custom, systemd journal and Sysdig event blocks.
bool is_numbered_without_packet(uint32_t type) {
  return type == 0xbad || type == 0x40000bad || type == 9 || type == 0x204 || type == 0x216 || type == 0x221;
}

}  // namespace

// Turns an interface's ticks into nanoseconds.
struct TimeScale {
  uint64_t multiplier = 1000;
  uint64_t divisor = 1;
  int64_t offset_seconds = 0;

  void set_resolution(uint8_t code) {
    const bool binary = (code & 0x80) != 0;
    uint64_t per_second = 1;
    for (int i = 0; i < std::min(code & 0x7f, binary ? 63 : 19); ++i) per_second *= binary ? 2 : 10;
    const bool whole = kSecond % per_second == 0;
    multiplier = whole ? kSecond / per_second : kSecond;
    divisor = whole ? 1 : per_second;
  }
  Time time(uint64_t ticks) const {
    __int128 nanoseconds = static_cast<__int128>(ticks) * multiplier;
    if (divisor != 1) nanoseconds /= divisor;
    nanoseconds += static_cast<__int128>(offset_seconds) * kSecond;
    return static_cast<Time>(std::clamp<__int128>(nanoseconds, 0, kForever - 1));
  }
};

class CaptureReader::Parser {
 public:
  explicit Parser(std::unique_ptr<ByteStream> stream) : stream_(std::move(stream)) {
    const Bytes start = stream_->peek(kPcapHeaderSize);
    if (!recognises(start)) {
      const std::string fault = start.empty() ? stream_->fault() : "";
      throw Error(fmt::format("{}: not a pcap or pcapng capture: {}", stream_->name(),
                              fault.empty() ? "it is " + describe_content(stream_->peek(512)) : fault));
    }
    next_generation_ = load<uint32_t>(start.data()) == pcapng::kSectionBlock;
    if (start.size() < kPcapHeaderSize) {
      throw Error(
          fmt::format("{}: the capture ends at byte {}, inside its header", stream_->name(), start.size()));
    }
    if (next_generation_) {
      check_section_start(start.data());
    } else {
      read_pcap_header(start.data());
    }
  }

  const ReadFrame* next() { return read_into({&single_, 1}) == 0 ? nullptr : &single_; }

  void next_batch(FrameBatch& batch, uint64_t most) {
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

  [[gnu::flatten]] size_t read_into(std::span<ReadFrame> frames) {
    size_t count = 0;
    while (count < frames.size() && stopped_.empty()) {
      frame_ = &frames[count];
      frame_->dropped_before = 0;
      window_is_held_ = count > 0;
      const Step step = next_generation_ ? read_block() : read_record();
      if (step == Step::end) break;
      if (step == Step::more) continue;
      if (frame_->link == LinkType::erf) read_erf_header();
      frame_->number = ++frames_;
      frame_->after_damage = std::exchange(after_damage_, false);
      if (std::abs(frame_->time - last_time_) < kDay || frames_ == 1) trusted_time_ = frame_->time;
      last_time_ = frame_->time;
      ++count;
    }
    if (count == 0) stream_->rest();
    return count;
  }

  std::string cut() const {
    if (!stopped_.empty()) return stopped_;
    const std::string fault = stream_->fault();
    if (!in_mid_block_ && fault.empty()) return {};
    return fmt::format("cut short after frame {} (byte {}){}{}", frames_, stream_->offset(),
                       fault.empty() ? "" : ": ", fault);
  }

  Bookmark bookmark() const { return {stream_->offset(), frames_, section_}; }

  void seek(const Bookmark& bookmark) {
    stream_->seek(bookmark.offset);
    frames_ = bookmark.frames_before;
    section_ = bookmark.section;
    swapped_ = sections_.at(section_).swapped;
    stopped_.clear();
    after_damage_ = false;
  }

  const std::vector<InterfaceInfo>& interfaces() const { return interfaces_; }
  const std::vector<std::string>& damage() const { return damage_; }
  uint64_t consumed() const { return stream_->consumed(); }

 private:
  enum class Step : uint8_t { frame, more, end };
  struct Section {
    bool swapped = false;
    std::vector<uint32_t> interfaces;  // those that it declares
    size_t merged_files = 0;           // that mergecap made it of, at least
    std::array<std::optional<uint32_t>, 4> card_ports;
  };
  struct Decoding {
    LinkType link;
    uint32_t snap_length;
    TimeScale scale;
  };

  uint16_t u16(const uint8_t* at) const { return swapped_ ? be16(at) : load<uint16_t>(at); }
  uint32_t u32(const uint8_t* at) const { return swapped_ ? be32(at) : load<uint32_t>(at); }
  uint64_t u64(const uint8_t* at) const { return swapped_ ? be64(at) : load<uint64_t>(at); }
  uint64_t ticks(const uint8_t* at) const { return uint64_t{u32(at)} << 32 | u32(at + 4); }

  Bytes look(size_t size) { return stream_->peek(window_is_held_ ? 0 : size); }

  // Each length must be loaded to find the next one. The next few are likely to be the same.
  static void prefetch_records(Bytes bytes, size_t size) {
    constexpr size_t kAhead = 4;
    if (kAhead * size + 8 < bytes.size()) __builtin_prefetch(&bytes[kAhead * size + 8]);
  }

  void read_pcap_header(const uint8_t* header) {
    swapped_ = !is_pcap_magic(load<uint32_t>(header));
    pcap_tick_ = u32(header) == kPcapNanoseconds ? 1 : 1000;
    pcap_link_ = static_cast<LinkType>(u32(header + 20) & 0xffff);
    interfaces_.push_back({.link = pcap_link_});
    sections_[0] = {swapped_, {0}};
    stream_->skip(kPcapHeaderSize);
  }

  bool plausible_record(const uint8_t* at) const {
    const uint32_t held = u32(at + 8);
    const uint32_t sent = u32(at + 12);
    // Some writers round up to a whole second, and ERF records carry a header that the wire length leaves
    // out.
    return u32(at + 4) * uint64_t{pcap_tick_} <= kSecond && held <= kMaxPcapFrame && sent != 0 &&
           sent <= kMaxBlockSize && held <= sent + 64;
  }

  Step read_record() {
    Bytes bytes = look(kPcapRecordSize);
    if (bytes.size() < kPcapRecordSize) return wait(bytes);
    if (!plausible_record(bytes.data())) return skip_damage("a record has an impossible time or length");
    const size_t size = kPcapRecordSize + u32(&bytes[8]);
    prefetch_records(bytes, size);
    bytes = look(size + kPcapRecordSize);
    const bool sees_next = bytes.size() >= size + kPcapRecordSize;
    if (bytes.size() < size || (window_is_held_ && !sees_next)) return wait(bytes);
    frame_->time = u32(bytes.data()) * kSecond + Time{u32(&bytes[4])} * pcap_tick_;
    frame_->wire_length = u32(&bytes[12]);
    frame_->link = pcap_link_;
    frame_->bytes = bytes.subspan(kPcapRecordSize, size - kPcapRecordSize);
    frame_->before_damage = sees_next && !plausible_record(&bytes[size]);
    stream_->skip(size);
    return Step::frame;
  }

  // A capture card writes all its ports as one interface, and each record's flags say which it came by.
  void select_card_port(uint8_t port) {
    Section& section = sections_[section_];
    if (section.interfaces.size() != 1) return;
    std::optional<uint32_t>& index = section.card_ports[port];
    if (!index) {
      index = frame_->interface;
      InterfaceInfo info = interfaces_[*index];
      if (info.description.starts_with(pcapng::kRecordingPrefix)) return;
      if (info.card_port) {
        index = static_cast<uint32_t>(interfaces_.size());
        info.dropped.reset();
        interfaces_.push_back(std::move(info));
        decodings_.resize(interfaces_.size());
      }
      interfaces_[*index].card_port = port;
      described_.reset();
    }
    frame_->interface = *index;
  }

  void read_erf_header() {
    if (!next_generation_) frame_->interface = 0;
    if (frame_->bytes.size() < 16) return;
    select_card_port(frame_->bytes[9] & 3);
    frame_->dropped_before += be16(&frame_->bytes[12]);
    const auto stamp = load<uint64_t>(frame_->bytes.data());
    if (next_generation_ || stamp == 0) return;
    frame_->time =
        static_cast<Time>((stamp >> 32) * kSecond + (((stamp & 0xffffffff) * kSecond + (1U << 31)) >> 32));
  }

  void check_section_start(const uint8_t* block) {
    swapped_ = load<uint32_t>(block + 8) != pcapng::kByteOrderMagic;
    if (u32(block + 8) != pcapng::kByteOrderMagic) {
      throw Error(fmt::format("{}: at byte 8: the pcapng header has no byte-order mark", stream_->name()));
    }
    if (u16(block + 12) != 1) {
      throw Error(
          fmt::format("{}: at byte 12: pcapng version {} is unknown", stream_->name(), u16(block + 12)));
    }
  }

  Step read_block() {
    Bytes bytes = look(kBlockFraming);
    if (bytes.size() < kBlockFraming) return wait(bytes);
    const uint32_t type = u32(bytes.data());
    if (type == pcapng::kSectionBlock) {
      const auto mark = load<uint32_t>(&bytes[8]);
      if (mark != pcapng::kByteOrderMagic && be32(&bytes[8]) != pcapng::kByteOrderMagic) {
        return skip_damage("a section has no byte-order mark");
      }
      swapped_ = mark != pcapng::kByteOrderMagic;
    }
    const uint32_t size = u32(&bytes[4]);
    if (size < kBlockFraming || size % 4 != 0) return skip_damage("a block has an impossible length");
    if (size > kMaxBlockSize) return skip_damage("a block is longer than the limit of 16 MiB");
    prefetch_records(bytes, size);
    bytes = look(size);
    if (bytes.size() < size) return wait(bytes);
    if (u32(&bytes[size - 4]) != size) return skip_damage("a block's two lengths differ");

    const Bytes body = bytes.subspan(8, size - kBlockFraming);
    constexpr const char* kBadPacket = "a packet does not fit its block or names an unknown interface";
    Step step = Step::more;
    if (type == pcapng::kPacketBlock || type == pcapng::kOldPacketBlock) {
      if (!read_packet(body, type == pcapng::kOldPacketBlock)) return skip_block(size, kBadPacket);
      step = Step::frame;
    } else if (type == pcapng::kSimplePacketBlock) {
      if (!read_simple_packet(body)) return skip_block(size, kBadPacket);
      step = Step::frame;
    } else if (is_numbered_without_packet(type)) {
      static_cast<Frame&>(*frame_) = {.link = kNoLink, .time = last_time_};
      frame_->interface = kNoInterface;
      step = Step::frame;
    } else if (is_mistyped_packet(type, body)) {
      return skip_block(size, "a packet's block has an unknown type");
    } else {
      read_description(type, body);
    }
    stream_->skip(size);
    return step;
  }

  template <class Visit>
  void for_each_option(Bytes options, Visit visit) const {
    while (options.size() >= 4) {
      const uint16_t code = u16(options.data());
      const size_t size = u16(&options[2]);
      if (code == 0 || size > options.size() - 4) return;
      visit(code, options.subspan(4, size));
      options = options.subspan(std::min(options.size(), 4 + ((size + 3) & ~size_t{3})));
    }
  }

  const Decoding* select_interface(uint32_t local) {
    const Section& section = sections_[section_];
    if (local >= section.interfaces.size()) return nullptr;
    frame_->interface = section.interfaces[local];
    frame_->direction = Direction::unknown;
    frame_->summary.reset();
    frame_->link = decodings_[frame_->interface].link;
    return &decodings_[frame_->interface];
  }

  bool read_packet(Bytes body, bool old_form) {
    constexpr size_t kFixed = 20;
    if (body.size() < kFixed) return false;
    const Decoding* decoding = select_interface(old_form ? u16(body.data()) : u32(body.data()));
    const size_t held = u32(&body[12]);
    if (decoding == nullptr || held > body.size() - kFixed) return false;
    frame_->time = decoding->scale.time(ticks(&body[4]));
    frame_->wire_length = u32(&body[16]);
    frame_->bytes = body.subspan(kFixed, held);
    for_each_option(body.subspan(kFixed + ((held + 3) & ~size_t{3})), [this](uint16_t code, Bytes value) {
      if (code == pcapng::option::kPacketFlags && value.size() == 4) {
        const uint32_t direction = u32(value.data()) & 3;
        frame_->direction = direction == 3 ? Direction::unknown : static_cast<Direction>(direction);
      } else if (code == pcapng::option::kPacketDropCount && value.size() == 8) {
        frame_->dropped_before = u64(value.data());
      } else if (code == pcapng::option::kPacketSummary) {
        frame_->summary = pcapng::summary_in(value);
      }
    });
    return true;
  }

  // Unknown blocks are passed over in silence, which would turn a packet with a damaged type into loss.
  [[gnu::noinline]] bool is_mistyped_packet(uint32_t type, Bytes body) const {
    constexpr size_t kFixed = 20;
    constexpr size_t kMostOptions = 64;
    if (type == pcapng::kSectionBlock || type == pcapng::kInterfaceBlock ||
        type == pcapng::kStatisticsBlock || body.size() < kFixed ||
        u32(body.data()) >= sections_[section_].interfaces.size())
      return false;
    const size_t held = u32(&body[12]);
    const size_t room = body.size() - kFixed;
    const size_t sent = u32(&body[16]);
    return held >= 14 && held <= room && room - held <= kMostOptions && held <= sent + 64 &&
           sent <= kMaxPcapFrame;
  }

  // It has no time of its own, and keeps the previous frame's.
  bool read_simple_packet(Bytes body) {
    const Decoding* decoding = select_interface(0);
    if (decoding == nullptr || body.size() < 4) return false;
    frame_->time = last_time_;
    frame_->wire_length = u32(body.data());
    const size_t most = decoding->snap_length == 0 ? kMaxBlockSize : decoding->snap_length;
    frame_->bytes = body.subspan(4, std::min({body.size() - 4, size_t{frame_->wire_length}, most}));
    return true;
  }

  [[gnu::noinline]] void read_description(uint32_t type, Bytes body) {
    if (type == pcapng::kSectionBlock) ++section_;
    if (stream_->offset() < described_up_to_) return;  // read before a seek
    described_up_to_ = stream_->offset() + 1;
    if (type == pcapng::kSectionBlock) {
      sections_.push_back({.swapped = swapped_, .merged_files = merged_files_in(body)});
    } else if (type == pcapng::kInterfaceBlock && body.size() >= 8) {
      read_interface(body);
    } else if (type == pcapng::kStatisticsBlock && body.size() >= 12) {
      read_statistics(body);
    }
    if (std::max(interfaces_.size(), sections_.size()) > kMaxInterfaces) {
      throw Error(fmt::format("{}: at byte {}: more than the limit of {} interfaces or sections",
                              stream_->name(), stream_->offset(), kMaxInterfaces));
    }
  }

  size_t merged_files_in(Bytes section_body) const {
    constexpr size_t kFixed = 16;
    constexpr uint16_t kComment = 1;
    constexpr uint16_t kApplication = 4;
    size_t files = 0;
    bool by_mergecap = false;
    for_each_option(
        section_body.subspan(std::min(kFixed, section_body.size())), [&](uint16_t code, Bytes value) {
          const std::string_view text(reinterpret_cast<const char*>(value.data()), value.size());
          by_mergecap = by_mergecap || (code == kApplication && text.starts_with("Mergecap"));
          size_t at = code == kComment ? text.rfind("File created by merging:") : std::string_view::npos;
          while (at != std::string_view::npos && (at = text.find("\nFile", at + 1)) != std::string_view::npos)
            ++files;
        });
    return files == 0 && by_mergecap ? 2 : files;
  }

  void read_interface(Bytes body) {
    InterfaceInfo info{.link = static_cast<LinkType>(u16(body.data())), .section = section_};
    Decoding decoding{info.link, u32(&body[4]), {}};
    const auto text = [](Bytes value) {
      value = value.first(std::min<size_t>(value.size(), 512));
      return std::string(value.begin(), std::find(value.begin(), value.end(), 0));
    };
    for_each_option(body.subspan(8), [&](uint16_t code, Bytes value) {
      if (code == pcapng::option::kInterfaceName) info.name = text(value);
      if (code == pcapng::option::kInterfaceDescription) info.description = text(value);
      if (code == pcapng::option::kInterfaceResolution && value.size() == 1)
        decoding.scale.set_resolution(value[0]);
      if (code == pcapng::option::kInterfaceOffset && value.size() == 8) {
        decoding.scale.offset_seconds = static_cast<int64_t>(u64(value.data()));
      }
    });
    Section& section = sections_[section_];
    section.interfaces.push_back(static_cast<uint32_t>(interfaces_.size()));
    interfaces_.push_back(std::move(info));
    decodings_.push_back(decoding);
    described_.reset();
    interfaces_[section.interfaces[0]].flattened = section.merged_files > section.interfaces.size();
  }

  void read_statistics(Bytes body) {
    const Section& section = sections_[section_];
    if (u32(body.data()) >= section.interfaces.size()) return;
    const uint32_t index = section.interfaces[u32(body.data())];
    InterfaceInfo& info = interfaces_[index];
    std::optional<uint64_t> dropped;
    for_each_option(body.subspan(12), [&](uint16_t code, Bytes value) {
      if (value.size() != 8) return;
      if (code == pcapng::option::kStatisticsStart)
        info.start = decodings_[index].scale.time(ticks(value.data()));
      if (code == pcapng::option::kStatisticsEnd)
        info.end = decodings_[index].scale.time(ticks(value.data()));
      if (code == pcapng::option::kStatisticsInterfaceDrops ||
          code == pcapng::option::kStatisticsSystemDrops) {
        dropped = dropped.value_or(0) + u64(value.data());
      }
    });
    if (dropped) info.dropped = dropped;
  }

  // Whether a good record or block starts here. Damaged bytes must not pass for one, so this asks for more
  // than reading does.
  bool starts_well(Bytes bytes, bool last) const {
    if (next_generation_) {
      if (bytes.size() < 32) return false;
      const uint32_t type = u32(bytes.data());
      const uint32_t size = u32(&bytes[4]);
      const bool known =
          type == pcapng::kPacketBlock || type == pcapng::kSectionBlock || type == pcapng::kStatisticsBlock;
      return known && size >= 24 && size % 4 == 0 && size <= bytes.size() && u32(&bytes[size - 4]) == size;
    }
    const auto follows = [&](size_t at) {
      if (bytes.size() < at + kPcapRecordSize || !plausible_record(&bytes[at]) || u32(&bytes[at + 8]) < 14)
        return false;
      const Time time = u32(&bytes[at]) * kSecond;
      return frames_ == 0 || std::abs(time - last_time_) < kDay || std::abs(time - trusted_time_) < kDay;
    };
    if (!follows(0)) return false;
    const size_t size = kPcapRecordSize + u32(&bytes[8]);
    return follows(size) || (last && size == bytes.size());
  }

  // The block is not all there: the file is cut or still growing, or the block's length is wrong.
  [[gnu::noinline]] Step wait(Bytes rest) {
    if (window_is_held_) return Step::end;
    for (size_t at = 1; at < rest.size(); ++at) {
      if (starts_well(rest.subspan(at), true))
        return skip_damage("a length reaches past the end of the file");
    }
    in_mid_block_ = !rest.empty();
    return Step::end;
  }

  [[gnu::noinline]] Step skip_damage(const char* cause) {
    if (window_is_held_) return Step::end;
    constexpr size_t kLookAhead = 300 << 10;
    const uint64_t start = stream_->offset();
    stream_->skip(1);
    while (stream_->offset() - start < kMaxDamage) {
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

  [[gnu::noinline]] Step skip_block(size_t size, const char* cause) {
    const uint64_t start = stream_->offset();
    stream_->skip(size);
    return note_damage(start, cause);
  }

  Step note_damage(uint64_t start, const char* cause) {
    constexpr size_t kMostNotes = 20;
    after_damage_ = true;
    if (start >= damage_up_to_ && damage_.size() < kMostNotes) {
      damage_.push_back(fmt::format("skipped {} bytes after frame {} (byte {}): {}",
                                    stream_->offset() - start, frames_, start, cause));
      damage_up_to_ = stream_->offset();
    }
    return Step::more;
  }

  std::unique_ptr<ByteStream> stream_;
  ReadFrame single_;
  ReadFrame* frame_ = nullptr;   // the one being read
  bool window_is_held_ = false;  // earlier frames of the batch point into it, so it must not be refilled
  uint64_t frames_ = 0;
  Time last_time_ = 0;
  Time trusted_time_ = 0;  // the last that agreed with the one before it; damage may have reached last_time_
  bool after_damage_ = false;
  bool next_generation_ = false;
  bool swapped_ = false;
  bool in_mid_block_ = false;
  uint32_t pcap_tick_ = 0;
  LinkType pcap_link_ = kNoLink;
  uint32_t section_ = 0;  // 0 is before the first section block
  std::vector<Section> sections_{1};
  std::vector<InterfaceInfo> interfaces_;
  std::shared_ptr<const std::vector<InterfaceInfo>> described_;  // the batches' copy, unless it is outdated
  std::vector<Decoding> decodings_;
  uint64_t described_up_to_ = 0;
  uint64_t damage_up_to_ = 0;
  std::vector<std::string> damage_;
  std::string stopped_;
};

CaptureReader::CaptureReader(const std::string& path) : CaptureReader(std::make_unique<ByteStream>(path)) {}
CaptureReader::CaptureReader(std::unique_ptr<ByteStream> stream)
    : parser_(std::make_unique<Parser>(std::move(stream))) {}
CaptureReader::CaptureReader(CaptureReader&&) noexcept = default;
CaptureReader::~CaptureReader() = default;

bool CaptureReader::recognises(Bytes start) {
  if (start.size() < 4) return false;
  const auto magic = load<uint32_t>(start.data());
  // A pcapng file's first four bytes are line ends, as a text's may be.
  if (magic == pcapng::kSectionBlock) return start.size() < 12 || !looks_like_text(start.first(12));
  return is_pcap_magic(magic) || is_pcap_magic(be32(start.data()));
}

const ReadFrame* CaptureReader::next() { return parser_->next(); }
void CaptureReader::next_batch(FrameBatch& batch, uint64_t most) { parser_->next_batch(batch, most); }
const std::vector<InterfaceInfo>& CaptureReader::interfaces() const { return parser_->interfaces(); }
std::string CaptureReader::cut() const { return parser_->cut(); }
const std::vector<std::string>& CaptureReader::damage() const { return parser_->damage(); }
uint64_t CaptureReader::consumed() const { return parser_->consumed(); }
Bookmark CaptureReader::bookmark() const { return parser_->bookmark(); }
void CaptureReader::seek(const Bookmark& bookmark) { parser_->seek(bookmark); }

}  // namespace mcscope::wire

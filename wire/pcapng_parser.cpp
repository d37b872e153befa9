// Reads the pcapng format.
#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "wire/capture_parser.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::wire {
namespace {

constexpr size_t kBlockFraming = 12;
constexpr auto kNoLink = static_cast<LinkType>(0xffff);

// Custom, systemd journal and Sysdig event blocks.
bool is_numbered_without_packet(uint32_t type) {
  return type == 0xbad || type == 0x40000bad || type == 9 || type == 0x204 || type == 0x216 || type == 0x221;
}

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

class PcapngParser final : public CaptureParser {
 public:
  explicit PcapngParser(std::unique_ptr<ByteStream> stream) : CaptureParser(std::move(stream)) {
    const uint8_t* const block = stream_->peek(kFileHeaderSize).data();
    swapped_ = load<uint32_t>(block + 8) != pcapng::kByteOrderMagic;
    if (u32(block + 8) != pcapng::kByteOrderMagic) {
      throw Error(fmt::format("{}: at byte 8: the pcapng header has no byte-order mark", stream_->name()));
    }
    if (u16(block + 12) != 1) {
      throw Error(
          fmt::format("{}: at byte 12: pcapng version {} is unknown", stream_->name(), u16(block + 12)));
    }
  }

 private:
  struct Decoding {
    LinkType link;
    uint32_t snap_length;
    TimeScale scale;
  };

  [[gnu::flatten]] size_t parse(std::span<ReadFrame> frames) override {
    size_t count = 0;
    while (count < frames.size()) {
      frame_ = &frames[count];
      frame_->dropped_before = 0;
      window_is_held_ = count > 0;
      const Step step = read_block();
      if (step == Step::end) break;
      if (step == Step::more) continue;
      if (frame_->link == LinkType::erf) read_erf_header(*frame_);
      number(frames.subspan(count++, 1));
    }
    return count;
  }

  uint64_t ticks(const uint8_t* at) const { return uint64_t{u32(at)} << 32 | u32(at + 4); }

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
    if (size > CaptureReader::kMaxBlockSize) return skip_damage("a block is longer than the limit of 16 MiB");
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
      static_cast<Frame&>(*frame_) = {.link = kNoLink, .time = last_time()};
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
           sent <= kLongestFrame;
  }

  // It has no time of its own, and keeps the previous frame's.
  bool read_simple_packet(Bytes body) {
    const Decoding* decoding = select_interface(0);
    if (decoding == nullptr || body.size() < 4) return false;
    frame_->time = last_time();
    frame_->wire_length = u32(body.data());
    const size_t most = decoding->snap_length == 0 ? CaptureReader::kMaxBlockSize : decoding->snap_length;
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
    if (std::max(interfaces_.size(), sections_.size()) > CaptureReader::kMaxInterfaces) {
      throw Error(fmt::format("{}: at byte {}: more than the limit of {} interfaces or sections",
                              stream_->name(), stream_->offset(), CaptureReader::kMaxInterfaces));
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
    decodings_.resize(interfaces_.size());  // a card's ports are interfaces too
    decodings_.back() = decoding;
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

  bool starts_well(Bytes bytes, bool /*last*/) const override {
    if (bytes.size() < 32) return false;
    const uint32_t type = u32(bytes.data());
    const uint32_t size = u32(&bytes[4]);
    const bool known =
        type == pcapng::kPacketBlock || type == pcapng::kSectionBlock || type == pcapng::kStatisticsBlock;
    return known && size >= 24 && size % 4 == 0 && size <= bytes.size() && u32(&bytes[size - 4]) == size;
  }

  ReadFrame* frame_ = nullptr;       // the one being read
  std::vector<Decoding> decodings_;  // by interface
  uint64_t described_up_to_ = 0;
};

}  // namespace

std::unique_ptr<CaptureParser> make_pcapng_parser(std::unique_ptr<ByteStream> stream) {
  return std::make_unique<PcapngParser>(std::move(stream));
}

}  // namespace mcscope::wire

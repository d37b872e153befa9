// Reads the classic pcap format.
#include "wire/capture_parser.hpp"

namespace mcscope::wire {
namespace {

constexpr uint32_t kPcapMicroseconds = 0xa1b2c3d4;
constexpr uint32_t kPcapNanoseconds = 0xa1b23c4d;
constexpr size_t kRecordSize = 16;

class PcapParser final : public CaptureParser {
 public:
  explicit PcapParser(std::unique_ptr<ByteStream> stream) : CaptureParser(std::move(stream)) {
    const uint8_t* const header = stream_->peek(kFileHeaderSize).data();
    swapped_ = !is_pcap_magic(load<uint32_t>(header));
    tick_ = u32(header) == kPcapNanoseconds ? 1 : 1000;
    interfaces_.push_back({.link = static_cast<LinkType>(u32(header + 20) & 0xffff)});
    sections_[0] = {swapped_, {0}};
    stream_->skip(kFileHeaderSize);
  }

 private:
  struct Record {
    uint32_t seconds;
    uint32_t ticks;
    uint32_t held;
    uint32_t sent;
  };

  [[gnu::flatten]] size_t parse(std::span<ReadFrame> frames) override {
    size_t count = 0;
    while (count < frames.size()) {
      window_is_held_ = count > 0;
      const Step step = find_record();
      if (step == Step::end) break;
      if (step == Step::more) continue;
      const std::span read = frames.subspan(count, take_records(frames.subspan(count)));
      if (read[0].link == LinkType::erf) read_erf_records(read);
      number(read);
      count += read.size();
    }
    return count;
  }

  Record record_at(const uint8_t* at) const {
    if (swapped_) [[unlikely]]
      return {be32(at), be32(at + 4), be32(at + 8), be32(at + 12)};
    return {load<uint32_t>(at), load<uint32_t>(at + 4), load<uint32_t>(at + 8), load<uint32_t>(at + 12)};
  }

  bool is_plausible(const Record& record) const {
    // Some writers round up to a whole second, and ERF records carry a header that the wire length leaves
    // out.
    return record.ticks * uint64_t{tick_} <= kSecond && record.held <= kLongestFrame && record.sent != 0 &&
           record.sent <= CaptureReader::kMaxBlockSize && record.held <= record.sent + 64;
  }

  // Brings the next record into the window, and the header after it if there is one.
  Step find_record() {
    Bytes bytes = look(kRecordSize);
    if (bytes.size() < kRecordSize) return wait(bytes);
    const Record record = record_at(bytes.data());
    if (!is_plausible(record)) return skip_damage("a record has an impossible time or length");
    const size_t size = kRecordSize + record.held;
    bytes = look(size + kRecordSize);
    return bytes.size() < size + (window_is_held_ ? kRecordSize : 0) ? wait(bytes) : Step::frame;
  }

  // That record, and the good ones after it that the window holds with the next header. Returns how many.
  size_t take_records(std::span<ReadFrame> frames) {
    const Bytes window = stream_->peek(0);
    const LinkType link = interfaces_[0].link;
    Bytes rest = window;
    Record record = record_at(rest.data());
    size_t count = 0;
    for (bool more = true; more && count < frames.size(); ++count) {
      const size_t size = kRecordSize + record.held;
      const bool sees_next = rest.size() >= size + kRecordSize;
      if (!sees_next && count > 0) break;
      prefetch_records(rest, size);
      ReadFrame& frame = frames[count];
      frame.time = record.seconds * kSecond + Time{record.ticks} * tick_;
      frame.wire_length = record.sent;
      frame.link = link;
      frame.bytes = rest.subspan(kRecordSize, record.held);
      frame.dropped_before = 0;
      rest = rest.subspan(size);
      more = sees_next && is_plausible(record = record_at(rest.data()));
      frame.before_damage = sees_next && !more;
    }
    stream_->skip(window.size() - rest.size());
    return count;
  }

  // Their own stamps are finer than the file's.
  void read_erf_records(std::span<ReadFrame> frames) {
    for (ReadFrame& frame : frames) {
      frame.interface = 0;
      const uint64_t stamp = read_erf_header(frame) ? load<uint64_t>(frame.bytes.data()) : 0;
      if (stamp == 0) continue;
      frame.time =
          static_cast<Time>((stamp >> 32) * kSecond + (((stamp & 0xffffffff) * kSecond + (1U << 31)) >> 32));
    }
  }

  bool starts_well(Bytes bytes, bool last) const override {
    const auto follows = [&](size_t at) {
      if (bytes.size() < at + kRecordSize) return false;
      const Record record = record_at(&bytes[at]);
      return is_plausible(record) && record.held >= 14 && could_follow(record.seconds * kSecond);
    };
    if (!follows(0)) return false;
    const size_t size = kRecordSize + u32(&bytes[8]);
    return follows(size) || (last && size == bytes.size());
  }

  uint32_t tick_ = 0;  // in nanoseconds
};

}  // namespace

bool is_pcap_magic(uint32_t magic) { return magic == kPcapMicroseconds || magic == kPcapNanoseconds; }

std::unique_ptr<CaptureParser> make_pcap_parser(std::unique_ptr<ByteStream> stream) {
  return std::make_unique<PcapParser>(std::move(stream));
}

}  // namespace mcscope::wire

#include "wire/pcapng.hpp"

#include <algorithm>
#include <array>

namespace mcscope::wire::pcapng {
namespace {

class BlockWriter {
 public:
  BlockWriter(Buffer& out, uint32_t type) : out_(out), start_(out.size()) {
    put(type);
    put(uint32_t{0});
  }

  template <class T>
  void put(T value) {
    out_.resize(out_.size() + sizeof value);
    store(&out_[out_.size() - sizeof value], value);
  }
  void put_padded(Bytes bytes) {
    append(out_, bytes);
    out_.resize(out_.size() + (-bytes.size() & 3));
  }
  void option(uint16_t code, Bytes value) {
    put(code);
    put(static_cast<uint16_t>(value.size()));
    put_padded(value);
    has_options_ = true;
  }
  void text_option(uint16_t code, std::string_view text) {
    if (!text.empty())
      option(code, {reinterpret_cast<const uint8_t*>(text.data()), std::min<size_t>(text.size(), 0xfff0)});
  }
  template <class T>
  void number_option(uint16_t code, T value) {
    option(code, {reinterpret_cast<const uint8_t*>(&value), sizeof value});
  }
  void finish() {
    if (has_options_) put(uint32_t{0});
    const auto size = static_cast<uint32_t>(out_.size() - start_ + 4);
    put(size);
    store(&out_[start_ + 4], size);
  }

 private:
  Buffer& out_;
  size_t start_;
  bool has_options_ = false;
};

// pcapng stores a time's upper half first.
uint64_t stamp(Time time) { return std::rotl(static_cast<uint64_t>(time), 32); }

}  // namespace

void append_section(Buffer& out) {
  BlockWriter block(out, kSectionBlock);
  block.put(kByteOrderMagic);
  block.put(uint16_t{1});
  block.put(uint16_t{0});
  block.put(int64_t{-1});
  block.text_option(option::kSectionApplication, "mcscope " MCSCOPE_VERSION);
  block.finish();
}

void append_interface(Buffer& out, const Interface& interface) {
  BlockWriter block(out, kInterfaceBlock);
  block.put(static_cast<uint32_t>(interface.link));
  block.put(interface.snap_length);
  block.text_option(option::kInterfaceName, interface.name);
  block.text_option(option::kInterfaceDescription, interface.description);
  block.number_option(option::kInterfaceResolution, uint8_t{9});
  block.finish();
}

void append_packet(Buffer& out, uint32_t interface, const Frame& frame, std::string_view comment) {
  const auto held = static_cast<uint32_t>(frame.bytes.size());
  BlockWriter block(out, kPacketBlock);
  block.put(interface);
  block.put(stamp(frame.time));
  block.put(held);
  block.put(std::max(held, frame.wire_length));
  block.put_padded(frame.bytes);
  if (frame.direction != Direction::unknown) {
    block.number_option(option::kPacketFlags, static_cast<uint32_t>(frame.direction));
  }
  if (frame.summary) {
    std::array<uint8_t, 8> value{};
    put_be32(value.data(), frame.summary->fingerprint.body);
    put_be16(&value[4], frame.summary->fingerprint.head);
    value[6] = frame.summary->fingerprint.held;
    value[7] = static_cast<uint8_t>(frame.summary->icrc);
    block.option(option::kPacketSummary, value);
  }
  block.text_option(option::kComment, comment);
  block.finish();
}

void append_statistics(Buffer& out, uint32_t interface, const Statistics& statistics) {
  BlockWriter block(out, kStatisticsBlock);
  block.put(interface);
  block.put(stamp(statistics.end));
  block.number_option(option::kStatisticsStart, stamp(statistics.start));
  block.number_option(option::kStatisticsEnd, stamp(statistics.end));
  block.number_option(option::kStatisticsReceived, statistics.received);
  if (statistics.dropped) block.number_option(option::kStatisticsInterfaceDrops, *statistics.dropped);
  block.finish();
}

}  // namespace mcscope::wire::pcapng

#include "wire/event.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "wire/packet.hpp"

namespace mcscope::wire {
namespace {

constexpr std::array<uint8_t, 4> kMagic = {'m', 'c', 's', 'c'};
constexpr size_t kEthernetSize = 14;
constexpr size_t kHeaderSize = 10;      // magic, version, reserved, type, length of the fields
constexpr size_t kFieldHeaderSize = 3;  // number, length
// Locally administered, so that it is nobody's.
constexpr Mac kEventAddress = 0x02'6d'63'73'63'00;

class FieldWriter final : public FieldVisitor {
 public:
  explicit FieldWriter(Buffer& frame) : frame_(frame) {}

 private:
  bool visit(uint8_t number, std::string_view /*name*/, FieldValue& value, bool present) override {
    if (!present) return false;
    const size_t start = frame_.size();
    frame_.resize(start + kFieldHeaderSize, number);
    std::visit([this](const auto& held) { write(held); }, value);
    put_be16(&frame_[start + 1], static_cast<uint16_t>(frame_.size() - start - kFieldHeaderSize));
    return false;
  }

  void write(uint64_t value) {
    const int bytes = std::max(1, (71 - std::countl_zero(value)) / 8);
    for (int i = bytes - 1; i >= 0; --i) frame_.push_back(static_cast<uint8_t>(value >> (8 * i)));
  }
  void write(int64_t value) { write(static_cast<uint64_t>(value)); }
  void write(const Gid& value) { append(frame_, value.bytes); }
  void write(const std::string& value) { frame_.insert(frame_.end(), value.begin(), value.end()); }
  void write(const Buffer& value) { append(frame_, value); }

  Buffer& frame_;
};

class FieldReader final : public FieldVisitor {
 public:
  explicit FieldReader(const Event& event) : event_(event) {}

 private:
  bool visit(uint8_t number, std::string_view /*name*/, FieldValue& value, bool /*present*/) override {
    const auto bytes = event_.field(number);
    return bytes && std::visit([&](auto& held) { return read(*bytes, held); }, value);
  }

  template <std::integral T>
  static bool read(Bytes bytes, T& value) {
    uint64_t sum = 0;
    for (const uint8_t byte : bytes) sum = sum << 8 | byte;
    value = static_cast<T>(sum);
    return bytes.size() <= sizeof sum;
  }
  static bool read(Bytes bytes, Gid& value) {
    if (bytes.size() != value.bytes.size()) return false;
    value = Gid::from_bytes(bytes.data());
    return true;
  }
  template <std::ranges::range T>
  static bool read(Bytes bytes, T& value) {
    value.assign(bytes.begin(), bytes.end());
    return true;
  }

  const Event& event_;
};

}  // namespace

bool Event::is_ours(Bytes payload) {
  return payload.size() >= kMagic.size() && std::equal(kMagic.begin(), kMagic.end(), payload.begin());
}

std::optional<Event> Event::in(const Packet& packet) {
  return packet.kind == Kind::event ? parse(packet.payload) : std::nullopt;
}

std::optional<Event> Event::parse(Bytes payload) {
  if (!is_ours(payload) || payload.size() < kHeaderSize || payload[4] != kEventVersion) return std::nullopt;
  const size_t size = be16(&payload[8]);
  if (size > payload.size() - kHeaderSize) return std::nullopt;
  const Bytes fields = payload.subspan(kHeaderSize, size);
  size_t at = 0;
  while (at + kFieldHeaderSize <= size) at += kFieldHeaderSize + be16(&fields[at + 1]);
  if (at != size) return std::nullopt;
  return Event(be16(&payload[6]), fields);
}

std::optional<Bytes> Event::field(uint8_t number) const {
  for (size_t at = 0; at < fields_.size();) {
    const size_t size = be16(&fields_[at + 1]);
    if (fields_[at] == number) return fields_.subspan(at + kFieldHeaderSize, size);
    at += kFieldHeaderSize + size;
  }
  return std::nullopt;
}

void Event::read(const FieldList& fields) const {
  FieldReader reader(*this);
  fields(reader);
}

Buffer event_frame(uint16_t type, const FieldList& fields) {
  Buffer frame(kEthernetSize + kHeaderSize);
  put_be48(frame.data(), kEventAddress);
  put_be48(&frame[6], kEventAddress);
  put_be16(&frame[12], ethertype::kEvent);
  std::copy(kMagic.begin(), kMagic.end(), &frame[kEthernetSize]);
  frame[kEthernetSize + 4] = kEventVersion;
  put_be16(&frame[kEthernetSize + 6], type);
  FieldWriter writer(frame);
  fields(writer);
  if (frame.size() > kMaxEventFrame)
    throw Error("an event record of type " + std::to_string(type) + " is too long");
  put_be16(&frame[kEthernetSize + 8], static_cast<uint16_t>(frame.size() - kEthernetSize - kHeaderSize));
  return frame;
}

}  // namespace mcscope::wire

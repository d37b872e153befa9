// The bytes of a stored digest. One function, code(coder, value), both writes and reads each kind of value,
// so the two cannot drift apart. docs/digests.md has the layout.
#pragma once

#include <concepts>
#include <optional>
#include <string>

#include "analyzer/core/basics.hpp"
#include "base/bytes.hpp"

namespace mcscope::analyzer {

constexpr uint32_t kDigestVersion = 1;

// What both directions share. Times are stored as ages before `now`, the time of the record's frame.
template <class Self>
class Coder {
 public:
  template <class... Values>
  void operator()(Values&... values) {
    (one(values), ...);
  }

  template <class T, class Each>
  void list(std::vector<T>& values, Each each) {
    values.resize(self().count(values.size()));
    for (T& value : values) each(value);
  }

 private:
  Self& self() { return static_cast<Self&>(*this); }

  template <class T>
  void one(T& value) {
    if constexpr (std::signed_integral<T>) {
      uint64_t folded = static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(int64_t{value} >> 63);
      self().number(folded);
      value = static_cast<T>(folded >> 1 ^ -(folded & 1));
    } else if constexpr (std::unsigned_integral<T> || std::is_enum_v<T>) {
      auto wide = static_cast<uint64_t>(value);
      self().number(wide);
      value = static_cast<T>(wide);
    } else {
      code(self(), value);
    }
  }
  template <class T>
  void one(std::optional<T>& value) {
    bool present = value.has_value();
    one(present);
    if (present) one(value ? *value : value.emplace());
  }
  template <class T>
  void one(std::vector<T>& values) {
    list(values, [&](T& value) { one(value); });
  }
  template <class A, class B>
  void one(std::pair<A, B>& pair) {
    one(pair.first), one(pair.second);
  }
  void one(std::string& text) {
    text.resize(self().count(text.size()));
    self().bytes({reinterpret_cast<uint8_t*>(text.data()), text.size()});
  }
  void one(Buffer& buffer) { self().packed(buffer); }
  void one(Gid& gid) { self().bytes(gid.bytes); }
  void one(Interval& interval) { self().time(interval.from), self().time(interval.to); }
  void one(FrameRef& at) { self().frame(at); }
};

class Encoder : public Coder<Encoder> {
 public:
  explicit Encoder(Time now = 0) : now_(now) {}

  template <class T>
  void put(T value) {
    (*this)(value);
  }
  void number(uint64_t value) {
    for (; value >= 0x80; value >>= 7) out.push_back(static_cast<uint8_t>(value | 0x80));
    out.push_back(static_cast<uint8_t>(value));
  }
  size_t count(size_t size) { return number(size), size; }
  void bytes(Bytes some) { append(out, some); }
  void time(Time time);
  void frame(const FrameRef& at) { number(at.frame); }
  // Compressed, where that is smaller.
  void packed(const Buffer& plain);
  void require(bool /*holds*/) {}

  Buffer out;

 private:
  Time now_;
};

// Throws Error for bytes that no Encoder wrote.
class Decoder : public Coder<Decoder> {
 public:
  explicit Decoder(Bytes bytes, Time now = 0, InputId input = 0) : rest_(bytes), now_(now), input_(input) {}

  template <class T>
  T get() {
    T value{};
    (*this)(value);
    return value;
  }
  uint8_t byte() {
    require(!rest_.empty());
    const uint8_t first = rest_[0];
    rest_ = rest_.subspan(1);
    return first;
  }
  void number(uint64_t& value) {
    value = 0;
    for (uint32_t shift = 0;; shift += 7) {
      require(shift < 64);
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7fU} << shift;
      if (next < 0x80) return;
    }
  }
  size_t count(size_t /*size*/);
  void bytes(std::span<uint8_t> into);
  void time(Time& time);
  void frame(FrameRef& at) { number(at.frame), at.input = input_; }
  void packed(Buffer& plain);
  void require(bool holds) const {
    if (!holds) refuse();
  }
  bool at_end() const { return rest_.empty(); }

 private:
  [[noreturn]] static void refuse();

  Bytes rest_;
  Time now_;
  InputId input_;
};

}  // namespace mcscope::analyzer

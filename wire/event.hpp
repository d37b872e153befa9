// Event records: everything in a capture file that is not a packet. docs/file-format.md has the layout.
//
// A record is a plain struct with a type number, a name and a list of numbered fields:
//
//   struct Example {
//     static constexpr uint16_t kType = 99;
//     static constexpr std::string_view kName = "example";
//     uint32_t qpn = 0;
//     std::optional<Gid> group;
//     void fields(FieldVisitor& visit) { visit(1, "qpn", qpn), visit(2, "group", group); }
//   };
//
// Type numbers, field numbers and names are never reused or changed. Readers skip those that they do not
// know. A record happens at its frame's time; other moments are stored as ages before that, so that shifting
// a file's timestamps shifts everything in it.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "base/time.hpp"
#include "wire/gid.hpp"

namespace mcscope::wire {

constexpr uint8_t kEventVersion = 1;
// A record's frame is at most this long, which is also the least snap length that a file declares.
constexpr size_t kMaxEventFrame = 65535;

// Booleans and enumerations travel as unsigned numbers.
using FieldValue = std::variant<uint64_t, int64_t, Gid, std::string, Buffer>;

// Walks a record's fields to write, read or list them.
class FieldVisitor {
 public:
  virtual ~FieldVisitor() = default;

  template <class T>
  void operator()(uint8_t number, std::string_view name, T& member) {
    FieldValue value = to_value(member);
    if (visit(number, name, value, true)) member = from_value<T>(value);
  }

  template <class T>
  void operator()(uint8_t number, std::string_view name, std::optional<T>& member) {
    FieldValue value = to_value(member.value_or(T{}));
    if (visit(number, name, value, member.has_value())) member = from_value<T>(value);
  }

 protected:
  // Returns whether it replaced `value`, with one of the same alternative.
  virtual bool visit(uint8_t number, std::string_view name, FieldValue& value, bool present) = 0;

 private:
  template <class T>
  using Stored = std::conditional_t<std::is_class_v<T>, T,
                                    std::conditional_t<std::signed_integral<T>, int64_t, uint64_t>>;

  template <class T>
  static FieldValue to_value(const T& member) {
    return FieldValue(std::in_place_type<Stored<T>>, static_cast<Stored<T>>(member));
  }
  template <class T>
  static T from_value(FieldValue& value) {
    return static_cast<T>(std::move(std::get<Stored<T>>(value)));
  }
};

using FieldList = std::function<void(FieldVisitor&)>;

struct Packet;

// A received record whose framing has been checked. It points into the frame.
class Event {
 public:
  // `payload` follows the EtherType. Nothing if it is someone else's, damaged or cut.
  static std::optional<Event> parse(Bytes payload);
  // Nothing for a packet of another kind, either.
  static std::optional<Event> in(const Packet& packet);
  // Whether the payload at least begins as one of ours.
  static bool is_ours(Bytes payload);

  uint16_t type() const { return type_; }

  // The record, if it is of that type. Absent fields keep their defaults.
  template <class Record>
  std::optional<Record> as() const {
    if (type_ != Record::kType) return std::nullopt;
    Record record;
    read([&](FieldVisitor& visit) { record.fields(visit); });
    return record;
  }

  // Where a field's value lies in the frame.
  std::optional<Bytes> field(uint8_t number) const;
  void read(const FieldList& fields) const;

 private:
  Event(uint16_t type, Bytes fields) : type_(type), fields_(fields) {}

  uint16_t type_;
  Bytes fields_;
};

// The whole Ethernet frame. Throws if it would be longer than kMaxEventFrame.
Buffer event_frame(uint16_t type, const FieldList& fields);

template <class Record>
Buffer event_frame(Record record) {
  return event_frame(Record::kType, [&](FieldVisitor& visit) { record.fields(visit); });
}

// A record type, for tools that show any record.
struct EventType {
  uint16_t type;
  std::string_view name;
  // Visits the fields of a record with default values.
  void (*fields)(FieldVisitor&);
};

// Every record type that this release knows.
const std::vector<EventType>& event_types();

}  // namespace mcscope::wire

// Multicast messages as a program's QP sent or received them. These enter the ledger as packets do.
#pragma once

#include "wire/event.hpp"
#include "wire/frame.hpp"

namespace mcscope::wire {

struct BatchEntry {
  static constexpr size_t kSize = 20;

  Duration age = 0;         // before the record's time; less than 2^48
  uint16_t length = 0;      // of the payload, without the GRH
  uint16_t ip_id = 0;       // of a UDP datagram
  Fingerprint fingerprint;  // held is 0 where the buffer could not be read
};

// Messages of one stream at one QP, in the order in which the program saw them.
struct MessageBatch {
  static constexpr uint16_t kType = 20;
  static constexpr std::string_view kName = "message_batch";
  static constexpr size_t kMaxEntries = 3000;

  bool sent = false;  // posted sends; else successful receive completions
  uint32_t pid = 0;
  uint32_t qpn = 0;
  Gid mgid;
  Gid source;
  uint32_t source_qpn = 0;
  // UDP through a raw-packet QP has ports in place of a source QPN.
  std::optional<uint16_t> source_port;
  std::optional<uint16_t> group_port;
  // As the address handle asked for, or as the completion reported.
  std::optional<uint8_t> sl;
  std::optional<uint8_t> traffic_class;
  std::optional<uint16_t> dlid;
  std::optional<uint32_t> qkey;
  Buffer entries;

  void add(const BatchEntry& entry);
  size_t size() const { return entries.size() / BatchEntry::kSize; }
  BatchEntry entry(size_t index) const;

  void fields(FieldVisitor& visit) {
    visit(1, "sent", sent), visit(2, "pid", pid), visit(3, "qpn", qpn), visit(4, "mgid", mgid);
    visit(5, "source", source), visit(6, "source_qpn", source_qpn), visit(7, "source_port", source_port);
    visit(8, "group_port", group_port), visit(9, "sl", sl), visit(10, "traffic_class", traffic_class);
    visit(11, "dlid", dlid), visit(12, "qkey", qkey), visit(13, "entries", entries);
  }
};

}  // namespace mcscope::wire

// Gathers one QP's sends, completions and failures into batches.
#pragma once

#include <map>

#include "capture/agent/recorder.hpp"
#include "capture/run/ring.hpp"
#include "wire/events/delivery.hpp"
#include "wire/events/program.hpp"

namespace mcscope::capture {

class QpTraffic {
 public:
  QpTraffic(Recorder& recorder, uint32_t pid, uint32_t qpn) : recorder_(recorder), pid_(pid), qpn_(qpn) {}

  void modify(const wire::QpModify& change);
  void received(Time time, const ring::Message& message);
  void sent(Time time, const ring::Message& message, const wire::AddressHandle& address);
  void frame(Time time, const ring::RawFrame& frame, Bytes start);
  void failed(Time time, const ring::Failure& failure);
  void hide(Time time, wire::QpHidden::Reason reason);

  // Moves a completion's time past the one before, so that the times of one poll still tell their order.
  Time in_order(Time time);
  void write(Time now);
  uint64_t messages() const { return messages_; }

 private:
  struct Stream {
    bool sent = false;
    Gid mgid;
    Gid source;
    uint32_t source_qpn = 0;
    std::optional<uint16_t> source_port, group_port;

    auto operator<=>(const Stream&) const = default;
  };
  struct Marks {
    std::optional<uint8_t> sl, traffic_class;
    std::optional<uint16_t> dlid;
    std::optional<uint32_t> qkey;

    bool operator==(const Marks&) const = default;
  };
  struct Batch {
    Marks marks;
    std::vector<wire::BatchEntry> entries;  // `age` holds the time
  };
  using Batches = std::map<Stream, Batch>;

  void add(const Stream& stream, const Marks& marks, const wire::BatchEntry& entry);
  void write(Batches::value_type& batch, Time now);

  Recorder& recorder_;
  uint32_t pid_, qpn_;
  uint32_t qkey_ = 0;
  uint32_t mtu_ = 0;
  bool ethernet_ = false;
  bool hidden_ = false;
  Time last_completion_ = 0;
  uint64_t messages_ = 0;
  Batches batches_;
  Batches::value_type* recent_ = nullptr;
  std::vector<wire::FailedCompletions> failures_;  // `age` holds the time
  std::map<Gid, wire::OversizeSends> oversize_;
};

}  // namespace mcscope::capture

// Turns the ring's entries into the file's records.
#pragma once

#include <unordered_map>

#include "capture/agent/recording.hpp"
#include "capture/run/qp_traffic.hpp"
#include "capture/run/queue_history.hpp"
#include "capture/run/ring_reader.hpp"

namespace mcscope::capture {

class Translator final : public RingSink {
 public:
  struct Totals {
    uint64_t qps = 0;
    uint64_t messages = 0;
    uint64_t mads = 0;
    uint64_t blind_intervals = 0;
  };
  struct Port {
    std::string device;
    uint8_t number = 0;
  };

  explicit Translator(Recording& recording) : recording_(recording) {}

  void take(uint32_t pid, Time time, Bytes entry) override;
  void lost(Time from, Time until, const std::string& reason) override;
  void clock_stepped() override;

  // Call these around a drain: what a process wrote before it ended has then been taken.
  void look_for_exits(Time now);
  void close_exited(Time now);
  // Writes the batches that are waiting.
  void write(Time now);
  void finish(Time now);

  bool has_processes() const { return !processes_.empty(); }
  // Of the first QP that was given one.
  const std::optional<Port>& port() const { return port_; }
  // Complete after finish().
  const Totals& totals() const { return totals_; }

 private:
  struct Qp {
    wire::QpCreate created;
    QpTraffic traffic;
    QueueHistory* queue;
  };
  struct Process {
    uint32_t pid = 0;
    Descriptor handle;  // readable once it has ended
    Time alive = 0;
    bool exited = false;
    std::unordered_map<uint32_t, Qp> qps;
    std::map<uint32_t, QueueHistory> queues;
    std::unordered_map<uint32_t, std::vector<QueueHistory*>> queues_of_cq;
    std::unordered_map<uint64_t, wire::AddressHandle> addresses;
    Qp* recent = nullptr;

    Qp* qp(uint32_t qpn);
  };

  Process& process(uint32_t pid, Time time);
  void take_event(Process& process, Time time, Bytes frame);
  void take_mad(Time time, const ring::Mad& mad, Bytes bytes);
  void take_message(Process& process, Time time, const ring::Message& message);
  Time complete(Qp& qp, Time time, uint32_t total);
  void create(Process& process, Time time, const wire::QpCreate& created);
  void destroy(Process& process, Time time, uint32_t qpn);
  void destroy_all(Process& process, Time time);

  Recording& recording_;
  std::map<uint32_t, Process> processes_;
  Process* recent_ = nullptr;
  std::optional<Port> port_;
  Time latest_ = 0;
  Totals totals_;
};

}  // namespace mcscope::capture

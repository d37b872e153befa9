// What goes into a capture file, and in which order: its head, progress, drops, clock steps and its end.
#pragma once

#include "capture/agent/chunk.hpp"
#include "capture/agent/output_file.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::capture {

struct Totals {
  uint64_t packets = 0;  // in the file
  uint64_t dropped = 0;
  uint64_t bytes = 0;
  uint64_t mads = 0;  // that a tap copied; they are among the packets only in a file that has no others
};

// A producer is one contributor to the file: a receive queue, or whoever counts the drops.
struct Handover {
  uint32_t producer = 0;
  Chunk chunk;          // may be empty
  Time vouched = 0;     // the producer has handed over all that happened up to here
  Duration steady = 0;  // when it did so
};

struct TimedDrops {
  Time time = 0;
  wire::CaptureDrops drops;
};

// All that is not a packet, since the last batch.
struct Batch {
  std::vector<wire::pcapng::Interface> new_interfaces;
  Buffer blocks;
  uint64_t mads = 0;
  std::vector<TimedDrops> drops;
};

// For one thread. Once a write has failed it only counts what it is given, as dropped.
class CaptureFile {
 public:
  explicit CaptureFile(const OutputOptions& output) : output_(output) {}

  // The first interface holds the packets if `has_packets`; the last holds the events. The first frame of
  // each file bears `comment`.
  void start(const wire::CaptureStart& start, const std::string& comment, Time time,
             std::vector<wire::pcapng::Interface> interfaces, bool has_packets, uint32_t producers);
  // `handover` was made no later than `batch` was closed. Returns whether it began a new file of a ring.
  bool add(Batch& batch, const Handover* handover);
  // The current file is the ring's last, however large it grows.
  void end_ring() { ring_ended_ = true; }
  void finish(const std::string& reason);

  const std::string& name() const { return output_.name(); }
  const std::string& failure() const { return failure_; }
  Totals totals() const;

 private:
  void begin_file(Time time);
  void end_file(const std::string& reason);
  void add_records(Batch& batch);
  void add_packets(const Handover& handover);
  void notice_clock_step();
  void settle_clock_step();
  Time before_step(Time time, Duration steady) const;
  void restamp(std::span<uint8_t> blocks, Duration steady) const;
  Time vouched() const;
  template <class Record>
  void note(Time time, Record record, std::string_view comment = {});
  bool flush();
  template <class Work>
  bool attempt(Work work);

  OutputFile output_;
  wire::CaptureStart start_;
  std::string comment_;
  std::vector<wire::pcapng::Interface> interfaces_;
  uint32_t event_interface_ = 0;
  bool has_packets_ = false;
  bool ring_ended_ = false;
  Buffer notes_;
  std::string failure_;

  std::vector<Time> vouched_;  // by producer
  Time began_ = 0;             // this file
  Time latest_packet_ = 0;
  Time progress_ = 0;
  Duration progress_written_ = 0;
  // What a new file has to repeat, because the packets around it may not have been written yet.
  Time blind_from_ = 0;
  Time blind_until_ = 0;

  Totals totals_;
  Totals before_this_file_;
  uint64_t unreported_drops_ = 0;

  Duration clock_offset_ = 0;  // the file's time less the steady clock's
  Duration step_ = 0;          // noticed but not yet recorded
  Time step_noticed_ = 0;
};

}  // namespace mcscope::capture

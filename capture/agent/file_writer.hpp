// The thread that writes a capture file, and the queue in front of it.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "capture/agent/capture_file.hpp"
#include "capture/agent/recorder.hpp"

namespace mcscope::capture {

struct WriterLayout {
  std::optional<wire::LinkType> link;  // of the packets, if there are any
  uint32_t producers = 1;
  std::optional<int> cpu;
  // Called on the writer's thread after it has begun each further file of a ring.
  std::function<void()> new_file;
  bool producers_can_wait = false;
  std::vector<std::string> notes;
};

// Any thread may call it. When the disk falls behind, callers wait: their own rings then overflow, and count.
class FileWriter final : public Recorder {
 public:
  // Creates the file, or throws Error.
  explicit FileWriter(const OutputOptions& output) : file_(output), ring_size_(output.ring_size) {}
  ~FileWriter() override;

  // Fills in host, boot_id and version. Call it before all else.
  void start(wire::CaptureStart start, Time time, WriterLayout layout);

  void record_frame(Time time, Bytes frame) override;
  void record_mad(const TappedMad& mad) override;
  // For bulk that must not hold up the packets: it waits until little else does.
  void record_when_idle(Bytes frame);
  void record_drops(Time time, wire::CaptureDrops drops);

  Chunk take_chunk();
  // Whether chunks are plentiful enough to hand over one that is not full.
  bool keeping_up();
  // `chunk` may be Chunk{}.
  void hand_over(uint32_t producer, const Chunk& chunk, Time vouched);

  // Returns once all that was handed over has been written. A ring begins no further file after that, so
  // what `new_file` calls may go.
  void end_ring();
  // Writes all that is left and closes the file.
  void finish(const std::string& reason);

  const std::string& name() const { return file_.name(); }
  Totals totals();
  // Why nothing more can be written; empty while all is well.
  std::string failure();

 private:
  void run();
  std::unique_lock<std::mutex> wait_for_room(size_t most);

  CaptureFile file_;
  uint64_t ring_size_;
  std::function<void()> new_file_;
  bool producers_can_wait_ = false;
  std::string description_;
  uint32_t event_interface_ = 0;

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable room_;  // in the batch
  std::condition_variable chunk_back_;
  std::unique_ptr<ChunkPool> pool_;
  std::deque<Handover> handovers_;
  Batch batch_;
  std::map<std::string, uint32_t> tapped_interfaces_;
  enum class Ring { turns, ending, ended } ring_ = Ring::turns;
  std::optional<std::string> finish_reason_;
  Totals totals_;
  std::string failure_;
  std::thread thread_;
};

}  // namespace mcscope::capture

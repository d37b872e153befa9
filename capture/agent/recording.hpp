// A capture file for commands that record events and tapped MADs but no packets.
#pragma once

#include <memory>

#include "capture/agent/output_file.hpp"
#include "capture/agent/recorder.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::capture {

class FileWriter;

// Any thread may call it. What is recorded reaches the file within a second.
class Recording : public Recorder {
 public:
  // Creates the file, or throws Error. Nothing is watched until start().
  explicit Recording(const OutputOptions& output);
  // Finishes quietly if finish() was not called, and removes a file that was never started.
  ~Recording() override;

  // Writes the CaptureStart, with host, boot_id and version filled in. Call it before recording anything.
  void start(wire::CaptureStart start, Time time = wall_clock());

  void record_frame(Time time, Bytes frame) override;
  void record_mad(const TappedMad& mad) override;

  // A blind interval; without `count` if nobody counted.
  void drops(Time from, Time until, std::optional<uint64_t> count, const std::string& reason);
  // Vouches that all up to `time` has been recorded or reported as drops. Call it at least once a second.
  void progress(Time time = wall_clock());
  // Writes the last CaptureProgress and closes the file. Throws Error if any write has failed.
  void finish(const std::string& reason, Time time = wall_clock());

  // With %h replaced.
  const std::string& path() const;

 private:
  std::unique_ptr<FileWriter> writer_;
};

}  // namespace mcscope::capture

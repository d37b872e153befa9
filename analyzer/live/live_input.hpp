// One stream of a live analysis, from its bytes to its digests.
#pragma once

#include "analyzer/digest/file_digester.hpp"
#include "base/descriptor.hpp"
#include "wire/events/kept.hpp"

namespace mcscope::analyzer {

class LiveInput {
 public:
  struct Origin {
    std::string name;
    Descriptor descriptor;  // none if the blocks are given
  };
  using KeptHandler = std::function<void(const std::string& name, wire::KeptPackets)>;

  LiveInput(InputId id, Origin origin, const Options& options, Spool& spool, const KeptHandler& kept);
  ~LiveInput();

  // Both throw Error. The first takes some of what waits at the descriptor.
  void read(Time now);
  void take_blocks(Bytes blocks, Time now);
  void end();
  // Once for each pass, at which the time was `now`.
  void note_progress(Time now);

  const std::string& name() const { return origin_.name; }
  int descriptor() const { return origin_.descriptor.get(); }
  bool ended() const { return ended_; }
  bool has_backlog() const { return has_backlog_; }
  FileDigester& digester() { return digester_; }
  const FileDigester& digester() const { return digester_; }
  // The point's name by its own records; empty until they have come, and for another tool's stream.
  std::string label() const;
  // Whether every recording in it has its final record.
  bool closed() const;
  // Of a stream that only says why a host delivers nothing.
  const std::optional<std::string>& failure() const { return failure_; }
  // Up to when it has told all, on its digests' clock; kAlways at first.
  Time progress() const;
  Time progressed_at() const { return progressed_at_; }
  // What was added to its stamps, to bring them near the watch's own clock.
  Duration shift() const { return shift_; }

  // About how far its digests' clock is ahead of the watch's, by when they arrive.
  std::optional<Duration> lead() const { return lead_; }

 private:
  void digest(Time now);
  std::span<wire::ReadFrame> sift(std::span<wire::ReadFrame> frames);

  Origin origin_;
  const KeptHandler& kept_;
  FileDigester digester_;
  Buffer waiting_;  // the start of a block
  Bytes offered_;
  std::optional<wire::CaptureReader> reader_;
  wire::FrameBatch batch_;
  FlowCache flows_;
  std::optional<bool> is_pcapng_;
  std::optional<std::string> failure_;
  bool stamped_ = false;
  Duration shift_ = 0;
  std::optional<Duration> lead_;
  Time progress_ = kAlways;
  Time progressed_at_ = kAlways;
  bool has_backlog_ = false;
  bool ended_ = false;
};

}  // namespace mcscope::analyzer

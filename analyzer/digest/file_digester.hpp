// Sorts one input's frames into recordings.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "analyzer/core/options.hpp"
#include "analyzer/digest/digest.hpp"
#include "analyzer/digest/flow_cache.hpp"
#include "analyzer/digest/tap_clock.hpp"
#include "analyzer/input/inputs.hpp"
#include "wire/capture_reader.hpp"

namespace mcscope::analyzer {

class StoredDigests;

class FileDigester {
 public:
  FileDigester(InputId id, InputFile file, const Options& options, Spool& spool);
  ~FileDigester();

  // It may run beside add() and itself, with another cache. A cache serves one digester only.
  std::span<const DecodedFrame> decode(std::span<const wire::ReadFrame> frames, FlowCache& flows) const;
  // `interfaces` must hold the frames' own. Throws past a limit.
  void add(std::span<const wire::ReadFrame> frames, std::span<const DecodedFrame> decoded,
           const std::vector<wire::InterfaceInfo>& interfaces);
  // For a caller that adds very many frames, and looks at the digests only after it has turned this off
  // again.
  void allow_staging(bool allowed);
  // Takes what only the end of a file tells: its statistics, and where it is cut or damaged.
  void note_end(const wire::CaptureReader& reader, bool following);

  const InputFile& file() const { return file_; }
  Input summary() const;
  std::vector<std::string> warnings() const;
  // The same without the file's name.
  std::vector<std::string> problems() const;
  std::vector<const Digest*> digests() const;
  // Each with its capture: this one, or one that this file's stored digests were made of.
  std::vector<std::pair<const FileDigester*, const Digest*>> recordings() const;
  void change_digests(const std::function<void(Digest&)>& change);
  // Whether its recordings are the ports of a capture card.
  bool has_card_ports() const { return card_ports_; }
  size_t interface_count() const { return interface_count_; }

  // For such a capture, whose frames are not there.
  struct Restored {
    uint64_t packets = 0;
    uint64_t malformed = 0;
    bool cut_short = false;
    bool flattened = false;
    bool card_ports = false;
    std::vector<std::string> problems;
  };
  Digest& restore_recording(uint32_t interface);
  void restore(const Restored& totals);

 private:
  struct Route {
    RecordingBuilder* builder = nullptr;
    uint32_t device = 0;  // equal for equally named interfaces of different files
    bool tapped = false;
  };

  bool add_to_flow(const wire::ReadFrame& frame, const Flow& flow, const DecodedMessage& message);
  void add_frame(const wire::ReadFrame& frame, const DecodedFrame& decoded, const wire::Packet& packet,
                 const std::vector<wire::InterfaceInfo>& interfaces);
  void open_route(const wire::ReadFrame& frame, const std::vector<wire::InterfaceInfo>& interfaces,
                  bool starts_capture);
  void add_event(Route& route, const wire::ReadFrame& frame, const wire::Packet& packet, Time time);
  bool add_stored(const wire::ReadFrame& frame, const wire::Packet& packet,
                  const std::vector<wire::InterfaceInfo>& interfaces);
  std::vector<FileDigester*> stored_captures() const;
  Route& tap_route(const wire::TapStamp::Port& port, uint32_t interface);
  void share_among_tap_ports();
  RecordingBuilder& new_builder();

  InputId id_;
  InputFile file_;
  const Options& options_;
  Spool& spool_;
  std::vector<std::unique_ptr<RecordingBuilder>> builders_;
  std::map<std::string, RecordingBuilder*> builders_by_label_;
  std::vector<Route> routes_;
  uint32_t epoch_ = 1;  // counts on when what the flows have noted may no longer hold
  std::unique_ptr<StoredDigests> stored_;
  uint64_t stored_frames_ = 0;
  TapClock tap_clock_;
  std::map<wire::TapStamp::Port, Route> tap_routes_;
  std::atomic<bool> is_ours_ = false;  // so its UDP checksums will hardly be asked for
  size_t interface_count_ = 0;
  std::optional<uint32_t> own_section_;  // the last section that began with a CaptureStart
  uint64_t packets_ = 0;
  uint64_t malformed_ = 0;
  uint64_t restored_malformed_ = 0;
  uint64_t too_deep_ = 0;  // of the malformed
  uint64_t truncated_ = 0;
  std::map<wire::LinkType, uint64_t> unsupported_;
  std::vector<std::string> faults_;
  bool may_stage_ = false;
  bool cut_short_ = false;
  bool card_ports_ = false;
  bool flattened_ = false;
};

}  // namespace mcscope::analyzer

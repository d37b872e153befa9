// Writes what is new in one recording as updates of its stored digest.
#pragma once

#include <set>

#include "analyzer/digest/file_digester.hpp"
#include "analyzer/digest/stored/reducer.hpp"
#include "analyzer/digest/stored/update.hpp"
#include "analyzer/digest/stored/update_writer.hpp"

namespace mcscope::analyzer {

// Where a digest must keep more than it would.
struct Keeping {
  bool all = false;
  bool every_message = false;
  std::set<StreamKey> by_content;  // as `every_message`, for these streams
};

bool is_known_by_number(const StreamDigest& stream);

class RecordingWriter {
 public:
  // Up to this many packets, a recording is stored without any loss.
  static constexpr uint64_t kStoredWhole = 4096;

  // `interface` is the index that its own will have in the file.
  RecordingWriter(DigestOrigin origin, uint32_t interface, const Keeping& keeping, Buffer& out);

  // Appends blocks to `out`, and calls `drain` when that has grown large. What was written leaves the digest.
  void write(const FileDigester& file, Digest& digest, bool last, const std::function<void()>& drain);

 private:
  struct Stream {
    StreamReducer reducer;
    size_t markings = 0;
    uint64_t first_number = 0;
    uint64_t undecided = 0;  // arrivals that were written, and stay in the log until its feed is decided
    uint64_t updates = 0;
    bool has_feed = false;  // by its last feed state
  };

  void write_stream(uint32_t index, StreamDigest& stream, bool whole, bool last);
  void write_feed(uint32_t index, const StreamDigest& stream, bool whole, bool with_samples);
  void write_control(Digest& digest);
  void write_state(const FileDigester& file, Digest& digest, bool last);
  template <class T>
  void add(DigestItem item, T value);
  void end_update();

  DigestOrigin origin_;
  uint32_t interface_;
  const Keeping& keeping_;
  Buffer& out_;
  const std::function<void()>* drain_ = nullptr;
  std::optional<UpdateWriter> updates_;
  Time now_ = 0;
  Encoder update_;
  std::deque<Stream> streams_;
  size_t outgoing_ = 0;
  Time partial_until_ = kAlways;
};

}  // namespace mcscope::analyzer

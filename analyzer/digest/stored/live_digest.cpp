#include "analyzer/digest/stored/live_digest.hpp"

#include "analyzer/digest/stored/recording_writer.hpp"
#include "wire/events/kept.hpp"
#include "wire/handed_bytes.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {

struct LiveDigest::State {
  explicit State(const DigestOptions& given)
      : options(given.for_reading()),
        keeping{.every_message = given.every_message},
        file(0, {"the capture"}, options, spool) {}

  Options options;
  Keeping keeping;
  Spool spool{SIZE_MAX};
  FileDigester file;
  Bytes rest;
  std::optional<wire::CaptureReader> reader;
  wire::FrameBatch batch;
  FlowCache flows;
  Buffer out;
  std::deque<RecordingWriter> writers;
  Time vouched = kAlways;
  uint64_t unwritten = 0;
};

LiveDigest::LiveDigest(const DigestOptions& options) : state_(std::make_unique<State>(options)) {}

LiveDigest::~LiveDigest() = default;

Bytes LiveDigest::reduce(Bytes blocks) {
  // Bounds the memory at the highest rates.
  constexpr uint64_t kMostUnwritten = 1 << 20;
  constexpr uint64_t kInCache = 256;
  State& state = *state_;
  state.out.clear();
  state.rest = blocks;
  if (!state.reader) {
    state.reader.emplace(std::make_unique<wire::ByteStream>(state.file.file().path,
                                                            std::make_unique<wire::HandedBytes>(state.rest)));
    wire::pcapng::append_section(state.out);
  }
  while (state.reader->next_batch(state.batch, kInCache), !state.batch.frames.empty()) {
    // The packets that a watch has asked for go beside the digest.
    const std::span<wire::ReadFrame> read = std::span(state.batch.room).first(state.batch.frames.size());
    const std::span frames(read.begin(),
                           std::remove_if(read.begin(), read.end(), [&](const wire::ReadFrame& frame) {
                             const bool kept = frame.interface != 0 && wire::holds_kept_packets(frame);
                             if (kept) wire::pcapng::append_packet(state.out, 0, frame);
                             return kept;
                           }));
    state.file.add(frames, state.file.decode(frames, state.flows), *state.batch.interfaces);
    state.unwritten += state.batch.frames.size();
  }
  const std::vector<const Digest*> digests = state.file.digests();
  if (digests.empty()) return state.out;
  const bool closed = digests[0]->closed;
  if (std::exchange(state.vouched, digests[0]->vouched.to) == digests[0]->vouched.to && !closed &&
      state.unwritten < kMostUnwritten)
    return state.out;
  state.unwritten = 0;
  uint32_t index = 0;
  state.file.change_digests([&](Digest& digest) {
    if (index == state.writers.size())
      state.writers.emplace_back(DigestOrigin{}, index, state.keeping, state.out);
    state.writers[index++].write(state.file, digest, closed, [] {});
    digest.addresses.clear();
  });
  state.spool.turn_over();
  return state.out;
}

}  // namespace mcscope::analyzer

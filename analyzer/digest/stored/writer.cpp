#include "analyzer/digest/stored/writer.hpp"

#include <filesystem>

#include "analyzer/digest/read_ahead.hpp"
#include "analyzer/digest/stored/recording_writer.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "wire/byte_source.hpp"
#include "wire/events/kept.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

namespace fs = std::filesystem;

Options options_for(const DigestOptions& options) {
  return {.sequences = options.sequences, .keeps_chatter = true};
}

// The folders above it say nothing of the points, and may say much about the user.
fs::path shared_folder(const std::vector<OpenedInput>& captures) {
  const auto folder_of = [](const OpenedInput& capture) {
    return fs::absolute(capture.file.path).lexically_normal().parent_path();
  };
  fs::path shared = folder_of(captures[0]);
  for (const OpenedInput& capture : captures) {
    while (*folder_of(capture).lexically_relative(shared).begin() == "..") shared = shared.parent_path();
  }
  return shared;
}

// Its messages have no numbers, so they can be found on the wire only by their content.
bool shows_delivery(const Digest* digest) {
  return std::ranges::any_of(digest->streams,
                             [](const StreamDigest& stream) { return stream.kind != PlaceKind::wire; });
}

class HandedBlocks final : public wire::ByteSource {
 public:
  explicit HandedBlocks(Bytes& rest) : rest_(rest) {}

  size_t read(uint8_t* into, size_t size) override {
    size = std::min(size, rest_.size());
    std::copy_n(rest_.begin(), size, into);
    rest_ = rest_.subspan(size);
    consumed_ += size;
    return size;
  }
  uint64_t seek_towards(uint64_t /*offset*/) override {
    throw Error("a running capture cannot be read again");
  }
  uint64_t consumed() const override { return consumed_; }

 private:
  Bytes& rest_;
  uint64_t consumed_ = 0;
};

}  // namespace

DigestTotals write_digests(std::vector<OpenedInput> captures, const DigestOptions& options,
                           Progress& progress, const std::function<void(Bytes)>& write) {
  const Options reading = options_for(options);
  Spool spool;
  std::deque<FileDigester> files;
  for (const OpenedInput& capture : captures) {
    files.emplace_back(static_cast<InputId>(files.size()), capture.file, reading, spool);
    progress.total += capture.file.size;
  }
  in_parallel(files.size(), [&](size_t index) {
    std::optional<wire::CaptureReader>& reader = captures[index].reader;
    if (!reader) reader.emplace(captures[index].file.path);
    uint64_t reported = 0;
    digest_frames(*reader, files[index], UINT64_MAX, [&] {
      progress.done += reader->consumed() - std::exchange(reported, reader->consumed());
      if (progress.cancel) throw Cancelled();
    });
    files[index].note_end(*reader, false);
    reader.reset();
    if (files[index].summary().digest)
      throw Error(printable(files[index].file().path) + ": it is a digest already");
  });

  DigestTotals totals;
  bool every_message = options.every_message;
  for (const FileDigester& file : files) {
    totals.packets += file.summary().packets;
    totals.recordings += file.digests().size();
    std::ranges::copy(file.warnings(), std::back_inserter(totals.warnings));
    every_message = every_message || std::ranges::any_of(file.digests(), shows_delivery);
  }
  Buffer out;
  const std::function<void()> drain = [&] { write(out), out.clear(); };
  wire::pcapng::append_section(out);
  const fs::path folder = shared_folder(captures);
  uint32_t interface = 0;
  for (uint32_t capture = 0; capture < files.size(); ++capture) {
    const InputFile& input = files[capture].file();
    const DigestOrigin origin{
        .path = input.size == 0
                    ? ""
                    : fs::absolute(input.path).lexically_normal().lexically_relative(folder).string(),
        .given_name = input.given_name,
        .capture = capture,
        .recordings = static_cast<uint32_t>(totals.recordings)};
    files[capture].change_digests([&](Digest& digest) {
      RecordingWriter(origin, interface++, every_message, out).write(files[capture], digest, true, drain);
    });
  }
  drain();
  return totals;
}

struct LiveDigest::State {
  explicit State(const DigestOptions& given)
      : options(options_for(given)),
        every_message(given.every_message),
        file(0, {"the capture"}, options, spool) {}

  Options options;
  bool every_message;
  Spool spool{SIZE_MAX};
  FileDigester file;
  Bytes rest;
  std::optional<wire::CaptureReader> reader;
  wire::FrameBatch batch;
  std::vector<DecodedFrame> decoded;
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
                                                            std::make_unique<HandedBlocks>(state.rest)));
    state.decoded.resize(kInCache);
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
    state.file.decode(frames, state.decoded);
    state.file.add(frames, state.decoded, *state.batch.interfaces);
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
      state.writers.emplace_back(DigestOrigin{}, index, state.every_message, state.out);
    state.writers[index++].write(state.file, digest, closed, [] {});
    digest.addresses.clear();
  });
  state.spool.turn_over();
  return state.out;
}

}  // namespace mcscope::analyzer

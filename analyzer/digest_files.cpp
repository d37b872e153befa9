#include "analyzer/digest_files.hpp"

#include <filesystem>

#include "analyzer/align/points.hpp"
#include "analyzer/digest/read_ahead.hpp"
#include "analyzer/digest/stored/recording_writer.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

namespace fs = std::filesystem;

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

// What these captures need in order to be compared with each other.
Keeping keeping_for(const std::deque<FileDigester>& files, const Options& options, bool every_message) {
  Keeping keeping{.every_message = every_message};
  std::vector<const FileDigester*> all;
  for (const FileDigester& file : files) all.push_back(&file);
  for (const NamedDigest& recording : name_digests(all, options)) {
    // Copies and overlapping cuts are known by their exact stamps.
    keeping.all = keeping.all || recording.copy_of != nullptr || recording.repeats_until != kAlways;
    for (const StreamDigest& stream : recording.digest->streams) {
      if (!is_known_by_number(stream) && !(stream.feed && stream.feed->is_undecided()))
        keeping.by_content.insert(stream.stream);
    }
  }
  return keeping;
}

}  // namespace

DigestTotals write_digests(std::vector<OpenedInput> captures, const DigestOptions& options,
                           Progress& progress, const std::function<void(Bytes)>& write) {
  const Options reading = options.for_reading();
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
  for (const FileDigester& file : files) {
    totals.packets += file.summary().packets;
    totals.recordings += file.digests().size();
    std::ranges::copy(file.warnings(), std::back_inserter(totals.warnings));
  }
  const Keeping keeping = keeping_for(files, reading, options.every_message);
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
      RecordingWriter(origin, interface++, keeping, out).write(files[capture], digest, true, drain);
    });
  }
  drain();
  return totals;
}

}  // namespace mcscope::analyzer

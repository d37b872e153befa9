#include "tests/unit/everyday/filing.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <span>

#include "base/error.hpp"

namespace mcscope::test {
namespace {

using Frames = std::span<const Recording::Frame>;

Buffer pcap_of(const Recording& recording, Frames frames) {
  Buffer file;
  const auto put = [&](std::initializer_list<uint32_t> words) {
    for (const uint32_t word : words) {
      file.resize(file.size() + 4);
      store(&file[file.size() - 4], word);
    }
  };
  put({recording.microseconds ? 0xa1b2c3d4 : 0xa1b23c4d, 0x00040002, 0, 0, recording.snap_length,
       static_cast<uint32_t>(recording.link)});
  for (const auto& [time, bytes] : frames) {
    const auto size = static_cast<uint32_t>(bytes.size());
    const uint32_t held = std::min(size, recording.snap_length);
    put({static_cast<uint32_t>(time / kSecond),
         static_cast<uint32_t>(time % kSecond / (recording.microseconds ? kMicrosecond : 1)), held, size});
    append(file, Bytes(bytes).first(held));
  }
  return file;
}

using Files = std::vector<std::pair<std::string, Buffer>>;

void save(const std::filesystem::path& path, Bytes bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  if (!file.flush()) throw os_error(path.string());
}

Buffer packed(const Files& files, int format, int filter) {
  const std::unique_ptr<archive, decltype(&archive_write_free)> writer(archive_write_new(),
                                                                       archive_write_free);
  const auto check = [&](int64_t result) {
    if (result < 0) throw Error(archive_error_string(writer.get()));
  };
  size_t size = 1 << 16;
  for (const auto& [name, bytes] : files) size += 2 * bytes.size() + 2048;
  Buffer out(size);
  check(archive_write_set_format(writer.get(), format));
  check(archive_write_add_filter(writer.get(), filter));
  if (filter == ARCHIVE_FILTER_XZ) check(archive_write_set_options(writer.get(), "compression-level=0"));
  check(archive_write_set_bytes_in_last_block(writer.get(), 1));
  check(archive_write_open_memory(writer.get(), out.data(), out.size(), &size));
  for (const auto& [name, bytes] : files) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_size(entry.get(), std::ssize(bytes));
    check(archive_write_header(writer.get(), entry.get()));
    check(archive_write_data(writer.get(), bytes.data(), bytes.size()));
  }
  check(archive_write_close(writer.get()));
  out.resize(size);
  return out;
}

// `tcpdump -G` cuts between two stamps; editcap's parts may overlap.
Files cut_carelessly(const Recording& recording, const std::string& name, Dice& dice) {
  const Frames frames = recording.frames;
  const bool sorted =
      name == recording.name + ".pcap" && std::ranges::is_sorted(frames, {}, &Recording::Frame::time);
  const bool rotated = sorted && dice.happens(8, recording.name + " is rotated by time");
  if (!rotated && !(sorted && dice.happens(6, recording.name + " is in overlapping parts")))
    return {{name, pcap_of(recording, frames)}};
  Files parts;
  const size_t count = dice.among<size_t>({2, 3, 4});
  for (size_t part = 0, from = 0; part < count && from < frames.size(); ++part) {
    size_t to = std::max(from + 1, frames.size() * (part + 1) / count);
    while (to < frames.size() && frames[to].time == frames[to - 1].time) ++to;
    const size_t overlap = rotated ? 0 : std::min(from, static_cast<size_t>(dice.number(2, 8)));
    parts.emplace_back(rotated ? fmt::format("{}-20270115-08000{}.pcap", recording.name, part)
                               : fmt::format("{}-part{}.pcap", recording.name, part + 1),
                       pcap_of(recording, frames.subspan(from - overlap, to - from + overlap)));
    from = to;
  }
  return parts;
}

void compress_carelessly(Files& files, const std::string& host, Dice& dice) {
  using Packer = std::pair<const char*, int>;
  const auto [suffix, filter] = dice.among<Packer>({{".gz", ARCHIVE_FILTER_GZIP},
                                                    {".xz", ARCHIVE_FILTER_XZ},
                                                    {".bz2", ARCHIVE_FILTER_BZIP2},
                                                    {".lz4", ARCHIVE_FILTER_LZ4},
                                                    {".zst", ARCHIVE_FILTER_ZSTD}});
  if (!dice.happens(15, host + " is " + suffix)) return;
  const Files plain = files;
  for (auto& file : files) file = {file.first + suffix, packed({file}, ARCHIVE_FORMAT_RAW, filter)};
  if (dice.happens(50, "beside the plain file")) files.insert(files.end(), plain.begin(), plain.end());
}

void merge_carelessly(Recording& recording, Dice& dice) {
  std::vector<Recording::Frame>& frames = recording.frames;
  const std::vector<Recording::Frame> whole = frames;
  if (dice.happens(6, recording.name + " is merged with itself")) {
    frames.insert(frames.end(), whole.begin(), whole.end());
    std::ranges::stable_sort(frames, {}, &Recording::Frame::time);
  } else if (dice.happens(6, recording.name + " is two overlapping cuts, appended")) {
    const int64_t second = dice.number(0, std::ssize(whole) / 2);
    frames.resize(static_cast<size_t>(dice.number(second + 2, std::ssize(whole))));
    frames.insert(frames.end(), whole.begin() + second, whole.end());
  }
}

}  // namespace

void file_carelessly(std::vector<Recording> recordings, Dice& dice, const std::filesystem::path& folder) {
  const bool as_extension = dice.happens(10, "hosts are extensions");
  const bool in_folders = !as_extension && dice.happens(10, "hosts are folders");
  Files all;
  for (Recording& recording : recordings) {
    merge_carelessly(recording, dice);
    const std::string& host = recording.name;
    Files files = cut_carelessly(recording,
                                 as_extension ? "feed.pcap." + host
                                 : in_folders ? host + "/feed.pcap"
                                              : host + ".pcap",
                                 dice);
    compress_carelessly(files, host, dice);
    all.insert(all.end(), files.begin(), files.end());
  }
  if (dice.happens(5, "in a tar file")) {
    all = {{"all.tar.gz", packed(all, ARCHIVE_FORMAT_TAR_USTAR, ARCHIVE_FILTER_GZIP)}};
  } else if (dice.happens(5, "in a zip file")) {
    all = {{"all.zip", packed(all, ARCHIVE_FORMAT_ZIP, ARCHIVE_FILTER_NONE)}};
  }
  for (const auto& [name, bytes] : all) save(folder / name, bytes);
}

}  // namespace mcscope::test

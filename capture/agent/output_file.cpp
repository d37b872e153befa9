#include "capture/agent/output_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/utsname.h>
#include <zstd.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::capture {
namespace {

constexpr size_t kStampDigits = 14;

std::string expand(std::string_view pattern) {
  std::string path;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view pair = pattern.substr(at, 2);
    path += pair == "%h" ? host_name() : std::string(1, pattern[at]);
    if (pair == "%h" || pair == "%%") ++at;
  }
  return path;
}

// A ring's files are named as dumpcap's are: the number and the time go before the extensions.
size_t stem_size(std::string_view path) {
  if (path.ends_with(".zst")) path.remove_suffix(4);
  for (const std::string_view extension : {".pcapng", ".pcap"}) {
    if (path.ends_with(extension)) return path.size() - extension.size();
  }
  return path.size();
}

std::string ring_path(const std::string& path, uint64_t number) {
  const time_t now = std::time(nullptr);
  tm parts{};
  std::array<char, kStampDigits + 1> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d%H%M%S", gmtime_r(&now, &parts));
  const size_t stem = stem_size(path);
  return fmt::format("{}_{:05}_{}{}", path.substr(0, stem), number, stamp.data(), path.substr(stem));
}

std::optional<uint64_t> ring_number(std::string_view ring_name, std::string_view name) {
  const size_t stem = stem_size(ring_name);
  if (name.size() <= ring_name.size() || !name.starts_with(ring_name.substr(0, stem)) ||
      !name.ends_with(ring_name.substr(stem))) {
    return std::nullopt;
  }
  const auto parts = split(name.substr(stem, name.size() - ring_name.size()), '_');
  const bool fits = parts.size() == 3 && parts[0].empty() && parts[2].size() == kStampDigits;
  return fits && parse_number(parts[2]) ? parse_number(parts[1]) : std::nullopt;
}

}  // namespace

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

OutputFile::OutputFile(const OutputOptions& options)
    : options_(options), compressor_(nullptr, ZSTD_freeCCtx) {
  if (options.sink) return;
  options_.path = expand(options.path);
  // Under a launcher, no one host can make the folder for the others. A missing mount above it stays an
  // error.
  if (options.path.find("%h") != std::string::npos) {
    const std::filesystem::path folder = std::filesystem::path(name()).parent_path();
    std::error_code left_to_open;
    if (!folder.has_parent_path() || std::filesystem::is_directory(folder.parent_path(), left_to_open))
      make_folder(folder);
  }
  if (name().ends_with(".zst")) {
    compressor_.reset(ZSTD_createCCtx());
    if (!compressor_) throw std::bad_alloc();
  }
  if (options_.ring_size != 0) {
    if (name() == "-") throw Error("a ring needs files: it cannot go to standard output");
    find_earlier_ring();
    open(ring_path(name(), ++ring_number_));
  } else if (name() == "-") {
    output_.path = "standard output";
    if (isatty(STDOUT_FILENO) != 0) throw Error("standard output is a terminal: pipe it, or give -w a file");
    output_.file.reset(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
    if (!output_.file) throw os_error(output_.path);
  } else {
    open(name());
  }
}

OutputFile::~OutputFile() {
  if (output_.created && size_ == 0) unlink(output_.path.c_str());
}

// Numbering goes on after an earlier run's files. Only --force lets them expire with the new ones.
void OutputFile::find_earlier_ring() {
  const std::filesystem::path path = name();
  std::multimap<uint64_t, std::string> earlier;
  std::error_code left_to_open;
  for (const auto& entry :
       std::filesystem::directory_iterator(path.has_parent_path() ? path.parent_path() : ".", left_to_open)) {
    const auto number = ring_number(path.filename().native(), entry.path().filename().native());
    if (number) earlier.emplace(*number, entry.path());
  }
  for (const auto& [number, file] : earlier) {
    ring_number_ = number;
    if (options_.force) ring_.push_back(file);
  }
}

void OutputFile::open(const std::string& path) {
  output_ = Output(path, Holds::packets, options_.force);
  size_ = sent_to_disk_ = 0;
}

void OutputFile::open_next() {
  close();
  ring_.push_back(output_.path);
  for (; options_.ring_files != 0 && ring_.size() >= options_.ring_files; ring_.pop_front()) {
    unlink(ring_.front().c_str());
  }
  open(ring_path(name(), ++ring_number_));
}

void OutputFile::close() {
  if (!options_.sink) output_.close();
}

// Each write is a whole zstd frame, so a file whose writer was killed is complete as far as it goes.
Bytes OutputFile::compress(Bytes plain) {
  compressed_.resize(std::max(compressed_.size(), ZSTD_compressBound(plain.size())));
  const size_t size = ZSTD_compressCCtx(compressor_.get(), compressed_.data(), compressed_.size(),
                                        plain.data(), plain.size(), 1);
  if (ZSTD_isError(size) != 0) throw Error(output_.path + ": " + ZSTD_getErrorName(size));
  return {compressed_.data(), size};
}

void OutputFile::write(Bytes blocks) {
  if (blocks.empty()) return;
  if (options_.copy) options_.copy(blocks);
  if (options_.sink) {
    total_size_ += blocks.size();
    return options_.sink(blocks);
  }
  if (options_.new_reducer) {
    if (size_ == 0) reduce_ = options_.new_reducer();
    if (blocks = reduce_(blocks); blocks.empty()) return;
  }
  if (size_ == 0) output_.clear();
  const Bytes bytes = compressor_ ? compress(blocks) : blocks;
  for (Bytes rest = bytes; !rest.empty();) {
    const ssize_t written = ::write(output_.file.get(), rest.data(), rest.size());
    if (written >= 0) {
      rest = rest.subspan(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = output_.file.get(), .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (const int code = errno; code != EINTR) {
      const auto end = static_cast<off_t>(size_);
      if (!output_.regular || ftruncate(output_.file.get(), end) != 0 ||
          lseek(output_.file.get(), end, SEEK_SET) < 0)
        output_.file.reset();
      throw os_error(output_.path, code);
    }
  }
  size_ += bytes.size();
  total_size_ += bytes.size();
  if (output_.regular) write_behind();
}

// Left alone, the kernel lets gigabytes of dirty pages push the host's applications out of the page cache,
// and then stalls the writer for seconds. So each stretch goes to the disk at once, and leaves the cache soon
// after.
void OutputFile::write_behind() {
  constexpr off_t kStretch = 8 << 20;
  constexpr off_t kInFlight = 8 * kStretch;
  for (; size_ - sent_to_disk_ >= kStretch; sent_to_disk_ += kStretch) {
    const auto at = static_cast<off_t>(sent_to_disk_);
    sync_file_range(output_.file.get(), at, kStretch, SYNC_FILE_RANGE_WRITE);
    if (at < kInFlight) continue;
    const bool failed =
        sync_file_range(output_.file.get(), at - kInFlight, kStretch, SYNC_FILE_RANGE_WAIT_BEFORE) != 0;
    if (failed && (errno == EIO || errno == ENOSPC)) throw os_error(output_.path);
    posix_fadvise(output_.file.get(), at - kInFlight, kStretch, POSIX_FADV_DONTNEED);
  }
}

}  // namespace mcscope::capture

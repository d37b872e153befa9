#include "analyzer/intake/spool.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstdlib>

#include "wire/error.hpp"

namespace mcscope::analyzer {
namespace {

// /var/tmp comes before /tmp because it is rarely in memory.
Descriptor open_nameless_file() {
  for (const char* folder : {static_cast<const char*>(std::getenv("TMPDIR")), "/var/tmp", "/tmp"}) {
    if (folder == nullptr) continue;
    Descriptor file(open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    if (file) return file;
  }
  return {};
}

// Aligned for any record, which a shared array of bytes made in one piece is not.
ChunkLog::Memory allocate(size_t size) { return std::make_unique_for_overwrite<uint8_t[]>(size); }

}  // namespace

std::optional<uint64_t> Spool::put(Bytes bytes) {
  if (kept_bytes_ < kKeptInMemory) {
    kept_bytes_ += bytes.size();
    return std::nullopt;
  }
  static std::atomic<size_t> threads = 0;
  thread_local const size_t index = threads++ % kFiles;
  File& file = files_[index];
  std::call_once(file.opened, [&] { file.descriptor = open_nameless_file(); });
  const uint64_t offset = file.size.fetch_add(bytes.size());
  const ssize_t written =
      pwrite(file.descriptor.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  // Without room on disk the analysis still succeeds, in more memory.
  if (written != static_cast<ssize_t>(bytes.size())) return std::nullopt;
  return uint64_t{index} << kFileShift | offset;
}

void Spool::get(uint64_t offset, std::span<uint8_t> into) const {
  const int file = files_[offset >> kFileShift].descriptor.get();
  const auto position = static_cast<off_t>(offset & ((uint64_t{1} << kFileShift) - 1));
  if (TEMP_FAILURE_RETRY(pread(file, into.data(), into.size(), position)) !=
      static_cast<ssize_t>(into.size())) {
    throw os_error("the analysis's temporary file");
  }
}

void ChunkLog::make_room(size_t size) {
  const size_t full = spool_->crowded() ? 2 << 10 : 64 << 10;
  size_t wanted = std::max<size_t>({capacity_ * 4, used_ + size, 256});
  if (capacity_ >= full && used_ > 0) {
    const auto offset = spool_->put({open_.get(), used_});
    sealed_.push_back({sealed_bytes_, offset.value_or(0), offset ? nullptr : open_});
    sealed_bytes_ += std::exchange(used_, 0);
    if (open_.use_count() == 1 && size <= capacity_) return;
    wanted = std::max(capacity_, size);
  }
  Memory larger = allocate(wanted);
  std::copy_n(open_.get(), used_, larger.get());
  open_ = std::move(larger);
  spool_->count_open_bytes(wanted - std::exchange(capacity_, wanted));
}

void ChunkLog::load(uint64_t offset, Piece& piece) const {
  if (offset >= sealed_bytes_) {
    piece = {{open_.get(), used_}, sealed_bytes_, open_};
    return;
  }
  const auto next = std::partition_point(sealed_.begin(), sealed_.end(),
                                         [&](const Sealed& s) { return s.start <= offset; });
  const Sealed& sealed = next[-1];
  const size_t size = (next == sealed_.end() ? sealed_bytes_ : next->start) - sealed.start;
  if (sealed.kept) {
    piece = {{sealed.kept.get(), size}, sealed.start, sealed.kept};
    return;
  }
  if (piece.own_capacity < size || piece.memory.use_count() != 1) {
    piece.memory = allocate(size);
    piece.own_capacity = size;
  }
  spool_->get(sealed.spool_offset, {piece.memory.get(), size});
  piece.bytes = {piece.memory.get(), size};
  piece.start = sealed.start;
}

}  // namespace mcscope::analyzer

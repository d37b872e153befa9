#include "analyzer/digest/spool.hpp"

#include <algorithm>
#include <cstdlib>

#include "analyzer/digest/packing.hpp"
#include "base/error.hpp"
#include "base/output.hpp"

namespace mcscope::analyzer {
namespace {

// Aligned for any record, which a shared array of bytes made in one piece is not.
ChunkLog::Memory allocate(size_t size) { return std::make_unique_for_overwrite<uint8_t[]>(size); }

uint8_t* room_for_packed(size_t size) {
  thread_local Buffer room;
  if (room.size() < size + kPackingSlack) room.resize(size + kPackingSlack);
  return room.data();
}

}  // namespace

bool Spool::has_room_in_memory(size_t size) {
  if (kept_bytes_ >= kept_in_memory_) return false;
  kept_bytes_ += size;
  return true;
}

std::optional<Spool::Stored> Spool::put(Bytes bytes, bool passing) {
  static std::atomic<size_t> threads = 0;
  thread_local const size_t index = threads++ % kFiles;
  std::unique_lock lock(opening_);
  std::shared_ptr<File>& slot = passing ? passing_[index] : lasting_;
  if (!slot) (slot = std::make_shared<File>())->descriptor = nameless_file();
  const std::shared_ptr<File> file = slot;
  lock.unlock();
  const uint64_t offset = file->size.fetch_add(bytes.size());
  const ssize_t written =
      pwrite(file->descriptor.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  // Without room on disk the analysis still succeeds, in more memory.
  if (written != static_cast<ssize_t>(bytes.size())) return std::nullopt;
  return Stored{file, offset};
}

void Spool::turn_over() {
  const std::scoped_lock lock(opening_);
  passing_ = {};
  open_bytes_ = 0;
  if (!renewed_) return;
  kept_bytes_ = 0;
  lasting_.reset();
}

void Spool::Stored::get(std::span<uint8_t> into) const {
  if (TEMP_FAILURE_RETRY(pread(file->descriptor.get(), into.data(), into.size(),
                               static_cast<off_t>(offset))) != static_cast<ssize_t>(into.size())) {
    throw os_error("the analysis's temporary file");
  }
}

void ChunkLog::seal() {
  Sealed sealed{.start = sealed_bytes_, .kept = open_};
  if (!spool_->has_room_in_memory(used_)) {
    Bytes bytes(open_.get(), used_);
    uint8_t* const packed = packs_ ? room_for_packed(used_) : nullptr;
    sealed.packed_size = packs_ ? pack_records(bytes, packed) : 0;
    if (sealed.packed_size != 0) bytes = {packed, sealed.packed_size};
    if (auto stored = spool_->put(bytes, packs_)) {
      sealed.stored = std::move(*stored);
      sealed.kept = nullptr;
    }
  }
  sealed_.push_back(std::move(sealed));
  sealed_bytes_ += std::exchange(used_, 0);
}

void ChunkLog::close() {
  constexpr size_t kWorthSealing = 1 << 10;
  if (!spool_->crowded() || capacity_ < kWorthSealing) return;
  if (used_ != 0) seal();
  open_.reset();
  capacity_ = 0;
}

[[gnu::noinline]] void ChunkLog::make_room(size_t size) {
  const size_t full = spool_->crowded() ? 2 << 10 : 64 << 10;
  size_t wanted = std::max<size_t>({capacity_ * (capacity_ < 1024 ? 2 : 4), used_ + size, 128});
  if (capacity_ >= full && used_ > 0) {
    seal();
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
  if (sealed.packed_size == 0) {
    sealed.stored.get({piece.memory.get(), size});
  } else {
    uint8_t* const packed = room_for_packed(sealed.packed_size);
    sealed.stored.get({packed, sealed.packed_size});
    unpack_records(packed, {piece.memory.get(), size});
  }
  piece.bytes = {piece.memory.get(), size};
  piece.start = sealed.start;
}

}  // namespace mcscope::analyzer

// Append-only logs whose older parts move to a temporary file, so that memory does not grow with a capture's
// length.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace mcscope::analyzer {

// The storage that all logs of an analysis share. Its files are made only when memory runs over.
class Spool {
 public:
  // It has no name, and goes when the last piece in it does.
  struct File {
    Descriptor descriptor;
    std::atomic<uint64_t> size = 0;
  };
  struct Stored {
    std::shared_ptr<const File> file;
    uint64_t offset = 0;
    void get(std::span<uint8_t> into) const;
  };

  // With `renewed`, all its logs are written anew now and then, and each turn_over() frees the room.
  explicit Spool(size_t kept_in_memory = 8 << 20, bool renewed = false)
      : kept_in_memory_(kept_in_memory), renewed_(renewed) {}

  // If so, they count as kept from now on.
  bool has_room_in_memory(size_t size);
  // Nothing if the caller should keep them. What is `passing` will be dropped behind the watermark.
  std::optional<Stored> put(Bytes bytes, bool passing);
  // Passing pieces go to new files from now on, so that the old ones can go.
  void turn_over();
  // Logs report the size of their open ends, and keep them shorter when there are very many.
  void count_open_bytes(size_t size) { open_bytes_ += size; }
  bool crowded() const { return open_bytes_ > kCrowded; }

 private:
  static constexpr size_t kCrowded = 24 << 20;
  // Writers to one file wait for each other, so each thread has its own.
  static constexpr size_t kFiles = 8;

  size_t kept_in_memory_;
  bool renewed_;
  std::atomic<size_t> kept_bytes_ = 0;
  std::atomic<size_t> open_bytes_ = 0;
  std::mutex opening_;
  std::array<std::shared_ptr<File>, kFiles> passing_;
  std::shared_ptr<File> lasting_;
};

// A copy is a snapshot: it can be read on other threads while the original grows.
class ChunkLog {
 public:
  using Memory = std::shared_ptr<uint8_t[]>;

  // A piece of the log. Its memory is reused for the next piece unless someone holds a copy.
  struct Piece {
    Bytes bytes;
    uint64_t start = 0;  // its offset in the log
    Memory memory;
    size_t own_capacity = 0;
  };

  // `packs` is for a log whose records all have kPackedRecordSize.
  explicit ChunkLog(Spool& spool, bool packs = false) : spool_(&spool), packs_(packs) {}

  // Room for a record, which is never split between pieces.
  uint8_t* extend(size_t size) {
    uint8_t* const room = reserve(size);
    commit(size);
    return room;
  }
  // The same in two steps.
  uint8_t* reserve(size_t size) {
    if (capacity_ - used_ < size) [[unlikely]]
      make_room(size);
    return open_.get() + used_;
  }
  void commit(size_t size) { used_ += size; }
  // Among very many logs, one that will not grow gives up the room at its end.
  void close();
  const uint8_t* open_end() const { return open_.get() + used_; }
  Spool& spool() const { return *spool_; }
  uint64_t size() const { return sealed_bytes_ + used_; }
  // Loads the piece that holds `offset`, which is below size().
  void load(uint64_t offset, Piece& piece) const;

 private:
  struct Sealed {
    uint64_t start;
    Spool::Stored stored;
    size_t packed_size;  // 0 if it is stored as it is
    Memory kept;
  };

  void make_room(size_t size);
  void seal();

  Spool* spool_;
  Memory open_;
  size_t used_ = 0;
  size_t capacity_ = 0;
  uint64_t sealed_bytes_ = 0;
  std::vector<Sealed> sealed_;
  bool packs_;
};

}  // namespace mcscope::analyzer

// A file, pipe, archive's member or piece of memory, read through a window and decompressed.
#pragma once

#include <memory>
#include <string>

#include "base/bytes.hpp"

namespace mcscope::wire {

class ByteSource;

class ByteStream {
 public:
  // Past its first 256 MiB, a stream may not expand by more than this. Real captures stay below 2,000.
  static constexpr uint64_t kMaxExpansion = 10'000;

  // "-" is standard input. Throws Error.
  explicit ByteStream(const std::string& path);
  ByteStream(std::string name, Bytes memory);
  ByteStream(std::string name, std::unique_ptr<ByteSource> source);
  ~ByteStream();

  // At least `size` bytes, unless the stream has no more for now. Valid until the next peek.
  Bytes peek(size_t size) {
    if (end_ - begin_ < size) fill(size);
    return {window_.get() + begin_, end_ - begin_};
  }
  // At most what peek() gave.
  void skip(size_t size) { begin_ += size; }
  // What peek() last gave stays valid for as long as this is kept. It must not be dropped during a peek.
  std::shared_ptr<const void> hold() const { return window_; }

  const std::string& name() const { return name_; }
  bool compressed() const { return compressed_; }
  uint64_t offset() const { return window_offset_ + begin_; }
  // Of the file itself, before decompression.
  uint64_t consumed() const;
  // Why the compressed data stop early; empty if they do not.
  std::string fault() const;
  // Throws for a pipe.
  void seek(uint64_t offset);
  // Gives back the window's memory at the end of a file.
  void rest();

 private:
  void detect_compression();
  void fill(size_t size);
  void grow(size_t most);
  void move_to_front();

  std::string name_;
  std::unique_ptr<ByteSource> source_;
  bool compressed_ = false;
  std::shared_ptr<uint8_t[]> window_;
  std::vector<std::shared_ptr<uint8_t[]>> earlier_windows_;  // that were held; all have `capacity_`
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
  uint64_t window_offset_ = 0;
};

// What a file that starts like this is: "a PNG image", "text", "empty".
std::string describe_content(Bytes start);
bool looks_like_text(Bytes start);
bool has_magic(Bytes bytes, std::string_view magic, size_t at = 0);

}  // namespace mcscope::wire

#include "wire/byte_stream.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "wire/archive.hpp"

namespace mcscope::wire {

bool has_magic(Bytes bytes, std::string_view magic, size_t at) {
  return bytes.size() >= at + magic.size() && std::memcmp(bytes.data() + at, magic.data(), magic.size()) == 0;
}

void check_expansion(const std::string& name, uint64_t produced, uint64_t consumed) {
  if (produced <= (256U << 20) || produced / ByteStream::kMaxExpansion <= consumed) return;
  throw Error(fmt::format(
      "{}: expands more than {} times, which no capture does; decompress it yourself if it is one", name,
      ByteStream::kMaxExpansion));
}

namespace {

using namespace std::string_view_literals;

// Small enough to stay in the second-level cache between the kernel's copy and our reading.
constexpr size_t kWindowSize = 192 << 10;
constexpr size_t kFirstWindowSize = 2 << 10;

// Read rather than mapped: a mapped file that shrinks kills its reader.
class FileSource final : public ByteSource {
 public:
  FileSource(const std::string& path, std::string name)
      : name_(std::move(name)),
        file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (!file_) throw os_error(name_);
  }

  size_t read(uint8_t* into, size_t size) override {
    const ssize_t got = TEMP_FAILURE_RETRY(::read(file_.get(), into, size));
    if (got < 0) throw os_error(fmt::format("{}: at byte {}", name_, position_));
    position_ += got;
    return got;
  }
  uint64_t seek_towards(uint64_t offset) override {
    if (lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET) < 0) throw os_error(name_);
    return position_ = offset;
  }
  uint64_t consumed() const override { return position_; }

 private:
  std::string name_;
  Descriptor file_;
  uint64_t position_ = 0;
};

class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(Bytes memory) : memory_(memory) {}

  size_t read(uint8_t* into, size_t size) override {
    size = std::min(size, memory_.size() - position_);
    std::copy_n(memory_.data() + position_, size, into);
    position_ += size;
    return size;
  }
  uint64_t seek_towards(uint64_t offset) override { return position_ = std::min(offset, memory_.size()); }
  uint64_t consumed() const override { return position_; }

 private:
  Bytes memory_;
  size_t position_ = 0;
};

// libarchive reads gzip and zstd too, but it drops the last 64 KiB of a file that was cut, does not check
// gzip's CRC, and cannot go on in a file that has grown.
class Decompressor : public ByteSource {
 public:
  Decompressor(std::string name, std::unique_ptr<ByteSource> source, Bytes start)
      : name_(std::move(name)),
        source_(std::move(source)),
        input_(start.begin(), start.end()),
        pending_(input_) {}

  size_t read(uint8_t* into, size_t size) final {
    while (error_.empty()) {
      const size_t before = pending_.size();
      const size_t made = expand(pending_, {into, size});
      if (made > 0) return count(made);
      if (pending_.empty()) {
        input_.resize(kWindowSize);
        pending_ = Bytes(input_).first(source_->read(input_.data(), input_.size()));
        if (pending_.empty()) break;
      } else if (pending_.size() == before && error_.empty()) {
        error_ = "no progress";
      }
    }
    return 0;
  }
  uint64_t seek_towards(uint64_t offset) final {
    if (offset >= produced_) return produced_;
    source_->seek_towards(0);
    pending_ = {};
    error_.clear();
    restart();
    return produced_ = 0;
  }
  uint64_t consumed() const final { return source_->consumed(); }
  std::string fault() const final {
    if (!error_.empty())
      return fmt::format("the compressed data cannot be read near byte {} ({})", consumed(), error_);
    return in_frame_ ? "the compressed data stop early" : "";
  }

 protected:
  // Takes from `input`, and returns how much of `output` it filled.
  virtual size_t expand(Bytes& input, std::span<uint8_t> output) = 0;
  virtual void restart() = 0;

  std::string error_;
  bool in_frame_ = false;

 private:
  size_t count(size_t made) {
    check_expansion(name_, produced_ += made, consumed() - pending_.size());
    return made;
  }

  std::string name_;
  std::unique_ptr<ByteSource> source_;
  Buffer input_;
  Bytes pending_;
  uint64_t produced_ = 0;
};

class GzipSource final : public Decompressor {
 public:
  GzipSource(std::string name, std::unique_ptr<ByteSource> source, Bytes start)
      : Decompressor(std::move(name), std::move(source), start) {
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  GzipSource(const GzipSource&) = delete;
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  size_t expand(Bytes& input, std::span<uint8_t> output) override {
    if (input.empty() && !in_frame_) return 0;
    stream_.next_in = const_cast<uint8_t*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = output.data();
    stream_.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream_, Z_NO_FLUSH);
    input = input.last(stream_.avail_in);
    in_frame_ = status != Z_STREAM_END;
    if (status == Z_STREAM_END) {
      restart();  // another member may follow
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      error_ = stream_.msg != nullptr ? stream_.msg : zError(status);
    }
    return output.size() - stream_.avail_out;
  }
  void restart() override { inflateReset(&stream_); }

  z_stream stream_{};
};

class ZstdSource final : public Decompressor {
 public:
  using Decompressor::Decompressor;

 private:
  size_t expand(Bytes& input, std::span<uint8_t> output) override {
    if (input.empty() && !in_frame_) return 0;
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
    input = input.subspan(in.pos);
    in_frame_ = status != 0;
    // Asking again and again at the end of a file that is still growing is no fault.
    if (ZSTD_isError(status) != 0 && in.size > 0) error_ = ZSTD_getErrorName(status);
    return out.pos;
  }
  void restart() override { ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only); }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

ByteStream::ByteStream(const std::string& path)
    : name_(path == "-" ? "standard input" : path), source_(Archive::member_at(path)) {
  if (!source_) source_ = std::make_unique<FileSource>(path, name_);
  detect_compression();
}

ByteStream::ByteStream(std::string name, Bytes memory)
    : ByteStream(std::move(name), std::make_unique<MemorySource>(memory)) {}

ByteStream::ByteStream(std::string name, std::unique_ptr<ByteSource> source)
    : name_(std::move(name)), source_(std::move(source)) {
  detect_compression();
}

ByteStream::~ByteStream() = default;

void ByteStream::detect_compression() {
  const Bytes start = peek(10);
  const bool skippable_frame =
      start.size() >= 4 && (load<uint32_t>(start.data()) & ~0xfU) == ZSTD_MAGIC_SKIPPABLE_START;
  if (has_magic(start, "\x1f\x8b")) {
    source_ = std::make_unique<GzipSource>(name_, std::move(source_), start);
  } else if (has_magic(start, "\x28\xb5\x2f\xfd") || skippable_frame) {
    source_ = std::make_unique<ZstdSource>(name_, std::move(source_), start);
  } else if (auto decompressor = library_decompressor(name_, source_, start)) {
    source_ = std::move(decompressor);
  } else {
    return;
  }
  compressed_ = true;
  end_ = 0;
}

// The window grows only as data come, so a small file, or a length that lies, takes little memory.
void ByteStream::fill(size_t size) {
  const bool ramps_up = end_ == capacity_ && capacity_ < kWindowSize;
  move_to_front();
  if (ramps_up) grow(kWindowSize);
  while (end_ < size) {
    if (end_ == capacity_) grow(size + kWindowSize);
    const size_t got = source_->read(window_.get() + end_, capacity_ - end_);
    if (got == 0) break;
    end_ += got;
  }
}

void ByteStream::move_to_front() {
  const uint8_t* const rest = window_.get() + begin_;
  if (window_.use_count() > 1) {
    const auto unheld =
        std::ranges::find_if(earlier_windows_, [](const auto& window) { return window.use_count() == 1; });
    if (unheld != earlier_windows_.end()) {
      window_.swap(*unheld);
    } else {
      earlier_windows_.push_back(
          std::exchange(window_, std::make_unique_for_overwrite<uint8_t[]>(capacity_)));
    }
  }
  if (end_ > begin_) std::memmove(window_.get(), rest, end_ - begin_);
  window_offset_ += begin_;
  end_ -= std::exchange(begin_, 0);
}

void ByteStream::grow(size_t most) {
  earlier_windows_.clear();
  capacity_ = std::min(std::max(4 * capacity_, kFirstWindowSize), most);
  auto larger = std::make_unique_for_overwrite<uint8_t[]>(capacity_);
  std::copy_n(window_.get(), end_, larger.get());
  window_ = std::move(larger);
}

uint64_t ByteStream::consumed() const { return source_->consumed(); }

std::string ByteStream::fault() const { return source_->fault(); }

void ByteStream::seek(uint64_t offset) {
  if (offset < window_offset_ || offset > window_offset_ + end_) {
    window_offset_ = source_->seek_towards(offset);
    end_ = 0;
  }
  begin_ = 0;
  while (this->offset() < offset && !peek(1).empty())
    skip(std::min<uint64_t>(end_ - begin_, offset - this->offset()));
}

void ByteStream::rest() {
  earlier_windows_.clear();
  if (begin_ != end_) return;
  window_offset_ += begin_;
  window_.reset();
  capacity_ = begin_ = end_ = 0;
}

bool looks_like_text(Bytes start) {
  start = start.first(std::min<size_t>(start.size(), 4096));
  if (has_magic(start, "\xff\xfe") || has_magic(start, "\xfe\xff")) return true;  // UTF-16
  const auto odd = std::count_if(start.begin(), start.end(),
                                 [](uint8_t byte) { return byte < 7 || (byte > 13 && byte < 27); });
  return !start.empty() && static_cast<size_t>(odd) * 100 < start.size();
}

std::string describe_content(Bytes start) {
  struct Magic {
    std::string_view bytes;
    const char* what;
    size_t at = 0;
  };
  static constexpr std::array kKnown = {
      Magic{"\177ELF", "a program"},
      Magic{"PK\3\4", "a zip archive"},
      Magic{"ustar", "a tar archive", 257},
      Magic{"7z\xbc\xaf", "a 7-Zip archive; unpack it first"},
      Magic{"Rar!", "a RAR archive; unpack it first"},
      Magic{"\3757zXZ", "compressed twice"},
      Magic{"\x1f\x8b", "compressed twice"},
      Magic{"\x89PNG", "a PNG image"},
      Magic{"\xff\xd8\xff", "a JPEG image"},
      Magic{"%PDF", "a PDF document"},
      Magic{"snoop\0"sv, "a snoop capture; convert it with editcap"},
      Magic{"GMBU", "a Network Monitor capture; convert it with editcap"},
      Magic{"{", "JSON text"},
  };
  if (start.empty()) return "empty";
  for (const Magic& magic : kKnown) {
    if (has_magic(start, magic.bytes, magic.at)) return magic.what;
  }
  if (looks_like_text(start)) return "text";
  std::string text = "binary data that starts with";
  for (const uint8_t byte : start.first(std::min<size_t>(start.size(), 4)))
    text += fmt::format(" {:02x}", byte);
  return text;
}

}  // namespace mcscope::wire

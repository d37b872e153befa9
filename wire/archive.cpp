#include "wire/archive.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <clocale>
#include <filesystem>
#include <functional>
#include <mutex>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"

namespace mcscope::wire {

constexpr size_t kPieceSize = 128 << 10;

// A libarchive reader that pulls from functions. What they throw is carried across the library's C frames.
class Puller {
 public:
  std::function<Bytes()> pull;
  std::function<void(uint64_t)> skip;  // may be empty

  archive* get() const { return handle_.get(); }

  int open() {
    archive_read_set_callback_data(get(), this);
    archive_read_set_read_callback(get(), [](archive*, void* data, const void** piece) {
      return static_cast<Puller*>(data)->guarded([&](const Puller& self) {
        const Bytes bytes = self.pull();
        *piece = bytes.data();
        return std::ssize(bytes);
      });
    });
    if (skip) {
      archive_read_set_skip_callback(get(), [](archive*, void* data, la_int64_t size) {
        return static_cast<Puller*>(data)->guarded([&](const Puller& self) {
          self.skip(size);
          return size;
        });
      });
    }
    return archive_read_open1(get());
  }

  // After a call that failed.
  std::string error() const {
    if (thrown_) std::rethrow_exception(thrown_);
    const char* text = archive_error_string(get());
    return text != nullptr ? printable(trim(text)) : "it is damaged";
  }

 private:
  template <class Step>
  int64_t guarded(Step step) {
    try {
      return step(*this);
    } catch (...) {
      thrown_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  std::unique_ptr<archive, int (*)(archive*)> handle_{archive_read_new(), archive_read_free};
  std::exception_ptr thrown_;
};

namespace {

using Filter = int (*)(archive*);

class FilterSource final : public ByteSource {
 public:
  FilterSource(std::string name, std::unique_ptr<ByteSource> source, Bytes start, Filter filter)
      : name_(std::move(name)),
        source_(std::move(source)),
        start_(start.begin(), start.end()),
        filter_(filter) {}

  size_t read(uint8_t* into, size_t size) override {
    if (!puller_) begin();
    if (!error_.empty()) return 0;
    if (pending_.empty()) {
      const void* piece = nullptr;
      size_t length = 0;
      la_int64_t offset = 0;
      if (archive_read_data_block(puller_->get(), &piece, &length, &offset) < ARCHIVE_WARN)
        error_ = puller_->error();
      if (!error_.empty() || length == 0) return 0;
      pending_ = {static_cast<const uint8_t*>(piece), length};
    }
    size = std::min(size, pending_.size());
    std::copy_n(pending_.data(), size, into);
    pending_ = pending_.subspan(size);
    check_expansion(name_, produced_ += size, archive_filter_bytes(puller_->get(), -1));
    return size;
  }
  uint64_t seek_towards(uint64_t offset) override {
    if (offset >= produced_) return produced_;
    source_->seek_towards(0);
    puller_.reset();
    pending_ = {};
    error_.clear();
    return produced_ = 0;
  }
  uint64_t consumed() const override { return source_->consumed(); }
  std::string fault() const override {
    if (error_.empty()) return {};
    return fmt::format("the compressed data cannot be read near byte {} ({})", consumed(), error_);
  }

 private:
  void begin() {
    puller_ = std::make_unique<Puller>();
    puller_->pull = [this] {
      input_ = std::exchange(start_, {});
      if (!input_.empty()) return Bytes(input_);
      input_.resize(kPieceSize);
      return Bytes(input_).first(source_->read(input_.data(), input_.size()));
    };
    archive_entry* entry = nullptr;
    // Anything but OK means that the library would run a program for it.
    if (filter_(puller_->get()) != ARCHIVE_OK ||
        archive_read_support_format_raw(puller_->get()) != ARCHIVE_OK || puller_->open() != ARCHIVE_OK ||
        archive_read_next_header(puller_->get(), &entry) != ARCHIVE_OK) {
      error_ = puller_->error();
    }
  }

  std::string name_;
  std::unique_ptr<ByteSource> source_;
  Buffer start_;
  Filter filter_;
  Buffer input_;
  std::unique_ptr<Puller> puller_;
  Bytes pending_;
  uint64_t produced_ = 0;
  std::string error_;
};

// The library gives no name at all for a member whose name the thread's locale cannot spell.
class Utf8Locale {
 public:
  Utf8Locale() : own_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), former_(uselocale(own_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(former_);
    if (own_ != nullptr) freelocale(own_);
  }

 private:
  locale_t own_;
  locale_t former_;
};

struct LivingArchives {
  std::mutex mutex;
  std::multimap<std::string, std::weak_ptr<const Archive>> by_path;  // the newest of one path comes last
};

LivingArchives& living_archives() {
  static LivingArchives all;
  return all;
}

}  // namespace

std::unique_ptr<ByteSource> library_decompressor(const std::string& name, std::unique_ptr<ByteSource>& source,
                                                 Bytes start) {
  Filter filter = nullptr;
  if (has_magic(start, "\3757zXZ")) filter = archive_read_support_filter_xz;
  if (has_magic(start, "BZh") && has_magic(start, "1AY&SY", 4)) filter = archive_read_support_filter_bzip2;
  if (has_magic(start, "\x04\x22\x4d\x18") || has_magic(start, "\x02\x21\x4c\x18"))
    filter = archive_read_support_filter_lz4;
  if (filter == nullptr) return nullptr;
  return std::make_unique<FilterSource>(name, std::move(source), start, filter);
}

// All archives share one, since a folder may hold more of them than can be open at once.
struct Archive::Scratch {
  static std::shared_ptr<Scratch> shared() {
    static std::weak_ptr<Scratch> current;
    const std::lock_guard lock(living_archives().mutex);
    auto scratch = current.lock();
    if (!scratch) current = scratch = std::make_shared<Scratch>();
    return scratch;
  }

  std::mutex appending;
  Descriptor file;
  uint64_t size = 0;
};

class Archive::Unpacker {
 public:
  Unpacker(Archive& into, ByteStream& stream)
      : archive_(into), stream_(stream), scratch_(*into.scratch_), lock_(scratch_.appending) {
    into.scratch_from_ = into.scratch_to_ = scratch_.size;
    std::error_code not_a_file;
    const uint64_t size = std::filesystem::file_size(stream.name(), not_a_file);
    if (!not_a_file && !stream.compressed()) plain_size_ = size;
    puller_.pull = [this] {
      const Bytes bytes = stream_.peek(1);
      stream_.skip(bytes.size());
      return bytes;
    };
    if (plain_size_) puller_.skip = [this](uint64_t bytes) { stream_.seek(stream_.offset() + bytes); };
  }

  void run() {
    const Utf8Locale names_in_utf8;
    archive_read_support_format_tar(puller_.get());
    archive_read_support_format_zip_streamable(puller_.get());
    int status = puller_.open();
    size_t entries = 0;
    for (archive_entry* entry = nullptr; status == ARCHIVE_OK || status == ARCHIVE_WARN;) {
      if (++entries > kMaxMembers)
        throw Error(fmt::format("{}: more than the limit of {} members", stream_.name(), kMaxMembers));
      status = archive_read_next_header(puller_.get(), &entry);
      if (status == ARCHIVE_OK || status == ARCHIVE_WARN) add(entry);
    }
    if (status != ARCHIVE_EOF) return note_fault(puller_.error());
    // The library accepts a tar file that stops between two members, without the block that ends it.
    if (is_tar() && archive_filter_bytes(puller_.get(), 0) == archive_read_header_position(puller_.get()))
      note_fault("it is cut short");
  }

 private:
  bool is_tar() const {
    return (archive_format(puller_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
  }

  void note_fault(const std::string& cause) {
    if (!archive_.fault_.empty()) return;
    archive_.fault_ = fmt::format("the archive cannot be read {}: {}",
                                  last_.empty() ? "at all" : "past " + printable(last_),
                                  stream_.fault().empty() ? cause : stream_.fault());
  }

  void add(archive_entry* entry) {
    namespace fs = std::filesystem;
    const char* given = archive_entry_pathname(entry);
    const fs::path name =
        ("/" / fs::path(given != nullptr ? given : "unnamed")).lexically_normal().relative_path();
    if (const char* link = archive_entry_symlink(entry)) {
      const fs::path target = (name.parent_path() / link).lexically_normal();
      if (target.is_absolute() || target.string().starts_with("../"))
        archive_.members_[name] = {.fault = "it is only a link to a file outside the archive"};
    }
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr) return;
    if (name.empty()) return note_fault("a member has no name");
    last_ = name;
    archive_.members_[name] =
        plain_size_ && is_tar() && archive_entry_sparse_count(entry) == 0 ? locate(entry) : unpack();
  }

  Member locate(archive_entry* entry) {
    Member member{.offset = static_cast<uint64_t>(archive_filter_bytes(puller_.get(), 0)),
                  .size = static_cast<uint64_t>(archive_entry_size(entry)),
                  .in_place = true};
    if (member.offset + member.size > *plain_size_) note_fault("it is cut short");
    return member;
  }

  Member unpack() {
    Member member{.offset = scratch_.size};
    piece_.resize(8 * kPieceSize);
    for (la_ssize_t got = 0; (got = archive_read_data(puller_.get(), piece_.data(), piece_.size())) != 0;) {
      if (got < 0) {
        member.fault = puller_.error();
        break;
      }
      keep(Bytes(piece_).first(got));
      member.size += got;
    }
    return member;
  }

  void keep(Bytes bytes) {
    constexpr uint64_t kLeftFree = 256 << 20;
    const std::string what = fmt::format("{}: cannot be unpacked in {} (TMPDIR names another folder)",
                                         stream_.name(), temporary_folder());
    if (!scratch_.file) scratch_.file = nameless_file();
    struct statvfs disk {};
    if (!scratch_.file || fstatvfs(scratch_.file.get(), &disk) != 0) throw os_error(what);
    // Others need that disk too.
    if (scratch_.size > kLeftFree && disk.f_blocks != 0 && disk.f_bavail * disk.f_frsize < kLeftFree)
      throw os_error(what, ENOSPC);
    if (lseek(scratch_.file.get(), static_cast<off_t>(scratch_.size), SEEK_SET) < 0) throw os_error(what);
    archive_.scratch_to_ = scratch_.size += bytes.size();
    write_all(scratch_.file, bytes, what);
    check_expansion(stream_.name(), archive_.scratch_to_ - archive_.scratch_from_, stream_.consumed());
  }

  Archive& archive_;
  ByteStream& stream_;
  Scratch& scratch_;
  std::lock_guard<std::mutex> lock_;
  Puller puller_;
  std::optional<uint64_t> plain_size_;  // of a file that is not compressed
  std::string last_;
  Buffer piece_;
};

class Archive::MemberSource final : public ByteSource {
 public:
  MemberSource(std::string path, std::shared_ptr<const Archive> owner, const Member& member)
      : path_(std::move(path)), owner_(std::move(owner)), member_(member) {
    if (!member.fault.empty()) throw Error(path_ + ": " + member.fault);
    if (!member.in_place) return;
    file_.reset(::open(owner_->path_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file_) throw os_error(path_);
  }

  size_t read(uint8_t* into, size_t size) override {
    size = std::min(size, member_.size - position_);
    if (size == 0) return 0;
    const int file = (file_ ? file_ : owner_->scratch_->file).get();
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(file, into, size, static_cast<off_t>(member_.offset + position_)));
    if (got < 0) throw os_error(fmt::format("{}: at byte {}", path_, position_));
    position_ += got;
    return got;
  }
  uint64_t seek_towards(uint64_t offset) override { return position_ = std::min(offset, member_.size); }
  uint64_t consumed() const override { return position_; }

 private:
  std::string path_;
  std::shared_ptr<const Archive> owner_;
  const Member& member_;
  Descriptor file_;
  uint64_t position_ = 0;
};

bool Archive::recognises(Bytes start) {
  return has_magic(start, "PK\3\4") || (has_magic(start, "ustar", 257) && !looks_like_text(start));
}

std::shared_ptr<const Archive> Archive::open(ByteStream& stream) {
  const auto opened = std::make_shared<Archive>();
  opened->path_ = stream.name();
  opened->scratch_ = Scratch::shared();
  Unpacker(*opened, stream).run();
  LivingArchives& all = living_archives();
  const std::lock_guard lock(all.mutex);
  for (auto [entry, end] = all.by_path.equal_range(stream.name()); entry != end;)
    entry = entry->second.expired() ? all.by_path.erase(entry) : std::next(entry);
  all.by_path.emplace(stream.name(), opened);
  return opened;
}

std::unique_ptr<ByteSource> Archive::member_at(const std::string& path) {
  LivingArchives& all = living_archives();
  const std::lock_guard lock(all.mutex);
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    const auto [first, end] = all.by_path.equal_range(path.substr(0, slash));
    for (auto entry = end; entry != first;) {
      const auto owner = (--entry)->second.lock();
      if (!owner) continue;
      const auto member = owner->members_.find(path.substr(slash + 1));
      if (member != owner->members_.end()) return std::make_unique<MemberSource>(path, owner, member->second);
    }
  }
  return nullptr;
}

Archive::~Archive() {
  if (scratch_to_ == scratch_from_ || scratch_.use_count() == 1) return;
  fallocate(scratch_->file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(scratch_from_), static_cast<off_t>(scratch_to_ - scratch_from_));
}

}  // namespace mcscope::wire

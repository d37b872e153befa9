// tar, zip, xz, bzip2 and lz4, through libarchive.
#pragma once

#include <map>
#include <memory>

#include "wire/byte_source.hpp"
#include "wire/byte_stream.hpp"

namespace mcscope::wire {

// Null unless `start`, which has been read from `source` already, begins xz, bzip2 or lz4 data. It takes the
// source only then.
std::unique_ptr<ByteSource> library_decompressor(const std::string& name, std::unique_ptr<ByteSource>& source,
                                                 Bytes start);

// For as long as an Archive lives, ByteStream opens "ARCHIVE/MEMBER" as it does a file. Members of a plain
// tar file are read in place; all others are unpacked, once, into a temporary file without a name.
class Archive {
 public:
  static constexpr size_t kMaxMembers = 200'000;

  struct Member {
    uint64_t offset = 0;
    uint64_t size = 0;
    bool in_place = false;
    std::string fault;  // why it cannot be read
  };

  // From the first 512 bytes, after decompression.
  static bool recognises(Bytes start);
  // Throws Error past a limit, or if there is no room.
  static std::shared_ptr<const Archive> open(ByteStream& stream);
  // Null unless the path leads to a member of a living archive. Throws for one that cannot be read.
  static std::unique_ptr<ByteSource> member_at(const std::string& path);

  Archive() = default;
  Archive(const Archive&) = delete;
  ~Archive();

  const std::map<std::string, Member>& members() const { return members_; }
  // Why members may be lacking; empty if it was read to its end.
  const std::string& fault() const { return fault_; }

 private:
  class Unpacker;
  class MemberSource;
  struct Scratch;

  std::string path_;
  std::map<std::string, Member> members_;
  std::string fault_;
  std::shared_ptr<Scratch> scratch_;
  uint64_t scratch_from_ = 0;
  uint64_t scratch_to_ = 0;
};

}  // namespace mcscope::wire

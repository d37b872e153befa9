// The file, pipe or ring of files that a recording goes to.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "base/bytes.hpp"
#include "base/output.hpp"

struct ZSTD_CCtx_s;

namespace mcscope::capture {

// Takes a file's whole blocks in order, and gives those to write in their place.
using Reducer = std::function<Bytes(Bytes)>;

struct OutputOptions {
  std::string path;  // "-" is standard output; %h is the host's name and %% a percent sign; .zst compresses
  bool force = false;
  // A ring keeps the newest `ring_files` files of about `ring_size` bytes; 0 files keeps them all.
  uint64_t ring_size = 0;
  uint64_t ring_files = 0;
  std::function<Reducer()> new_reducer;  // for each file
  // They get whole blocks, on the writer's thread: one in place of a file, and one beside it.
  std::function<void(Bytes)> sink;
  std::function<void(Bytes)> copy;
};

std::string host_name();

class OutputFile {
 public:
  // Throws Error. A file that --force replaces stays as it is until the first write.
  explicit OutputFile(const OutputOptions& options);
  // Removes a file that it created and never wrote.
  ~OutputFile();

  // Throws Error, after taking back what it wrote of `blocks`: the file always ends between blocks.
  void write(Bytes blocks);
  // Whether it is time for the ring's next file.
  bool full() const { return options_.ring_size != 0 && size_ >= options_.ring_size; }
  bool has_head() const { return size_ != 0; }
  void open_next();
  void close();

  // As the user gave it, with %h replaced.
  const std::string& name() const { return options_.path; }
  uint64_t total_size() const { return total_size_; }

 private:
  void open(const std::string& path);
  void find_earlier_ring();
  Bytes compress(Bytes plain);
  void write_behind();

  OutputOptions options_;
  Output output_;
  Reducer reduce_;
  uint64_t size_ = 0;
  uint64_t total_size_ = 0;
  uint64_t sent_to_disk_ = 0;
  uint64_t ring_number_ = 0;
  std::deque<std::string> ring_;
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> compressor_;
  Buffer compressed_;
};

}  // namespace mcscope::capture

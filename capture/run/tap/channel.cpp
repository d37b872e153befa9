#include "capture/run/tap/channel.hpp"

#include <fcntl.h>
#include <linux/mman.h>  // glibc 2.28 lacks MADV_POPULATE_WRITE
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "base/descriptor.hpp"
#include "wire/events/program.hpp"

namespace mcscope::tap {

ring::Header* shared = nullptr;
// GCC takes the model from the definition alone, and would call __tls_get_addr for each use.
constinit thread_local ChannelWriter channel __attribute__((tls_model("initial-exec")));

namespace {

// Far from the numbers that programs expect open() to give them, and low enough for select().
constexpr int kFirstDescriptor = 900;

// All of it is plain data, as hooks may run before constructors and after destructors.
std::array<char, PATH_MAX> ring_path;
int kept_descriptor = -1;  // still works once the program has changed its user or root
struct stat ring_identity;
std::array<std::atomic<uint8_t*>, ring::kChannels> mapped;
std::atomic<uint32_t> announced_pid;

bool is_ring(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && status.st_dev == ring_identity.st_dev &&
         status.st_ino == ring_identity.st_ino;
}

// Channels are mapped one by one, as mlockall() would otherwise fill them all.
uint8_t* map_channel(size_t index) {
  if (uint8_t* bytes = mapped[index]) return bytes;
  Descriptor reopened;
  if (!is_ring(kept_descriptor)) {
    reopened.reset(open(ring_path.data(), O_RDWR | O_CLOEXEC));
    if (!is_ring(reopened.get())) return nullptr;
  }
  void* bytes = mmap(nullptr, shared->channel_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                     reopened ? reopened.get() : kept_descriptor,
                     static_cast<off_t>(ring::kHeaderBytes + index * shared->channel_bytes));
  if (bytes == MAP_FAILED) return nullptr;
  madvise(bytes, shared->channel_bytes, MADV_DONTDUMP);
  return mapped[index] = static_cast<uint8_t*>(bytes);
}

void forget_parent() {
  channel = {};
  announced_pid = 0;
}

void open_ring() {
  const KeepErrno keep;
  const char* path = secure_getenv(ring::kVariable);
  if (path == nullptr || std::strlen(path) >= ring_path.size()) return;
  std::memcpy(ring_path.data(), path, std::strlen(path));
  // The path names another file once the launcher has gone and its pid is used again.
  if (stat(path, &ring_identity) != 0 || !S_ISREG(ring_identity.st_mode) || ring_identity.st_nlink != 0)
    return;
  const Descriptor file(open(path, O_RDWR | O_CLOEXEC));
  uint64_t magic = 0;
  if (pread(file.get(), &magic, sizeof magic, 0) != sizeof magic || magic != ring::kMagic) return;
  void* header = mmap(nullptr, ring::kHeaderBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (header == MAP_FAILED) return;
  kept_descriptor = fcntl(file.get(), F_DUPFD_CLOEXEC, kFirstDescriptor);
  pthread_atfork(nullptr, nullptr, forget_parent);
  shared = static_cast<ring::Header*>(header);
}

__attribute__((constructor)) void open_ring_early() { recording(); }

__attribute__((destructor)) void record_exit() {
  if (announced_pid == static_cast<uint32_t>(getpid())) record(wire::ProcessExit{});
}

}  // namespace

bool recording() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_ring);
  return shared != nullptr;
}

uint32_t process_id() {
  const auto pid = static_cast<uint32_t>(getpid());
  if (announced_pid.exchange(pid) != pid) {
    record_frame(wire::event_frame(wire::ProcessStart{
        .pid = pid, .parent = static_cast<uint32_t>(getppid()), .name = program_invocation_short_name}));
  }
  return pid;
}

bool ChannelWriter::claim() {
  const KeepErrno keep;
  if (refused_at_ == shared->beat) return false;
  for (uint32_t index = 0; index < ring::kChannels; ++index) {
    ring::Channel& candidate = shared->channels[index];
    auto state = ring::ChannelState::free;
    if (candidate.state != state ||
        !candidate.state.compare_exchange_strong(state, ring::ChannelState::claimed))
      continue;
    bytes_ = map_channel(index);
    if (bytes_ == nullptr || pthread_mutex_trylock(&candidate.owner) != 0) {
      candidate.state = ring::ChannelState::free;
      break;
    }
    for (uint32_t used = shared->channels_used; used <= index;)
      if (shared->channels_used.compare_exchange_weak(used, index + 1)) break;
    candidate.pid = static_cast<uint32_t>(getpid());
    mask_ = shared->channel_bytes - 1;
    position_ = candidate.written;
    channel_ = &candidate;
    candidate.state = ring::ChannelState::active;
    return true;
  }
  refused_at_ = shared->beat;
  return false;
}

__attribute__((noinline)) bool ChannelWriter::make_room(size_t size, size_t keep_free) {
  if (channel_ == nullptr && !claim()) {
    shared->unchanneled.fetch_add(1, std::memory_order_relaxed);
    return false;
  }
  const uint64_t end = channel_->read.load(std::memory_order_acquire) + mask_ + 1;
  const uint64_t until_wrap = mask_ + 1 - (position_ & mask_);
  const uint64_t skipped = size > until_wrap ? until_wrap : 0;
  if (position_ + skipped + size + keep_free > end) {
    channel_->lost.store(channel_->lost.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    return false;
  }
  if (skipped != 0) {
    *reinterpret_cast<ring::Entry*>(bytes_ + (position_ & mask_)) = {.size = static_cast<uint32_t>(skipped),
                                                                     .kind = ring::Kind::skip};
    position_ += skipped;
  }
  limit_ = std::min(end - kKeptForRecords, (position_ | mask_) + 1);
  return true;
}

void ChannelWriter::prepare() {
  if (channel_ != nullptr && !std::exchange(prepared_, true)) madvise(bytes_, mask_ + 1, MADV_POPULATE_WRITE);
}

void record_frame(Bytes frame) {
  ring::Entry* entry = channel.add(ring::Kind::event, now(), sizeof(ring::Entry) + frame.size(), 0);
  if (entry == nullptr) return;
  std::memcpy(entry + 1, frame.data(), frame.size());
  channel.publish();
}

}  // namespace mcscope::tap

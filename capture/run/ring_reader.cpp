#include "capture/run/ring_reader.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/error.hpp"
#include "capture/os/files.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kBeat = 5 * kMillisecond;
constexpr Duration kLeastClockStep = 10 * kMillisecond;
// The writer learns of free room this often while a backlog is read.
constexpr uint64_t kReleaseEvery = 1024;

// The kernel keeps this clock source only while the counter is steady and equal on all CPUs.
bool cycles_are_steady() {
  return first_line("/sys/devices/system/clocksource/clocksource0/current_clocksource") == "tsc";
}

size_t total_bytes(size_t channel_bytes) { return ring::kHeaderBytes + ring::kChannels * channel_bytes; }

void make_owner_mutex(ring::Channel& channel) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&channel.owner, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

bool writer_has_gone(ring::Channel& channel) {
  const int result = pthread_mutex_trylock(&channel.owner);
  if (result == EOWNERDEAD) pthread_mutex_consistent(&channel.owner);
  return (result == 0 || result == EOWNERDEAD) && pthread_mutex_unlock(&channel.owner) == 0;
}

}  // namespace

RingReader::RingReader(size_t channel_bytes)
    : channel_bytes_(channel_bytes),
      cycle_stamps_(cycles_are_steady()),
      memory_(memfd_create("mcscope-run", MFD_CLOEXEC | MFD_ALLOW_SEALING)),
      cursors_(ring::kChannels) {
  // Only the pages that are written take memory.
  if (!memory_ || ftruncate(memory_.get(), static_cast<off_t>(total_bytes(channel_bytes))) != 0 ||
      fcntl(memory_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
    throw os_error("cannot make the shared memory");
  void* mapping =
      mmap(nullptr, total_bytes(channel_bytes), PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
  if (mapping == MAP_FAILED) throw os_error("cannot map the shared memory");
  madvise(mapping, total_bytes(channel_bytes), MADV_DONTDUMP);
  header_ = new (mapping) ring::Header{
      .magic = ring::kMagic, .channel_bytes = channel_bytes, .cycle_stamps = cycle_stamps_, .beat = 1};
  for (size_t index = 0; index < ring::kChannels; ++index) {
    make_owner_mutex(header_->channels[index]);
    cursors_[index].channel = &header_->channels[index];
    cursors_[index].bytes = static_cast<uint8_t*>(mapping) + ring::kHeaderBytes + index * channel_bytes;
  }
  first_ = latest_ = read_clocks();
}

RingReader::~RingReader() { munmap(header_, total_bytes(channel_bytes_)); }

std::string RingReader::path() const {
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(memory_.get());
}

// The best of three, as the thread may be interrupted between two clocks.
RingReader::Reading RingReader::read_clocks() const {
  Reading best;
  uint64_t least = UINT64_MAX;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const uint64_t before = ring::monotonic_stamp();
    const Reading reading{.stamp = ring::stamp(cycle_stamps_), .monotonic = before, .wall = wall_clock()};
    const uint64_t took = ring::monotonic_stamp() - before;
    if (took < least) least = took, best = reading;
  }
  return best;
}

void RingReader::follow_clocks(RingSink& sink) {
  const Reading before = std::exchange(latest_, read_clocks());
  const Duration step =
      latest_.wall - before.wall - static_cast<Duration>(latest_.monotonic - before.monotonic);
  previous_drain_ = before.wall + step;
  if (std::abs(step) >= kLeastClockStep) sink.clock_stepped();
  const uint64_t elapsed = latest_.monotonic - first_.monotonic;
  if (cycle_stamps_ && latest_.stamp > first_.stamp)
    nanoseconds_per_stamp_ = static_cast<double>(elapsed) / static_cast<double>(latest_.stamp - first_.stamp);
  const auto beat = static_cast<uint32_t>(1 + elapsed / kBeat);
  if (header_->beat != beat) header_->beat = beat;
}

Time RingReader::time_of(uint64_t stamp) const {
  const uint64_t age = latest_.stamp - std::clamp(stamp, first_.stamp, std::max(first_.stamp, latest_.stamp));
  return latest_.wall -
         static_cast<Duration>(static_cast<double>(static_cast<int64_t>(age)) * nanoseconds_per_stamp_);
}

// Whether the channel has an entry for this drain.
bool RingReader::peek(Cursor& cursor, RingSink& sink) const {
  while (cursor.position != cursor.end) {
    const size_t offset = cursor.position & (channel_bytes_ - 1);
    cursor.next = load<ring::Entry>(cursor.bytes + offset);
    const size_t size = ring::Entry::padded(cursor.next.size);
    const uint64_t waiting = cursor.end - cursor.position;
    const bool is_skip = cursor.next.kind == ring::Kind::skip;
    const bool from_future = cursor.next.stamp > latest_.stamp + (uint64_t{1} << 40);
    if (cursor.next.size < sizeof(ring::Entry) || size > std::min(channel_bytes_ - offset, waiting) ||
        waiting > channel_bytes_ || from_future) {
      sink.lost(cursor.whole_until, latest_.wall, "the program overwrote the ring");
      cursor.position = cursor.end;
    } else if (is_skip) {
      cursor.position += size;
    } else {
      return cursor.next.stamp <= latest_.stamp;
    }
  }
  return false;
}

uint64_t RingReader::merge(std::vector<Cursor*>& ready, RingSink& sink) {
  const auto later = [](const Cursor* one, const Cursor* other) {
    return one->next.stamp > other->next.stamp;
  };
  std::make_heap(ready.begin(), ready.end(), later);
  uint64_t taken = 0;
  while (!ready.empty()) {
    std::pop_heap(ready.begin(), ready.end(), later);
    Cursor& cursor = *ready.back();
    const uint64_t turn_ends = ready.size() > 1 ? ready.front()->next.stamp : UINT64_MAX;
    const uint32_t pid = cursor.channel->pid;
    bool more = true;
    while (more && cursor.next.stamp <= turn_ends) {
      sink.take(pid, time_of(cursor.next.stamp),
                {cursor.bytes + (cursor.position & (channel_bytes_ - 1)), cursor.next.size});
      cursor.position += ring::Entry::padded(cursor.next.size);
      if (++taken % kReleaseEvery == 0)
        cursor.channel->read.store(cursor.position, std::memory_order_release);
      more = peek(cursor, sink);
    }
    more ? std::push_heap(ready.begin(), ready.end(), later) : ready.pop_back();
  }
  return taken;
}

// Reports the channel's losses, and frees it if its writer has gone.
void RingReader::settle(Cursor& cursor, RingSink& sink) const {
  cursor.channel->read.store(cursor.position, std::memory_order_release);
  const uint64_t lost = cursor.channel->lost.load(std::memory_order_acquire);
  if (std::exchange(cursor.lost, lost) != lost)
    sink.lost(cursor.whole_until, wall_clock(), "the program's ring was full");
  cursor.whole_until = latest_.wall;
  if (cursor.orphaned && cursor.position == cursor.end) {
    cursor.orphaned = false;
    cursor.whole_until = 0;
    cursor.channel->state = ring::ChannelState::free;
  }
}

uint64_t RingReader::drain(RingSink& sink) {
  // The clock is read first: whatever caused an entry stamped before it has been published by now.
  follow_clocks(sink);
  std::vector<Cursor*> active, ready;
  for (Cursor& cursor :
       std::span(cursors_).first(std::min<size_t>(header_->channels_used, ring::kChannels))) {
    if (cursor.channel->state != ring::ChannelState::active) continue;
    cursor.orphaned = cursor.orphaned || writer_has_gone(*cursor.channel);
    cursor.end = cursor.channel->written.load(std::memory_order_acquire) & ~(ring::Entry::kAlignment - 1);
    if (cursor.whole_until == 0) cursor.whole_until = previous_drain_;
    active.push_back(&cursor);
    if (peek(cursor, sink)) ready.push_back(&cursor);
  }
  const uint64_t taken = merge(ready, sink);
  for (Cursor* cursor : active) settle(*cursor, sink);
  const uint64_t unchanneled = header_->unchanneled;
  if (std::exchange(unchanneled_, unchanneled) != unchanneled)
    sink.lost(previous_drain_, wall_clock(), "a thread could not get a ring");
  return taken;
}

}  // namespace mcscope::capture

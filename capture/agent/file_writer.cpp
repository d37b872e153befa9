#include "capture/agent/file_writer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "capture/agent/erf.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/files.hpp"
#include "capture/os/thread.hpp"

namespace mcscope::capture {
namespace {

constexpr size_t kChunkSize = 1 << 20;
constexpr size_t kChunks = 128;
// A backlog only serves to ride out a slow disk without loss, and is written from cold memory.
constexpr size_t kChunksWithoutBacklog = 12;
constexpr size_t kMaxBatchSize = 32 << 20;
constexpr std::chrono::milliseconds kBatchInterval{100};

}  // namespace

FileWriter::~FileWriter() { finish("the recording was abandoned"); }

void FileWriter::start(wire::CaptureStart start, Time time, WriterLayout layout) {
  start.host = host_name();
  start.boot_id = first_line("/proc/sys/kernel/random/boot_id");
  start.version = MCSCOPE_VERSION;
  // Two recordings of one host must stay apart in a merged file.
  description_ = fmt::format("{}{} {} {}", wire::pcapng::kRecordingPrefix,
                             start.point.empty() ? start.host : start.point, start.backend,
                             start.port.empty() ? std::to_string(getpid()) : start.port);
  std::vector<wire::pcapng::Interface> interfaces;
  if (layout.link) {
    interfaces.push_back({*layout.link, kMaxSnapLength, start.port, description_});
    const size_t size =
        ring_size_ == 0 ? kChunkSize : std::clamp<size_t>(ring_size_ / 16 & ~4095U, 4096, kChunkSize);
    const size_t spare = layout.producers_can_wait ? kChunksWithoutBacklog : kChunks;
    pool_ = std::make_unique<ChunkPool>(spare + 2 * layout.producers, size);
  }
  event_interface_ = static_cast<uint32_t>(interfaces.size());
  interfaces.push_back({wire::LinkType::ethernet, kMaxSnapLength, "mcscope events", description_});
  std::string comment;
  for (const std::string& note : layout.notes) comment += (comment.empty() ? "" : "\n") + note;
  new_file_ = std::move(layout.new_file);
  producers_can_wait_ = layout.producers_can_wait;
  thread_ = start_thread(
      "mcscope-write",
      [=, this, has_packets = layout.link.has_value(), producers = layout.producers] {
        file_.start(start, comment, time, interfaces, has_packets, producers);
        run();
      },
      layout.cpu);
}

std::unique_lock<std::mutex> FileWriter::wait_for_room(size_t most) {
  std::unique_lock lock(mutex_);
  if (batch_.blocks.size() >= kChunkSize) work_.notify_one();
  room_.wait(lock, [&] { return batch_.blocks.size() < most || finish_reason_; });
  return lock;
}

void FileWriter::record_frame(Time time, Bytes frame) {
  const auto lock = wait_for_room(kMaxBatchSize);
  wire::pcapng::append_packet(batch_.blocks, event_interface_, {.bytes = frame, .time = time});
}

void FileWriter::record_when_idle(Bytes frame) {
  const auto lock = wait_for_room(kChunkSize);
  wire::pcapng::append_packet(batch_.blocks, event_interface_, {.bytes = frame, .time = wall_clock()});
}

void FileWriter::record_mad(const TappedMad& mad) {
  const std::vector<Buffer> records = erf_records(mad);
  const std::string name =
      fmt::format("{}{}", mad.port.empty() ? "MADs" : mad.port, wire::pcapng::kTappedSuffix);
  const auto lock = wait_for_room(kMaxBatchSize);
  const auto next = static_cast<uint32_t>(event_interface_ + 1 + tapped_interfaces_.size());
  const auto [interface, is_new] = tapped_interfaces_.emplace(name, next);
  if (is_new) batch_.new_interfaces.push_back({wire::LinkType::erf, kMaxSnapLength, name, description_});
  for (const Buffer& record : records) {
    wire::pcapng::append_packet(batch_.blocks, interface->second,
                                {.bytes = record, .direction = mad.direction, .time = mad.time});
  }
  batch_.mads += records.size();
}

void FileWriter::record_drops(Time time, wire::CaptureDrops drops) {
  const std::lock_guard lock(mutex_);
  batch_.drops.push_back({time, std::move(drops)});
}

Chunk FileWriter::take_chunk() {
  std::unique_lock lock(mutex_);
  chunk_back_.wait(lock, [&] { return !pool_->empty(); });
  return pool_->take();
}

bool FileWriter::keeping_up() {
  const std::lock_guard lock(mutex_);
  return pool_->mostly_free();
}

void FileWriter::hand_over(uint32_t producer, const Chunk& chunk, Time vouched) {
  const Handover handover{producer, chunk, vouched, steady_clock()};
  {
    const std::lock_guard lock(mutex_);
    handovers_.push_back(handover);
  }
  if (chunk.packets != 0) work_.notify_one();
}

void FileWriter::run() {
  Batch batch;
  std::unique_lock lock(mutex_);
  for (bool last = false; !last;) {
    if (handovers_.empty() && !finish_reason_ && ring_ != Ring::ending && batch_.blocks.size() < kChunkSize) {
      work_.wait_for(lock, kBatchInterval);
    }
    std::optional<Handover> handover;
    if (!handovers_.empty()) {
      handover = handovers_.front();
      handovers_.pop_front();
    } else if (ring_ == Ring::ending) {
      ring_ = Ring::ended;
      file_.end_ring();
    }
    last = finish_reason_ && handovers_.empty();
    const std::string reason = finish_reason_.value_or("");
    std::swap(batch, batch_);
    lock.unlock();
    room_.notify_all();

    const bool new_file = file_.add(batch, handover ? &*handover : nullptr);
    batch = {};
    if (new_file && new_file_) {
      new_file_();
      last = false;
    }
    if (last) file_.finish(reason);

    lock.lock();
    if (handover && handover->chunk.begin != nullptr) pool_->give_back(handover->chunk);
    // Waking a producer costs this thread, which is the slower one; a producer that can wait is woken for
    // several chunks.
    if (!producers_can_wait_ || pool_->mostly_free() || handovers_.empty()) chunk_back_.notify_all();
    totals_ = file_.totals();
    failure_ = file_.failure();
  }
}

void FileWriter::end_ring() {
  if (ring_size_ == 0) return;
  std::unique_lock lock(mutex_);
  ring_ = Ring::ending;
  work_.notify_one();
  room_.wait(lock, [&] { return ring_ == Ring::ended; });
}

void FileWriter::finish(const std::string& reason) {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    finish_reason_ = reason;
  }
  work_.notify_one();
  thread_.join();
}

Totals FileWriter::totals() {
  const std::lock_guard lock(mutex_);
  return totals_;
}

std::string FileWriter::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace mcscope::capture

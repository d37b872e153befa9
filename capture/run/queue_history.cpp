#include "capture/run/queue_history.hpp"

#include <algorithm>

namespace mcscope::capture {
namespace {

constexpr Duration kOldest = (Duration{1} << 48) - 1;
constexpr size_t kMostPosts = 1 << 20;

// Threads may report out of order, so the total never goes back.
uint64_t advanced(uint64_t total, uint32_t low_half) {
  return total +
         static_cast<uint64_t>(std::max(0, static_cast<int32_t>(low_half - static_cast<uint32_t>(total))));
}

}  // namespace

QueueHistory::QueueHistory(uint32_t pid, uint32_t queue, Time created)
    : totals_{.pid = pid, .queue = queue}, awaited_(Late{.earliest = created, .previous = created}) {}

void QueueHistory::post(Time time, const ring::Post& post) {
  totals_.smallest = post.smallest;
  totals_.largest = post.largest;
  totals_.posted = advanced(totals_.posted, post.posted);
  changed_ = true;
  if (totals_.posted <= totals_.completed) return;
  if (posts_.size() == kMostPosts) posts_.pop_front();
  posts_.push_back({totals_.posted, time});
  if (awaited_) late_.push_back({awaited_->earliest, awaited_->previous, time});
  awaited_.reset();
}

void QueueHistory::complete(Time time, uint32_t total) {
  totals_.completed = advanced(totals_.completed, total);
  polled_ = time;
  changed_ = true;
  // This buffer was filled after its own post, and after the CQ was last found empty.
  Time earliest = drained_;
  while (!posts_.empty() && posts_.front().total < totals_.completed) posts_.pop_front();
  if (!posts_.empty()) {
    earliest = std::max(earliest, posts_.front().time);
    if (posts_.front().total == totals_.completed) posts_.pop_front();
  }
  if (posts_.empty()) {
    awaited_ = Late{.earliest = earliest, .previous = time};
  } else if (posts_.front().time > earliest) {
    late_.push_back({earliest, time, posts_.front().time});
  }
}

void QueueHistory::write(Recorder& recorder, Time now, bool last) {
  if (!changed_ && !(drained_ > written_ && (last || now - written_ >= kSecond))) return;
  const auto age = [now](Time time) { return std::clamp<Duration>(now - time, 0, kOldest); };
  wire::ReceiveQueue record = totals_;
  if (drained_ != 0) record.drained = age(drained_);
  if (polled_ != 0) record.polled = age(polled_);
  record.late.reserve(late_.size() * wire::LateBuffer::kSize);
  for (const Late& late : late_) record.add({age(late.earliest), age(late.previous), age(late.posted)});
  recorder.record(now, std::move(record));
  late_.clear();
  written_ = now;
  changed_ = false;
}

}  // namespace mcscope::capture
